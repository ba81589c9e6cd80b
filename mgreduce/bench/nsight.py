"""Run a program under Nsight Compute, and read its measurements of each kernel launch."""

import csv
import glob
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

INSTALL = "install Nsight Compute (part of the CUDA Toolkit), and put its ncu on the PATH"
# A profiled program starts a line with this to say why it failed.
FAILURE = "==mgreduce== "
SUFFIX = ".ncu-rep"

_USUAL_PLACES = ("/usr/local/cuda/bin", "/opt/nvidia/nsight-compute/*")

# A section leaves out what a GPU lacks, such as DRAM counters where it shares the host's memory,
# whereas a metric asked for by name must exist. These three do from sm_75 on.
_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "LaunchStats", "Occupancy")
_LOAD_METRICS = {
    "requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "bytes_per_sector": "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio",
}
_METRICS = {
    "nanoseconds": "gpu__time_duration.sum",
    "dram_bytes_per_second": "dram__bytes.sum.per_second",
    "dram_percent": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "occupancy_limit_percent": "sm__maximum_warps_per_active_cycle_pct",
    "registers": "launch__registers_per_thread",
    **_LOAD_METRICS,
}

# By a part of ncu's message.
_ADVICE = {
    "ERR_NVGPUCTRPERM": (
        "you may not read the GPU's counters (ERR_NVGPUCTRPERM); run as root (in a container, with "
        "--cap-add SYS_ADMIN), or have an administrator allow it: "
        "https://developer.nvidia.com/ERR_NVGPUCTRPERM"
    ),
    "LibraryNotLoaded": (
        "Nsight Compute cannot load the driver's profiling library (LibraryNotLoaded); use an ncu "
        "that suits the driver, outside any sandbox that hides the GPU's counters, such as gVisor"
    ),
    "driver resource was unavailable": (
        "another tool holds the GPU's counters; stop it (for DCGM: dcgmi profile --pause)"
    ),
}


class KernelMetrics(NamedTuple):
    """A figure is None if the GPU does not give it."""

    kernel: str
    nanoseconds: float | None
    dram_bytes_per_second: float | None  # read and written
    dram_percent: float | None  # of the peak
    occupancy_percent: float | None
    occupancy_limit_percent: float | None
    registers: float | None  # of a thread
    requests: float | None  # loads from global memory, each by one warp
    sectors: float | None  # that those loads touched
    bytes_per_sector: float | None  # that they used


def find() -> str | None:
    """The path of ncu. The toolkit's installers do not put it on the PATH."""
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    folders = [*os.get_exec_path(), *(os.path.join(home, "bin") for home in homes)]
    for pattern in _USUAL_PLACES:
        folders += sorted(glob.glob(pattern), reverse=True)
    return shutil.which("ncu", path=os.pathsep.join(folders))


def measure(
    ncu: str, program: Sequence[str], variables: Mapping[str, str], keep: Path | None
) -> list[KernelMetrics]:
    """The launches between the program's cudaProfilerStart and cudaProfilerStop."""
    ncu, report = os.path.abspath(ncu), f"report{SUFFIX}"
    collect = [
        *("--profile-from-start", "off", "--clock-control", "none"),
        *(word for section in _SECTIONS for word in ("--section", section)),
        *("--metrics", ",".join(_LOAD_METRICS.values())),
    ]
    show = "--page", "raw", "--csv", "--print-units", "base", "--print-kernel-base", "function"
    with tempfile.TemporaryDirectory(prefix="mgreduce-") as folder:
        said = _run([ncu, *collect, "--export", report, *program], folder, variables)
        if not Path(folder, report).exists():
            raise RuntimeError(_failure(said, "It wrote no report."))
        if keep:
            shutil.copyfile(Path(folder, report), keep)
        # Numbers are printed as the locale has them.
        return _launches(_run([ncu, "--import", report, *show], folder, {"LC_ALL": "C"}))


def _run(command: Sequence[str], folder: str, variables: Mapping[str, str]) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise RuntimeError(_failure(f"{done.stdout}\n{done.stderr}", last))
    return done.stdout


def _failure(output: str, otherwise: str) -> str:
    def said(prefix: str) -> str:
        lines = (line for line in output.splitlines() if line.startswith(prefix))
        return " ".join(dict.fromkeys(line.removeprefix(prefix).strip() for line in lines))

    advice = next((advice for sign, advice in _ADVICE.items() if sign in output), None)
    cause = said("==ERROR==") or f"{otherwise} {said('==WARNING==')}".strip()
    general = f"Nsight Compute failed ({cause}); check that it supports this GPU and its driver"
    return advice or said(FAILURE) or general


def _launches(text: str) -> list[KernelMetrics]:
    """From the raw page: a row of names, a row of units, and a row for each launch."""
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    launches = [
        KernelMetrics(
            row["Kernel Name"], **{key: _number(row.get(n)) for key, n in _METRICS.items()}
        )
        for row in rows
        if row.get("Kernel Name")
    ]
    if not launches:
        raise RuntimeError(_failure(text, "Its report lists no kernel."))
    return launches


def _number(cell: str | None) -> float | None:
    try:
        number = float((cell or "").replace(",", ""))
    except ValueError:  # "n/a"
        return None
    return number if math.isfinite(number) else None

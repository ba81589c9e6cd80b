"""What a run was measured on."""

import contextlib
import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path
from types import ModuleType

import psutil

import mgreduce
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import probe
from mgreduce.bench.options import BenchOptions, in_bytes

_LIBRARIES = ("numpy", "numba", "dask", "dask-cuda", "torch", "flox", "xarray")


def namespace(device: str) -> ModuleType:
    return importlib.import_module("cupy" if device == "cuda" else "numpy")


def memory(device: str) -> tuple[int, int]:
    """Bytes free, and in all."""
    if device == "cuda":
        free, total = namespace(device).cuda.runtime.memGetInfo()
        return free, total
    from distributed.system import MEMORY_LIMIT  # knows a container's limit

    return min(psutil.virtual_memory().available, MEMORY_LIMIT), MEMORY_LIMIT


def describe(options: BenchOptions) -> tuple[dict[str, str], dict[str, str]]:
    """The hardware and the versions. For a running cluster, they are one worker's."""
    if options.client is None:
        return _here(options.device)
    found = options.client.run(_here, options.device)
    hardware, versions = found[min(found)]
    hardware["name"] = " and ".join(sorted({each["name"] for each, _ in found.values()}))
    return {**hardware, "workers": str(len(found))}, versions


def _here(device: str) -> tuple[dict[str, str], dict[str, str]]:
    return _hardware(device), _versions(device)


def _hardware(device: str) -> dict[str, str]:
    cores = core_count()
    host = f"{_processor()}, {cores} core{'s' if cores > 1 else ''}"
    size = in_bytes(memory(device)[1])
    if device == "cuda":
        return {"name": str(probe.device_name()), "memory": size, "host": host}
    return {"name": host, "memory": size}


def _versions(device: str) -> dict[str, str]:
    found = {"mgreduce": mgreduce.__version__, **_commit(), "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    if device == "cuda":
        found["cupy"] = namespace(device).__version__
        found["CUDA driver"] = ".".join(map(str, probe.driver_version() or ()))
    return found


def _processor() -> str:
    with contextlib.suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return model[1].strip()
    return platform.processor() or platform.machine()


def _commit() -> dict[str, str]:
    """Only for a checkout: an installed package may lie inside somebody else's."""
    root = Path(mgreduce.__file__).parent.parent
    if (root / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty"]
            name = subprocess.check_output(command, cwd=root, text=True, stderr=subprocess.DEVNULL)
            return {"commit": name.strip()}
    return {}

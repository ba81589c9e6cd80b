"""`mgreduce profile` against a stand-in for ncu, and the NVTX ranges. Every figure is made up."""

import csv
import io
import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from mgreduce.backends import nvtx
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import probe
from mgreduce.bench import nsight, profiled
from mgreduce.bench.profile import explain
from mgreduce.cli import doctor, main
from tests.cluster.processes import run

GIB = 2**30
COLUMNS = {  # with a unit, and the values for a large kernel and a small one
    "ID": ("", "0", "1"),
    "Kernel Name": ("", "reduce_one", "finish_one"),
    "Grid Size": ("", "(100, 1, 1)", "(1, 1, 1)"),
    "gpu__time_duration.sum": ("ns", "1,998,000", "2000"),
    "dram__bytes.sum.per_second": ("byte/s", "800000000000", "1000000"),
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": ("%", "80", "0.00"),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("%", "40", "n/a"),
    "sm__maximum_warps_per_active_cycle_pct": ("%", "50", "50"),
    "launch__registers_per_thread": ("register/thread", "77", "33"),
    "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": ("", "2000000", "10"),
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": ("sector", "32000000", "50"),
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio": ("byte/sector", "32", "4"),
}

STAND_IN = """#!{python}
import json, os, pathlib, sys
here, words = pathlib.Path(__file__).parent, sys.argv[1:]
if "--import" in words:
    print(pathlib.Path(words[words.index("--import") + 1]).read_text())
    sys.exit()
(here / "asked").write_text(json.dumps([words, os.environ["MGREDUCE_PROFILED_CALL"]]))
report, says, status = json.loads((here / "script").read_text())
if report:
    pathlib.Path(words[words.index("--export") + 1]).write_text(report)
print(says)
sys.exit(status)
"""


def page(columns):
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return "==WARNING== Something of no weight.\n" + text.getvalue()


def profile(*arguments):
    return CliRunner().invoke(main, ["profile", *map(str, arguments)])


def failure(*arguments, status=1):
    result = profile(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    return result.stderr


@pytest.fixture
def ncu(tmp_path, monkeypatch):
    """Puts the stand-in on the PATH, and returns a function that says what it does next."""
    (tmp_path / "ncu").write_text(STAND_IN.format(python=sys.executable))
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(probe, "gpu_problem", lambda: None)
    monkeypatch.setattr(probe, "device_name", lambda: "Imaginary GPU")

    def script(report=None, says="", status=0):
        (tmp_path / "script").write_text(json.dumps([report, says, status]))

    script(page(COLUMNS))
    return script


def test_json(ncu):
    report = json.loads(profile("--json").stdout)
    large, small = report.pop("kernels")
    assert report == {
        "gpu": "Imaginary GPU",
        "function": "sum",
        "shape": [GIB // 4],
        "dtype": "float32",
        "order": "C",
        "options": {},
        "input_bytes": GIB,
        "microseconds": 2000,
        "input_gb_per_second": GIB / 2e6,
        "dram_bytes_per_input_byte": pytest.approx(1_598_400_002 / GIB),
        "dram_peak_gb_per_second": 1000,
    }
    assert large == {
        "name": "reduce_one",
        "microseconds": 1998,
        "dram_gb_per_second": 800,
        "dram_percent_of_peak": 80,
        "sectors_per_request": 16,
        "bytes_used_per_sector": 32,
        "occupancy_percent": 40,
        "occupancy_limit_percent": 50,
        "registers": 77,
        "coalescing": "coalesced",
        "reason": "A warp's load touches 16.0 sectors where 16.0 would do, "
        "and uses 100% of their bytes.",
    }
    assert (small["coalescing"], small["occupancy_percent"]) == ("too small to judge", None)


def test_text_and_the_kept_report(ncu, tmp_path):
    kept = tmp_path / "100% mine.ncu-rep"
    flags = "--shape 3x4,5 --axis 0,-1 --order F --dtype int8 --strategy atomic"
    lines = profile("std", *flags.split(), "-o", kept).stdout.splitlines()
    assert lines[0].startswith("mg.std(a, axis=(0, -1), strategy='atomic') on Imaginary GPU")
    assert "  DRAM       800.0 GB/s, 80% of the peak" in lines
    assert "  loads      16.0 sectors a request, 32.0 of 32 bytes used in each" in lines
    assert "  occupancy  -" in lines
    assert kept.read_text() == page(COLUMNS)
    words, call = json.loads((tmp_path / "asked").read_text())
    assert "--profile-from-start off --clock-control none" in " ".join(words)
    assert words[-3:] == [sys.executable, "-m", "mgreduce.bench.profiled"]
    assert call == repr(("std", (3, 4, 5), "int8", "F", {"axis": (0, -1), "strategy": "atomic"}))


def test_a_report_replaces_only_our_own(ncu, tmp_path):
    kept = tmp_path / "kept.ncu-rep"
    kept.write_text("python theirs.py")
    assert "pass --overwrite" in failure("-o", kept)
    assert kept.read_text() == "python theirs.py"
    assert not (tmp_path / "asked").exists()
    ncu(f"python -m mgreduce.bench.profiled\n{page(COLUMNS)}")
    assert profile("-o", kept, "--overwrite").exit_code == 0
    assert profile("-o", kept).exit_code == 0
    kept.write_text("")
    assert profile("-o", kept).exit_code == 0


def test_no_peak_is_guessed_from_a_tiny_share():
    launch = nsight.KernelMetrics("kernel", 2000, 1e8, 0.01, *[None] * 6)
    assert explain([launch], 200)["dram_peak_gb_per_second"] is None


def test_a_gpu_without_dram_counters(ncu):
    ncu(page({name: cells for name, cells in COLUMNS.items() if "dram" not in name}))
    text = profile().stdout
    assert text.count("  DRAM       -\n") == 3
    assert "verdict    coalesced." in text


@pytest.mark.parametrize(
    ("requests", "sectors", "used", "verdict"),
    [
        (1e7, 4e7, 32, "coalesced"),  # 4 bytes a thread
        (1e7, 16e7, 32, "coalesced"),  # 16 bytes a thread
        (1e7, 1e7, 4, "coalesced"),  # one value for the whole warp
        (1e7, 5e7, 25.6, "partly coalesced"),  # 4 bytes, misaligned
        (1e7, 16e7, 8, "not coalesced"),  # every fourth float32
        (1e7, 32e7, 16, "not coalesced"),  # 16 bytes, scattered
        (10, 320, 4, "too small to judge"),
        (1e4, 1e5, 4, "too small to judge"),  # beside the input
        (0, 0, 0, "too small to judge"),
        (1e7, 4e7, None, "unknown"),
        (None, None, None, "unknown"),
    ],
)
def test_verdicts(requests, sectors, used, verdict):
    launch = nsight.KernelMetrics("kernel", *[None] * 6, requests, sectors, used)
    assert explain([launch], GIB)["kernels"][0]["coalescing"] == verdict


@pytest.mark.parametrize(
    ("says", "status", "advice"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no.", 1, "run as root"),
        ("==ERROR== ERR_NVGPUCTRPERM - no.", 0, "run as root"),
        ("==ERROR== Failed to initialize the profiler: LibraryNotLoaded.", 9, "suits the driver"),
        ("==ERROR== A driver resource was unavailable.", 9, "dcgmi profile --pause"),
        ("==mgreduce== too large\n==ERROR== It returned 1.", 1, "error: too large\n"),
        ("==ERROR== Odd\x1b.\n==ERROR== Odd\x1b.\n==ERROR== Very.", 3, "(Odd\\x1b. Very.); check"),
        ("==WARNING== No kernels.", 0, "It wrote no report. No kernels."),
        ("", 11, "exit status 11"),
    ],
)
def test_a_profiler_that_fails(ncu, says, status, advice):
    ncu(None, f"==PROF== Connected.\n{says}", status)
    assert advice in failure()


def test_a_report_that_cannot_be_read(ncu):
    ncu("Some other form.")
    assert "lists no kernel" in failure()


def test_no_gpu(monkeypatch):
    monkeypatch.setattr(probe, "driver_version", lambda: None)
    monkeypatch.setattr(probe, "gpu_problem", probe.gpu_problem.__wrapped__)
    assert failure().endswith("no NVIDIA driver was found; use a machine with a GPU\n")


def test_finding_the_profiler(ncu, tmp_path, monkeypatch):
    monkeypatch.setattr(nsight, "_USUAL_PLACES", ())
    for name in ("PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))
    assert "install Nsight Compute" in failure()
    assert doctor._profiler().status == "absent"
    monkeypatch.chdir(tmp_path)
    assert profile("--ncu", "ncu").exit_code == 0
    (tmp_path / "bin").symlink_to(tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert doctor._profiler()[:3] == ("ok", "profiler", str(tmp_path / "bin" / "ncu"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("open", "'open' is not one of"),
        ("credentials", "is not one of"),
        ("--size 3", "one element or more"),
        ("--size much", "one element or more"),
        ("--size 1MiB --shape 4", "not both"),
        ("--shape 4,0", "1 or more"),
        ("--shape 4.5", "whole numbers"),
        ("--axis 1", "the array is 1-d"),
        ("-o notes.txt", "ends in .ncu-rep"),
        ("-o no/such/folder.ncu-rep", "a folder that you can write to"),
    ],
)
def test_wrong_flags(flags, cause):
    assert cause in failure(*flags.split(), status=2)


@pytest.mark.parametrize("order", "CF")
def test_the_array(cuda, monkeypatch, order):
    monkeypatch.setattr(profiled, "_PERIOD", 7)
    array = profiled.ProfiledCall("sum", (4, 6), "complex64", order, {}).bound().args[0]
    assert (array.shape, array.dtype) == ((4, 6), np.complex64)
    assert array.strides == np.empty((4, 6), np.complex64, order).strides
    values = to_host(array).ravel(order)
    assert len(set(values)) == 7
    assert np.array_equal(values, np.resize(values[:7], 24))


def test_only_the_second_call_is_profiled(emulator, monkeypatch):
    names = "deviceSynchronize", "profilerStart", "profilerStop"
    calls = SimpleNamespace(**{n: lambda n=n: emulator.log.append(n) for n in names})
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=calls)))
    monkeypatch.setenv(profiled._VARIABLE, repr(("sum", (99,), "float32", "C", {})))
    profiled.main()
    call = ["reduce_proved", "wait", "deviceSynchronize"]
    assert emulator.log == [*call, "profilerStart", *call, "profilerStop"]

    monkeypatch.setenv(profiled._VARIABLE, repr(("sum", (9,), "float32", "C", {"axis": (0, 0)})))
    with pytest.raises(SystemExit, match=f"^{nsight.FAILURE}.*axis"):
        profiled.main()


@pytest.mark.gpu
def test_the_real_profiler():
    result = profile("--size", "256MiB", "--strategy", "grid-stride", "--json")
    refusals = [*nsight._ADVICE.values(), nsight.INSTALL]
    if any(refusal in result.stderr for refusal in refusals):
        pytest.skip(result.stderr)
    assert result.exit_code == 0, result.stderr
    kernels = json.loads(result.stdout)["kernels"]
    assert [each["name"] for each in kernels] == ["reduce_one", "merge_one", "finish_one"]
    assert None not in kernels[0].values()
    assert 15 < kernels[0]["sectors_per_request"] < 17
    assert [each["coalescing"] for each in kernels[::2]] == ["coalesced", "too small to judge"]


def test_a_range_is_free_unless_a_profiler_listens(monkeypatch):
    monkeypatch.setattr(nvtx, "_LISTENING", False)
    assert nvtx.stage("unheard")(divmod) is divmod


def test_a_range_ends_on_an_error_and_needs_no_cupy(monkeypatch):
    log = []
    bindings = SimpleNamespace(RangePush=log.append, RangePop=lambda: log.append("end"))
    monkeypatch.setattr(nvtx, "_LISTENING", True)
    divide = nvtx.stage("divide")(divmod)
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    monkeypatch.setattr(nvtx, "_bindings", nvtx._bindings.__wrapped__)
    assert divide(7, 2) == (3, 1)
    monkeypatch.setattr(nvtx, "_bindings", lambda: bindings)
    with pytest.raises(ZeroDivisionError):
        divide(7, 0)
    assert log == ["mgreduce: divide", "end"]


LISTENED_TO = """
import sys, types
from mgreduce.aggregations import reduction
from mgreduce.backends import nvtx
assert "cupy" not in sys.modules
nvtx._bindings = lambda: types.SimpleNamespace(RangePush=print, RangePop=lambda: print("end"))
import dask.array as da, mgreduce as mg
assert mg.any(da.ones(4, chunks=2), device="cpu").compute(scheduler="sync")
"""


def test_the_stages_of_a_graph():
    result = run(sys.executable, "-c", LISTENED_TO, NVTX_INJECTION64_PATH="listener")
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert (lines.count("mgreduce: partial"), lines.count("mgreduce: finish")) == (2, 1)
    assert 2 * lines.count("end") == len(lines)

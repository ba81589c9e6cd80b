"""`mgreduce reduce` beside the same job in xarray or dask.array, whole process against process."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from mgreduce.bench import daily, streaming
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.readings import PERIOD, Readings
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison
from mgreduce.bench.timing import Timing

SPEED_TARGET = 2
ROW = 4096
TEXT_SHARE = 32  # Text gets this much fewer values, each of which takes 19 bytes and a parse.

# Each task maps its own part: `from_array` would copy the whole file first, to Dask's cost.
DASK_JOB = """
import sys, dask, dask.array as da, numpy as np
whole = np.load(sys.argv[1], mmap_mode="r")
chunks = da.core.normalize_chunks(("auto", -1), whole.shape, dtype=whole.dtype)
def load(block_info=None):
    return np.asarray(whole[slice(*block_info[None]["array-location"][0])])
x = da.map_blocks(load, chunks=chunks, meta=np.empty((0, 0), whole.dtype), name="load")
stats = [f(x) for f in (da.nansum, da.nanmean, da.nanstd, da.nanmin, da.nanmax)]
print(dask.compute((~da.isnan(x)).sum(), *stats))
"""

XARRAY_JOB = """
import sys, dask, xarray as xr
x = xr.open_dataset(sys.argv[1], chunks="auto")["data"]
print(dask.compute(x.count(), x.sum(), x.mean(), x.std(), x.min(), x.max()))
"""

# A child's peak memory starts from its parent's, so a small process has to be the parent.
STOPWATCH = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=True, text=True).stdout
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024), output]))
"""


@dataclass(frozen=True)
class FileCase:
    suffix: str
    write: Callable[[Readings, Path], None]
    libraries: tuple[str, ...] = ()
    peer: tuple[str, str] | None = None  # Its name and its program.


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    output: str


def run(options: BenchOptions) -> Suite:
    """Files are written to the temporary folder, one at a time, and are read from the page cache.

    A format whose libraries are not installed is left out.
    """
    formats = [
        FileCase(".npy", _write_npy, (), ("dask.array", DASK_JOB)),
        FileCase(".zarr", _write_zarr, ("xarray", "zarr"), ("xarray", XARRAY_JOB)),
        FileCase(".nc", _write_netcdf, ("xarray", "h5netcdf"), ("xarray", XARRAY_JOB)),
        FileCase(".csv", _write_text, ("pyarrow",)),
    ]
    suite, size = Suite(), options.size or (64 * MIB if options.quick else 2 * GIB)
    for kind in formats[:1] if options.quick else formats:
        if not all(map(importlib.util.find_spec, kind.libraries)):
            suite.notes.append(f"{kind.suffix} is left out: it needs mgreduce's bench extra.")
            continue
        with suite.attempt(kind.suffix):
            suite.rows.extend(_measure(kind, size, 1 if options.quick else 3))
    suite.absorb(daily.run(options))
    suite.absorb(streaming.run(options))
    return suite


def _measure(kind: FileCase, size_bytes: int, repeats: int) -> Iterator[Row]:
    size_bytes //= 1 if kind.peer else TEXT_SHARE
    # Even the smaller file must keep every thread busy, or its peak would be low for that reason.
    chunks = f"--chunks={np.clip(size_bytes // (16 * CPU_COUNT), MIB, 16 * MIB)}"
    peaks = []
    for share in (4, 1):
        data = Readings(max(1, size_bytes // share // (4 * ROW)) * 4 * ROW, on_gpu=False)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"data{kind.suffix}")
            kind.write(data, path)
            case = f"{in_bytes(data.nbytes if kind.peer else path.stat().st_size)} {kind.suffix}"
            _ours(data, path)  # Fills the cache of compiled code.
            peaks.append(_ours(data, path, chunks).peak_bytes / MIB)
            if kind.peer and share == 1:
                yield _race(case, data, path, repeats, *kind.peer)
    growth = peaks[1] / peaks[0]
    yield comparison(
        f"{case}: peak memory",
        "MiB",
        peaks[1],
        peaks[0],
        "a quarter of it",
        growth,
        at_most=streaming.MEMORY_LIMIT,
    )


def _race(case: str, data: Readings, path: Path, repeats: int, peer: str, program: str) -> Row:
    """The two take turns, so that a change in the machine's load falls on both."""
    turns = [(_ours(data, path), _usage("-c", program, str(path))) for _ in range(repeats)]
    ours, theirs = (Timing.of([turn[side].seconds for turn in turns]) for side in (0, 1))
    measured = ours.seconds, theirs.seconds, peer, theirs.seconds / ours.seconds
    return comparison(f"{case}: time", "s", *measured, at_least=SPEED_TARGET) | ours.fields


def _ours(data: Readings, path: Path, *flags: str) -> Usage:
    usage = _usage("-m", "mgreduce", "reduce", str(path), "--json", *flags)
    found = json.loads(usage.output)["data"]
    count = found.pop("count")
    if count != data.size or not all(data.is_right(*pair) for pair in found.items()):
        raise ArithmeticError(f"{path.name} gave {usage.output.strip()}, which is wrong")
    return usage


def _usage(*arguments: str) -> Usage:
    command = [sys.executable, "-c", STOPWATCH, sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"a benchmark's process failed: {done.stderr.strip()[:500]}")
    return Usage(*json.loads(done.stdout))


def _rows(data: Readings) -> da.Array:
    """Chunks of about 16 MiB, as Zarr stores commonly have."""
    rows = data.size // ROW
    return data.array(max(1, data.nbytes // (16 * MIB))).rechunk(1024 * ROW).reshape(rows, ROW)


def _write_npy(data: Readings, path: Path) -> None:
    rows = _rows(data)
    da.store(rows, np.lib.format.open_memmap(path, "w+", rows.dtype, rows.shape), lock=False)


def _dataset(data: Readings) -> Any:
    import xarray as xr

    return xr.Dataset({"data": (("time", "x"), _rows(data))})


def _write_zarr(data: Readings, path: Path) -> None:
    _dataset(data).to_zarr(path, zarr_format=2)


def _write_netcdf(data: Readings, path: Path) -> None:
    _dataset(data).to_netcdf(path, engine="h5netcdf")


def _write_text(data: Readings, path: Path) -> None:
    period = Readings(4 * PERIOD, on_gpu=False).array(1).compute()
    lines = [f"{value!r}\n" for value in period.tolist()]
    with path.open("w") as file:
        file.write("data\n")
        for start in range(0, data.size, PERIOD):
            file.write("".join(lines[: data.size - start]))

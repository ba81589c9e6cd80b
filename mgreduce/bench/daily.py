"""One more day in a state of ten years of daily maps, beside that day alone, as whole processes."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mgreduce.bench.options import BenchOptions
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison
from mgreduce.bench.timing import Timing

TIME_LIMIT = 2
DAYS = 3652
GRID = 180, 360
REPEATS = 5


def run(options: BenchOptions) -> Suite:
    suite = Suite()
    if options.quick:
        return suite
    if not all(map(importlib.util.find_spec, ("xarray", "h5netcdf", "h5py"))):
        suite.notes.append("--state is left out: it needs mgreduce's bench extra.")
        return suite
    with suite.attempt("--state"), tempfile.TemporaryDirectory() as folder:
        suite.rows.extend(measure(Path(folder), DAYS, REPEATS))
    return suite


def measure(folder: Path, days: int, repeats: int) -> Iterator[Row]:
    """Every run names all the files, and saves maps of the default statistics."""
    for day in range(days):
        _write_day(folder, day)
    _seconds(folder, "day0.nc", "--state", "warm.state")  # Fills the cache of compiled code.
    first = _seconds(folder, "day*.nc", "--state", "years.state")
    today, turns = _write_day(folder, days), []
    for _ in range(repeats):  # In turns, so that a change in the machine's load falls on both.
        shutil.copyfile(folder / "years.state", folder / "today.state")
        alone = _seconds(folder, today, output="alone.nc")
        turns.append((_seconds(folder, "day*.nc", "--state", "today.state"), alone))
    once = _seconds(folder, "day*.nc", output="once.nc")
    _check_alike(folder / "maps.nc", folder / "once.nc")
    ours, theirs = (Timing.of([turn[side] for turn in turns]) for side in (0, 1))
    case, ratio = f"--state, one day after {days:,}: time", ours.seconds / theirs.seconds
    measured = ours.seconds, theirs.seconds, "that day alone", ratio
    yield comparison(case, "s", *measured, at_most=TIME_LIMIT) | ours.fields
    case = f"--state, {days:,} days at once: time"
    yield comparison(case, "s", first, once, "no state", first / once)


def _write_day(folder: Path, day: int) -> str:
    """The first is a pattern for the others, which h5py fills in several times faster."""
    import h5py
    import xarray as xr

    path = folder / f"day{day}.nc"
    values = np.random.default_rng(day).normal(288, 10, (1, *GRID)).astype(np.float32)
    if day:
        shutil.copyfile(folder / "day0.nc", path)
        with h5py.File(path, "r+") as file:
            file["sst"][...], file["time"][...] = values, day
    else:
        dates = "time", [0.0], {"units": "days since 2015-01-01"}
        grid = {"lat": np.arange(GRID[0]) - 89.5, "lon": np.arange(GRID[1]) + 0.5}
        dataset = xr.Dataset({"sst": (("time", *grid), values)}, {"time": dates, **grid})
        dataset.to_netcdf(path, engine="h5netcdf")
    return path.name


def _seconds(folder: Path, *arguments: str, output: str = "maps.nc") -> float:
    command = [sys.executable, "-m", "mgreduce", "reduce", *arguments, "--dim=time", "-o", output]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"a benchmark's process failed: {done.stderr.strip()[:500]}")
    return time.perf_counter() - start


def _check_alike(ours: Path, theirs: Path) -> None:
    import xarray as xr

    if not xr.load_dataset(ours).identical(xr.load_dataset(theirs)):
        raise ArithmeticError("the state's maps are not those of one pass")

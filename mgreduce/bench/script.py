"""An unchanged xarray script under `mg.exact`, beside the same script with flox."""

import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import wait

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from mgreduce.bench import machine, script_data
from mgreduce.bench.options import MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import comparison
from mgreduce.bench.script_data import check, check_close, check_same
from mgreduce.bench.timing import Timing
from mgreduce.bench.workers import ENOUGH_SECONDS, require_peer, seconds_of, worker_pool

SIZES = {"cuda": 2710 * MIB, "cpu": 680 * MIB}  # 30 years at 1 and at 2 degrees
YEARS, QUICK_YEARS = 30, 2
TILES = 6  # along each side of a map
REPEATS = 5
TARGETS = {"cuda": 3, "cpu": 1}
SCRIPTS = {"series": False, "maps": True}
UNCHUNKED = "NumPy, no Dask"


# examples/anomalies.py has the same text, and a test sees to that.
def analyse(field: xr.DataArray, maps: bool = False) -> xr.Dataset:
    """`field` has daily values on a regular grid of `lat` and `lon`."""
    days = field.groupby("time.dayofyear")
    climatology = days.mean()
    anomalies = days - climatology
    area = np.cos(np.deg2rad(field.lat))
    series = anomalies.weighted(area).mean(["lat", "lon"])
    smooth = series.rolling(time=31, center=True).mean()
    results = {
        "climatology": climatology,
        "series": series,
        "smooth": smooth,
        "yearly": smooth.groupby("time.year").mean(),
    }
    if maps:
        smooth_maps = anomalies.rolling(time=31, center=True).mean()
        results["yearly_maps"] = smooth_maps.groupby("time.year").mean()
    return xr.Dataset({name: each.reset_coords(drop=True) for name, each in results.items()})


class _Race(NamedTuple):
    """What the rows of one run share."""

    options: BenchOptions
    field: xr.DataArray  # in NumPy
    suite: Suite
    answers: dict[str, xr.Dataset]  # ours, by script, once they are checked
    peers: dict[tuple[str, str], Timing]  # by script and layout

    def time_peer(self, layout: str, field: xr.DataArray) -> None:
        for script, maps in SCRIPTS.items():
            with self.suite.attempt(f"flox, {script}, {layout}"):
                call = functools.partial(with_flox, field, maps)
                verify = functools.partial(check_close, self.answers[script])
                self.peers[script, layout] = self._timing(call, verify)

    def time_ours(self, layout: str, field: xr.DataArray, held: str = "") -> None:
        for script, maps in SCRIPTS.items():
            case = f"{script}, {layout}{held}"
            with self.suite.attempt(case):
                call = functools.partial(exactly, field, maps)
                verify = functools.partial(check_same, self.answers[script])
                verify(call())
                ours, theirs = self._timing(call, verify), self.peers[script, layout]
                times, target = (1e3 * ours.seconds, 1e3 * theirs.seconds), self.target
                row = comparison(case, "ms", *times, "flox", times[1] / times[0], at_least=target)
                self.suite.rows.append(row | ours.fields)

    @property
    def target(self) -> int | None:
        return None if self.options.quick else TARGETS[self.options.device]

    def _timing(self, call: Callable[[], xr.Dataset], verify: Callable[[Any], None]) -> Timing:
        found: list[xr.Dataset] = []
        runs = [seconds_of(lambda: found.append(call()))]
        verify(found.pop())
        enough = 0 if self.options.quick else ENOUGH_SECONDS[self.options.device]
        while len(runs) < REPEATS and sum(runs) < enough:
            time.sleep(0.05)  # for a cluster to forget the last results
            runs.append(seconds_of(call))
        return Timing.of(runs)


def exactly(field: xr.DataArray, maps: bool) -> xr.Dataset:
    with mg.exact(strict=True):
        return analyse(field, maps).compute().as_numpy()


def with_flox(field: xr.DataArray, maps: bool) -> xr.Dataset:
    with xr.set_options(use_flox=True), dask.config.set(scheduler="threads"):
        return analyse(field, maps).compute()


def run(options: BenchOptions) -> Suite:
    require_peer()
    if importlib.util.find_spec("flox") is None:
        raise ImportError("it needs flox; in mgreduce's checkout, run: pip install '.[bench]'")
    usual = min(SIZES[options.device], machine.memory("cpu")[0] // 8) // (
        64 if options.quick else 1
    )
    shape = script_data.shape_of(options.size or usual, QUICK_YEARS if options.quick else YEARS)
    field = script_data.labelled(script_data.values(shape))
    race = _Race(options, field, Suite(notes=[_note(field)]), {}, {})
    for script, maps in SCRIPTS.items():
        race.answers[script] = exactly(field, maps)
        check(field, race.answers[script])
    with_flox(field[:400, :2, :2].chunk(time=200), True)  # It may have to compile.

    source = dask.delayed(field.data, name="mgreduce-bench-days")
    if not options.on_gpu:
        race.time_peer(UNCHUNKED, field)
        race.time_ours(UNCHUNKED, field)
    for layout, chunks in layouts(shape).items():
        race.time_peer(layout, chunked := persisted(field, source, chunks))
        if not options.on_gpu:
            race.time_ours(layout, chunked)
    if options.on_gpu:
        _on_a_gpu_worker(race)
    return race.suite


def _on_a_gpu_worker(race: _Race) -> None:
    field = race.field
    with worker_pool(race.options, 1) as workers:
        source = workers.client.submit(script_data.values, field.shape)
        for layout, chunks in layouts(field.shape).items():
            on_host = persisted(field, source, chunks)
            wait(on_host.data)
            race.time_ours(layout, on_host, " of NumPy")
            resident = on_host.copy(data=on_host.data.map_blocks(uploaded)).persist()
            wait(resident.data)
            race.time_ours(layout, resident, " of CuPy")


def layouts(shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    days, rows, columns = shape
    return {
        "yearly chunks": (365, rows, columns),
        "30-day chunks": (30, rows, columns),
        "tiles": (days, -(-rows // TILES), -(-columns // TILES)),
    }


def persisted(field: xr.DataArray, source: Any, chunks: tuple[int, ...]) -> xr.DataArray:
    """The field in dense chunks, cut from a delayed array or a future that has its values."""
    cut = da.from_delayed(source, field.shape, field.dtype).rechunk(chunks, method="tasks")
    return field.copy(data=cut.map_blocks(np.ascontiguousarray)).persist()


def uploaded(chunk: np.ndarray) -> Any:
    return runtime.current().upload(chunk)


def _note(field: xr.DataArray) -> str:
    helpers = [name for name in ("numbagg", "bottleneck") if importlib.util.find_spec(name)]
    return (
        f"The data is {field.shape} float32, or {in_bytes(field.nbytes)}. Beside flox, "
        f"xarray had {' and '.join(helpers) or 'neither numbagg nor bottleneck'}."
    )

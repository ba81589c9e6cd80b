"""An unchanged xarray script under `mg.exact`, beside the same script with flox."""

import functools
import importlib.util
import time
import warnings
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, wait

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from mgreduce.bench import machine, script_data
from mgreduce.bench.options import MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import comparison, figure
from mgreduce.bench.timing import Timing
from mgreduce.bench.workers import require_peer, seconds_of, worker_pool
from mgreduce.operators.partial import Shape

SIZE = 686 * MIB  # 15 years of 128 by 256, or 30 years of 90 by 180
# xarray's own running mean of maps makes hundreds of tasks for each chunk, so it gets fewer years.
YEARS = {"cuda": {"series": 15, "maps": 3}, "cpu": {"series": 30, "maps": 3}}
QUICK_YEARS = 2
TILES = 6  # along each side of a map
TARGETS = {"cuda": 3, "cpu": 1}
# A call is repeated so often, or until its runs have taken so long.
REPEATS, ENOUGH_SECONDS = 5, {"cuda": 0.6, "cpu": 5}
MOST_PEER_TASKS = 50_000  # More would take minutes.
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


def exactly(field: xr.DataArray, maps: bool) -> xr.Dataset:
    with mg.exact(strict=True):
        return analyse(field, maps).compute().as_numpy()


def with_flox(field: xr.DataArray, maps: bool) -> xr.Dataset:
    """Lazy, if the field is."""
    with xr.set_options(use_flox=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", da.PerformanceWarning)
        return analyse(field, maps)


def run(options: BenchOptions) -> Suite:
    require_peer()
    if importlib.util.find_spec("flox") is None:
        raise ImportError("it needs flox; in mgreduce's checkout, run: pip install '.[bench]'")
    usual = min(SIZE, machine.memory("cpu")[0] // 8)
    years = {name: QUICK_YEARS if options.quick else n for name, n in YEARS[options.device].items()}
    size = options.size or usual // (64 if options.quick else 1)
    grid = script_data.grid_of(size, years["series"])
    suite = Suite(notes=[_peer_note()])
    races = [
        _Race(options, suite, name, (script_data.days_in(years[name]), *grid)) for name in years
    ]
    for race in races:
        race.on_threads()
    if options.on_gpu:
        with worker_pool(options, 1) as workers:
            for race in races:
                race.on_a_gpu_worker(workers.client)
    return suite


class _Race:
    """One form of the script, on data of one shape."""

    def __init__(self, options: BenchOptions, suite: Suite, name: str, shape: Shape) -> None:
        self._options, self._suite, self._name, self._maps = options, suite, name, name == "maps"
        self._field = script_data.labelled(script_data.values(shape))
        self._right = exactly(self._field, self._maps)
        script_data.check(self._field, self._right)
        self._peers: dict[str, Timing] = {}  # by layout
        suite.notes.append(
            f"For the {name}, the data is {shape} float32: {in_bytes(self._field.nbytes)}."
        )

    def on_threads(self) -> None:
        """flox's times, and without a GPU ours."""
        field, on_gpu = self._field, self._options.on_gpu
        source = dask.delayed(field.data, name=f"mgreduce-bench-{self._name}")
        with_flox(field[:400, :2, :2].chunk(time=200), False).compute()  # It may compile.
        unchunked = {} if on_gpu else {UNCHUNKED: None}
        for layout, chunks in {**unchunked, **layouts(field.shape)}.items():
            held = field if chunks is None else persisted(field, source, chunks)
            with self._suite.attempt(f"flox, {self._name}, {layout}"):
                self._time_peer(layout, held)
            if not on_gpu:
                self._time_ours(layout, held)

    def on_a_gpu_worker(self, client: Client) -> None:
        source = client.submit(script_data.values, self._field.shape)
        for layout, chunks in layouts(self._field.shape).items():
            held = persisted(self._field, source, chunks)
            resident = held.copy(data=held.data.map_blocks(uploaded)).persist()
            wait([held.data, resident.data])
            self._time_ours(layout, resident, " of CuPy")
            self._time_ours(layout, held, " of NumPy")

    def _time_peer(self, layout: str, field: xr.DataArray) -> None:
        def call() -> xr.Dataset:
            lazy = with_flox(field, self._maps)
            if (tasks := len(lazy.__dask_graph__() or ())) > MOST_PEER_TASKS:
                raise _TooManyTasksError(tasks)
            return lazy.compute(scheduler="threads")

        try:
            self._peers[layout] = self._timing(call, script_data.check_close)
        except _TooManyTasksError as error:
            self._suite.notes.append(
                f"For the {self._name} in {layout}, flox was not run: its graph has {error} tasks."
            )

    def _time_ours(self, layout: str, field: xr.DataArray, kind: str = "") -> None:
        case, call = f"{self._name}, {layout}{kind}", functools.partial(exactly, field, self._maps)
        with self._suite.attempt(case):
            script_data.check_same(self._right, call())
            ours = self._timing(call, script_data.check_same)
            row = figure(case, "ms", 1e3 * ours.seconds)
            if theirs := self._peers.get(layout):
                times, target = (row["ours"], 1e3 * theirs.seconds), TARGETS[self._options.device]
                row = comparison(case, "ms", *times, "flox", times[1] / times[0], at_least=target)
            self._suite.rows.append(row | ours.fields)

    def _timing(self, call: Callable[[], xr.Dataset], check: Callable[..., None]) -> Timing:
        enough = 0 if self._options.quick else ENOUGH_SECONDS[self._options.device]
        runs, found = list[float](), list[xr.Dataset]()
        while not runs or (len(runs) < REPEATS and sum(runs) < enough):
            time.sleep(0.05)  # for a cluster to forget the last results
            runs.append(seconds_of(lambda: found.append(call())))
            check(self._right, found.pop())
        return Timing.of(runs)


class _TooManyTasksError(Exception):
    pass


def layouts(shape: Shape) -> dict[str, Shape]:
    days, rows, columns = shape
    return {
        "yearly chunks": (365, rows, columns),
        "30-day chunks": (30, rows, columns),
        "tiles": (days, -(-rows // TILES), -(-columns // TILES)),
    }


def persisted(field: xr.DataArray, source: Any, chunks: Shape) -> xr.DataArray:
    """The field in dense chunks, cut from a delayed array or a future that has its values."""
    sizes, meta = da.core.normalize_chunks(chunks, field.shape), np.empty((0, 0, 0), field.dtype)
    return field.copy(data=da.map_blocks(_cut, source, chunks=sizes, meta=meta)).persist()


def _cut(values: np.ndarray, block_info: Any) -> np.ndarray:
    box = tuple(slice(*ends) for ends in block_info[None]["array-location"])
    return np.ascontiguousarray(values[box])


def uploaded(chunk: np.ndarray) -> Any:
    return runtime.current().upload(chunk)


def _peer_note() -> str:
    helpers = [name for name in ("numbagg", "bottleneck") if importlib.util.find_spec(name)]
    return f"Beside flox, xarray had {' and '.join(helpers) or 'neither numbagg nor bottleneck'}."

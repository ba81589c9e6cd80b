"""Files reduced in one process: their speed beside the floor or dask.array, and their memory."""

import contextlib
import functools
import importlib.util
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client

import mgreduce as mg
from mgreduce.backends.cpu.threads import core_count
from mgreduce.bench import map_files, peaks
from mgreduce.bench.floor import Floor
from mgreduce.bench.map_files import StoredMaps
from mgreduce.bench.maps import Maps
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison, figure
from mgreduce.bench.timing import Call, Timing
from mgreduce.bench.workers import require_peer, seconds_of, worker_pool

THREADS, HOST, WORKER = "threads", "device cuda", "GPU worker"
BESIDE_THREADS = 0.6
GROWTH, MEMORY_LIMIT = 10, 1.25  # The allocator alone moves a peak by a tenth.
MOST_RUNS, ENOUGH_SECONDS = 5, 1.0  # for each call
SETTLE_SECONDS = 0.05  # for a cluster to release the last result, which the next call would find

CALLS: dict[str, Callable[..., Any]] = {
    "std": lambda x, **how: mg.std(x, **how),
    "mean over time": lambda x, **how: mg.mean(x, axis=0, **how),
    "std over time": lambda x, **how: mg.std(x, axis=0, **how),
    "median over time": lambda x, **how: mg.median(x, axis=0, **how),
    "std of anomalies": lambda x, **how: mg.std(x - mg.mean(x, axis=0, **how), **how),
}
PEER_CHUNKS = {"of whole maps": ("auto", -1, -1), "of all times": (-1, "auto", -1)}


class Format(NamedTuple):
    write: Callable[[Maps, Path], StoredMaps]
    libraries: tuple[str, ...] = ()
    share: int = 1  # It gets this many times less data.


FORMATS = {
    ".npy": Format(map_files.npy),
    "Zarr": Format(map_files.zarr_store, ("zarr",)),
    "netCDF": Format(map_files.netcdf, ("h5netcdf", "h5py")),
    "packed netCDF": Format(functools.partial(map_files.netcdf, packed=True), ("h5netcdf", "h5py")),
    "Parquet": Format(map_files.parquet, ("pyarrow",), share=4),  # One thread must write it.
    "NumPy array": Format(map_files.in_memory),
}


class Job(NamedTuple):
    where: str
    format: str
    call: str
    target: float | None = None  # for its speed
    of_memory: bool = False

    @property
    def name(self) -> str:
        return f"{self.where}, {self.format}: {self.call}" + ", memory" * self.of_memory


def jobs(on_gpu: bool) -> list[Job]:
    on_threads = [
        Job(THREADS, ".npy", "mean over time", 0.4),
        Job(THREADS, ".npy", "std over time", 1),
        Job(THREADS, ".npy", "median over time", of_memory=True),
    ]
    speeds = [
        Job(HOST, "NumPy array", "std", 0.5),
        Job(WORKER, ".npy", "std", 0.45),
        Job(WORKER, ".npy", "mean over time", 0.35),
        Job(WORKER, "Zarr", "std", 0.6),
        Job(WORKER, "netCDF", "std", 0.6),
        Job(WORKER, "packed netCDF", "std"),
        Job(WORKER, "Parquet", "std"),
    ]
    memory = [
        Job(WORKER if on_gpu else THREADS, ".npy", call, of_memory=True)
        for call in ("std", "mean over time", "std of anomalies")
    ]
    return on_threads + speeds * on_gpu + memory


def run(options: BenchOptions, only: str = "") -> Suite:
    """`only` is a regular expression, for the names of the jobs to run."""
    suite, chosen = Suite(), []
    for job in jobs(options.on_gpu):
        if not re.search(only, job.name) or (options.quick and (job.of_memory or not job.target)):
            continue
        if all(map(importlib.util.find_spec, FORMATS[job.format].libraries)):
            chosen.append(job)
        else:
            suite.notes.append(f"{job.name} is left out: it needs mgreduce's bench extra.")
    with contextlib.ExitStack() as stack:
        bench = _Bench(options, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        # All that runs on threads comes first, since a client would take it over.
        for job in chosen:
            with suite.attempt(job.name):
                if job.where != WORKER:
                    suite.rows.extend(bench.rows(job))
                elif not job.of_memory:
                    bench.time_on_threads(job)
        if on_worker := [job for job in chosen if job.where == WORKER]:
            with suite.attempt(WORKER):
                bench.client = stack.enter_context(worker_pool(options, 1)).client
        for job in on_worker if bench.client else ():
            with suite.attempt(job.name):
                suite.rows.extend(bench.rows(job))
    return suite


class _Bench:
    def __init__(self, options: BenchOptions, folder: Path) -> None:
        self.client: Client | None = None
        self._folder, self._runs = folder, 1 if options.quick else MOST_RUNS
        self._maps = Maps.of_size(options.size or (64 * MIB if options.quick else 4 * GIB))
        self._files: dict[tuple[str, int], tuple[Maps, StoredMaps]] = {}
        self._on_threads: dict[Job, Timing] = {}

    def rows(self, job: Job) -> Iterator[Row]:
        if job.of_memory:
            return self._memory(job)
        return self._beside_peer(job) if job.where == THREADS else self._beside_floor(job)

    def time_on_threads(self, job: Job) -> None:
        maps, stored = self._stored(job.format)
        ours = _checked(job._replace(where=THREADS), maps, stored.source)
        (self._on_threads[job],) = self._timed(ours)

    def _stored(self, name: str, share: int = 1) -> tuple[Maps, StoredMaps]:
        """Written when it is first needed. An array is not kept."""
        if found := self._files.get((name, share)):
            return found
        steps = self._maps.steps // (share * FORMATS[name].share)
        maps = self._maps if steps == self._maps.steps else replace(self._maps, steps=steps)
        stored = FORMATS[name].write(maps, self._folder)
        if isinstance(stored.source, Path):
            self._files[name, share] = maps, stored
        return maps, stored

    def _beside_floor(self, job: Job) -> Iterator[Row]:
        maps, stored = self._stored(job.format)
        ours = _checked(job, maps, stored.source)
        timing, floor = self._timed(ours, functools.partial(seconds_of, Floor(stored)))
        yield _speed(_case(job, maps), maps, timing, floor, "the floor", job.target)
        if threads := self._on_threads.get(job):
            case, target = f"{_case(job, maps)}, beside threads", job.target and BESIDE_THREADS
            yield _speed(case, maps, timing, threads, "mgreduce on threads", target)

    def _beside_peer(self, job: Job) -> Iterator[Row]:
        require_peer()
        maps, stored = self._stored(job.format)
        forms = {
            name: functools.partial(seconds_of, _peer(job.call.split()[0], stored.source, chunks))
            for name, chunks in PEER_CHUNKS.items()
        }
        best = min(forms, key=lambda name: forms[name]())
        ours, theirs = self._timed(_checked(job, maps, stored.source), forms[best])
        against = f"dask.array, mapped chunks {best}"
        yield _speed(_case(job, maps), maps, ours, theirs, against, job.target)

    def _timed(self, *calls: Callable[[], float]) -> list[Timing]:
        """Of calls that return their seconds. After a warm-up they take turns."""
        runs: list[list[float]] = [[] for _ in calls]
        for _ in range(1 + self._runs):
            for call, own in zip(calls, runs, strict=True):
                if sum(own[1:]) < ENOUGH_SECONDS:
                    time.sleep(SETTLE_SECONDS if self.client else 0)
                    own.append(call())
        return [Timing.of(own[1:]) for own in runs]

    def _memory(self, job: Job) -> Iterator[Row]:
        maps, stored = self._stored(job.format)
        sizes: list[tuple[Maps, Any]]
        if "median" in job.call:
            # Its temporary file is as large as the data. Smaller chunks keep every thread busy.
            small, few = self._stored(job.format, GROWTH)
            sizes = [(small, few.source), (maps, stored.source)]
            settings = {"array.chunk-size": max(small.nbytes // (2 * core_count()), MIB // 16)}
        else:
            sizes, settings = [(maps, stored.source), (maps, self._links(stored.source))], {}
        with dask.config.set(settings):
            _checked(job, *sizes[0])()  # Compiling takes memory too.
        less, more = (self._peaks(job, *size, settings) for size in sizes)
        case = _case(job._replace(of_memory=False), maps, 1 if settings else GROWTH)
        for kind in more:
            yield _growth(f"{case}, peak {kind} memory", more[kind] / MIB, less[kind] / MIB)

    def _links(self, path: Any) -> list[Path]:
        """Many names for one file, which take no room on the disk or in the page cache."""
        links = [self._folder / f"link-{number}.npy" for number in range(GROWTH)]
        for link in links:
            if not link.exists():
                os.link(path, link)
        return links

    def _peaks(self, job: Job, maps: Maps, source: Any, settings: dict[str, int]) -> dict[str, int]:
        if self.client is None:
            # In this process, threads would use memory that earlier calls left with the allocator.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                result, found = fresh.submit(_with_peaks, job, source, settings).result()
        else:
            time.sleep(SETTLE_SECONDS)
            self.client.run(peaks.start, True)
            try:
                result = _ours(job, source)
            finally:
                (found,) = self.client.run(peaks.stop).values()
        maps.check(job.call, result)
        return found


def _with_peaks(job: Job, source: Any, settings: dict[str, int]) -> tuple[Any, dict[str, int]]:
    with dask.config.set(settings):
        corner = mg.open(source)[:4, :4, :4].rechunk(2)
        CALLS[job.call](corner, device="cpu").compute()  # Loading the loops takes memory too.
        peaks.start(on_gpu=False)
        return _ours(job, source), peaks.stop()


def _ours(job: Job, source: Any) -> Any:
    if job.where == HOST:
        return CALLS[job.call](source, device="cuda")
    how = {"device": "cpu"} if job.where == THREADS else {}
    return CALLS[job.call](mg.open(source), **how).compute()


def _checked(job: Job, maps: Maps, source: Any) -> Callable[[], float]:
    """A call that returns its seconds, without those of the check."""

    def call() -> float:
        start = time.perf_counter()
        result = _ours(job, source)
        seconds = time.perf_counter() - start
        maps.check(job.call, result)
        return seconds

    return call


def _peer(stat: str, path: Any, chunks: Any) -> Call:
    """Each task maps its own part: `from_array` would copy the whole file first."""

    def call() -> Any:
        whole = np.load(path, mmap_mode="r")

        def load(block_info: Any = None) -> np.ndarray:
            return np.asarray(whole[tuple(slice(*at) for at in block_info[None]["array-location"])])

        sizes = da.core.normalize_chunks(chunks, whole.shape, dtype=whole.dtype)
        array = da.map_blocks(load, chunks=sizes, meta=np.empty((0, 0, 0), whole.dtype), name="map")
        return getattr(array, stat)(axis=0).compute()

    return call


def _case(job: Job, maps: Maps, copies: int = 1) -> str:
    size = in_bytes(copies * maps.nbytes)
    return job._replace(format=f"{size} {job.format}").name


def _speed(
    case: str, maps: Maps, ours: Timing, theirs: Timing, against: str, target: float | None
) -> Row:
    speeds = [maps.nbytes / each.seconds / 1e9 for each in (ours, theirs)]
    ratio = speeds[0] / speeds[1]
    row = comparison(case, "GB/s", speeds[0], speeds[1], against, ratio, at_least=target)
    return row | ours.fields


def _growth(case: str, more: float, less: float) -> Row:
    if not (more and less):  # as where nothing is pinned
        return figure(case, "MiB", more)
    return comparison(case, "MiB", more, less, "a tenth of it", more / less, at_most=MEMORY_LIMIT)

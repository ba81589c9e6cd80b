"""Speed and memory on a cluster, beside dask.array on the same cluster."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import psutil
from distributed import wait

import mgreduce as mg
from mgreduce.bench import machine
from mgreduce.bench.crew import Crew, crew, require_peer, seconds_of
from mgreduce.bench.options import GIB, MIB, Options, in_bytes
from mgreduce.bench.readings import Readings
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison
from mgreduce.bench.timing import Timing

PEER_STATS = ("sum", "mean", "std", "min", "max")
REPEATS = 9

# Data, chunks, whether they are persisted, and the least speed-up of "sum" and of "describe".
Race = tuple[Readings, int, bool, dict[str, float | None]]


def run(options: Options) -> Suite:
    """On one local worker and on two, unless the options name a cluster."""
    require_peer()
    suite, repeats = Suite(), 1 if options.quick else REPEATS
    given = options.client or options.workers or options.quick
    for count in [options.workers or 2] if given else [1, 2]:
        with suite.attempt(f"{count} workers"), crew(options, count) as workers:
            data = Readings(options.size or _default_bytes(workers, options), options.on_gpu)
            for race in _races(data, len(workers.workers)):
                with suite.attempt(f"{race[1]} chunks, {workers.label}"):
                    suite.rows.extend(_race(workers, repeats, *race))
            with suite.attempt(f"streamed, {workers.label}"):
                suite.rows.extend(_streaming(workers, data, repeats))
    return suite


def _default_bytes(workers: Crew, options: Options) -> int:
    usual = (32 * GIB if options.on_gpu else GIB) // (16 if options.quick else 1)
    return min(usual, workers.room() * len(workers.workers))


def _races(data: Readings, workers: int) -> list[Race]:
    if data.on_gpu:
        chunks = max(8, data.nbytes // (128 * MIB))
        return [
            (data, chunks, True, {"sum": 5, "describe": 20}),
            (data, 8, True, {"sum": 0.85}),
            (data, chunks, False, {"sum": 0.85}),
        ]
    small = Readings(data.nbytes // 128, on_gpu=False)
    chunks = min(2000, max(8, small.nbytes // 4096))
    return [
        (small, chunks, True, {"sum": 10 if (workers, chunks) == (2, 2000) else None}),
        (data, 8, True, {"sum": None, "describe": None}),
        (data, 32, False, {"sum": None}),
    ]


def _race(
    workers: Crew,
    repeats: int,
    data: Readings,
    chunks: int,
    persisted: bool,
    targets: dict[str, float | None],
) -> Iterator[Row]:
    x = data.array(chunks)
    if persisted:
        wait(x := x.persist())
    for name, target in targets.items():
        stats = PEER_STATS if name == "describe" else (name,)
        calls = [functools.partial(call, x, stats) for call in (_ours, _theirs)]
        data.check(calls[0]())
        calls[1]()
        ours, theirs = _timings(workers, calls, repeats)
        state = "persisted" if persisted else "lazy"
        case = f"{name}, {in_bytes(data.nbytes)} {state} in {chunks} chunks"
        times = 1e3 * ours.seconds, 1e3 * theirs.seconds
        row = comparison(case, "ms", *times, "dask.array", times[1] / times[0], at_least=target)
        yield row | ours.fields | {"cluster": workers.label}
    if persisted:
        workers.client.cancel(x)  # Free it now, for the next case.


def _streaming(workers: Crew, data: Readings, repeats: int) -> Iterator[Row]:
    """Lazy input in chunks of one size: ten times as many should need no more memory."""
    chunks = 80 if data.on_gpu else 8  # On a GPU, 100 GiB by default: more than most have.
    chunks = max(chunks, 4 * sum(worker.threads for worker in workers.workers.values()))
    chunk_bytes = data.nbytes // (256 if data.on_gpu else 32)
    calls, peaks = [], []
    for count in (chunks, 10 * chunks):
        source = Readings(count * chunk_bytes, data.on_gpu)
        calls.append(functools.partial(_ours, source.array(count), ("sum",)))
        source.check(calls[-1]())
        peaks.append(_peak_mib(workers, calls[-1]))
    timings = _timings(workers, calls, repeats)
    # The allocator moves the peak by a few per cent from run to run.
    for name, unit, (tenth, whole), limit, fields in (
        ("time", "ms", [1e3 * each.seconds for each in timings], 11, timings[1].fields),
        ("peak memory", "MiB", peaks, 1.1, {}),
    ):
        case = f"sum, {in_bytes(source.nbytes)} streamed: {name}"
        row = comparison(case, unit, whole, tenth, "a tenth of it", whole / tenth, at_most=limit)
        yield row | fields | {"cluster": workers.label}


def _ours(x: da.Array, stats: Sequence[str]) -> dict[str, Any]:
    if len(stats) == 1:
        return {stats[0]: getattr(mg, stats[0])(x).compute()}
    (found,) = dask.compute(mg.describe(x))
    return {stat: found[stat] for stat in stats}


def _theirs(x: da.Array, stats: Sequence[str]) -> Any:
    return dask.compute(*(getattr(x, stat)() for stat in stats))


def _timings(workers: Crew, calls: Sequence[Callable[[], Any]], repeats: int) -> list[Timing]:
    timed = [functools.partial(seconds_of, call) for call in calls]
    return [Timing.of(runs) for runs in workers.take_turns(timed, repeats)]


def _peak_mib(workers: Crew, call: Callable[[], Any]) -> float:
    """The workers' greatest resident memory during the call, plus their GPU memory pools."""
    workers.settle()
    workers.client.run(_start_watching, workers.on_gpu)
    try:
        call()
    finally:
        peaks = workers.client.run(_stop_watching)
    return sum(peaks.values()) / MIB


class _Watcher(threading.Thread):
    """Runs on a worker."""

    def __init__(self, on_gpu: bool) -> None:
        super().__init__(daemon=True)
        self.done, self.peak = threading.Event(), 0
        # CuPy's pool keeps what is freed, so its size is a high-water mark.
        self.pool = machine.namespace("cuda").get_default_memory_pool() if on_gpu else None
        if self.pool is not None:
            self.pool.free_all_blocks()

    def run(self) -> None:
        process = psutil.Process()
        while not (self.peak and self.done.wait(0.002)):
            self.peak = max(self.peak, process.memory_info().rss)
        self.peak += 0 if self.pool is None else self.pool.total_bytes()


_watchers: list[_Watcher] = []


def _start_watching(on_gpu: bool) -> None:
    _watchers.append(_Watcher(on_gpu))
    _watchers[-1].start()


def _stop_watching() -> int:
    watcher = _watchers.pop()
    watcher.done.set()
    watcher.join()
    return watcher.peak

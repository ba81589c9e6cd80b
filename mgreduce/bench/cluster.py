"""Speed and memory on a cluster, beside dask.array on the same cluster."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import psutil
from distributed import get_task_stream, wait

import mgreduce as mg
from mgreduce.backends.arrays import on_host
from mgreduce.bench import cluster_calls, machine
from mgreduce.bench.cluster_calls import TARGET_BYTES, Build, ClusterCall
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.readings import Readings
from mgreduce.bench.results import Suite, in_a_line
from mgreduce.bench.rows import Row, comparison, figure
from mgreduce.bench.timing import Timing
from mgreduce.bench.workers import WorkerPool, client_notes, require_peer, seconds_of, worker_pool

PEER_STATS = ("sum", "mean", "std", "min", "max")
REPEATS = 9
CHUNKS = {"cuda": 128, "cpu": 256}
QUICK_CHUNKS = 16
MOST_TASKS = 32  # for one call on the usual chunks, on two CPU workers
WARM_UP_CHUNKS = 8  # enough for every stage of dask.array's tree

OFF_TARGET = (
    "The targets of the rows that name a form of dask.array's are set for "
    f"{in_bytes(TARGET_BYTES)} in {CHUNKS['cuda']} chunks, on one worker."
)

# Data, chunks, whether they are persisted, and the least speed-up of "sum" and of "describe".
Race = tuple[Readings, int, bool, dict[str, float | None]]


def run(options: BenchOptions) -> Suite:
    """On one local worker and on two, unless the options name a cluster."""
    require_peer()
    suite, repeats = Suite(notes=client_notes(options)), 1 if options.quick else REPEATS
    given = options.client or options.workers or options.quick
    for count in [options.workers or 2] if given else [1, 2]:
        with suite.attempt(f"{count} workers"), worker_pool(options, count) as workers:
            usual = (32 * GIB if options.on_gpu else GIB) // (16 if options.quick else 1)
            fitting = min(usual, workers.room() * len(workers.workers))
            data = Readings(options.size or fitting, options.on_gpu)
            for race in _races(data, len(workers.workers)):
                with suite.attempt(f"{race[1]} chunks, {workers.label}"):
                    suite.rows.extend(_race(workers, repeats, *race))
            with suite.attempt(f"streamed, {workers.label}"):
                suite.rows.extend(_streaming(workers, data, repeats))
            # Half, on a GPU: dask.array's monthly means may copy all of it.
            size = options.size or fitting // (2 if options.on_gpu else 1)
            chunks = QUICK_CHUNKS if options.quick else CHUNKS[options.device]
            suite.absorb(_every_call(workers, size, chunks, repeats))
    return suite


def _every_call(workers: WorkerPool, size: int, chunks: int, repeats: int) -> Suite:
    as_set = (size, chunks, len(workers.workers)) == (TARGET_BYTES, CHUNKS["cuda"], 1)
    suite = Suite(notes=[OFF_TARGET] if workers.on_gpu and not as_set else [])
    for data, calls in (
        (Readings(size, workers.on_gpu), cluster_calls.on_one_axis),
        (cluster_calls.grid_of(size, workers.on_gpu), cluster_calls.on_a_grid),
    ):
        x = data.array(chunks)
        where = f"{x.shape if data.grid else in_bytes(size)} persisted in {chunks} chunks"
        with suite.attempt(f"{where}, {workers.label}"):
            wait(x := x.persist())
            for call in calls(data):
                with suite.attempt(f"{call.name}, {where}, {workers.label}"):
                    rows = _compare(workers, repeats, data, x, call, suite.notes)
                    place = {"cluster": workers.label}
                    for row in rows:
                        suite.rows.append(
                            row | place | {"case": f"{call.name}, {where}{row['case']}"}
                        )
        workers.client.cancel(x)  # Free it now, for the next case.
    return suite


def _compare(
    workers: WorkerPool,
    repeats: int,
    data: Readings,
    x: da.Array,
    call: ClusterCall,
    notes: list[str],
) -> Iterator[Row]:
    """Its time, and on CPU workers its count of tasks. A row's `case` is a suffix."""

    def ours() -> Any:
        return _result(call.ours(x), call.held)

    def theirs(build: Build, array: da.Array = x) -> Any:
        return _result(data.receivable(build(array)), call.held)

    def checked(run: Callable[[], Any], exactly: bool) -> tuple[float, int]:
        """The seconds and the tasks of one run."""
        workers.settle()
        with get_task_stream(workers.client) as stream:
            start, result = time.perf_counter(), run()
            seconds = time.perf_counter() - start
        call.check(on_host(result.compute() if call.held else result), exactly=exactly)
        return seconds, len(stream.data)

    tasks, first = checked(ours, True)[1], {}
    for form, build in call.peers.items():
        try:
            if workers.on_gpu and len(call.peers) > 1:  # Or compiling would decide between them.
                theirs(build, x.blocks[:WARM_UP_CHUNKS])
            first[form] = checked(functools.partial(theirs, build), False)[0]
        except Exception as error:
            notes.append(f"dask.array's {form} failed, and is left out: {in_a_line(error)}")
    if not first:
        raise RuntimeError("dask.array gave no right answer to compare with")
    form = min(first, key=first.__getitem__)
    own, peer = _timings(workers, [ours, functools.partial(theirs, call.peers[form])], repeats)
    times, target = (1e3 * own.seconds, 1e3 * peer.seconds), call.target if workers.on_gpu else None
    ratio = peer.seconds / own.seconds
    yield comparison("", "ms", *times, f"dask.array: {form}", ratio, at_least=target) | own.fields
    if not workers.on_gpu:
        most = MOST_TASKS if (len(workers.workers), x.numblocks[0]) == (2, CHUNKS["cpu"]) else None
        yield figure(": tasks", "tasks", tasks, at_most=most)


def _result(lazy: da.Array, held: bool) -> Any:
    if not held:
        return lazy.compute()
    wait(persisted := lazy.persist())
    return persisted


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
    workers: WorkerPool,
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
        calls = [functools.partial(_ours, x, stats), functools.partial(_theirs, data, x, stats)]
        data.check(calls[0]())
        if persisted:  # The lazy case comes later, and runs the same kernels.
            calls[1]()
        ours, theirs = _timings(workers, calls, repeats)
        state = "persisted" if persisted else "lazy"
        case = f"{name}, {in_bytes(data.nbytes)} {state} in {chunks} chunks"
        times = 1e3 * ours.seconds, 1e3 * theirs.seconds
        row = comparison(case, "ms", *times, "dask.array", times[1] / times[0], at_least=target)
        yield row | ours.fields | {"cluster": workers.label}
    if persisted:
        workers.client.cancel(x)  # Free it now, for the next case.


def _streaming(workers: WorkerPool, data: Readings, repeats: int) -> Iterator[Row]:
    """Lazy input in chunks of one size: ten times as many should need no more memory."""
    chunks = 80 if data.on_gpu else 8  # On a GPU, 100 GiB by default: more than most have.
    chunks = max(chunks, 4 * sum(worker.threads for worker in workers.workers.values()))
    chunk_bytes = data.nbytes // (256 if data.on_gpu else 32)
    calls, peaks = [], []
    for count in (chunks, 10 * chunks):
        source = Readings(count * chunk_bytes, data.on_gpu)
        calls.append(functools.partial(_ours, source.array(count), ("sum",)))
        if count == chunks:
            calls[0]()  # So that neither peak is of a first call.
        peak, found = _peak_mib(workers, calls[-1])
        source.check(found)
        peaks.append(peak)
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


def _theirs(data: Readings, x: da.Array, stats: Sequence[str]) -> Any:
    return dask.compute(*(data.receivable(getattr(x, stat)()) for stat in stats))


def _timings(workers: WorkerPool, calls: Sequence[Callable[[], Any]], repeats: int) -> list[Timing]:
    timed = [functools.partial(seconds_of, call) for call in calls]
    return [Timing.of(runs) for runs in workers.take_turns(timed, repeats)]


def _peak_mib(workers: WorkerPool, call: Callable[[], Any]) -> tuple[float, Any]:
    """The workers' greatest resident memory plus their GPU memory pools, and the call's result."""
    workers.settle()
    workers.client.run(_start_watching, workers.on_gpu)
    try:
        result = call()
    finally:
        peaks = workers.client.run(_stop_watching)
    return sum(peaks.values()) / MIB, result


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

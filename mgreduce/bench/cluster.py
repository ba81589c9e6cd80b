"""Speed and memory on a local cluster, beside dask.array on the same cluster."""

import functools
import importlib
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

import mgreduce as mg
from mgreduce.bench.rows import Row, is_nearest, row
from mgreduce.graph.cluster import cluster, uses_gpus
from mgreduce.graph.host import on_host
from mgreduce.graph.workers import summarize, survey

MIB, GIB = 2**20, 2**30
PERIOD = 10_007  # A prime, so that no chunk or tile lines up with it.
ENOUGH_MS = 5000  # A case is not repeated once it has taken this long.
PEER_STATS = ("sum", "mean", "std", "min", "max")


@dataclass(frozen=True)
class Readings:
    """Random float32 values that repeat, so the true answer is cheap to find at any size."""

    nbytes: int
    on_gpu: bool

    @property
    def size(self) -> int:
        return self.nbytes // 4

    def array(self, chunks: int) -> da.Array:
        """The same values for any number of chunks, made on the workers."""
        edges = [self.size * index // chunks for index in range(chunks + 1)]
        return da.arange(chunks, chunks=1).map_blocks(
            functools.partial(self._chunk, chunks),
            chunks=(tuple(np.diff(edges).tolist()),),
            meta=self._namespace().empty(0, np.float32),
        )

    def is_right(self, stat: str, value: Any) -> bool:
        """Whether `value` is the true statistic, rounded once."""
        true = _true_stats(self.size)[stat]
        return is_nearest(np.float32(on_host(value)), true, squared=stat == "std")

    def _chunk(self, chunks: int, index: np.ndarray) -> Any:
        start, stop = (self.size * (int(index[0]) + end) // chunks for end in (0, 1))
        xp = self._namespace()
        return xp.resize(xp.asarray(np.roll(_period(), -start)), stop - start)

    def _namespace(self) -> Any:
        return importlib.import_module("cupy" if self.on_gpu else "numpy")


@functools.cache
def _period() -> np.ndarray:
    """Like anomalies: the values nearly cancel, which is where float sums lose their digits."""
    values = np.random.default_rng(0).normal(0, 100, PERIOD)
    return (values - values.mean() + 0.001).astype(np.float32)


@functools.cache
def _true_stats(size: int) -> dict[str, Fraction]:
    """For "std", its square."""
    values = [Fraction(value) for value in _period()[:size].tolist()]
    repeats, rest = divmod(size, PERIOD)
    total, squares = (
        repeats * sum(terms, Fraction()) + sum(terms[:rest], Fraction())
        for terms in (values, [value * value for value in values])
    )
    mean = total / size
    variance = squares / size - mean**2
    return {"sum": total, "mean": mean, "std": variance, "min": min(values), "max": max(values)}


def run(
    device: str | None = None,
    *,
    workers: Sequence[int] = (1, 2),
    nbytes: int | None = None,
    repeats: int = 9,
) -> list[Row]:
    """One row for each measurement, with `cluster`, `case`, `unit`, `ours`, `baseline`, `against`,
    `ratio`, `target` and `met`. Times are medians, and include building the graph.

    `nbytes` is the size of the data: by default 1 GiB, or on GPUs 32 GiB where that fits.
    """
    require_peer()
    on_gpu, rows = uses_gpus(device), []
    for count in workers:
        with cluster(count, device=device) as client:
            label = summarize(survey(client), use_gpus=on_gpu)
            data = Readings(nbytes or _default_bytes(client, on_gpu), on_gpu)
            cases = _gpu_cases(data, repeats) if on_gpu else _cpu_cases(data, repeats, count)
            for each in (*cases, *_streaming(client, data, repeats)):
                rows.append({"cluster": label, **each})
    return rows


def require_peer() -> None:
    if da.array_expr_enabled():
        raise RuntimeError(
            "dask.array's own std does not work with array.query-planning; "
            "set DASK_ARRAY__QUERY_PLANNING=False for this comparison"
        )


def _default_bytes(client: Client, on_gpu: bool) -> int:
    if not on_gpu:
        return GIB
    memory = min(client.run(_gpu_bytes).values())
    return min(32, max(1, memory // 2 // GIB)) * GIB


def _gpu_cases(data: Readings, repeats: int) -> Iterator[Row]:
    chunks = max(8, data.nbytes // (128 * MIB))
    yield from _race(data, chunks, repeats, {"sum": 5, "describe": 20}, persisted=True)
    yield from _race(data, 8, repeats, {"sum": 0.85}, persisted=True)
    yield from _race(data, chunks, repeats, {"sum": 0.85}, persisted=False)


def _cpu_cases(data: Readings, repeats: int, workers: int) -> Iterator[Row]:
    small = Readings(data.nbytes // 128, on_gpu=False)
    chunks = min(2000, max(8, small.nbytes // 4096))
    yield from _race(small, chunks, repeats, {"sum": 10 if workers == 2 else None}, persisted=True)
    yield from _race(data, 8, repeats, {"sum": None, "describe": None}, persisted=True)
    yield from _race(data, 32, repeats, {"sum": None}, persisted=False)


def _race(
    data: Readings, chunks: int, repeats: int, targets: dict[str, Any], *, persisted: bool
) -> Iterator[Row]:
    """A row for each of "sum" and "describe" in `targets`, which holds the least speed-up."""
    x = data.array(chunks)
    if persisted:
        wait(x := x.persist())
    for name, target in targets.items():
        stats = PEER_STATS if name == "describe" else (name,)
        calls = [functools.partial(call, x, stats) for call in (_ours, _theirs)]
        _check(data, calls[0]())
        calls[1]()
        ours, theirs = _median_ms(calls, repeats)
        size = dask.utils.format_bytes(data.nbytes)
        case = f"{name}, {size} {'persisted' if persisted else 'lazy'} in {chunks} chunks"
        yield row(case, "ms", ours, theirs, "dask.array", theirs / ours, at_least=target)
    if persisted:
        Client.current().cancel(x)  # Free it now, for the next case.


def _streaming(client: Client, data: Readings, repeats: int) -> Iterator[Row]:
    """Lazy input in chunks of one size: ten times as many should need no more memory."""
    chunks = 80 if data.on_gpu else 8  # On a GPU, 100 GiB by default: more than most have.
    chunk_bytes = data.nbytes // (256 if data.on_gpu else 32)
    calls, peaks = [], []
    for count in (chunks, 10 * chunks):
        source = Readings(count * chunk_bytes, data.on_gpu)
        calls.append(functools.partial(_ours, source.array(count), ("sum",)))
        _check(source, calls[-1]())
        peaks.append(_peak_mib(client, calls[-1], data.on_gpu))
    times = _median_ms(calls, repeats)
    case = f"sum, {dask.utils.format_bytes(source.nbytes)} streamed"
    # The allocator moves the peak by a few per cent from run to run.
    for unit, (tenth, whole), limit in (("ms", times, 11), ("MiB", peaks, 1.1)):
        name = f"{case}: {'time' if unit == 'ms' else 'peak memory'}"
        yield row(name, unit, whole, tenth, "a tenth of the data", whole / tenth, at_most=limit)


def _ours(x: da.Array, stats: Sequence[str]) -> dict[str, Any]:
    if len(stats) == 1:
        return {stats[0]: getattr(mg, stats[0])(x).compute()}
    (found,) = dask.compute(mg.describe(x))
    return {stat: found[stat] for stat in stats}


def _theirs(x: da.Array, stats: Sequence[str]) -> Any:
    return dask.compute(*(getattr(x, stat)() for stat in stats))


def _check(data: Readings, found: dict[str, Any]) -> None:
    for stat, value in found.items():
        if not data.is_right(stat, value):
            raise ArithmeticError(f"{stat} of {data.size} values gave {value}, which is wrong")


def _median_ms(calls: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats):
        for call, taken in zip(calls, times, strict=True):
            _settle(Client.current())
            start = time.perf_counter()
            call()
            taken.append(1e3 * (time.perf_counter() - start))
        if sum(map(sum, times)) > ENOUGH_MS:
            break
    return [statistics.median(taken) for taken in times]


def _settle(client: Client) -> None:
    """Let the last call's result be released, or the next would find it still in memory."""
    time.sleep(0.05)
    client.nthreads()


def _peak_mib(client: Client, call: Callable[[], Any], on_gpu: bool) -> float:
    """The workers' greatest resident memory during the call, plus their GPU memory pools."""
    processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    samples: list[list[int]] = []
    done = threading.Event()

    def sample() -> None:
        while not (samples and done.wait(0.002)):
            samples.append([process.memory_info().rss for process in processes])

    _settle(client)
    if on_gpu:
        client.run(_gpu_pool_bytes, empty_first=True)
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        call()
    finally:
        done.set()
        sampler.join()
    pools = sum(client.run(_gpu_pool_bytes).values()) if on_gpu else 0
    return (int(np.max(samples, axis=0).sum()) + pools) / MIB


def _gpu_pool_bytes(empty_first: bool = False) -> int:
    """CuPy's pool keeps what is freed, so its size is a high-water mark."""
    import cupy

    pool = cupy.get_default_memory_pool()
    if empty_first:
        pool.free_all_blocks()
    return int(pool.total_bytes())


def _gpu_bytes() -> int:
    import cupy

    return int(cupy.cuda.runtime.memGetInfo()[1])

"""`auto` beside the best of the three strategies, over a range of sizes. Needs a GPU."""

import functools

from dask.utils import format_bytes

import mgreduce as mg
from mgreduce.bench.dataset import Dataset
from mgreduce.bench.rows import Row, row
from mgreduce.bench.timing import time_call
from mgreduce.options import STRATEGIES

# One whose blocks add with plain atomics, and one whose blocks must take turns.
STATS = ("sum", "argmax")


def run(size: int) -> list[Row]:
    """Microseconds a call for float32, from 1 KiB up to `size` bytes."""
    sizes = [each for each in (1 << 10, 1 << 20, 1 << 26, 1 << 30) if each < size] + [size]
    rows = []
    for each in sizes:
        data = Dataset((-1,), "normal", "float32", each, "cuda")
        rows += [_measure(stat, data) for stat in STATS]
    return rows


def _measure(stat: str, data: Dataset) -> Row:
    times = {}
    for strategy in STRATEGIES:
        call = functools.partial(getattr(mg, stat), data.array, strategy=strategy)
        data.check(stat, None, call())
        times[strategy] = 1e6 * time_call(call, "cuda").seconds
    auto = times.pop("auto")
    best = min(times, key=times.__getitem__)
    case = f"{stat}, {format_bytes(data.array.nbytes)}"
    return {**row(case, "µs", auto, times[best], best, times[best] / auto), **times}

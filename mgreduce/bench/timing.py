"""Time a call, and measure the memory that it borrows."""

import itertools
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

LEAST_RUNS, MOST_RUNS, BUDGET_SECONDS = 3, 31, 0.5


class Timing(NamedTuple):
    seconds: float  # the median
    spread: float  # the interquartile range, as a share of the median


def time_call(call: Callable[[], Any], device: str, *, from_idle: bool = False) -> Timing:
    """Time calls that follow one another, after a first that is not timed.

    A GPU call that does not wait then hides its host-side work behind the last call's kernel.
    With `from_idle` the GPU is idle as each call starts, so that work counts in full.
    """
    clock = _with_events if device == "cuda" else _with_clock
    first = clock(call, 1)[0]
    count = min(max(int(BUDGET_SECONDS / max(first, 1e-9)), LEAST_RUNS), MOST_RUNS)
    runs = [clock(call, 1)[0] for _ in range(count)] if from_idle else clock(call, count)
    low, median, high = statistics.quantiles(runs, method="inclusive")
    return Timing(median, (high - low) / median)


def _with_clock(call: Callable[[], Any], count: int) -> list[float]:
    marks = [time.perf_counter()]
    for _ in range(count):
        call()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def _with_events(call: Callable[[], Any], count: int) -> list[float]:
    import cupy

    marks = [cupy.cuda.Event() for _ in range(count + 1)]
    cupy.cuda.Device().synchronize()
    marks[0].record()
    for mark in marks[1:]:
        call()
        mark.record()
    marks[-1].synchronize()
    return [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in itertools.pairwise(marks)]


def borrowed_bytes(call: Callable[[], Any], device: str) -> int:
    """The most that the call holds at once on its device, its result included."""
    if device == "cuda":
        import cupy

        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            call()
        cupy.cuda.Device().synchronize()
        return int(pool.total_bytes())
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

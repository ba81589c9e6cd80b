"""Time a call, and measure the memory that it borrows."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

LEAST_RUNS, MOST_RUNS, BUDGET_SECONDS = 3, 31, 0.5


class Timing(NamedTuple):
    seconds: float  # the median
    spread: float  # the interquartile range, as a share of the median


def time_call(call: Callable[[], Any], device: str) -> Timing:
    """Each run starts on an idle device, so the call's own overhead counts."""
    once = _with_events if device == "cuda" else _with_clock
    once(call)
    runs: list[float] = []
    while len(runs) < LEAST_RUNS or (len(runs) < MOST_RUNS and sum(runs) < BUDGET_SECONDS):
        runs.append(once(call))
    low, median, high = statistics.quantiles(runs, method="inclusive")
    return Timing(median, (high - low) / median)


def _with_clock(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _with_events(call: Callable[[], Any]) -> float:
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    cupy.cuda.Device().synchronize()
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3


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

"""Plain threads. Numba's own pools are not safe inside Dask's threads or across a fork."""

import collections
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 256  # A thread is started only when none is idle.
LEAST_SHARE = 1 << 18  # numbers that repay waking a thread


def core_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS if that is set."""
    if "numba" not in sys.modules and "NUMBA_NUM_THREADS" not in os.environ:
        return _cores()  # GPU calls ask too, and importing Numba is slow.
    import numba

    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@functools.cache
def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """It lasts, since starting a thread takes as long as reducing megabytes."""
    return ThreadPoolExecutor(MOST_THREADS, "mgreduce")


os.register_at_fork(after_in_child=_pool.cache_clear)


def repaid(threads: int, numbers: int) -> int:
    """How many of the threads this much work repays. The caller wakes each in turn."""
    return max(1, min(threads, math.isqrt(2 * numbers // LEAST_SHARE)))


def ranges(length: int, count: int) -> list[tuple[int, int]]:
    """That many, of equal sizes."""
    return [(length * k // count, length * (k + 1) // count) for k in range(count)]


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map in order. After an error or Ctrl-C, no further item is started."""
    threads = min(threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting, lock = list(reversed(range(len(items)))), threading.Lock()

    def work() -> None:
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    index = waiting.pop()
                results[index] = function(items[index])
        finally:
            with lock:
                waiting.clear()

    helpers = [_pool().submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:  # One that has not started may be queued behind its own caller.
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results


def summed_in_threads(
    add: Callable[[T, np.ndarray], None], items: Sequence[T], shape: tuple[int, ...], threads: int
) -> list[np.ndarray]:
    """Call `add` for each item, with its thread's own table of int64. Returns the tables."""
    tables: dict[int, np.ndarray] = collections.defaultdict(lambda: np.zeros(shape, np.int64))
    in_threads(lambda item: add(item, tables[threading.get_ident()]), items, threads)
    return list(tables.values())

"""Time calls, and measure the memory that they borrow."""

import itertools
import operator
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mgreduce.backends.cuda import reports
from mgreduce.bench.options import BenchOptions

Call = Callable[[], Any]

ROUNDS, MOST_IN_A_ROUND = 3, 200
CPU_SECONDS, BRIEF_SECONDS = 0.5, 0.05  # for all the runs of one call
BRIEF_SHARE, PACE_RUNS = 0.05, 9  # A call under this share of them is run so often, for its pace.
REST_SECONDS, MOST_RESTS = 0.02, 25
SLOW = 4  # A call that takes this many times as long is run only once.


class Timing(NamedTuple):
    seconds: float  # the median
    spread: float | None  # the interquartile range, as a share of the median; None for one run

    @classmethod
    def of(cls, runs: Sequence[float]) -> "Timing":
        if len(runs) == 1:
            return cls(runs[0], None)
        low, median, high = statistics.quantiles(runs, method="inclusive")
        return cls(median, (high - low) / median)

    @property
    def fields(self) -> dict[str, float]:
        """For a row."""
        return {} if self.spread is None else {"spread": self.spread}


def time_calls(
    calls: Mapping[str, Call],
    options: BenchOptions,
    *,
    from_idle: bool = False,
    rounds: int = ROUNDS,
    cpu_seconds: float = CPU_SECONDS,
) -> dict[str, Timing]:
    """Time calls that have been made before. They take turns, so that load falls on all alike.

    Runs follow one another, so a GPU call that does not wait hides its host-side work behind the
    last run's kernel. With `from_idle` the GPU is idle as each starts, so that work counts in full;
    on a CPU, the cores are idle as each turn starts.
    Each call has `rounds` turns, which share its time. With more than the usual, the drift from
    round to round is taken out of the medians, though not out of the spreads.
    """
    clock = _with_events if options.on_gpu else _with_clock
    budget = BRIEF_SECONDS if options.on_gpu or options.quick else cpu_seconds
    rests = from_idle and not (options.on_gpu or options.quick)
    first = {name: clock(_when_idle(call, rests), 1)[0] for name, call in calls.items()}
    turns: dict[str, list[list[float]]] = {n: [] for n in calls if first[n] < SLOW * budget}
    # A turn's first run is its slowest, so a brief call that got shorter turns would seem slower.
    brief = [name for name in calls if first[name] < BRIEF_SHARE * budget]
    pace = first | {name: statistics.median(clock(calls[name], PACE_RUNS)) for name in brief}
    for _, name in itertools.product(range(rounds), turns):
        count = min(int(budget / rounds / max(pace[name], 1e-9)) + 1, MOST_IN_A_ROUND)
        batches = [1] * count if from_idle else [count]
        call = _when_idle(calls[name], rests)
        turns[name].append([run for together in batches for run in clock(call, together)])
    runs = {name: list(itertools.chain(*each)) for name, each in turns.items()}
    timings = {name: Timing.of(runs.get(name, [first[name]])) for name in calls}
    steady = _without_drift(turns) if rounds > ROUNDS else {}
    return timings | {name: timings[name]._replace(seconds=steady[name]) for name in steady}


def time_once(call: Call, options: BenchOptions) -> float:
    """The seconds of one run, from an idle device."""
    return (_with_events if options.on_gpu else _with_clock)(call, 1)[0]


def _when_idle(call: Call, rests: bool) -> Call:
    """After a call of BLAS or OpenMP, their threads spin on every core for a while."""
    for _ in range(MOST_RESTS * rests):
        used = time.process_time()
        time.sleep(REST_SECONDS)
        if time.process_time() - used < REST_SECONDS / 4:
            break
    return call


def _without_drift(turns: Mapping[str, Sequence[Sequence[float]]]) -> dict[str, float]:
    """Each call's median share of a round, times the median round.

    A host that flips between two speeds puts a plain median at either, by the luck of a few runs.
    """
    medians = {name: list(map(statistics.median, each)) for name, each in turns.items()}
    rounds = [sum(each) for each in zip(*medians.values(), strict=True)]
    return {
        name: statistics.median(map(operator.truediv, each, rounds)) * statistics.median(rounds)
        for name, each in medians.items()
    }


def _with_clock(call: Call, count: int) -> list[float]:
    marks = [time.perf_counter()]
    for _ in range(count):
        call()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def _with_events(call: Call, count: int) -> list[float]:
    import cupy

    marks = [cupy.cuda.Event() for _ in range(count + 1)]
    cupy.cuda.Device().synchronize()
    marks[0].record()
    for mark in marks[1:]:
        call()
        mark.record()
    marks[-1].synchronize()
    return [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in itertools.pairwise(marks)]


def borrowed_bytes(call: Call, device: str) -> int:
    """The most that the call holds at once on its device, its result included."""
    if device == "cuda":
        import cupy

        pool = cupy.cuda.MemoryPool()
        reports.keep(None)  # so that it counts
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

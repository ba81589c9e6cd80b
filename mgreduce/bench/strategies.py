"""`auto` beside the three strategies, over a range of sizes. Needs a GPU."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mgreduce as mg
from mgreduce.backends.cuda.tuning import power_below
from mgreduce.bench import machine
from mgreduce.bench.answers import check
from mgreduce.bench.cases import Case
from mgreduce.bench.isolation import IsolatedCase, run_jobs
from mgreduce.bench.options import GIB, KIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, comparison
from mgreduce.bench.timing import ROUNDS, time_calls
from mgreduce.operators.request import Output, Request
from mgreduce.options import STRATEGIES

# One whose blocks add with plain atomics, and two whose blocks take a lock: few of argmax's need
# it, and all of a product's do.
CASES = (Case("sum"), Case("argmax"), Case("prod", data="factors"))
SIZES = tuple(KIB * 4**power for power in range(13))  # up to 16 GiB
TARGET = 0.95

# Calls go round copies of a small array, so that they do not find it in the L2 cache. Those that
# still fit take the GPU a microsecond or less to read.
UNCACHED_BYTES, MOST_COPIES = 256 * MIB, 64

# The host decides a short call's time, and its speed drifts by more than the strategies differ. So
# they take many brief turns.
SHORT_ROUNDS = 40

NOISE = 0.03  # A strategy this close to the best is as good.


def run(options: BenchOptions) -> Suite:
    fitting = power_below(machine.memory("cuda")[0] * 3 // 4)
    most = options.size or min(GIB if options.quick else SIZES[-1], fitting)
    jobs = [
        IsolatedCase(
            f"{label(case, size)}, {dtype}", functools.partial(_measure, case, dtype, size)
        )
        for dtype in options.dtypes
        for case in CASES
        for size in (*(size for size in SIZES if size < most), most)
    ]
    return run_jobs(jobs, options)


def label(case: Case, size: int) -> str:
    return f"{case.stat}, {in_bytes(size)}"


def best_table(rows: Sequence[Row]) -> str:
    """What the rows say that `tuning.AUTO` should hold, as Python."""
    lines = []
    for atomics in sorted({row["atomics"] for row in rows}, reverse=True):
        steps = _steps([row for row in rows if row["atomics"] == atomics])
        limits = [*(_as_python(size) for size, _ in steps[:-1]), "math.inf"]
        pairs = [f'({limit}, "{name}")' for limit, (_, name) in zip(limits, steps, strict=True)]
        lines.append(f"    {atomics}: ({', '.join(pairs)}{',' * (len(pairs) == 1)}),")
    return "\n".join(["AUTO = {", *lines, "}"])


def _steps(rows: Sequence[Row]) -> list[tuple[int, str]]:
    """(Up to this size, strategy). From the greatest size down, where the noise is least, it keeps
    a strategy until another clearly loses less in its own worst case."""
    steps: list[tuple[int, str]] = []
    for size in sorted({row["bytes"] for row in rows}, reverse=True):
        losses: dict[str, float] = {}
        for times in (row["times"] for row in rows if row["bytes"] == size):
            for name, taken in times.items():
                losses[name] = max(losses.get(name, 1), taken / min(times.values()))
        best = min(losses, key=losses.__getitem__)
        if not steps or losses.get(steps[0][1], np.inf) > losses[best] * (1 + NOISE):
            steps.insert(0, (int(size), best))
    return steps


def _as_python(size: int) -> str:
    return f"1 << {size.bit_length() - 1}" if size == power_below(size) else str(size)


def _measure(case: Case, dtype: str, size: int, options: BenchOptions) -> Suite:
    data = case.dataset(dtype, options._replace(size=size))
    copies = min(UNCACHED_BYTES // size, MOST_COPIES)
    arrays = itertools.cycle([data.array, *(data.array.copy() for _ in range(copies - 1))])
    function: Callable[..., Any] = getattr(mg, case.stat)

    def call(strategy: str) -> Any:
        return function(next(arrays), strategy=strategy)

    for value in {float(call(strategy)) for strategy in STRATEGIES}:
        check(data, case.stat, None, np.array(value, "i8" if case.stat == "argmax" else dtype))
    calls = {name: functools.partial(call, name) for name in STRATEGIES}
    timings = time_calls(calls, options, rounds=SHORT_ROUNDS if size < GIB else ROUNDS)
    times = {name: 1e6 * timing.seconds for name, timing in timings.items()}
    auto, best = times.pop("auto"), min(times, key=times.__getitem__)
    row = comparison(
        label(case, size), "µs", auto, times[best], best, times[best] / auto, at_least=TARGET
    )
    operators = Request(np.dtype(dtype), (Output(case.stat, np.dtype(dtype)),)).operators
    atomics = all(operator.has_atomics for operator in operators)
    details = {"dtype": dtype, "bytes": size, "atomics": atomics, "times": times}
    return Suite([row | timings["auto"].fields | details])

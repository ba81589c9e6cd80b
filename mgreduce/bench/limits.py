"""The operations suite's targets that have no peer: latency, the worst inputs, and memory."""

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.bench import calls
from mgreduce.bench.answers import check
from mgreduce.bench.cases import CASES, Case
from mgreduce.bench.dataset import RepeatedBlock
from mgreduce.bench.isolation import IsolatedCase
from mgreduce.bench.options import MIB, BenchOptions
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import Row, figure
from mgreduce.bench.timing import Call, Timing, time_calls
from mgreduce.operators.request import Output, Request
from mgreduce.options import STATS

# The array, and with it CuPy and the CUDA context, is the user's and is there before the call.
FIRST_CALL = """
import importlib, sys, time
a = importlib.import_module(sys.argv[1]).arange(1000, dtype=sys.argv[2])
start = time.perf_counter()
import mgreduce as mg
total = float(mg.sum(a))
print(time.perf_counter() - start)
sys.exit(None if total == 499500 else f"the sum is {total}, which is wrong")
"""


class Limit(NamedTuple):
    case: str
    unit: str
    bound: dict[str, float]

    def row(self, dtype: str, value: float) -> Row:
        return figure(self.case, self.unit, value, **self.bound) | {"dtype": dtype}


# Of a dtype: the figure, and the row's other fields.
Measure = Callable[[str, BenchOptions], tuple[float, Row]]

SCRATCH = Limit("scratch memory of any basic statistic", "MiB", {"under": 16})
SCRATCH_OF_MEDIAN = Limit("scratch memory of median", "% of the input", {"under": 2})


def targets() -> list[Limit]:
    return [limit for limit, _ in MEASURED if limit.bound] + [SCRATCH, SCRATCH_OF_MEDIAN]


def jobs(options: BenchOptions) -> list[IsolatedCase]:
    return [
        IsolatedCase(f"{limit.case}, {dtype}", functools.partial(_measure, limit, measure, dtype))
        for dtype in options.dtypes
        for limit, measure in MEASURED
    ]


def scratch_rows(rows: list[Row], size: int, options: BenchOptions) -> list[Row]:
    """From the rows of speeds. Those along an axis have up to millions of outputs."""
    speeds = [row for row in rows if "scratch_mib" in row]
    basic = {
        case.label
        for case in CASES[options.device]
        if case.stat.removeprefix("nan") in (*STATS, "describe")
    }

    def of(dtype: str) -> Iterator[Row]:
        used = {r["case"]: r["scratch_mib"] for r in speeds if r["dtype"] == dtype}
        if found := [used[case] for case in basic & used.keys()]:
            yield SCRATCH.row(dtype, max(found))
        if "median" in used:
            yield SCRATCH_OF_MEDIAN.row(dtype, 100 * used["median"] * MIB / size)

    return [row for dtype in options.dtypes for row in of(dtype)]


def _measure(limit: Limit, measure: Measure, dtype: str, options: BenchOptions) -> Suite:
    value, fields = measure(dtype, options)
    return Suite([limit.row(dtype, value) | fields])


def _checked(case: Case, data: RepeatedBlock) -> Call:
    call = calls.ours(case.stat, data, case.axis)
    check(data, case.stat, case.axis, call())
    return call


def _small_call(dtype: str, options: BenchOptions) -> tuple[float, Row]:
    """From idle, so that it counts all of the time until the result is there."""
    data = RepeatedBlock((-1,), "normal", dtype, 1002 * np.dtype(dtype).itemsize, options.device)
    data.array, data.block = data.array[:1000], data.block[:1000]
    timing = time_calls({"ours": _checked(Case("sum"), data)}, options, from_idle=True)["ours"]
    return 1e6 * timing.seconds, timing.fields


def _first_call(dtype: str, options: BenchOptions) -> tuple[float, Row]:
    """In new processes, of which the first fills the disk cache."""
    command = [sys.executable, "-c", FIRST_CALL, "cupy" if options.on_gpu else "numpy", dtype]
    runs = []
    for _ in range(2 if options.quick else 3):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"the new process failed: {done.stderr.strip()[-300:]}")
        runs.append(float(done.stdout))
    timing = Timing.of(runs[1:])
    return timing.seconds, timing.fields


def _slowdown(case: Case, dtype: str, options: BenchOptions) -> tuple[float, Row]:
    kinds = (case, case._replace(data="normal"))
    both = {each.data: _checked(each, each.dataset(dtype, options)) for each in kinds}
    hard, normal = time_calls(both, options).values()
    return hard.seconds / normal.seconds, hard.fields


def _partial_bytes(dtype: str, options: BenchOptions) -> tuple[float, Row]:
    """A variance's partial holds a mean's."""
    array = RepeatedBlock((512, -1), "normal", dtype, 4 * MIB, options.device).array
    request = Request(array.dtype, (Output("var", array.dtype),))
    state = Reduce(request, Settings()).state_of([Piece.of(array, (0,))])
    return state.store.nbytes / array.shape[1], {}


def _slower(case: Case, **bound: float) -> tuple[Limit, Measure]:
    return Limit(case.label, "times as long as on normal values", bound), functools.partial(
        _slowdown, case
    )


MEASURED: list[tuple[Limit, Measure]] = [
    (Limit("sum of 1,000 elements", "µs", {"under": 100}), _small_call),
    (Limit("import and first sum, with a warm disk cache", "s", {"under": 1}), _first_call),
    *(
        _slower(Case(stat, data=kind), at_most=most)
        for stat, most in (("sum", 8), ("std", 25))
        for kind in ("every", "subnormal", "jumps")
    ),
    _slower(Case("sum", shape=(512, -1), axis=0, data="wild")),
    (Limit("partial of a variance", "bytes an output", {"at_most": 96}), _partial_bytes),
]

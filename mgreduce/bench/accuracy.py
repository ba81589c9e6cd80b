"""How far each library's answer lies from the true one, and how many answers it has."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import dask.array as da
import numpy as np

import mgreduce as mg
from mgreduce.bench import calls
from mgreduce.bench.answers import check, error_in_ulps
from mgreduce.bench.cases import Case
from mgreduce.bench.dataset import RepeatedBlock
from mgreduce.bench.isolation import IsolatedCase, run_jobs
from mgreduce.bench.machine import namespace
from mgreduce.bench.options import MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite, in_a_line

CASES = (
    *(Case("sum", data=kind) for kind in ("normal", "cancelling", "spread")),
    Case("mean", data="offset"),
    *(Case("var", data=kind) for kind in ("normal", "offset")),
    Case("std", data="spread"),
)
CHUNKINGS = (1, 2, 3, 5, 7, 16, 29, 64)


def run(options: BenchOptions) -> Suite:
    size = options.size or (4 if options.quick else 32) * MIB
    jobs = [
        IsolatedCase(f"{case.label}, {dtype}", functools.partial(_measure, case, dtype))
        for dtype in options.dtypes
        for case in CASES
    ]
    suite = run_jobs(jobs, options._replace(size=size))
    suite.notes.insert(0, f"The data is {in_bytes(size)}.")
    return suite


def _measure(case: Case, dtype: str, options: BenchOptions) -> Suite:
    suite, data = Suite(), case.dataset(dtype, options)

    def add(library: str, values: list[float]) -> None:
        answers = len(np.unique(values))
        row = {"case": case.label, "dtype": dtype, "library": library, "answers": answers}
        worst = max(error_in_ulps(data, case.stat, value) for value in np.unique(values))
        suite.rows.append(
            row | {"tries": len(values)} | ({"ulps": worst} if worst < math.inf else {})
        )

    values = [float(_in_chunks(getattr(mg, case.stat), data, count)) for count in CHUNKINGS]
    for value in set(values):
        check(data, case.stat, None, np.array(value, dtype))
    add("mgreduce", values)
    for library, answer in _peers(case.stat, data):
        try:
            with np.errstate(all="ignore"):
                values = [float(answer(count)) for count in CHUNKINGS]
        except Exception as error:
            suite.notes.append(f"{library} failed, and is left out: {in_a_line(error)}")
        else:
            add(library, values)
    return suite


def _peers(stat: str, data: RepeatedBlock) -> Iterator[tuple[str, Callable[[int], Any]]]:
    """Each library, and its answer for a number of chunks."""
    yield "dask.array", functools.partial(_in_chunks, getattr(da, stat), data)
    for name in calls.peers(stat, data.device):
        yield name.split(".")[0], functools.partial(_rotated, name, data)
    if "flox.groupby_reduce" in calls.peers("groupby", data.device):
        yield "flox", functools.partial(_in_chunks, functools.partial(_one_group, stat), data)


def _in_chunks(function: Callable[[Any], Any], data: RepeatedBlock, count: int) -> Any:
    chunked = da.from_array(data.array, -(-data.array.size // count), name=False, asarray=False)
    return function(chunked).compute(scheduler="sync")


def _rotated(name: str, data: RepeatedBlock, count: int) -> Any:
    """A library without chunks gets the same values with the last chunk first."""
    rotated = copy.copy(data)
    rotated.array = namespace(data.device).roll(data.array, data.array.size // count + count - 1)
    return calls.theirs(name, rotated, None)()


def _one_group(stat: str, x: Any) -> Any:
    import flox

    labels = np.zeros(x.shape, np.int8)  # with lazy labels, its variance is far worse
    return flox.groupby_reduce(x, labels, func=stat, expected_groups=np.array([0]))[0][0]

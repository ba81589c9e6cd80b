"""`Accumulator.update` beside `describe`, and the size of a saved state."""

import functools
from collections.abc import Callable

import numpy as np

import mgreduce as mg
from mgreduce.bench.answers import check
from mgreduce.bench.cases import Case
from mgreduce.bench.isolation import IsolatedCase, compile_ahead, run_jobs
from mgreduce.bench.options import MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite
from mgreduce.bench.rows import comparison, figure
from mgreduce.bench.timing import Call, time_calls

BATCH_BYTES = 256 * MIB
IN_A_ROW = 16  # batches, on a GPU, where an update does not wait for the one before
SAVED_OUTPUTS = 1024

CASES = [
    Case("describe"),
    Case("describe", shape=(3, -1), axis=1, remark="channels first"),
    Case("describe", shape=(-1, 3), axis=0, remark="channels last"),
    Case("describe", shape=(-1, 768), axis=0, remark="features"),
    Case("describe", shape=(256, -1), axis=0, remark="maps"),
]


def run(options: BenchOptions) -> Suite:
    size = options.size or BATCH_BYTES // (16 if options.quick else 1)
    options, jobs = options._replace(size=size), []
    for dtype in options.dtypes:
        for case in CASES:
            label = f"update of {dtype}{case.label.removeprefix(case.stat)}"
            jobs.append(IsolatedCase(label, functools.partial(_speed, label, case, dtype)))
        label = f"saved mean and variance of {dtype}"
        jobs.append(IsolatedCase(label, functools.partial(_saved, label, dtype)))
    compile_ahead(jobs, options)
    suite = run_jobs(jobs, options)
    suite.notes.insert(0, f"A batch is {in_bytes(size)}. The targets are set for 256 MiB.")
    return suite


def _speed(label: str, case: Case, dtype: str, options: BenchOptions) -> Suite:
    data, accumulator = case.dataset(dtype, options), mg.Accumulator(axis=case.axis)
    check(data, case.stat, case.axis, accumulator.update(data.array).result())
    update = functools.partial(accumulator.update, data.array)
    describe = functools.partial(mg.describe, data.array, case.axis)
    update(), describe()
    suite = Suite()
    for count in (IN_A_ROW, 1) if options.on_gpu else (1,):
        both = {"update": _repeated(update, count), "describe": _repeated(describe, count)}
        timings = time_calls(both, options, from_idle=options.on_gpu)
        ours, theirs = (count * data.array.nbytes / each.seconds / 1e9 for each in timings.values())
        name = f"{label}, {count} in a row" if count > 1 else label
        row = comparison(name, "GB/s", ours, theirs, "describe", ours / theirs, at_least=0.9)
        suite.rows.append(row | timings["update"].fields)
    return suite


def _repeated(call: Callable[[], object], count: int) -> Call:
    def repeat() -> None:
        for _ in range(count):
            call()

    return repeat


def _saved(label: str, dtype: str, options: BenchOptions) -> Suite:
    """Every value is drawn, since repeats would leave the sums fewer digits."""
    assert options.size
    steps = max(options.size // SAVED_OUTPUTS // np.dtype(dtype).itemsize, 2)
    values = np.random.default_rng(0).standard_normal((steps, SAVED_OUTPUTS), np.dtype(dtype).type)
    accumulator = mg.Accumulator(("mean", "var"), axis=0, device=options.device).update(values)
    size = len(accumulator.to_bytes()) / SAVED_OUTPUTS
    return Suite([figure(label, "bytes an output", size, at_most=64)])

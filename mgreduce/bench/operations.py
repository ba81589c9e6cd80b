"""Reductions of one array in memory, beside the peers that are installed."""

import functools
from typing import Any

from mgreduce.backends.cuda.tuning import power_below
from mgreduce.bench import bandwidth, calls, limits, machine
from mgreduce.bench.answers import check
from mgreduce.bench.cases import CASES, TARGET_BYTES, Case
from mgreduce.bench.isolation import IsolatedCase, compile_ahead, run_jobs
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite, in_a_line
from mgreduce.bench.rows import Row, comparison, figure
from mgreduce.bench.timing import Call, Timing, borrowed_bytes, time_calls

BANDWIDTH = "read bandwidth"
COPIES = 8  # Of the data, that memory must hold: a peer's sort or weighted mean makes several.


def run(options: BenchOptions) -> Suite:
    device = options.device
    usual = (4 * GIB if options.on_gpu else 512 * MIB) // (8 if options.quick else 1)
    size = options.size or min(usual, power_below(machine.memory(device)[0] // COPIES))
    options = options._replace(size=size)
    cases = [case for case in CASES[device] if case.target or not options.quick]
    speeds = [
        IsolatedCase(f"{case.label}, {dtype}", functools.partial(_speed, case, dtype))
        for dtype in options.dtypes
        for case in cases
    ]
    compile_ahead(speeds, options)
    suite = run_jobs([IsolatedCase(BANDWIDTH, _bandwidth), *speeds, *limits.jobs(options)], options)
    suite.rows += limits.scratch_rows(suite.rows, size, options)
    _add_shares(suite.rows)
    small = f" The targets are set for {in_bytes(TARGET_BYTES[device])} or more."
    suite.notes.insert(0, f"The data is {in_bytes(size)}." + small * (size < TARGET_BYTES[device]))
    return suite


def _bandwidth(options: BenchOptions) -> Suite:
    array = Case("sum").dataset("float32", options).array
    readers = bandwidth.readers(array, options.device)
    for call in readers.values():
        call()
    timing, name = min((timing, name) for name, timing in time_calls(readers, options).items())
    row = figure(BANDWIDTH, "GB/s", array.nbytes / timing.seconds / 1e9)
    return Suite([row | timing.fields], [f"The read bandwidth is that of {name}."])


def _add_shares(rows: list[Row]) -> None:
    if rows and rows[0]["case"] == BANDWIDTH:
        for row in rows[1:]:
            if row["unit"] == "GB/s":
                row["share"] = row["ours"] / rows[0]["ours"]


def _speed(case: Case, dtype: str, options: BenchOptions) -> Suite:
    suite, data = Suite(), case.dataset(dtype, options)
    ours = calls.ours(case.stat, data, case.axis)
    result = ours()
    check(data, case.stat, case.axis, result)
    result_bytes = _nbytes(result)
    del result
    scratch = max(borrowed_bytes(ours, options.device) - result_bytes, 0)

    peers: dict[str, Call] = {}
    for name in dict.fromkeys([*case.against, *calls.peers(case.stat, options.device)]):
        if not calls.is_installed(name, options.device):
            suite.notes.append(f"{name} is not available, so targets against it are not judged.")
            continue
        try:
            call = calls.theirs(name, data, case.axis)
            call()
        except Exception as error:
            suite.notes.append(f"{name} failed, and is left out: {in_a_line(error)}")
        else:
            peers[name] = call

    timings = time_calls({"ours": ours, **peers}, options, from_idle=options.on_gpu)
    nbytes = data.array.nbytes * (2 if case.stat in calls.WEIGHTED else 1)
    row = _row(case, nbytes, timings)
    suite.rows.append({**row, "dtype": dtype, "scratch_mib": scratch / MIB})
    return suite


def _row(case: Case, nbytes: int, timings: dict[str, Timing]) -> Row:
    speeds = {name: nbytes / timing.seconds / 1e9 for name, timing in timings.items()}
    ours = speeds.pop("ours")
    if not speeds:
        return figure(case.label, "GB/s", ours) | timings["ours"].fields
    named = [name for name in case.against if name in speeds]
    best = max(named or speeds, key=speeds.__getitem__)
    target = case.target if len(named) == len(case.against) else None
    row = comparison(
        case.label, "GB/s", ours, speeds[best], best, ours / speeds[best], at_least=target
    )
    return row | timings["ours"].fields | {"peers": speeds}


def _nbytes(result: Any) -> int:
    if isinstance(result, dict | tuple):
        return sum(map(_nbytes, result.values() if isinstance(result, dict) else result))
    return int(result.nbytes)

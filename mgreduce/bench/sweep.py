"""Cases drawn from a seed, so that none can be tuned to, each beside its fastest peer."""

import functools
import warnings
from collections.abc import Sequence
from types import ModuleType

from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda.tuning import power_below
from mgreduce.bench import (
    calls,
    machine,
    sweep_answers,
    sweep_calls,
    sweep_data,
    sweep_family_answers,
    sweep_family_calls,
)
from mgreduce.bench.isolation import IsolatedCase, compile_ahead, run_jobs
from mgreduce.bench.options import GIB, MIB, BenchOptions, in_bytes
from mgreduce.bench.results import Suite, in_a_line
from mgreduce.bench.rows import Row, comparison, figure
from mgreduce.bench.sweep_cases import FAMILIES, ROUND, SMALL, SweepCase, draw
from mgreduce.bench.sweep_targets import summaries, targets
from mgreduce.bench.timing import Call, Timing, time_calls, time_once

SEED, CASES, QUICK_CASES = 0, ROUND, 16
BYTES = {"cuda": GIB, "cpu": 256 * MIB}
COPIES = 24  # Of the data, that memory must hold: a peer's variance of bytes makes two of doubles.

TRIAL_SHARE = 16  # Each case is first tried on this much less data, to learn what it would cost.
CALL_SECONDS = {"cuda": 0.5, "cpu": 1.0}  # A case whose calls would take longer gets less data.
CASE_SECONDS = {"cuda": 45, "cpu": 120}  # It is stopped after this, which includes compiling.
CPU_SECONDS = 0.1  # for all the runs of one call; less than usual, as there are many cases
OUTRUN = 3  # A peer that is this many times slower than another is run only once.
REHEARSAL_BYTES = 32 * MIB

OURS = "mgreduce"


def run(options: BenchOptions) -> Suite:
    device, cores = options.device, core_count()
    usual = BYTES[device] // (16 if options.quick else 1)
    size = options.size or min(usual, power_below(machine.memory(device)[0] // COPIES))
    options = options._replace(size=size)
    seed = SEED if options.seed is None else options.seed
    count = options.cases or (QUICK_CASES if options.quick else CASES)
    cases = [draw(seed, n, size) for n in dict.fromkeys(options.only or range(1, count + 1))]
    compile_ahead([IsolatedCase(c.name, functools.partial(_rehearse, c)) for c in cases], options)
    jobs = [
        IsolatedCase(
            f"case {case.number}, {case.name}",
            functools.partial(_measure, case),
            CASE_SECONDS[device] * max(size // BYTES[device], 1),
        )
        for case in cases
    ]
    suite = run_jobs(jobs, options)
    suite.rows[:0] = list(summaries(cases, suite.rows, device, cores))
    note = f"The seed is {seed}, and the data is {in_bytes(size)}."
    if size < BYTES[device]:
        note += f" The targets are set for {in_bytes(BYTES[device])}."
    if not options.on_gpu and cores not in (2, 16):
        note += f" The targets are those for {'two' if cores < 2 else 16} cores."
    suite.notes.insert(0, note)
    return suite


def _calls(case: SweepCase) -> ModuleType:
    return sweep_family_calls if case.kind in FAMILIES else sweep_calls


def _checked(case: SweepCase, inputs: sweep_data.Inputs, device: str) -> Call:
    """Our call, once it has given the right answer."""
    call = _calls(case).ours(case, inputs)
    answers = sweep_family_answers if case.kind in FAMILIES else sweep_answers
    answers.check(machine.namespace(device), case, inputs, call())
    return call


def _rehearse(case: SweepCase, options: BenchOptions) -> Suite:
    """Use each kernel that CuPy must compile for the case. PyTorch's come compiled."""
    case = draw(case.seed, case.number, min(REHEARSAL_BYTES, 2 * case.nbytes))
    inputs = sweep_data.make(case, options.device)
    with warnings.catch_warnings(action="ignore"):
        _checked(case, inputs, options.device)
        for call in _calls(case).theirs("cupy", case, inputs).values():
            call()
    return Suite()


def _measure(case: SweepCase, options: BenchOptions) -> Suite:
    suite, device = Suite(), options.device
    goal = targets(case.kind, device, core_count())
    libraries = [name for name in goal.libraries if calls.is_installed(f"{name}.__name__", device)]
    judged = len(libraries) == len(goal.libraries)
    for name in sorted(set(goal.libraries) - set(libraries)):
        suite.notes.append(f"{name} is not available, so targets against it are not judged.")
    calls.release_memory(device)
    # Outputs with no elements, and the peers' overflows, are expected.
    with warnings.catch_warnings(action="ignore"):
        asked, hopeless = case, set[str]()
        if case.kind != SMALL:
            case, hopeless = _after_a_trial(case, libraries, options)
        inputs = sweep_data.make(case, device)
        ours = _checked(case, inputs, device)
        peers = _peers(case, inputs, libraries, hopeless, suite)
        if len(peers) > 1:
            once = {name: time_once(call, options) for name, call in peers.items()}
            peers = {n: peers[n] for n in peers if once[n] <= OUTRUN * min(once.values())}
        timings = time_calls(
            {OURS: ours, **peers}, options, from_idle=True, cpu_seconds=CPU_SECONDS
        )
    row = _row(case, timings, goal.least(case) if judged else None)
    suite.rows.append(row | ({"shrunk": True} if case != asked else {}))
    return suite


def _after_a_trial(
    case: SweepCase, libraries: Sequence[str], options: BenchOptions
) -> tuple[SweepCase, set[str]]:
    """The case at a size that fits its time, and the peers that cannot be the fastest."""
    assert options.size is not None
    trial = draw(case.seed, case.number, options.size // TRIAL_SHARE)
    inputs = sweep_data.make(trial, options.device)
    ours = _calls(case).ours(trial, inputs)
    ours()
    peers = _peers(trial, inputs, libraries, set(), Suite())
    seconds = {name: time_once(call, options) for name, call in peers.items()}
    best, budget = min(seconds.values(), default=0), CALL_SECONDS[options.device]
    slower = max(time_once(ours, options), best)
    if budget / TRIAL_SHARE < slower < budget:  # Once more: a stall must not shrink the case.
        slower = max(min(slower, time_once(ours, options)), best)
    scale = TRIAL_SHARE
    while scale > 1 and slower * scale > budget:
        scale //= 2
    if scale < TRIAL_SHARE:
        case = draw(case.seed, case.number, options.size * scale // TRIAL_SHARE)
    # These would be costly, and took longer on the trial than the best should on all the data.
    limit = max(best * scale, budget / TRIAL_SHARE / 8)
    return case, {name for name in seconds if seconds[name] > limit}


def _peers(
    case: SweepCase,
    inputs: sweep_data.Inputs,
    libraries: Sequence[str],
    hopeless: set[str],
    suite: Suite,
) -> dict[str, Call]:
    """The forms that work, each having been called once."""
    peers = {}
    for library in libraries:
        forms: sweep_calls.Forms = {}
        name = library
        try:
            forms = _calls(case).theirs(library, case, inputs)
        except Exception as error:
            suite.notes.append(f"Case {case.number} is without {name}: {in_a_line(error)}")
        for name in sorted(forms.keys() - hopeless):
            try:
                forms[name]()
            except Exception as error:
                suite.notes.append(f"Case {case.number} is without {name}: {in_a_line(error)}")
            else:
                peers[name] = forms[name]
    return peers


def _row(case: SweepCase, timings: dict[str, Timing], target: float | None) -> Row:
    times = {name: 1e3 * timing.seconds for name, timing in timings.items()}
    ours = times.pop(OURS)
    row = figure(case.name, "ms", ours)
    if times:
        best = min(times, key=times.__getitem__)
        ratio = times[best] / ours
        row = comparison(case.name, "ms", ours, times[best], best, ratio, at_least=target)
        row["peers"] = times
    about = {"number": case.number, "class": case.kind, "dtype": case.dtype, "bytes": case.nbytes}
    return row | timings[OURS].fields | about | {"length": case.groups or case.length}

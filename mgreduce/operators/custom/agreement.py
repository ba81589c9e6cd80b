"""Run a user's functions on sample values, beside what was traced from them.

What looks at an object and not at its value, as `is`, `str` and `pd.isna` do, sees only a symbol
while it is traced, and raises nothing. The two runs then differ.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgreduce.operators.custom.code import python_function
from mgreduce.operators.custom.definition import Definition, Traced
from mgreduce.operators.custom.expressions import Function, numbers_of, word_of

Numbers = tuple[Any, ...]  # Python's

_SAMPLES: dict[str, Numbers] = {
    "b": (True, False),
    "i": (0, 1, 2, 7, -4),
    "f": (0.0, 1.0, 0.375, 2.5, -3.0, np.nan, math.nan, math.inf, -math.inf),
}
# Where an integer is this large, one may have wrapped, as Python's do not.
_LARGE = 2**31
_LARGE_SHIFT = 32
_NOT_COMPUTED = ("input", "constant", "select", "bits_of_float", "cast")


def disagreement(definition: Definition, traced: Traced, kind: str) -> tuple[str, str] | None:
    """The function to blame, and what is wrong with it."""
    if kind not in _SAMPLES:
        return None
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        kinds, elements = traced.kinds, [(x,) for x in _SAMPLES[kind]]
        lift = _compiled(traced.map, kind, kinds)
        states = [state for x in elements if (state := lift(x))]
        identity = numbers_of(traced.identity, kinds)
        pairs = [a + b for a, b in itertools.permutations([identity, *states], 2)]
        combine = _compiled(traced.combine, 2 * kinds, kinds)
        merged = [state for pair in pairs if (state := combine(pair))]
        trials = {
            "map": (lift, elements),
            "combine": (combine, pairs),
            "finalize": (_compiled(traced.finalize, kinds, traced.result), [identity, *merged]),
        }
        for role, (compiled, cases) in trials.items():
            if role in definition.inverting[kind]:  # Python's ~True is -2.
                continue
            written = definition.on_numbers(role)
            for case in dict.fromkeys(cases):
                if problem := _compare(written, compiled(case), case, role):
                    return role, problem
    return None


def _compare(
    written: Callable[[Numbers], Numbers | None], found: Numbers | None, case: Numbers, role: str
) -> str | None:
    right = written(case)
    if found is None or right is None or _close(found, right):
        return None
    # NumPy has rules of its own for integers and booleans: np.exp(True) is a float16.
    if role == "map" and type(case[0]) is bool:
        if not _close(found, written((np.bool_(case[0]),)) or found):
            return None
    elif _close(found, written(tuple(float(x) if type(x) is int else x for x in case)) or ()):
        return None
    given, wanted, got = (each if each[1:] else each[0] for each in (case, right, found))
    return (
        f"it gives {wanted} for {given}, but {got} once compiled; `is`, `str`, `pd.isna` and the "
        "like cannot see a value, so use == or math.isnan"
    )


def _compiled(function: Function, takes: str, gives: str) -> Callable[[Numbers], Numbers | None]:
    """It gives None where its arithmetic may rightly differ from Python's."""
    steps = enumerate(function.steps)
    computed = [at for at, step in steps if step.kind in "iu" and step.op not in _NOT_COMPUTED]
    watched = [*computed, *(arg for at in computed for arg in function.steps[at].args)]
    run = python_function(function._replace(results=(*function.results, *watched)), len(takes) + 1)

    large = _LARGE_SHIFT if any(step.op == "left_shift" for step in function.steps) else _LARGE

    def call(numbers: Numbers) -> Numbers | None:
        try:
            words = run(np.array([*map(word_of, numbers, takes), 0], np.uint64))
        except (ValueError, OverflowError):  # Until it is compiled, math.gamma raises at its poles.
            return None
        if any(large <= int(word) % 2**64 <= 2**64 - large for word in words[len(gives) :]):
            return None
        return numbers_of(words, gives)

    return call


def _close(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Loosely, since a constant may be a float32, and libraries differ in the last bits."""
    return len(ours) == len(theirs) and all(
        (a != a and b != b) or math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-5)
        for a, b in zip(ours, theirs, strict=True)
    )

"""Try a definition on a few values, to catch one whose answer would depend on the chunks.

It may be meant for some values only, so a law counts as broken only if it fails for all of them.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgreduce.operators.custom.code import python_function
from mgreduce.operators.custom.definition import Traced
from mgreduce.operators.custom.expressions import Function, numbers_of, word_of

State = tuple[Any, ...]  # of Python numbers
Case = tuple[State, ...]  # two states that should be equal, then those that they came from

# Small and close together, so that rounding hides none of them beside another.
_SAMPLES = {"i": (2, 3, 7, 12, 5, -4, -9), "f": (0.125, 0.375, 0.75, 1.5, 7.0, -0.25, -3.0)}
_FAR = {"i": (2**63 - 1, -(2**63)), "f": (1e300, -1e300)}


def broken_law(traced: Traced, kind: str, *, as_bool: bool) -> tuple[str, str] | None:
    """The part to blame and what is wrong with it. With `as_bool`, only truth matters."""
    if kind not in _SAMPLES:
        return None
    try:
        with np.errstate(all="ignore"):
            trial = _Trial(traced, kind, as_bool)
            if problem := trial.not_commutative() or trial.not_associative():
                return "combine", problem
            return ("identity", problem) if (problem := trial.not_neutral()) else None
    except (ValueError, OverflowError):  # Until it is compiled, math.gamma raises at its poles.
        return None


class _Trial:
    def __init__(self, traced: Traced, kind: str, as_bool: bool) -> None:
        kinds = traced.kinds
        lift = _on_numbers(traced.map, kinds, 2 * kind)
        self._combine = _on_numbers(traced.combine, kinds, kinds, kinds)
        self._finalize = _on_numbers(traced.finalize, traced.result, kinds)
        self._identity, self._as_bool = numbers_of(traced.identity, kinds), as_bool
        self._states = list(dict.fromkeys(lift((x, x)) for x in _SAMPLES[kind]))
        self._far = [lift((x, x)) for x in _FAR[kind]]

    def not_commutative(self) -> str | None:
        combine, pairs = self._combine, itertools.pairwise(self._states)
        return self._if_all_differ(
            [(combine(a, b), combine(b, a), a, b) for a, b in pairs],
            "it must be commutative, but it gives {0} for {2} and {3}, and {1} for the reverse; "
            "both arguments are states, and map makes one from an element",
        )

    def not_associative(self) -> str | None:
        combine, states = self._combine, self._states
        triples = zip(states, states[1:], states[2:], strict=False)
        return self._if_all_differ(
            [
                (combine(combine(a, b), c), combine(a, combine(b, c)), a, b, c)
                for a, b, c in triples
            ],
            "it must be associative, but {2}, {3} and {4} give {0} or {1}, "
            "according to which two come first",
        )

    def not_neutral(self) -> str | None:
        combine, states, identity = self._combine, self._states, self._identity
        # What `combine` returns may have a normal form, such as a remainder, that `map` lacks.
        merged = [combine(a, b) for a, b in zip(states, states[1:] or states, strict=False)]
        cases = [(combine(identity, a), a, identity) for a in merged]
        if all(_only_chooses(*case) for case in cases):
            # It may be a bound for the values in mind, as 0 is for a greatest length.
            cases += [(combine(identity, a), a, identity) for a in self._far]
            if not all(all(map(_close, case[0], identity)) for case in cases):
                return None
        return self._if_all_differ(
            cases, "it must leave a state as it is, but {2} and {1} combine to {0}"
        )

    def _if_all_differ(self, cases: Sequence[Case], problem: str) -> str | None:
        judged = [case for case in cases if not any(map(math.isnan, case[1]))]
        if not judged or not all(self._differ(*case[:2]) for case in judged):
            return None
        return problem.format(*(state if state[1:] else state[0] for state in judged[0]))

    def _differ(self, a: State, b: State) -> bool:
        [x], [y] = self._finalize(a), self._finalize(b)
        same = bool(x) == bool(y) if self._as_bool else _close(x, y)
        return not same and not all(map(_close, a, b))


def _on_numbers(function: Function, gives: str, *takes: str) -> Callable[..., State]:
    on_words = python_function(function, *map(len, takes))

    def call(*states: State) -> State:
        pairs = zip(states, takes, strict=True)
        words = [np.array(list(map(word_of, *pair)), np.uint64) for pair in pairs]
        return numbers_of(on_words(*words), gives)

    return call


def _only_chooses(combined: State, a: State, b: State) -> bool:
    return all(_close(z, x) or _close(z, y) for z, x, y in zip(combined, a, b, strict=True))


def _close(a: Any, b: Any) -> bool:
    return a == b or (isinstance(a, float) and (math.isclose(a, b) or (a != a and b != b)))

"""Try a definition on a few values, to catch one whose answer would depend on the chunks.

It may be meant for some values only, so a law counts as broken only if it fails for all of them.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mgreduce.reductions.custom.code import python_function
from mgreduce.reductions.custom.definition import Traced
from mgreduce.reductions.custom.expressions import number_of, word_of

State = tuple[Any, ...]

_INTEGERS = (2, 3, 7, 12, 41, 90, 1001, 10**12, -5, -18, -(10**12))
_FLOATS = (0.125, 0.375, 0.75, 1.5, 7.0, 41.0, 1e12, -0.25, -3.0, -1e12)
_SAMPLES: dict[str, Sequence[float]] = {
    "b": (False, True),
    "i": _INTEGERS,
    "u": [x for x in _INTEGERS if x > 0],
    "f": _FLOATS,
    "c": _FLOATS,
}


def broken_law(traced: Traced, kind: str, *, as_bool: bool) -> tuple[str, str] | None:
    """The part to blame and what is wrong with it. With `as_bool`, only truth matters."""
    elements = [word_of(x, "f" if kind == "c" else kind) for x in _SAMPLES[kind]]
    try:
        with np.errstate(all="ignore"):
            return _Trial(traced, as_bool).broken_law(elements)
    except (ValueError, OverflowError):  # Until it is compiled, math.gamma raises at its poles.
        return None


class _Trial:
    def __init__(self, traced: Traced, as_bool: bool) -> None:
        size = len(traced.kinds)
        self._traced, self._as_bool = traced, as_bool
        self._map = python_function(traced.map, 2)
        self._combine = python_function(traced.combine, size, size)
        self._finalize = python_function(traced.finalize, size)

    def broken_law(self, elements: list[int]) -> tuple[str, str] | None:
        combine, show = self._combine, self._shown
        identity = tuple(map(np.uint64, self._traced.identity))
        states = list(dict.fromkeys(self._map((np.uint64(x),) * 2) for x in elements))
        pairs = list(itertools.pairwise(states))
        if found := self._never_equal((combine(a, b), combine(b, a), a, b) for a, b in pairs):
            one, other, a, b = map(show, found)
            return "combine", (
                f"it must be commutative, but it gives {one} for {a} and {b}, and {other} "
                "for the reverse; both arguments are states, and map makes one from an element"
            )
        if found := self._never_equal(
            (combine(combine(a, b), c), combine(a, combine(b, c)), a, b, c)
            for a, b, c in zip(states, states[1:], states[2:], strict=False)
        ):
            one, other, a, b, c = map(show, found)
            return "combine", (
                f"it must be associative, but {a}, {b} and {c} give {one} or {other}, "
                "according to which two come first"
            )
        # What `combine` returns may have a normal form, such as a remainder, that `map` lacks.
        merged = [combine(a, b) for a, b in pairs or zip(states, states, strict=True)]
        if found := self._never_equal((combine(identity, a), a) for a in merged):
            changed, a = map(show, found)
            return "identity", (
                f"it must leave a state as it is, but {show(identity)} and {a} combine to {changed}"
            )
        return None

    def _never_equal(self, cases: Iterable[tuple[State, ...]]) -> tuple[State, ...] | None:
        """One of the cases, if the first two states of every finite one give other results."""
        judged = [case for case in cases if all(map(self._is_finite, case[:2]))]
        return judged[0] if judged and all(self._differ(*case[:2]) for case in judged) else None

    def _differ(self, a: State, b: State) -> bool:
        x, y = (number_of(self._finalize(state)[0], self._traced.result) for state in (a, b))
        if self._as_bool:
            return bool(x) != bool(y)
        return not all(map(_close, self._numbers(a), self._numbers(b))) and not _close(x, y)

    def _is_finite(self, state: State) -> bool:
        return all(map(math.isfinite, self._numbers(state)))

    def _numbers(self, state: State) -> tuple[Any, ...]:
        return tuple(
            number_of(*each).item() for each in zip(state, self._traced.kinds, strict=True)
        )

    def _shown(self, state: State) -> str:
        numbers = self._numbers(state)
        return repr(numbers if numbers[1:] else numbers[0])


def _close(a: Any, b: Any) -> bool:
    if isinstance(a, float):
        return bool(np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True))
    return bool(a == b)

"""The point between two values, rounded once. kernels/quantiles/interpolate.cuh does the same."""

from typing import Any

import numpy as np

from mgreduce.exact import big
from mgreduce.exact.big import Big
from mgreduce.exact.compiled import compiled, inner
from mgreduce.exact.formats import (
    FLOAT,
    ONE,
    UNSIGNED,
    ZERO,
    Format,
    Written,
    infinite,
    missing,
    of_units,
)
from mgreduce.exact.rounding import round_big
from mgreduce.exact.status import INVALID

# Whether it is negative, a uint64 amount, and the exponent of the amount's unit.
Number = tuple[bool, Any, int]

_INFINITE = 1 << 20  # as an exponent
_DOUBLE = FLOAT, 64, 53, -1074


@compiled
def interpolate(
    source: Format, form: Format, lower: np.ndarray, upper: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, int]:
    """The bits in `form`, and status flags, from bits in `source`. All are uint64.

    A weight is the upper value's: from 0 to below 1, or NaN for a missing result.
    """
    results, arena, status = np.empty_like(lower), big.new_arena(), 0
    for at in range(lower.size):
        weight, flags = weights[at], 0
        alone = weight == 0 or lower[at] == upper[at]
        if weight != weight:
            results[at], flags = missing(form)
        elif alone and source == form:
            results[at] = lower[at]
        else:
            a = _number(source, lower[at])
            b = a if alone else _number(source, upper[at])
            results[at], flags = _between(form, arena, a, b, weight)
        status |= flags
    return results, status


@inner
def _number(form: Format, bits: Any) -> Number:
    sign = ONE << np.uint64(form[1] - 1)
    negative = form[0] != UNSIGNED and bits & sign != 0
    if form[0] != FLOAT:
        return negative, (sign << ONE) - bits if negative else bits, 0
    size, hidden = bits & ~sign, ONE << np.uint64(form[2] - 1)
    field: Any = np.int64(size >> np.uint64(form[2] - 1))
    exponent = _INFINITE if size == sign - hidden else form[3] + max(field - 1, 0)
    return negative, size & (hidden - ONE) | (hidden if field else ZERO), exponent


@inner
def _between(form: Format, arena: np.ndarray, a: Number, b: Number, weight: float) -> Written:
    if a[2] == _INFINITE or b[2] == _INFINITE:
        if a[2] == b[2] and a[0] != b[0]:
            return missing(form)[0], INVALID
        return infinite(form, a[0] if a[2] == _INFINITE else b[0])
    if b[0] and b[1] == 0 and a[1] == 0:
        return of_units(form, b[0], ZERO, form[3])
    arena[0] = 1
    start = _as_big(arena, a)
    gap = big.add(arena, _as_big(arena, b), big.negated(start))
    share = _as_big(arena, _number(_DOUBLE, np.float64(weight).view(np.uint64)))
    return round_big(form, arena, big.add(arena, start, big.multiply(arena, share, gap)))


@inner
def _as_big(arena: np.ndarray, x: Number) -> Big:
    size = big.from_whole(arena, x[1], x[2])
    return big.negated(size) if x[0] else size

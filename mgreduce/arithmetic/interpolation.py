"""The point between two values, rounded once. kernels/quantiles/interpolate.cuh does the same."""

from typing import Any

import numpy as np

from mgreduce.arithmetic import big
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import bit_length, compiled, inner
from mgreduce.arithmetic.formats import (
    FLOAT,
    ONE,
    UNSIGNED,
    ZERO,
    Format,
    Written,
    infinite,
    missing,
    of_units,
    quantum,
)
from mgreduce.arithmetic.grid import DIGIT
from mgreduce.arithmetic.rounding import round_big, settle
from mgreduce.arithmetic.status import INVALID

# Whether it is negative, a uint64 amount, and the exponent of the amount's unit.
Number = tuple[bool, Any, int]

_INFINITE = 1 << 20  # as an exponent
_DOUBLE = FLOAT, 64, 53, -1074
_HALF = np.uint64(1 << 63)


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
            if _fits_words(a, b, weight):
                results[at], flags = _between_words(form, a, b, weight)
            else:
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
def _fits_words(a: Number, b: Number, weight: float) -> bool:
    """Whether both are 62-bit multiples of one unit, as most neighbours are, and not both zero."""
    spread, either = abs(a[2] - b[2]), a[1] | b[1]
    if spread > 62 or a[2] == _INFINITE or 0 < weight < 2.0**-12:
        return False
    return either != 0 and either >> np.uint64(62 - spread) == 0


@inner
def _between_words(form: Format, a: Number, b: Number, weight: float) -> Written:
    """In fixed point, with one word on each side of the point. Several times faster than Bigs."""
    unit = min(a[2], b[2])
    start, share = _in_units(a, unit), np.uint64(weight * 2.0**64)
    gap = np.uint64(_in_units(b, unit) - start)
    whole, fraction = start + np.int64(_high_product(gap, share)), gap * share
    negative = whole < 0
    if negative:
        whole, fraction = -whole - (fraction != 0), ZERO - fraction
    if whole == 0 and fraction == 0:
        return ZERO, 0

    high, low, scale = np.uint64(whole), fraction, unit
    if form[0] == FLOAT:  # Move the point to the result's last place.
        top = bit_length(whole) if whole else bit_length(np.int64(fraction >> ONE)) - 63
        scale = quantum(form, unit + top - 1)
        high, low = _shifted(high, low, scale - unit)
    return settle(form, negative, high, scale, int(low > _HALF) - int(low < _HALF))


@inner
def _in_units(x: Number, unit: int) -> Any:
    size = np.int64(x[1]) << (x[2] - unit)
    return -size if x[0] else size


@inner
def _high_product(a: Any, b: Any) -> Any:
    """The upper word of a * b."""
    half, mask = np.uint64(32), np.uint64(DIGIT)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


@inner
def _shifted(high: Any, low: Any, down: int) -> tuple[Any, Any]:
    """Two words over 2**down, for `down` below 64. The last bit is set if any are lost."""
    if down <= -64:
        return low << np.uint64(-down - 64), ZERO
    if down < 0:
        return high << np.uint64(-down) | low >> np.uint64(64 + down), low << np.uint64(-down)
    if down == 0:
        return high, low
    by, back = np.uint64(down), np.uint64(64 - down)
    return high >> by, high << back | low >> by | np.uint64(low << back != 0)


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

"""Add a block of floats, and their squares, to accumulators with no rounding at all.

Adding 1.5 * 2**(unit + 52) rounds a value to a multiple of 2**unit, and the low bits of the result
count those multiples. The counts are integers, so LLVM may reorder their sum into SIMD without
fast math. What the rounding left over is exact, and goes to the next level down.
"""

from typing import Any

import numpy as np

from mgreduce.exact.accumulator import deposit
from mgreduce.exact.compiled import compiled, fma
from mgreduce.exact.pair import power_of_two

# A level takes values of at most 2**(unit + SPAN); BLOCK of their counts fit an int64.
BLOCK, SPAN = 2048, 50

# Exponents taken at a time where squares or levels could leave the range of a float64.
BAND = 400

# Rows of the scratch array. The two for remainders alternate, as loops in place are not vectorised.
_REMAINDERS, _TERMS, _SCALED = 0, 2, 3


@compiled
def new_scratch() -> np.ndarray:
    return np.empty((4, BLOCK + 40))  # the padding keeps rows from evicting each other


@compiled
def _last_level(x: np.ndarray, unit: int) -> int:
    """For multiples of 2**unit."""
    sigma = np.float64(1.5 * power_of_two(unit + 52))
    zero, total = sigma.view(np.int64), 0
    for i in range(x.size):
        total += np.float64(x[i] + sigma).view(np.int64) - zero
    return total


@compiled
def _last_two_levels(x: np.ndarray, unit: int, last_unit: int) -> tuple[int, int]:
    sigma = np.float64(1.5 * power_of_two(unit + 52))
    last_sigma = np.float64(1.5 * power_of_two(last_unit + 52))
    zero, last_zero, total, last_total = sigma.view(np.int64), last_sigma.view(np.int64), 0, 0
    for i in range(x.size):
        rounded = np.float64(x[i] + sigma)
        total += rounded.view(np.int64) - zero
        last_total += np.float64(x[i] - (rounded - sigma) + last_sigma).view(np.int64) - last_zero
    return total, last_total


@compiled
def _level(x: np.ndarray, unit: int, rest: np.ndarray) -> int:
    sigma = np.float64(1.5 * power_of_two(unit + 52))
    zero, total = sigma.view(np.int64), 0
    for i in range(x.size):
        rounded = np.float64(x[i] + sigma)
        total += rounded.view(np.int64) - zero
        rest[i] = x[i] - (rounded - sigma)
    return total


@compiled
def _add_shallow(limbs: np.ndarray, x: np.ndarray, top: int, bottom: int, scale: int) -> bool:
    """As `_add`, if one or two levels are enough. Ordinary data needs no more."""
    unit = top - SPAN
    if unit <= bottom:
        deposit(limbs, _last_level(x, bottom), bottom + scale)
    elif unit - SPAN - 1 <= bottom:
        upper, lower = _last_two_levels(x, unit, bottom)
        deposit(limbs, upper, unit + scale)
        deposit(limbs, lower, bottom + scale)
    else:
        return False
    return True


@compiled
def _add(limbs: np.ndarray, x: np.ndarray, top: int, bottom: int, scale: int, scratch: Any) -> None:
    """Add 2**scale times x, whose values are at most 2**top and multiples of 2**bottom."""
    turn = 0
    while not _add_shallow(limbs, x, top, bottom, scale):
        rest = scratch[_REMAINDERS + turn, : x.size]
        deposit(limbs, _level(x, top - SPAN, rest), top - SPAN + scale)
        x, top, turn = rest, top - SPAN - 1, 1 - turn


@compiled
def _add_squares(
    limbs: np.ndarray, x: np.ndarray, top: int, bottom: int, least: int, scale: int, scratch: Any
) -> None:
    """As `_add`, for the squares of values that are zero or at least 2**least."""
    terms = scratch[_TERMS, : x.size]
    for i in range(x.size):
        terms[i] = np.float64(x[i]) * np.float64(x[i])
    _add(limbs, terms, 2 * top, max(2 * bottom, 2 * least - 52), 2 * scale, scratch)
    if x.itemsize == 8:  # a square is then its rounded value plus an error
        for i in range(x.size):
            terms[i] = fma(x[i], x[i], -(x[i] * x[i]))
        _add(limbs, terms, 2 * top - 54, 2 * bottom, 2 * scale, scratch)


@compiled
def add_block(
    sums: np.ndarray, squares: np.ndarray, x: np.ndarray, high: int, low: int, scratch: Any
) -> None:
    """Add finite values whose exponent fields, zeros aside, lie from `low` to `high`.

    `squares` is empty if they are not wanted.
    """
    bias, bits = (1022, 53) if x.itemsize == 8 else (126, 24)
    top, bottom = max(high, 1) - bias, max(low, 1) - bias - bits
    least = bottom + bits - 1 if low else bottom
    if top > BAND or bottom < -BAND:
        _add_bands(sums, squares, x, top, bottom, scratch)
        return
    if not _add_shallow(sums, x, top, bottom, np.int64(0)):
        terms = scratch[_TERMS, : x.size]
        for i in range(x.size):
            terms[i] = x[i]
        _add(sums, terms, top, bottom, np.int64(0), scratch)
    if squares.size:
        _add_squares(squares, x, top, bottom, least, np.int64(0), scratch)


@compiled
def _add_bands(
    sums: np.ndarray, squares: np.ndarray, x: np.ndarray, top: int, bottom: int, scratch: Any
) -> None:
    """Take float64 a band of exponents at a time, scaled to lie below 4."""
    scaled, ceiling = scratch[_SCALED, : x.size], np.inf
    while ceiling:
        scale, last = top - 2, top - BAND <= bottom + 52
        floor = 0.0 if last else power_of_two(top - BAND)
        factor = power_of_two(-scale)
        for i in range(x.size):
            scaled[i] = (x[i] if floor <= abs(x[i]) < ceiling else 0.0) * factor
        finest = max(bottom, top - BAND - 52) - scale
        _add(sums, scaled, np.int64(2), finest, scale, scratch)
        if squares.size:
            _add_squares(squares, scaled, np.int64(2), finest, finest, scale, scratch)
        top, ceiling = top - BAND, floor

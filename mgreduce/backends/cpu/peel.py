"""Add a block of floats, and their squares, to accumulators with no rounding at all.

Adding 1.5 * 2**(unit + 52) rounds a value to a multiple of 2**unit, and the low bits of the result
count those multiples. The counts are integers, so LLVM may reorder their sum into SIMD without
fast math. What the rounding left over is exact, and goes to the next level down.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic.accumulator import deposit, deposit_untracked, touch
from mgreduce.arithmetic.compiled import as_input, bits_of, borrowing, fma, inner
from mgreduce.arithmetic.grid import DIGIT, ORIGIN
from mgreduce.arithmetic.pair import power_of_two

# A level takes values of at most 2**(unit + SPAN); BLOCK of their counts fit an int64.
BLOCK, SPAN = 2048, 50
STEP = SPAN + 1  # from one level's unit to the next

# A square of at most 2**top is rounded by at most 2**(top - ERROR_BELOW).
ERROR_BELOW = 54

# Beyond 2**±BAND, squares or levels could leave the range of a float64.
BAND = 400

# Bits that a block may span before so many levels cost more than taking its elements one by one.
# Any float32 fits.
WIDEST = 12 * STEP

# Rows of the scratch array. The two for remainders alternate, as loops in place are not vectorised.
_REMAINDERS, _TERMS = 0, 2


@inner
def new_scratch() -> np.ndarray:
    return np.empty((3, BLOCK + 40))  # the padding keeps rows from evicting each other


@inner
def sigma_of(unit: int) -> tuple[np.float64, np.int64]:
    """What rounds a value to a multiple of 2**unit, and its bits."""
    sigma = np.float64(1.5 * power_of_two(unit + 52))
    return sigma, sigma.view(np.int64)


@inner
def widened(bits: Any, single: bool, high: Any, low: Any) -> tuple[Any, Any]:
    """Keep the greatest and least magnitude, in 32 bits so that SIMD has a max and a min for them.

    The least is of one less than each, so that zero wraps and drops out.
    """
    if single:
        size = np.uint32(bits << np.uint32(1))
        return max(high, size), min(low, np.uint32(size - np.uint32(1)))
    doubled, half = bits << np.uint64(1), np.uint64(32)
    lesser = doubled - np.uint64(1)
    return max(high, np.uint32(doubled >> half)), min(low, np.uint32(lesser >> half))


@borrowing
def add_as_before(sums: np.ndarray, x: np.ndarray, before: int) -> tuple[Any, Any, bool]:
    """Add x if it suits the levels of an earlier block, whose greatest exponent field is `before`.

    Returns x's own greatest and least field (zeros aside; the least may be one too low), and
    whether it was added. One loop does both, so the arithmetic hides behind the wait for memory.
    """
    single = x.itemsize == 4
    top = min(max(before + 2 - (126 if single else 1022), -BAND), BAND)
    unit = top - SPAN
    last_unit = unit if single else unit - STEP
    (sigma, zero), (last_sigma, last_zero) = sigma_of(unit), sigma_of(last_unit)
    high, low, total, last_total = np.uint32(0), np.uint32(DIGIT), np.uint64(0), np.uint64(0)
    for i in range(x.size):
        high, low = widened(bits_of(x[i]), single, high, low)
        rounded = np.float64(x[i] + sigma)
        total += bits_of(rounded)  # unsigned, to wrap
        if not single:
            last_total += bits_of(x[i] - (rounded - sigma) + last_sigma)

    shift, count = 24 if single else 21, np.uint64(x.size)
    high_field, low_field = np.int64(high) >> shift, np.int64(low) >> shift
    found_top, bottom, _ = bounds(x, high_field, low_field)
    suits = found_top <= top and bottom >= last_unit and high_field < not_finite(x)
    if suits:
        deposit(sums, np.int64(total - count * np.uint64(zero)), unit)
        if not single:
            deposit(sums, np.int64(last_total - count * np.uint64(last_zero)), last_unit)
    return high_field, low_field, suits


@borrowing
def not_finite(x: np.ndarray) -> int:
    """The exponent field of NaN and the infinities."""
    return 255 if x.itemsize == 4 else 2047


@borrowing
def bounds(x: np.ndarray, high: int, low: int) -> tuple[int, int, int]:
    """Values lie below 2**top, are multiples of 2**bottom, and are zero or at least 2**least."""
    bias, bits = (1022, 53) if x.itemsize == 8 else (126, 24)
    top, bottom = max(high, 1) - bias, max(low, 1) - bias - bits
    return top, bottom, bottom + bits - 1 if low else bottom


@borrowing
def _last_level(x: np.ndarray, unit: int) -> np.int64:
    """For multiples of 2**unit."""
    (sigma, zero), total = sigma_of(unit), np.int64(0)
    for i in range(x.size):
        total += np.float64(x[i] + sigma).view(np.int64) - zero
    return total


@borrowing
def _last_two_levels(x: np.ndarray, unit: int, last_unit: int) -> tuple[np.int64, np.int64]:
    (sigma, zero), (last_sigma, last_zero) = sigma_of(unit), sigma_of(last_unit)
    total = last_total = np.int64(0)
    for i in range(x.size):
        rounded = np.float64(x[i] + sigma)
        total += rounded.view(np.int64) - zero
        last_total += np.float64(x[i] - (rounded - sigma) + last_sigma).view(np.int64) - last_zero
    return total, last_total


@borrowing
def _level(x: np.ndarray, unit: int, rest: np.ndarray) -> np.int64:
    (sigma, zero), total = sigma_of(unit), np.int64(0)
    for i in range(x.size):
        rounded = np.float64(x[i] + sigma)
        total += rounded.view(np.int64) - zero
        rest[i] = x[i] - (rounded - sigma)
    return total


@borrowing
def _add_shallow(limbs: np.ndarray, x: np.ndarray, top: int, bottom: int) -> bool:
    """As `_add`, if one or two levels are enough. Ordinary data needs no more."""
    unit = top - SPAN
    if unit <= bottom:
        deposit(limbs, _last_level(x, bottom), bottom)
    elif unit - STEP <= bottom:
        upper, lower = _last_two_levels(x, unit, bottom)
        deposit(limbs, upper, unit)
        deposit(limbs, lower, bottom)
    else:
        return False
    return True


@borrowing
def _add(limbs: np.ndarray, x: np.ndarray, top: int, bottom: int, scratch: Any) -> None:
    """Add x, whose values are at most 2**top and multiples of 2**bottom."""
    turn = 0
    while not _add_shallow(limbs, x, top, bottom):
        rest = scratch[_REMAINDERS + turn, : x.size]
        deposit(limbs, _level(x, top - SPAN, rest), top - SPAN)
        x, top, turn = as_input(rest), top - STEP, 1 - turn


@borrowing
def _add_shallow_squares(limbs: np.ndarray, x: np.ndarray, top: int) -> None:
    """In one loop, if two levels hold the rounded squares. Two more take their errors."""
    unit, error_unit = 2 * top - SPAN, 2 * top - ERROR_BELOW - SPAN
    (first, zero1), (second, zero2) = sigma_of(unit), sigma_of(unit - STEP)
    (third, zero3), (fourth, zero4) = sigma_of(error_unit), sigma_of(error_unit - STEP)
    total1 = total2 = total3 = total4 = np.int64(0)
    for i in range(x.size):
        value = np.float64(x[i])
        square = value * value
        rounded = np.float64(square + first)
        total1 += rounded.view(np.int64) - zero1
        total2 += np.float64(square - (rounded - first) + second).view(np.int64) - zero2
        if x.itemsize == 8:
            error = fma(value, value, -square)
            rounded = np.float64(error + third)
            total3 += rounded.view(np.int64) - zero3
            total4 += np.float64(error - (rounded - third) + fourth).view(np.int64) - zero4
    deposit(limbs, total1, unit)
    deposit(limbs, total2, unit - STEP)
    if x.itemsize == 8:
        deposit(limbs, total3, error_unit)
        deposit(limbs, total4, error_unit - STEP)


@borrowing
def _add_squares(
    limbs: np.ndarray, x: np.ndarray, top: int, bottom: int, least: int, scratch: Any
) -> None:
    """As `_add`, for the squares of values that are zero or at least 2**least."""
    rounded_bottom = max(2 * bottom, 2 * least - 52)
    if 2 * top - SPAN - STEP <= rounded_bottom:  # the errors span fewer bits still
        _add_shallow_squares(limbs, x, top)
        return
    terms = scratch[_TERMS, : x.size]
    for i in range(x.size):
        terms[i] = np.float64(x[i]) * np.float64(x[i])
    _add(limbs, as_input(terms), 2 * top, rounded_bottom, scratch)
    if x.itemsize == 8:  # a square is then its rounded value plus an error
        for i in range(x.size):
            terms[i] = fma(x[i], x[i], -(x[i] * x[i]))
        _add(limbs, as_input(terms), 2 * top - ERROR_BELOW, 2 * bottom, scratch)


@borrowing
def add_block(limbs: np.ndarray, x: np.ndarray, high: int, low: int, scratch: Any) -> None:
    """Add finite values whose exponent fields, zeros aside, lie from `low` to `high`."""
    top, bottom, _ = bounds(x, high, low)
    if x.itemsize == 8 and _is_beyond_levels(top, bottom):
        for i in range(x.size):
            bits = np.float64(x[i]).view(np.int64)
            size, exponent = taken_apart(bits)
            deposit_untracked(limbs, (size ^ bits >> 63) - (bits >> 63), exponent)
        _touch_between(limbs, top, bottom)
    elif not _add_shallow(limbs, x, top, bottom):
        terms = scratch[_TERMS, : x.size]
        for i in range(x.size):
            terms[i] = x[i]
        _add(limbs, as_input(terms), top, bottom, scratch)


@borrowing
def add_block_squares(limbs: np.ndarray, x: np.ndarray, high: int, low: int, scratch: Any) -> None:
    """As `add_block`, for their squares."""
    top, bottom, least = bounds(x, high, low)
    if x.itemsize == 8 and _is_beyond_levels(top, bottom):
        for i in range(x.size):
            size, exponent = taken_apart(np.float64(x[i]).view(np.int64))
            upper, lower = size >> 26, size & (1 << 26) - 1
            deposit_untracked(limbs, lower * lower, 2 * exponent)
            deposit_untracked(limbs, upper * lower, 2 * exponent + 27)
            deposit_untracked(limbs, upper * upper, 2 * exponent + 52)
        _touch_between(limbs, 2 * top, 2 * bottom)
    else:
        _add_squares(limbs, x, top, bottom, least, scratch)


@inner
def _is_beyond_levels(top: int, bottom: int) -> bool:
    """Each float64 is then taken apart as integers, at one cost for any exponents."""
    return top > BAND or bottom < -BAND or top - bottom > WIDEST


@borrowing
def _touch_between(limbs: np.ndarray, top: int, bottom: int) -> None:
    touch(limbs, ORIGIN + (bottom >> 5), ORIGIN + (top >> 5) + 3)


@inner
def taken_apart(bits: Any) -> tuple[Any, Any]:
    """The magnitude of the float64 with these bits is the first times 2 to the second."""
    field = max(bits >> 52 & 2047, 1)
    return (bits & (1 << 63) - 1) - (field - 1 << 52), field - 1075

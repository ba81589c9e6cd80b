"""Round exact values once, to nearest with ties to even, as kernels/exact/rounding.cuh does."""

import math
from typing import Any

import numpy as np

from mgreduce.arithmetic import big, pair
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import bit_length, borrowing, inner
from mgreduce.arithmetic.formats import ONE, ZERO, Format, Written, of_units, overflow, quantum
from mgreduce.arithmetic.grid import DIGIT
from mgreduce.arithmetic.pair import Pair, power_of_two

_HALF = np.uint64(1 << 63)
_MOST_UNITS = np.uint64(2**64 - 1)
_TOO_LARGE = 1 << 20  # a place that no format reaches


@borrowing
def round_big(form: Format, arena: np.ndarray, x: Big) -> Written:
    """For a float format, or a whole number."""
    if x[1] == 0:
        return ZERO, 0
    end, negative = big.end(x), x[3] < 0
    first = big.digit_at(arena, x, end - 1)
    spare = 32 - bit_length(first)
    upper = np.uint64(first) << np.uint64(32) | np.uint64(big.digit_at(arena, x, end - 2))
    lower = big.digit_at(arena, x, end - 3) << spare
    bits = upper << np.uint64(spare) | np.uint64(lower >> 32)
    more = lower & DIGIT != 0 or x[1] > 3

    top = 32 * end - 1 - spare
    place = quantum(form, top)
    dropped = place - (top - 63)
    if dropped < 0:
        return overflow(form, negative)
    units = bits >> np.uint64(dropped) if dropped < 64 else ZERO
    rest = bits << np.uint64(64 - dropped) if 0 < dropped <= 64 else ZERO
    up = rest > _HALF or (rest == _HALF and (more or units & ONE != 0))
    return of_units(form, negative, units + np.uint64(up), place)


@inner
def locate(form: Format, estimate: Pair, scale: int) -> tuple[Any, int, float]:
    """Write a positive estimate * 2**scale as (units + 1/2 + excess) * 2**place."""
    fraction, top = math.frexp(estimate[0])
    top += scale - 1 - (fraction == 0.5 and estimate[1] < 0)
    place = quantum(form, top)
    if top - place > 63:
        return _MOST_UNITS, _TOO_LARGE, 0.5
    if top - place < -2:
        return ZERO, place, -0.5
    high, low = pair.scaled(estimate, power_of_two(scale - place))
    pairs = np.floor(high / 2)  # halving keeps 2**64, less a little, within a uint64
    rest = (high - 2 * pairs) + low
    units = (np.uint64(pairs) << ONE) + np.uint64(np.int64(np.floor(rest)))
    return units, place, rest - np.floor(rest) - 0.5


@inner
def settle(form: Format, negative: bool, units: Any, place: int, excess: float) -> Written:
    """Round what `locate` found. Only the sign of `excess` counts."""
    up = excess > 0 or (excess == 0 and units & ONE != 0)
    if up and units == _MOST_UNITS:
        return overflow(form, negative)
    return of_units(form, negative, units + np.uint64(up), place)


@borrowing
def _leading(arena: np.ndarray, x: Big) -> Pair:
    """|x| / 2**(32 * end(x)), from its first 97 bits or more."""
    total = (0.0, 0.0)
    for k in range(min(x[1], 4), 0, -1):
        total = pair.plus(total, (arena[x[0] + x[1] - k] * power_of_two(-32 * k), 0.0))
    return total


@borrowing
def round_ratio(form: Format, arena: np.ndarray, top: Big, bottom: Big, root: bool) -> Written:
    """top / bottom, or its square root. `bottom` is positive."""
    if top[1] == 0:
        return ZERO, 0
    negative = top[3] < 0
    ratio = pair.over(_leading(arena, top), _leading(arena, bottom))
    scale = (16 if root else 32) * (big.end(top) - big.end(bottom))
    units, place, excess = locate(form, pair.root(ratio) if root else ratio, scale)

    # The estimate is within a relative 2**-90, so only near a tie can it be on the wrong side.
    if abs(excess) <= 2.0**-20:
        half = big.from_whole(arena, ONE, place - 1)
        middle = big.add(arena, big.from_whole(arena, units, place), half)
        if root:
            middle = big.multiply(arena, middle, middle)
        size = big.negated(top) if negative else top
        excess = big.add(arena, size, big.negated(big.multiply(arena, middle, bottom)))[3]
    return settle(form, negative, units, place, excess)

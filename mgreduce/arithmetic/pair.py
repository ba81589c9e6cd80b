"""Numbers of about 106 bits, as the unrounded sum of two floats."""

import numpy as np

from mgreduce.arithmetic.compiled import fma, inlined, inner
from mgreduce.arithmetic.lanes import square_root

Pair = tuple[float, float]


@inner
def power_of_two(exponent: int) -> float:
    """For an exponent from -1022 to 1023. Many times faster than ldexp."""
    return np.int64((exponent + 1023) << 52).view(np.float64)  # type: ignore[return-value]


@inlined
def two_sum(a: float, b: float) -> Pair:
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


@inner
def scaled(x: Pair, factor: float) -> Pair:
    return x[0] * factor, x[1] * factor


@inlined
def plus(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


@inlined
def minus(a: Pair, b: Pair) -> Pair:
    return plus(a, (-b[0], -b[1]))


@inlined
def times(a: Pair, b: Pair) -> Pair:
    upper = a[0] * b[0]
    rest = fma(a[0], b[0], -upper) + fma(a[0], b[1], a[1] * b[0])
    total = upper + rest
    return total, rest - (total - upper)


@inlined
def over(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return two_sum(first, minus(a, times(b, (first, 0.0)))[0] / b[0])


@inlined
def root(x: Pair) -> Pair:
    first = square_root(x[0])
    return two_sum(first, minus(x, times((first, 0.0), (first, 0.0)))[0] / (2 * first))


@inner
def absorbed(x: Pair, term: float) -> Pair:
    """x + term exactly, or else with NaN as its second part, which later terms do not change."""
    head, error = two_sum(x[0], term)
    tail = x[1] + error
    # Taking the greater of two terms from their sum never rounds, so this shows if the sum did.
    exact = (tail - x[1] == error) & (tail - error == x[1])
    return head, tail if exact else np.nan

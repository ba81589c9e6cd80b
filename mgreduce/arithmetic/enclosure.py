"""Round sums, means and variances straight from pairs, where a bound proves the result.

Each function gives an estimate and a radius. docs/exactness.md derives them. They take floats or
lanes, and branch only on what all outputs share, so that loops over them use SIMD.
"""

import functools
from typing import Any

import numpy as np

from mgreduce.arithmetic import pair
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.lanes import binade, choose, square_root, with_sign
from mgreduce.arithmetic.pair import Pair, two_sum

Enclosure = tuple[Pair, float]  # the radius is NaN if nothing is known
Spacing = tuple[float, float, float]  # a format's steps at 1 and at 0, and its greatest value

SPREAD_SLACK = 2.0**-96  # of n Σx², for the steps of `spread` itself
LOSS_FACTOR = 2.0  # on the magnitudes that a sum has lost, for the rounding of their own sum
TINY = 2.0**-1000  # more than any error of underflow
RATIO_SLACK = 2.0**-102  # of a ratio, for the divisor's second part

# Within 2**±400, no step below overflows, and what underflows is far less than any radius.
_LEAST, _MOST = 2.0**-400, 2.0**400


@functools.cache
def spacing_of(dtype: np.dtype) -> Spacing:
    """A whole number is exact as a double, or else too large."""
    info = np.finfo(dtype if dtype.kind == "f" else np.float64)
    greatest = float(info.max) if dtype.kind == "f" else float(_greatest_whole(dtype))
    return float(info.eps), float(info.smallest_subnormal), greatest


def _greatest_whole(dtype: np.dtype) -> int:
    return min(np.iinfo(dtype).max, 2**53 - 1) if dtype.kind in "iu" else 2**53 - 1


@inlined
def is_ordinary(x: float) -> bool:
    return (abs(x) > _LEAST) & (abs(x) < _MOST)


@inlined
def quotient(total: Pair, count: float) -> Enclosure:
    """The radius is zero if no step rounded, since short sums often lie exactly on a tie."""
    high, low = two_sum(total[0], total[1])
    first = high / count
    rest, lost = two_sum(fma(-first, count, high), low)
    second = rest / count
    exact = (lost == 0.0) & (fma(-second, count, rest) == 0.0)
    known = (is_ordinary(high) | (high == 0.0)) & (is_ordinary(rest) | (rest == 0.0))
    return (first, second), choose(known, choose(exact, 0.0, abs(second) * 2.0**-50), np.nan)


@inlined
def widened(enclosure: Enclosure, error: float) -> Enclosure:
    """By an error in what was enclosed, and by enough that rounding the ends cannot undo that."""
    (high, low), radius = enclosure
    return (high, low), radius + choose(error == 0.0, 0.0, error + abs(low) * 2.0**-51)


@inlined
def is_zero(x: Enclosure) -> bool:
    """For a normalised pair."""
    return (x[0][0] == 0.0) & (x[1] == 0.0)


@inlined
def ratio(total: Enclosure, weight: Enclosure) -> Enclosure:
    """Of normalised pairs. It has no radius if they have none, and no step rounded."""
    ((high, low), error), ((divisor, rest), weight_error) = total, weight
    first, size = high / divisor, abs(divisor)
    (head, tail), radius = quotient((high, fma(-first, rest, low)), divisor)
    more = 2.0 * (error / size + abs(first) * (weight_error / size + RATIO_SLACK)) + TINY
    exact = is_zero(total) | ((error == 0.0) & (weight_error == 0.0) & (rest == 0.0))
    known = is_ordinary(divisor) & (4.0 * weight_error < size)
    found = (head + 0.0, tail), choose(known, radius, np.nan)  # An exact zero is positive.
    return widened(found, choose(exact, 0.0, more))


@inlined
def _radius(found: float, whole: float, scatter: float, freedom: float, slack: float) -> Any:
    doubt = whole * slack
    known = is_ordinary(whole) & (scatter > 4.0 * doubt) & (freedom > 2.0**-60)
    return choose(known & (freedom < 2.0**60), found * (doubt / scatter), np.nan)


@inlined
def spread(
    total: Pair, squares: Pair, count: float, ddof: float, root: bool, slack: float
) -> Enclosure:
    """The variance or its root, from normalised pairs. n Σx² - (Σx)² errs by `slack` n Σx²."""
    counted = count, count * 0.0
    freedom, whole = two_sum(count, counted[1] - ddof), pair.times(squares, counted)
    scatter = pair.minus(whole, pair.times(total, total))
    found = pair.over(scatter, pair.times(freedom, counted))
    if root:
        found = pair.root(found)
    return found, _radius(found[0], whole[0], scatter[0], freedom[0], slack)


@inlined
def rough_spread(
    total: float, squares: float, count: float, ddof: float, root: bool, slack: float
) -> Enclosure:
    """As `spread`, in plain doubles."""
    whole, freedom = squares * count, count - ddof
    scatter = fma(-total, total, whole)
    found = scatter / (freedom * count)
    if root:
        found = square_root(found)
    return (found, count * 0.0), _radius(found, whole, scatter, freedom, slack)


@inlined
def _is_moderate(x: float) -> bool:
    return (x > 2.0**-200) & (x < 2.0**200)


@inlined
def weighted_spread(
    total: Enclosure, weight: Enclosure, cubes: Enclosure, ddof: float, root: bool
) -> Enclosure:
    """(W Σwx² - (Σwx)²) / (W (W - ddof)) or its root, from normalised pairs, with W = Σw."""
    (s, of_s), (w, of_w), (q, of_q) = total, weight, cubes
    zero = with_sign(0.0, abs(w[0]))
    whole, freedom = pair.times(w, q), pair.plus(w, (zero - ddof, zero))
    scatter = pair.minus(whole, pair.times(s, s))
    doubt = (w[0] + of_w) * of_q + abs(q[0]) * of_w + (2.0 * abs(s[0]) + of_s) * of_s
    of_bottom = of_w / w[0] + (of_w + (w[0] + abs(ddof)) * SPREAD_SLACK) / freedom[0]
    relative = of_bottom + (doubt + whole[0] * SPREAD_SLACK) / scatter[0]
    found = pair.over(scatter, pair.times(w, freedom))
    if root:
        found = pair.root(found)
    free = _is_moderate(w[0]) & _is_moderate(freedom[0]) & (of_bottom < 1 / 16)
    known = free & is_ordinary(whole[0]) & (scatter[0] > 0.0) & (relative < 1 / 16)
    radius = choose(known, (1.0 if root else 2.0) * relative * found[0], np.nan)
    flat = free & is_zero(total) & is_zero(cubes)
    return (choose(flat, zero, found[0]), choose(flat, zero, found[1])), choose(flat, zero, radius)


@inlined
def _to_steps(x: float, spacing: Spacing) -> Pair:
    """The nearest multiple of a narrow format's step at x, and that step."""
    step = binade(x) * spacing[0]
    step = choose(step > spacing[1], step, spacing[1])
    shift = step * (1.5 * 2.0**52)
    return (x + shift) - shift, step


@inlined
def narrowed(x: float, spacing: Spacing) -> float:
    """The format's nearest value, or NaN if that is not finite."""
    if spacing[0] > 2.0**-52:
        x = with_sign(_to_steps(x, spacing)[0], x)
    return choose(abs(x) <= spacing[2], x, np.nan)


@inlined
def _nearest(high: float, low: float, spacing: Spacing) -> float:
    """high + low, rounded once: where the nearest double is a tie, what it left out decides."""
    if spacing[0] <= 2.0**-52:
        return high + low
    near, rest = two_sum(high, low)
    rounded, step = _to_steps(near, spacing)
    twice = 2.0 * (near - rounded)
    beyond = (twice == with_sign(step, rest)) & (rest != 0.0)
    return with_sign(choose(beyond, rounded + twice, rounded), near)


@inlined
def decided(enclosure: Enclosure, spacing: Spacing) -> float:
    """The value to which all of the enclosure rounds, or NaN if no finite one is."""
    (high, low), radius = enclosure
    below, above = _nearest(high, low - radius, spacing), _nearest(high, low + radius, spacing)
    alike = (below == above) & (with_sign(1.0, below) == with_sign(1.0, above))
    return choose(alike & (abs(above) <= spacing[2]), above, np.nan)

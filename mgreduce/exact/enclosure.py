"""Round sums, means and variances straight from exact pairs, where a bound proves the result.

Each function gives an estimate and a radius. docs/exactness.md derives them. They have no
branches, so that loops over them use SIMD.
"""

import numpy as np

from mgreduce.exact import pair
from mgreduce.exact.compiled import fma, inlined
from mgreduce.exact.pair import Pair, two_sum

Enclosure = tuple[Pair, float]  # the radius is NaN if nothing is known

# Within 2**±400, no step below overflows, and what underflows is far less than any radius.
_LEAST, _MOST = 2.0**-400, 2.0**400


@inlined
def _is_ordinary(x: float) -> bool:
    return (abs(x) > _LEAST) & (abs(x) < _MOST)


@inlined
def quotient(total: Pair, count: float) -> Enclosure:
    """The radius is zero if no step rounded, since short sums often lie exactly on a tie."""
    high, low = two_sum(*total)
    first = high / count
    rest, lost = two_sum(fma(-first, count, high), low)
    second = rest / count
    exact = (lost == 0) & (fma(-second, count, rest) == 0)
    known = (_is_ordinary(high) | (high == 0)) & (_is_ordinary(rest) | (rest == 0))
    radius = 0.0 if exact else abs(second) * 2.0**-50
    return (first, second), radius if known else np.nan


@inlined
def spread(
    total: Pair, squares: Pair, count: float, ddof: float, root: bool, of_singles: bool
) -> Enclosure:
    """The variance or its root. `squares` is normalised, and `of_singles` is for float32 data."""
    total, freedom = two_sum(*total), two_sum(count, -ddof)
    whole = pair.times(squares, (count, 0.0))
    scatter = pair.minus(whole, pair.times(total, total))
    doubt = whole[0] * 2.0**-96
    variance = pair.over(scatter, pair.times(freedom, (count, 0.0)))
    found = pair.root(variance) if root else variance
    known = _is_ordinary(whole[0]) & (scatter[0] > 4 * doubt)
    radius = found[0] * (doubt / scatter[0]) if known else np.nan

    # Two float32 that differ do so by 2**-24 of the greater, so a lesser scatter is none at all.
    constant = of_singles & ((scatter[0] + doubt) * count < squares[0] * 2.0**-49)
    constant |= squares[0] == 0
    radius = 0.0 if constant else radius
    found = (0.0 if constant else found[0]), (0.0 if constant else found[1])
    return found, radius if (freedom[0] > 2.0**-60) & (freedom[0] < 2.0**60) else np.nan


@inlined
def _nearest(high: float, low: float, single: bool) -> float:
    """high + low, rounded once. Rounding to odd first keeps a float32 from being rounded twice."""
    near, rest = two_sum(high, low)
    bits = np.float64(near).view(np.int64)
    odd = (bits - np.int64((rest < 0) != (near < 0))) | 1
    narrow = np.float32(np.int64(odd if rest != 0 else bits).view(np.float64))
    return np.float64(narrow) if single else near


@inlined
def decided(enclosure: Enclosure, single: bool) -> float:
    """The float32 or float64 to which all of the enclosure rounds, or NaN if no finite one is."""
    (high, low), radius = enclosure
    below, above = _nearest(high, low - radius, single), _nearest(high, low + radius, single)
    return above if (below == above) & (radius == radius) & (abs(above) < np.inf) else np.nan

"""Weighted means and spreads from the planes of `pairs`, where their rounding is beyond doubt."""

import numpy as np

from mgreduce.arithmetic import enclosure
from mgreduce.arithmetic.compiled import compiled, inlined
from mgreduce.arithmetic.enclosure import Enclosure
from mgreduce.arithmetic.lanes import choose
from mgreduce.arithmetic.pair import two_sum
from mgreduce.operators.request import Output
from mgreduce.operators.statistics import Kind, Units

_PRODUCTS, _WEIGHTS, _CUBES = range(3)


def rounded(
    planes: np.ndarray, errors: np.ndarray, output: Output, ddof: float, doubts: np.ndarray
) -> np.ndarray:
    """`errors` has the radii of each pair's sums. Outputs that stay in doubt are marked."""
    found, undefined = np.empty(len(doubts)), planes[0] <= 0
    given = np.ascontiguousarray(planes), errors, enclosure.spacing_of(output.dtype)
    if output.statistic.kind is Kind.MEAN:
        _round_averages(*given, found, undefined)
    else:
        root = output.statistic.units is not Units.SQUARE
        _round_spreads(*given, float(ddof), root, found, undefined)
    doubts |= np.isnan(found) & ~undefined
    return np.where(undefined, np.nan, found)


@inlined
def _enclosed(planes: np.ndarray, errors: np.ndarray, which: int, column: int) -> Enclosure:
    total = two_sum(planes[1 + 2 * which, column], planes[2 + 2 * which, column])
    return total, errors[which, column]


@compiled
def _round_averages(
    planes: np.ndarray,
    errors: np.ndarray,
    spacing: enclosure.Spacing,
    found: np.ndarray,
    undefined: np.ndarray,
) -> None:
    for c in range(found.size):
        total = _enclosed(planes, errors, _PRODUCTS, c)
        weight = _enclosed(planes, errors, _WEIGHTS, c)
        found[c] = enclosure.decided(enclosure.ratio(total, weight), spacing)
        undefined[c] |= enclosure.is_zero(weight)


@compiled
def _round_spreads(
    planes: np.ndarray,
    errors: np.ndarray,
    spacing: enclosure.Spacing,
    ddof: float,
    root: bool,
    found: np.ndarray,
    undefined: np.ndarray,
) -> None:
    least = max(ddof, 0.0)
    for c in range(found.size):
        total = _enclosed(planes, errors, _PRODUCTS, c)
        weight = _enclosed(planes, errors, _WEIGHTS, c)
        cubes = _enclosed(planes, errors, _CUBES, c)
        bounds = enclosure.weighted_spread(total, weight, cubes, ddof, root)
        is_single = (planes[0, c] == 1) & (total[1] == total[1])  # and finite
        found[c] = choose(is_single, 0.0, enclosure.decided(bounds, spacing))
        (high, low), radius = weight
        undefined[c] |= (radius == 0) & ((high < least) | ((high == least) & (low <= 0)))

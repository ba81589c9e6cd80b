"""Lazy statistics: plain, weighted, by groups, and quantiles."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.api.groups import by_groups, group_quantiles
from mgreduce.api.quantiles import each_percentile, nanpercentiles
from mgreduce.api.summary import describe
from mgreduce.api.weighted import weighted_stats
from mgreduce.cli.flags import percent_of
from mgreduce.cli.operands import Operands
from mgreduce.cli.query import Query
from mgreduce.operators.statistics import STATISTICS
from mgreduce.options import POSITIONS

Values = dict[str, Any]  # By statistic.
USED = "used"  # Always given: how many values each output has, whatever their weights.


def plain(operands: Operands, stats: Sequence[str], query: Query) -> Values:
    array, how = operands.values, {"ddof": query.ddof, **query.settings}
    positions = [stat for stat in stats if stat in POSITIONS]
    others = [stat for stat in stats if stat not in positions]
    values = describe(array, operands.axes, stats=[*others, "count"], **how)
    if positions:
        values |= describe(_masked(array), operands.axes, stats=positions, **how)
    return {USED: values["count"], **values}


def weighted(operands: Operands, stats: Sequence[str], query: Query) -> Values:
    """As for groups, the count is the sum of the weights, and extremes need a nonzero weight."""
    array, axes, weights, how = operands.values, operands.axes, operands.weights, query.settings
    where = present(weights)
    values = {USED: describe(array, axes, stats="count", where=where, **how)["count"]}
    if extremes := [stat for stat in stats if STATISTICS[stat].side]:
        where = _mapped(_has_weight, weights)
        values |= describe(_maskable(array), axes, stats=extremes, where=where, **how)
    if sums := [stat for stat in stats if stat not in values]:
        found = weighted_stats(sums, array, weights, axes, skipna=True, ddof=query.ddof, **how)
        values |= zip(sums, found, strict=True)
    return values


def grouped(operands: Operands, stats: Sequence[str], query: Query) -> Values:
    """The groups take the place of the first reduced axis."""
    array, weights, codes, axes = operands.values, operands.weights, operands.codes, operands.axes
    how = {"groups": operands.groups, "skipna": True, "ddof": query.ddof, **query.settings}

    def together(array: da.Array, some: Sequence[str], weights: Any) -> Values:
        results = by_groups(array, codes, some, axes, weights=weights, **how) if some else []
        return dict(zip(some, results, strict=True))

    if weights is None:
        positions = [stat for stat in stats if stat in POSITIONS]
        others = [stat for stat in dict.fromkeys([*stats, "count"]) if stat not in positions]
        values = together(array, others, None)
        if positions:
            values |= together(_masked(array), positions, None)
        return {USED: values["count"], **values}
    return {
        USED: together(array, ["count"], present(weights))["count"],
        **together(array, [stat for stat in stats if not STATISTICS[stat].side], weights),
        **together(_maskable(array), [stat for stat in stats if STATISTICS[stat].side], weights),
    }


def percentiles(operands: Operands, stats: Sequence[str], query: Query) -> Values:
    """All from the same passes."""
    array, axes, percents = operands.values, operands.axes, list(map(percent_of, stats))
    if operands.codes is None:
        found = nanpercentiles(array, percents, axes, query.device)
    else:
        wanted, count = each_percentile(array, percents), operands.groups
        found = group_quantiles(array, operands.codes, wanted, axes, count, device=query.device)
    return dict(zip(stats, found, strict=True))


def span(operands: Operands, query: Query) -> Values:
    """The least and the greatest of the values that have a weight, even one of zero."""
    where = True if operands.weights is None else present(operands.weights)
    stats = ("count", "min", "max")
    values = describe(_maskable(operands.values), stats=stats, where=where, **query.settings)
    return {USED: values.pop("count"), **values}


def read_once(operands: Operands) -> Operands:
    """For a formula of several reductions, each of which would read the files for itself."""
    values = operands.values
    return dataclasses.replace(operands, values=values.map_blocks(_as_it_is, meta=values._meta))


def present(weights: Any) -> da.Array:
    return _mapped(_is_present, weights)


def _maskable(array: da.Array) -> da.Array:
    """Integers as a masked array, which can say that no weight left them an extreme."""
    return _mapped(np.ma.asarray, array) if array.dtype.kind in "biu" else array


def _masked(array: da.Array) -> da.Array:
    """With NaN masked, so that argmax is masked where all is NaN, as over land, not an error."""
    return array if array.dtype.kind in "biu" else da.ma.masked_where(da.isnan(array), array)


def _mapped(function: Any, array: Any) -> da.Array:
    return array.map_blocks(function, meta=function(np.zeros((0,) * array.ndim, array.dtype)))


def _as_it_is(chunk: np.ndarray) -> np.ndarray:
    return chunk


def _is_present(chunk: np.ndarray) -> np.ndarray:
    return np.ma.filled(chunk == chunk, False)


def _has_weight(chunk: np.ndarray) -> np.ndarray:
    weights = np.ma.filled(chunk, 0)
    return (weights == weights) & (weights != 0)

"""Lazy statistics other than quantiles: plain, weighted or by groups. All share one reading."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.api.groups import by_groups
from mgreduce.api.summary import describe
from mgreduce.api.weighted import weighted_stats
from mgreduce.cli.operands import Operands
from mgreduce.cli.query import Query
from mgreduce.operators.statistics import STATISTICS, Kind

USED = "used"  # Always given: how many values each output has, whatever their weights.


def plain(operands: Operands, stats: Sequence[str], query: Query) -> dict[str, Any]:
    array, axis = operands.values, _axis(operands)
    how = {"ddof": query.ddof, **query.settings}
    positions = [stat for stat in stats if STATISTICS[stat].kind is Kind.POSITION]
    others = [stat for stat in stats if stat not in positions]
    values = describe(array, axis, stats=[*others, "count"], **how)
    if positions:
        values |= describe(_masked(array), axis, stats=positions, **how)
    return {USED: values["count"], **values}


def weighted(operands: Operands, stats: Sequence[str], query: Query) -> dict[str, Any]:
    """As for groups, the count is the sum of the weights, and extremes need a nonzero weight."""
    array, axis, how = operands.values, _axis(operands), query.settings
    values = {USED: describe(array, axis, stats="count", where=operands.has_weight, **how)["count"]}
    if extremes := [stat for stat in stats if STATISTICS[stat].side]:
        where = operands.carries_weight
        values |= describe(_maskable(array), axis, stats=extremes, where=where, **how)
    if sums := [stat for stat in stats if stat not in values]:
        how = how | {"skipna": True, "ddof": query.ddof}
        found = weighted_stats(sums, array, operands.weights, operands.axes, **how)
        values |= zip(sums, found, strict=True)
    return values


def grouped(operands: Operands, stats: Sequence[str], query: Query, count: int) -> dict[str, Any]:
    """`count` groups take the place of the first reduced axis."""
    how = {"skipna": True, "ddof": query.ddof, **query.settings}

    def together(array: da.Array, some: Sequence[str], weights: Any) -> dict[str, da.Array]:
        if not some:
            return {}
        results = by_groups(
            array, operands.codes, some, operands.axes, count, weights=weights, **how
        )
        return dict(zip(some, results, strict=True))

    array, weights = operands.values, operands.weights
    if weights is None:
        values = together(array, list(dict.fromkeys([*stats, "count"])), None)
        return {USED: values["count"], **values}
    return {
        USED: together(array, ["count"], operands.has_weight)["count"],
        **together(array, [stat for stat in stats if not STATISTICS[stat].side], weights),
        **together(_maskable(array), [stat for stat in stats if STATISTICS[stat].side], weights),
    }


def span(operands: Operands, query: Query) -> dict[str, Any]:
    """The least and the greatest of the values that have a weight, even one of zero."""
    where = True if operands.weights is None else operands.has_weight
    stats = ("count", "min", "max")
    values = describe(_maskable(operands.values), stats=stats, where=where, **query.settings)
    return {USED: values.pop("count"), **values}


def _axis(operands: Operands) -> tuple[int, ...] | None:
    return None if len(operands.axes) == operands.values.ndim else operands.axes


def _maskable(array: da.Array) -> da.Array:
    """Integers as a masked array, which can say that no weight left them an extreme."""
    if array.dtype.kind not in "biu":
        return array
    return array.map_blocks(np.ma.asarray, meta=np.ma.asarray(array._meta))


def _masked(array: da.Array) -> da.Array:
    """With NaN masked, so that argmax is masked where all is NaN, as over land, not an error."""
    if array.dtype.kind in "biu":
        return array
    return array.map_blocks(_mask_nan, meta=_mask_nan(np.zeros((0,) * array.ndim, array.dtype)))


def _mask_nan(chunk: np.ndarray) -> np.ndarray:
    return np.ma.masked_array(chunk, np.isnan(chunk))

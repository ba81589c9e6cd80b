"""The values of one variable's statistics by groups."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from mgreduce.aggregations.groups import along
from mgreduce.api import arguments
from mgreduce.api.groups import QUANTILES, statistics
from mgreduce.api.inputs import is_lazy
from mgreduce.api.inputs.lossless import EVERY_INTEGER, filled
from mgreduce.api.keys import unfolded
from mgreduce.api.scans import accumulate
from mgreduce.api.weights import weights_for
from mgreduce.backends.arrays import to_host
from mgreduce.backends.labels import members_of
from mgreduce.operators.dtypes import can_be_missing
from mgreduce.operators.ranks import METHODS
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import POSITIONS
from mgreduce.xarray import base, gaps, operands
from mgreduce.xarray.grouping import Grouping

_ALONE = "__alone__"


def statistics_of(
    stats: Sequence[str],
    variable: xr.Variable,
    grouping: Grouping,
    dims: Sequence[Hashable],
    weights: xr.Variable | None,
    *,
    skipna: bool | None = None,
    min_count: int | None = None,
    fill_value: Any = None,
    coordinate: xr.Variable | None = None,
    if_empty: Any = None,
    **options: Any,
) -> dict[str, xr.Variable]:
    """Each statistic over `dims`, with the groups' dimensions in place of the first of those.

    `fill_value` is for positions, which with a `coordinate` become that. `if_empty` is any other
    result for a group that is empty, or has fewer than `min_count` values.
    """
    variable = operands.broadcast(variable, grouping.labels)
    if not base.axes_of(variable, dims):  # Each element is reduced by itself.
        dims = [_ALONE]
        variable = gaps.holding((*variable.dims, _ALONE), variable.data[..., None])
    axes = base.axes_of(variable, dims)
    dtypes = [each.dtype for each in (variable, weights) if each is not None]
    data, labels = (
        gaps.for_skipna(variable.data, skipna),
        operands.beside(grouping.labels, variable),
    )
    if weights is not None:
        options["weights"] = weights_for(operands.beside(weights, variable), data, None)
    left = [dim for dim in variable.dims if dim not in dims]
    names = [*left[: axes[0]], *grouping.sizes, *left[axes[0] :]]

    def skipped(stat: str) -> bool:
        has_choice = STATISTICS[stat].kind not in (Kind.COUNT, Kind.TRUTH)
        return has_choice and base.skips(skipna, *dtypes, stat=stat)

    def fill(stat: str) -> Any:
        statistic = STATISTICS[stat]
        if stat in POSITIONS:  # They stay integers, for `isel`.
            return fill_value if coordinate is None else -1
        if if_empty is not None:
            return if_empty
        if statistic.kind is Kind.TRUTH:
            return statistic.of_every
        lacks_nan = (statistic.side or stat in QUANTILES) and not can_be_missing(variable.dtype)
        return np.nan if lacks_nan and grouping.may_be_empty else None

    is_masked = np.ma.isMaskedArray(data)
    checks_count = min_count is not None and (skipped("sum") or is_masked or if_empty is not None)
    alike: dict[Any, list[str]] = {}
    for stat in dict.fromkeys([*stats, *["count"] * checks_count]):
        alike.setdefault(fill(stat), []).append("nan" * skipped(stat) + stat)
    found = {}
    for value, some in alike.items():
        own = statistics(data, labels, some, axes, grouping.groups, fill_value=value, **options)
        for name, values in own.items():
            stat, first = name.removeprefix("nan"), values.ndim - len(left) - 1
            values = unfolded(values, first + axes[0], tuple(grouping.sizes.values()))
            if coordinate is not None:
                may_lack = skipped(stat) or is_masked or grouping.may_be_empty
                values = _coordinate_at(coordinate, filled(values, -1), may_lack, fill_value)
            elif STATISTICS[stat].kind is Kind.TOTAL and values.dtype.kind in "iu":
                values = filled(values, STATISTICS[stat].identity)
            found[stat] = gaps.result([stat] * first + names, values)
            is_widened = value is np.nan and if_empty is None
            if is_widened and _may_round(stat, variable.dtype, options.get("method")):
                how = {"dask": "parallelized", "output_dtypes": [float]}
                found[stat] = xr.apply_ufunc(_unrounded, found[stat], **how)  # type: ignore[arg-type]
    if checks_count:
        other = {} if if_empty is None or if_empty is np.nan else {"other": if_empty}
        enough = found["count"] >= arguments.least_count(min_count)
        found[stats[0]] = found[stats[0]].where(enough, **other)
    return {stat: found[stat] for stat in stats}


def running_sums(
    variable: xr.Variable, grouping: Grouping, skipna: bool | None, **options: Any
) -> xr.Variable:
    """Each group's sums so far, along the labels' one dimension. Outside any, they are NaN."""
    (dim,) = grouping.dims
    variable = operands.broadcast(variable, grouping.labels)
    data, axis = filled(gaps.for_skipna(variable.data, skipna), 0), variable.dims.index(dim)
    members, sizes = members_of(to_host(grouping.codes), grouping.count)
    order, everywhere = members[: sizes.sum()].astype(np.intp), np.arange(data.shape[axis])

    def at(array: Any, index: Any) -> Any:
        is_all = isinstance(index, np.ndarray) and np.array_equal(index, everywhere)
        return array if is_all else array[along(axis, index, array.ndim)]

    ordered, ends = at(data, order), sizes.cumsum()[sizes > 0].tolist() or [0]
    options["skipna"] = base.skips(skipna, data.dtype)
    parts = [
        accumulate("sum", at(ordered, slice(*span)), axis, **options)
        for span in itertools.pairwise([0, *ends])
    ]
    places = np.full_like(everywhere, len(order))
    places[order] = everywhere[: len(order)]
    if len(order) < len(everywhere):
        dtype = parts[0].dtype if can_be_missing(parts[0].dtype) else np.float64
        parts.append((at(data, slice(1)) * np.nan).astype(dtype))
    return xr.Variable(variable.dims, at(np.concatenate(parts, axis), places))


def _coordinate_at(coordinate: xr.Variable, positions: Any, may_lack: bool, fill_value: Any) -> Any:
    """On the host, where coordinates are. A position of -1 has none."""
    table = xr.Variable(coordinate.dims, coordinate.values)
    if may_lack:
        last = xr.Variable(table.dims, np.arange(len(table) + 1) == len(table))
        other = {} if fill_value is None else {"other": fill_value}
        table = table[np.arange(len(last)) % len(table)].where(~last, **other)
    look_up = functools.partial(_taken, table.values)
    if is_lazy(positions):
        return positions.map_blocks(look_up, meta=np.empty((0,) * positions.ndim, table.dtype))
    return look_up(positions)


def _taken(table: np.ndarray, positions: Any) -> np.ndarray:
    return table[to_host(positions)]


def _may_round(stat: str, element: np.dtype, method: str | None) -> bool:
    """Whether it is one of the elements, which a float64 may not hold."""
    picks = STATISTICS[stat].kind is Kind.EXTREME or (method and not METHODS[method].interpolates)
    return bool(picks) and element.kind in "iu" and element.itemsize == 8


def _unrounded(picked: Any) -> Any:
    if (abs(picked) >= EVERY_INTEGER).any():
        raise OverflowError(
            "where groups may be empty, results are float64, which would round these integers; "
            "leave the empty groups out, or convert the data to floats"
        )
    return picked

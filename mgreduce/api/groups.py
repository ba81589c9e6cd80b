"""A statistic for each label along an axis."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.aggregations.group_positions import GroupPositions
from mgreduce.aggregations.group_quantiles import GroupQuantiles
from mgreduce.aggregations.groups import GAPS, ByGroups, Fill
from mgreduce.aggregations.scattered_groups import FEW_LABELS, FoundGroups, ScatteredGroups
from mgreduce.aggregations.unsorted_groups import UnsortedGroups
from mgreduce.api import arguments
from mgreduce.api.arguments import SplitEvery
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked, takes_values, unboxed
from mgreduce.api.inputs.entry import is_tuple_of_keys
from mgreduce.api.intervals import Intervals
from mgreduce.api.keys import Key, check_product, joined, unfolded
from mgreduce.api.labels import as_labels, as_range, coded, groups_on_gpu
from mgreduce.api.quantiles import declared
from mgreduce.api.summary import describe
from mgreduce.api.weights import (
    common_dtype,
    same_shape,
    weighted_outputs,
    weighted_request,
    weights_for,
)
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda.runtime import device_of, placed
from mgreduce.backends.cuda.scatter import MOST_OUTPUTS
from mgreduce.operators.dtypes import can_be_missing, element_dtype, missing_value, result_dtype
from mgreduce.operators.quantiles import Quantiles
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS
from mgreduce.options import GROUP_STATS, POSITIONS

Passes = dict[tuple[tuple[str, ...], bool], list[str]]

QUANTILES = ("median", "quantile", "percentile")
_PLAIN_NAMES = (*GROUP_STATS, *POSITIONS, *QUANTILES)
_NAMES = (*_PLAIN_NAMES, *(f"nan{s}" for s in _PLAIN_NAMES if not STATISTICS[s].always_skips))


@takes_values
def groupby(
    a: Any,
    by: Any,
    stat: str | Sequence[str],
    *,
    axis: int = -1,
    groups: Any = None,
    bins: Any = None,
    weights: Any = None,
    q: Any = None,
    method: str = "linear",
    ddof: float = 0,
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> tuple[Any, Any]:
    """The statistic for each group, with the groups in place of `axis`, and the groups' labels.

    `by` has a label for each position along the axis. Missing labels, and those that `groups` does
    not name or `bins` hold, are left out. A weight says how many times its element counts.

    A list of statistics gives a dict. A tuple of arrays as `by` gives an axis and an array of
    groups for each; `groups` and `bins` then have an entry, or None, for each.
    """
    names = checked_names(stat, q, method, weights is not None)
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"groupby takes one axis, not {axis!r}")
    array, several = as_array(a), is_tuple_of_keys(by)
    (axis,) = axes = arguments.reduced_axes(axis, array, lenient=False)
    weights = None if weights is None else weights_for(weights, array, axes)
    how = {"weights": weights, "ddof": ddof, "fill_value": fill_value, "device": device}
    how |= {"strategy": strategy, "split_every": split_every}
    passes, along = _passes(names, array, weights), (slice(None), *[None] * (array.ndim - axis - 1))

    columns = [_labels(each, array, axis) for each in (by if several else [by])]
    if not several and groups is None and bins is None and _are_found_there(columns[0], array):
        (stats, skipna), *others = passes
        if not others and set(stats) <= set(GROUP_STATS):  # The pass finds them on its way.
            *values, found = by_groups(
                array, columns[0][along], stats, axes, None, skipna=skipna, **how
            )
            results = {name: values[stats.index(name.removeprefix("nan"))] for name in names}
            return _as_asked(results, stat), placed(found, like=columns[0])

    given = [(by, groups, bins)]
    if several:
        own = per_key(groups, len(by), "groups"), per_key(bins, len(by), "bins")
        check_product([int(n) for n in own[1] if isinstance(n, int | np.integer)])
        given = list(zip(by, *own, strict=True))
    keys = [_key(array, labels, *each) for labels, each in zip(columns, given, strict=True)]
    labels, named = joined(keys)
    results = statistics(array, labels[along], names, axes, named, q=q, method=method, **how)
    counts, after = tuple(len(key.groups) for key in keys), array.ndim - axis
    results = {name: unfolded(each, each.ndim - after, counts) for name, each in results.items()}
    found = [_handed_back(key, array) for key in keys]
    return _as_asked(results, stat), tuple(found) if several else found[0]


def checked_names(stat: Any, q: Any, method: str, is_weighted: bool) -> list[str]:
    names = list(stat) if isinstance(stat, Iterable) and not isinstance(stat, str) else [stat]
    if not names or (unknown := [name for name in names if name not in _NAMES]):
        problem = f"unknown statistic {unknown[0]!r} for groups" if names else "stat is empty"
        raise ValueError(f"{problem}; choose from {', '.join(_PLAIN_NAMES)} and their nan* forms")
    ranked = [name for name in names if name.removeprefix("nan") in QUANTILES]
    at_q = [name for name in ranked if not STATISTICS[name.removeprefix("nan")].is_average]
    if at_q and q is None:
        raise TypeError(f"{at_q[0]} needs q")
    if not at_q and (q is not None or method != "linear"):
        raise TypeError(f"q and method are for quantile and percentile, not for {names[0]}")
    if ranked and is_weighted:
        raise TypeError(f"groups have no weighted {ranked[0]}")
    return list(dict.fromkeys(names))


def per_key(given: Any, count: int, name: str) -> Sequence[Any]:
    if given is None:
        return [None] * count
    if not isinstance(given, tuple | list) or len(given) != count:
        raise ValueError(f"{name} must have an entry, or None, for each of the {count} keys")
    return given


def statistics(
    array: Any,
    labels: Any,
    names: Sequence[str],
    axes: tuple[int, ...],
    groups: Any,
    *,
    q: Any = None,
    method: str = "linear",
    weights: Any = None,
    ddof: float = 0,
    dtype: DTypeLike | None = None,
    **how: Any,
) -> dict[str, Any]:
    """As `by_groups`, for any of `groupby`'s names, in as few passes as they allow."""
    passes, found = _passes(names, array, weights), dict[str, Any]()
    wanted = {
        (stats, skipna): _declared(stats[0], array, q, method, skipna)
        for stats, skipna in passes
        if stats[0] in QUANTILES
    }
    for (stats, skipna), own in passes.items():
        if quantiles := wanted.get((stats, skipna)):
            values = [group_quantiles(array, labels, quantiles, axes, groups, **how)]
        else:
            options = {"weights": weights, "skipna": skipna, "ddof": ddof, "dtype": dtype, **how}
            values = by_groups(array, labels, stats, axes, to_host(groups), **options)
        found |= {name: values[stats.index(name.removeprefix("nan"))] for name in own}
    return {name: found[name] for name in names}


def by_groups(
    array: Any,
    labels: Any,
    stats: Sequence[str],
    axes: tuple[int, ...],
    groups: np.ndarray | int | None,
    *,
    weights: Any = None,
    skipna: bool,
    ddof: float = 0,
    dtype: DTypeLike | None = None,
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> list[Any]:
    """Several statistics in one pass. With weights, extremes cannot go with the others.

    The labels broadcast against the array, and vary only along `axes`. The groups take the place of
    the first of those. If `groups` is a number, the labels are codes from 0 to below it. If it is
    None, they and the array are on a GPU, and the labels that occur follow the statistics.
    """
    settings, ends = arguments.settings(device, strategy), {}
    if groups is None and (0 < array.size < MOST_OUTPUTS * labels.size or labels.size > FEW_LABELS):
        ends = describe(labels, stats=("min", "max"), device="cuda")  # while the host plans
    ddof = arguments.degrees_of_freedom(ddof, None)
    if weights is None and fill_value is None and dtype is None:
        request, fills = _plain(tuple(stats), array.dtype, is_masked(array), skipna, ddof)
    else:
        request, fills = _filled(_request(stats, array, weights, skipna, ddof, dtype), fill_value)
    count, named = (len(groups), groups) if isinstance(groups, np.ndarray) else (groups or 0, None)
    if named is not None and not is_lazy(labels) and (is_lazy(array) or len(axes) > 1):
        labels, named = coded(labels, named), None  # Codes are smaller to send, and to repeat.
    fields = request, settings, axes[0], count, named, fills
    if request.indexed:
        aggregation: ByGroups = GroupPositions(*fields)
        if is_lazy(array) and len(axes) > 1:  # A chunk's elements must be a stretch of them all.
            array, labels, weights = (_flat(a, array, axes) for a in (array, labels, weights))
            axes = axes[:1]
    elif not set(stats) <= set(GROUP_STATS):  # Products and truths are read only through a sort.
        aggregation = ByGroups(*fields)
    elif groups is None:
        aggregation = FoundGroups(*fields, tuple(ends.values()))
    else:
        is_resident = on_gpu(array) and settings.device != "cpu"
        aggregation = (ScatteredGroups if is_resident else UnsortedGroups)(*fields)
    return run(aggregation, array, axes, weights=weights, labels=labels, split_every=split_every)


def group_quantiles(
    array: Any,
    labels: Any,
    quantiles: Quantiles,
    axes: tuple[int, ...],
    groups: Any,
    *,
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """As `by_groups`, with the axes of `q` first. Groups on a GPU are those that occur, sorted."""
    request, settings = quantiles.request, arguments.settings(device, strategy)
    fills = (fill_for(fill_value, request.outputs[0], request.masked),)
    if isinstance(groups, int):
        keys: range | None = range(groups)
    else:
        is_repeated = (is_lazy(array) and not is_lazy(labels)) or len(axes) > 1
        keys = None if is_repeated else as_range(groups, labels, GAPS if on_gpu(groups) else 1)
    if keys is None:
        labels, keys = coded(labels, groups, stays=on_gpu(array)), range(len(groups))
    if has_gaps := on_gpu(groups) and len(keys) > len(groups):  # whose results are dropped
        fills = (fills[0]._replace(value=fills[0].dtype.type(0)),)
    fields = request, settings, axes[0], len(keys), None, fills, quantiles.q, quantiles.method
    aggregation = GroupQuantiles(*fields, least=keys.start)
    (values,) = run(aggregation, array, axes, labels=labels, split_every=split_every)
    if not has_gaps:
        return values
    with device_of(values):
        rows = placed(groups, like=values).astype(np.int64) - keys.start
        return values.take(rows, quantiles.q.ndim + axes[0])


def _declared(stat: str, array: Any, q: Any, method: str, skipna: bool) -> Quantiles:
    if STATISTICS[stat].is_average:  # the median, beside a quantile that has these
        q, method = 0.5, "linear"
    return declared(stat, array, q, method, skipna, quiet=True)


def _passes(names: Sequence[str], array: Any, weights: Any) -> Passes:
    """The names that each pass answers, by its statistics and whether it skips missing values."""
    factors = [array] if weights is None else [array, weights]
    has_missing = any(can_be_missing(element_dtype(each.dtype)) for each in factors)
    alike: dict[tuple[Any, bool], list[str]] = {}
    for name in names:
        stat = name.removeprefix("nan")
        statistic = STATISTICS[stat]
        family = stat if stat in QUANTILES else weights is not None and bool(statistic.side)
        skipna = has_missing and (stat != name or statistic.always_skips)
        alike.setdefault((family, skipna), []).append(name)
    return {
        (tuple(dict.fromkeys(name.removeprefix("nan") for name in own)), skipna): own
        for (_, skipna), own in alike.items()
    }


def _labels(given: Any, array: Any, axis: int) -> Any:
    labels = as_labels(given)
    if not same_shape(labels.shape, array.shape[axis : axis + 1]):
        raise ValueError(
            f"by must have one label for each of the {array.shape[axis]} positions along axis "
            f"{axis}, not shape {labels.shape}"
        )
    return labels.compute() if is_lazy(labels) and not is_lazy(array) else labels


def _are_found_there(labels: Any, array: Any) -> bool:
    """Whether the groups are found on a GPU, so that the host holds nothing of their size."""
    return on_gpu(array) and on_gpu(labels) and labels.dtype.kind in "iu"


def _key(array: Any, labels: Any, by: Any, groups: Any, bins: Any) -> Key:
    if groups is None and bins is None and _are_found_there(labels, array):
        return Key(labels, groups_on_gpu(labels))
    return Key.of(labels, by, groups, None if bins is None else Intervals.of(bins, labels))


def _handed_back(key: Key, array: Any) -> Any:
    stays = is_lazy(array) or key.groups.dtype.kind == "O"
    return key.groups if stays else placed(key.groups, like=key.labels)


def _as_asked(results: dict[str, Any], stat: Any) -> Any:
    return results[stat] if isinstance(stat, str) else results


def _flat(operand: Any, array: Any, axes: tuple[int, ...]) -> Any:
    """For a Dask array or an operand of it: with these axes as one, where the first was."""
    if operand is None:
        return None
    import dask.array as da

    operand = da.asarray(operand)[(None,) * (array.ndim - operand.ndim)]
    own = {axis: array.chunks[axis] for axis in axes}
    chunks = tuple(own.get(axis, sizes) for axis, sizes in enumerate(operand.chunks))
    operand = operand.rechunk({a: own[a] for a in axes if operand.shape[a] > 1}, method="tasks")
    operand = da.broadcast_to(operand, tuple(map(sum, chunks)), chunks)
    moved = da.moveaxis(operand, axes, range(axes[0], axes[0] + len(axes)))
    return moved.reshape(*moved.shape[: axes[0]], -1, *moved.shape[axes[0] + len(axes) :])


def _request(
    stats: Sequence[str], array: Any, weights: Any, skipna: bool, ddof: float, dtype: Any
) -> Request:
    element, masked = element_dtype(array.dtype), is_masked(array)
    if weights is not None and not all(STATISTICS[stat].side for stat in stats):
        outputs = weighted_outputs(stats, array, weights, dtype)
        return weighted_request(outputs, array, weights, skipna, ddof=ddof, quiet=True)
    if weights is not None:
        common_dtype(weights)
        masked |= is_masked(weights) and not holds_gpu_data(array)
    return _unweighted(stats, element, masked, skipna, ddof, dtype)


def _unweighted(
    stats: Sequence[str],
    element: np.dtype,
    masked: bool,
    skipna: bool,
    ddof: float,
    dtype: Any = None,
) -> Request:
    outputs = tuple(Output(stat, result_dtype(stat, element, dtype)) for stat in stats)
    return Request(element, outputs, skipna, ddof, masked=masked, quiet=True)


def _filled(request: Request, fill_value: Any) -> tuple[Request, tuple[Fill, ...]]:
    fills = tuple(fill_for(fill_value, output, request.masked) for output in request.outputs)
    outputs = tuple(  # A sum is rounded straight to the wider dtype, so that it cannot overflow.
        output._replace(dtype=fill.dtype) if output.statistic.is_arithmetic else output
        for output, fill in zip(request.outputs, fills, strict=True)
    )
    return replace(request, outputs=outputs), fills


@functools.lru_cache(maxsize=256)
def _plain(
    stats: tuple[str, ...], stored: np.dtype, masked: bool, skipna: bool, ddof: float
) -> tuple[Request, tuple[Fill, ...]]:
    """With no weights, dtype or fill. It is cached with what back ends derive from it."""
    return _filled(_unweighted(stats, element_dtype(stored), masked, skipna, ddof), None)


def fill_for(given: Any, output: Output, masked: bool) -> Fill:
    """The result's dtype, and its value for an empty group."""
    statistic, dtype = output.statistic, output.dtype
    if given is np.ma.masked:
        raise TypeError("fill_value cannot be masked; for masked input, that is the default")
    if given is None:
        if statistic.never_masked:
            return Fill(dtype, np.zeros((), dtype)[()])
        if masked:
            return Fill(dtype, None)
        if can_be_missing(dtype):
            return Fill(dtype, missing_value(dtype)[()])
        return Fill(dtype, None if statistic.identity is None else dtype.type(statistic.identity))
    given = np.asarray(unboxed(to_host(given)))
    kinds = {"c": "biufc", "m": "iufmMU", "M": "iufMU"}.get(dtype.kind, "biuf")
    if given.ndim or given.dtype.kind not in kinds:
        raise TypeError(f"fill_value must be a single number for {dtype}, not {given.tolist()!r}")
    if dtype.kind == "b" and given.dtype.kind in "iu" and given not in (0, 1):
        raise OverflowError(f"a fill_value of {given} does not fit bool; give it as a float")
    if dtype.kind in "biu" and given.dtype.kind == "f":
        dtype = np.dtype(np.float64)
    if dtype.kind in "mM" and given.dtype.kind == "f" and math.isnan(given):
        return Fill(dtype, missing_value(dtype)[()])
    return Fill(dtype, np.array(given if dtype.kind in "mM" else given.item(), dtype)[()])

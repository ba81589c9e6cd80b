"""A statistic for each label along an axis."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.aggregations.groups import Fill
from mgreduce.aggregations.scattered_groups import FEW_LABELS, FoundGroups, ScatteredGroups
from mgreduce.aggregations.unsorted_groups import UnsortedGroups
from mgreduce.api import arguments
from mgreduce.api.arguments import SplitEvery
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked, takes_values, unboxed
from mgreduce.api.labels import as_groups, as_labels, coded, groups_of
from mgreduce.api.summary import describe
from mgreduce.api.weights import (
    common_dtype,
    same_shape,
    weighted_outputs,
    weighted_request,
    weights_for,
)
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda.runtime import placed
from mgreduce.backends.cuda.scatter import MOST_OUTPUTS
from mgreduce.operators.dtypes import can_be_missing, element_dtype, missing_value, result_dtype
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS
from mgreduce.options import GROUP_STATS

_NAMES = (
    *GROUP_STATS,
    *(f"nan{stat}" for stat in GROUP_STATS if not STATISTICS[stat].always_skips),
)


@takes_values
def groupby(
    a: Any,
    by: Any,
    stat: str,
    *,
    axis: int = -1,
    groups: Any = None,
    weights: Any = None,
    ddof: float = 0,
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> tuple[Any, Any]:
    """The statistic for each group, with the groups in place of `axis`, and the groups' labels.

    `by` has a label for each position along the axis. Missing labels, and those that `groups` does
    not name, are left out. A weight says how many times its element counts.
    """
    if stat not in _NAMES:
        choices = f"{', '.join(GROUP_STATS)} and their nan* forms"
        raise ValueError(f"unknown statistic {stat!r} for groups; choose from {choices}")
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"groupby takes one axis, not {axis!r}")
    array, labels, name = as_array(a), as_labels(by), stat.removeprefix("nan")
    (axis,) = axes = arguments.reduced_axes(axis, array, lenient=False)
    if not same_shape(labels.shape, array.shape[axis : axis + 1]):
        raise ValueError(
            f"by must have one label for each of the {array.shape[axis]} positions along axis "
            f"{axis}, not shape {labels.shape}"
        )
    if is_lazy(labels) and not is_lazy(array):
        labels = labels.compute()
    finds = groups is None and on_gpu(array) and on_gpu(labels) and labels.dtype.kind in "iu"
    groups = None if finds else _groups(groups, labels, by)
    result, *found = by_groups(
        array,
        labels[(slice(None), *(None,) * (array.ndim - axis - 1))],
        (name,),
        axes,
        groups,
        weights=None if weights is None else weights_for(weights, array, axes),
        skipna=name != stat or STATISTICS[name].always_skips,
        ddof=ddof,
        fill_value=fill_value,
        device=device,
        strategy=strategy,
        split_every=split_every,
    )
    return result, groups if is_lazy(array) else placed(found[0] if finds else groups, like=labels)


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
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> list[Any]:
    """Several statistics in one pass. With weights, `min` and `max` cannot go with the others.

    The labels broadcast against the array, and vary only along `axes`. The groups take the place of
    the first of those. If `groups` is a number, the labels are codes from 0 to below it. If it is
    None, they and the array are on a GPU, and the labels that occur follow the statistics.
    """
    settings, ends = arguments.settings(device, strategy), {}
    if groups is None and (0 < array.size < MOST_OUTPUTS * labels.size or labels.size > FEW_LABELS):
        ends = describe(labels, stats=("min", "max"), device="cuda")  # while the host plans
    ddof = arguments.degrees_of_freedom(ddof, None)
    if weights is None and fill_value is None:
        request, fills = _plain(tuple(stats), array.dtype, is_masked(array), skipna, ddof)
    else:
        request, fills = _filled(_request(stats, array, weights, skipna, ddof), fill_value)
    count, named = (len(groups), groups) if isinstance(groups, np.ndarray) else (groups or 0, None)
    if named is not None and not is_lazy(labels) and (is_lazy(array) or len(axes) > 1):
        labels, named = coded(labels, named), None  # Codes are smaller to send, and to repeat.
    fields = request, settings, axes[0], count, named, fills
    if groups is None:
        aggregation: ScatteredGroups = FoundGroups(*fields, tuple(ends.values()))
    else:
        is_resident = on_gpu(array) and settings.device != "cpu"
        aggregation = (ScatteredGroups if is_resident else UnsortedGroups)(*fields)
    return run(aggregation, array, axes, weights=weights, labels=labels, split_every=split_every)


def _groups(given: Any, labels: Any, by: Any) -> np.ndarray:
    if given is None and is_lazy(labels):
        raise ValueError("a Dask by needs groups=, since the result's shape must be known")
    if labels.dtype.kind in "cV":
        raise TypeError(f"labels cannot have dtype {labels.dtype}; use numbers, times or text")
    return groups_of(labels, by) if given is None else as_groups(given, labels.dtype)


def _request(stats: Sequence[str], array: Any, weights: Any, skipna: bool, ddof: float) -> Request:
    element, masked = element_dtype(array.dtype), is_masked(array)
    if weights is not None and not all(STATISTICS[stat].side for stat in stats):
        outputs = weighted_outputs(stats, array, weights)
        return weighted_request(outputs, array, weights, skipna, ddof=ddof, quiet=True)
    if weights is not None:
        common_dtype(weights)
        masked |= is_masked(weights) and not holds_gpu_data(array)
    return _unweighted(stats, element, masked, skipna, ddof)


def _unweighted(
    stats: Sequence[str], element: np.dtype, masked: bool, skipna: bool, ddof: float
) -> Request:
    outputs = tuple(Output(stat, result_dtype(stat, element)) for stat in stats)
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
    """With no weights or `fill_value`. It is cached with what back ends derive from it."""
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

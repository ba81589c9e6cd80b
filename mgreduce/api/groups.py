"""A statistic for each label along an axis."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.api import arguments
from mgreduce.api.arguments import SplitEvery
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked, takes_values, unboxed
from mgreduce.api.labels import as_groups, as_labels, groups_of
from mgreduce.api.weights import (
    common_dtype,
    same_shape,
    weighted_outputs,
    weighted_request,
    weights_for,
)
from mgreduce.backends import groups as grouped
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda.runtime import placed
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.groups import Fill, Grouping
from mgreduce.backends.labels import codes_of
from mgreduce.backends.piece import Piece
from mgreduce.options import GROUP_STATS
from mgreduce.reductions.dtypes import can_be_missing, element_dtype, missing_value, result_dtype
from mgreduce.reductions.request import Output, Request

_NAMES = (*GROUP_STATS, *(f"nan{stat}" for stat in GROUP_STATS if stat != "count"))
_EXACT = ("count", "min", "max")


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
    name = stat.removeprefix("nan")
    (result,), found = by_groups(
        a,
        by,
        (name,),
        axis=axis,
        groups=groups,
        weights=weights,
        skipna=name != stat or name == "count",
        ddof=ddof,
        fill_value=fill_value,
        device=device,
        strategy=strategy,
        split_every=split_every,
    )
    return result, found


def by_groups(
    a: Any,
    by: Any,
    stats: Sequence[str],
    *,
    axis: int,
    groups: Any,
    weights: Any,
    skipna: bool,
    ddof: float,
    fill_value: Any = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> tuple[list[Any], Any]:
    """Several statistics in one pass. With weights, `min` and `max` cannot go with the others."""
    settings = Settings(*arguments.device_and_strategy(device, strategy))
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"groupby takes one axis, not {axis!r}")
    array, labels = as_array(a), as_labels(by)
    (axis,) = arguments.reduced_axes(axis, array, lenient=False)
    ddof = arguments.degrees_of_freedom(ddof, None)
    split_every = arguments.fan_in(split_every, array.ndim)
    if not same_shape(labels.shape, array.shape[axis : axis + 1]):
        raise ValueError(
            f"by must have one label for each of the {array.shape[axis]} positions along axis "
            f"{axis}, not shape {labels.shape}"
        )
    if is_lazy(labels) and not is_lazy(array):
        labels = labels.compute()
    groups = _groups(groups, labels, by)
    weights = None if weights is None else weights_for(weights, array, (axis,))

    request = _request(stats, array, weights, skipna, ddof)
    fills = tuple(Fill(*_fill(fill_value, output, request.masked)) for output in request.outputs)
    outputs = tuple(  # A sum is rounded straight to the wider dtype, so that it cannot overflow.
        output if output.stat in _EXACT else output._replace(dtype=fill.dtype)
        for output, fill in zip(request.outputs, fills, strict=True)
    )
    grouping = Grouping(replace(request, outputs=outputs), axis, len(groups), groups, fills)

    if is_lazy(array):
        from mgreduce.graph.groups import group_lazily

        if not is_lazy(labels):  # Codes are smaller to send than labels and groups.
            labels, grouping = _codes(labels, groups), grouping._replace(groups=None)
        return group_lazily(array, labels, weights, grouping, settings, split_every), groups
    piece = Piece.of(array, (axis,), None, weights)
    results = grouped.reduce(piece, labels, grouping, settings._replace(threads=core_count()))
    return results, placed(groups, like=labels)


def _groups(given: Any, labels: Any, by: Any) -> np.ndarray:
    if given is None and is_lazy(labels):
        raise ValueError("a Dask by needs groups=, since the result's shape must be known")
    if labels.dtype.kind in "cV":
        raise TypeError(f"labels cannot have dtype {labels.dtype}; use numbers, times or text")
    return groups_of(labels, by) if given is None else as_groups(given, labels.dtype)


def _codes(labels: Any, groups: np.ndarray) -> np.ndarray:
    """On the host, in the narrowest dtype. A slab at a time, since they are found as int64."""
    codes = np.empty(len(labels), np.min_scalar_type(len(groups)))
    step = max(grouped.HOST_LABELS, 4 * len(groups))
    for start in range(0, len(labels), step):
        codes[start : start + step] = to_host(codes_of(labels[start : start + step], groups))
    return codes


def _request(stats: Sequence[str], array: Any, weights: Any, skipna: bool, ddof: float) -> Request:
    element, masked = element_dtype(array.dtype), is_masked(array)
    if weights is not None and not set(stats) <= {"min", "max"}:
        outputs = weighted_outputs(stats, array, weights)
        return weighted_request(outputs, array, weights, skipna, ddof=ddof, quiet=True)
    if weights is not None:
        common_dtype(weights)
        masked |= is_masked(weights) and not holds_gpu_data(array)
    outputs = tuple(Output(stat, result_dtype(stat, element)) for stat in stats)
    return Request(element, outputs, skipna, ddof, masked=masked, quiet=True)


def _fill(given: Any, output: Output, masked: bool) -> tuple[np.dtype, Any]:
    """The result's dtype, and its value for an empty group."""
    stat, dtype, _ = output
    if given is np.ma.masked:
        raise TypeError("fill_value cannot be masked; for masked input, that is the default")
    if given is None:
        if stat in ("count", "weight"):
            return dtype, np.zeros((), dtype)[()]
        if masked:
            return dtype, None
        if can_be_missing(dtype):
            return dtype, missing_value(dtype)[()]
        return dtype, dtype.type(0) if stat == "sum" else None
    given = np.asarray(unboxed(to_host(given)))
    kinds = {"c": "biufc", "m": "iufmMU", "M": "iufMU"}.get(dtype.kind, "biuf")
    if given.ndim or given.dtype.kind not in kinds:
        raise TypeError(f"fill_value must be a single number for {dtype}, not {given.tolist()!r}")
    if dtype.kind == "b" and given.dtype.kind in "iu" and given not in (0, 1):
        raise OverflowError(f"a fill_value of {given} does not fit bool; give it as a float")
    if dtype.kind in "biu" and given.dtype.kind == "f":
        dtype = np.dtype(np.float64)
    if dtype.kind in "mM" and given.dtype.kind == "f" and math.isnan(given):
        return dtype, missing_value(dtype)[()]
    return dtype, np.array(given if dtype.kind in "mM" else given.item(), dtype)[()]

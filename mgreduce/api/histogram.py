"""Histograms with NumPy's edges and counts, and exact sums of weights."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mgreduce.aggregations.contract import Result
from mgreduce.aggregations.histogram import Histogram, check_size
from mgreduce.api import arguments
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.bins import MOST_BINS, recipe_for
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, takes_values
from mgreduce.api.inputs.lossless import filled
from mgreduce.api.reductions import count
from mgreduce.api.weights import weights_for
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda.runtime import device_of
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import can_be_missing, element_dtype
from mgreduce.operators.edges import Edges
from mgreduce.operators.finalize import warn
from mgreduce.operators.request import Request


@takes_values
def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
    *,
    axis: Axis = None,
    device: str | None = None,
) -> tuple[Any, Any]:
    """The counts of the flattened array in each bin, and the edges, as `np.histogram` gives them.

    `bins` is a number of equal bins, an array of edges or, for an array in memory, the name of one
    of NumPy's estimators. Weights broadcast to `a` or lie along `axis`, and each bin's are summed
    exactly. For a Dask array both results are lazy, and without a `range` its source is read twice.

    With `axis`, each output has a histogram along a new last axis. They all have the same edges.
    """
    return histogram_of(a, bins, range, axis=axis, weights=weights, density=density, device=device)


def histogram_of(
    a: Any,
    bins: Any,
    limits: Any,
    *,
    axis: Axis = None,
    weights: Any = None,
    density: bool | None = None,
    device: str | None = None,
    skipna: bool = False,
) -> tuple[Any, Any]:
    """With `skipna`, NaN spoils neither a range found from the data nor, as a weight, a bin."""
    array, is_pair = as_array(a), type(limits) in (tuple, list) and len(limits) == 2
    if weights is None and type(bins) is int and is_pair and on_gpu(array) and array.dtype != bool:
        return _bins_last(*_between(array, bins, limits[0], limits[1], axis, density, device))
    return _bins_last(*_histogram(array, bins, limits, axis, weights, density, device, skipna))


@remembered
def _between(
    a: Any, bins: int, low: Any, high: Any, axis: Axis, density: bool | None, device: str | None
) -> list[Any]:
    return _histogram(a, bins, (low, high), axis, None, density, device, False)


def _histogram(
    array: Any,
    bins: Any,
    limits: Any,
    axis: Axis,
    weights: Any,
    density: bool | None,
    device: str | None,
    skipna: bool,
) -> list[Any]:
    settings = arguments.settings(device)
    element, axes = ordered_dtype(array), arguments.reduced_axes(axis, array, lenient=False)
    if element.kind == "b":
        warn("Converting input from bool to uint8 for compatibility.")
    if weights is not None:
        along = () if axis is None else normalize_axis_tuple(axis, array.ndim)
        weights = checked_weights(weights, array, along, skipna)
    request = Request(element, (), weight=None if weights is None else element_dtype(weights.dtype))
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"bins={bins!r} does not suit weighted data; give a number or edges")
    outputs = _outputs(array, axes)
    if isinstance(bins, int | np.integer) and 0 < bins <= MOST_BINS:
        check_size(outputs, int(bins))  # before the pass that finds the range
    recipe = recipe_for(array, bins, limits, device, skipna)
    check_size(outputs, recipe.size - 1)
    return counted(Histogram(request, settings, recipe, bool(density)), array, axes, weights)


def _bins_last(counts: Any, edges: Any) -> tuple[Any, Any]:
    return counts.transpose((*range(1, counts.ndim), 0)) if counts.ndim > 1 else counts, edges


def ordered_dtype(array: Any) -> np.dtype:
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"{element} has no order; take the real part, or the absolute value")
    return element


def counted(
    aggregation: Histogram,
    array: Any,
    axes: tuple[int, ...],
    weights: Any,
    second: Any = None,
    split_every: SplitEvery = None,
) -> list[Any]:
    """The counts, with the bins first, and then any edges of each coordinate."""
    how = {"weights": weights, "labels": second, "split_every": split_every}
    if not is_lazy(array):
        return run(aggregation.with_inputs(_computed), array, axes, **how)
    from mgreduce.execute.plan import derived

    recipes = aggregation.with_inputs(to_host).recipes
    for make, inputs, _, _ in recipes:
        if not any(map(is_lazy, inputs)):
            make(*inputs)  # raises now what a task would raise later
    if weights is not None and 0 in array.shape:
        how["weights"] = np.zeros((), weights.dtype)
    rechecks = second is None and len(axes) == array.ndim
    bare = replace(aggregation.with_inputs(lambda _: None), rechecks=rechecks)
    values = run(bare, array, axes, given=[x for each in recipes for x in each.inputs], **how)
    for make, inputs, size, dtype in recipes:
        edges = Result("edges", dtype, leading=(size,))
        values.append(derived(functools.partial(_edges, make, dtype), inputs, edges, array))
    return values


def _computed(value: Any) -> Any:
    return value.compute() if is_lazy(value) else value


def _edges(make: Callable[..., Edges], dtype: np.dtype, *inputs: Any) -> np.ndarray:
    return np.asarray(make(*inputs).values, dtype)


def _outputs(array: Any, axes: tuple[int, ...]) -> float:
    """How many the array has, or its largest chunk. NaN is for an unknown number."""
    sizes = map(max, array.chunks) if is_lazy(array) else array.shape
    return math.prod(size for axis, size in enumerate(sizes) if axis not in axes)


def checked_weights(given: Any, array: Any, along: tuple[int, ...], skipna: bool) -> Any:
    weights = as_array(given)
    if weights.dtype.kind == "M":
        raise TypeError(f"weights of {weights.dtype} cannot be added; use numbers or timedeltas")
    if weights.dtype.kind == "m" and holds_gpu_data(array):
        raise TypeError(f"CuPy has no {weights.dtype} for the sums; convert the weights to numbers")
    weights = weights_for(weights, array, along)
    return _without_nan(weights) if skipna and can_be_missing(weights.dtype) else weights


def _without_nan(weights: Any) -> Any:
    """With zero in its place. That is a copy, so weights in memory are first searched for one."""
    zero = np.zeros((), weights.dtype)[()]
    with device_of(weights):
        if not is_lazy(weights) and count(weights, device="auto") == weights.size:
            return weights
        weights = filled(weights, zero)
        return np.where(weights == weights, weights, zero)

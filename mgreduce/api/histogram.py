"""Histograms with NumPy's edges and counts, and exact sums of weights."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mgreduce.aggregations.contract import Result
from mgreduce.aggregations.histogram import Histogram, check_size
from mgreduce.api import arguments
from mgreduce.api.arguments import Axis
from mgreduce.api.bins import MOST_BINS, recipe_for
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, takes_values
from mgreduce.api.inputs.lossless import filled
from mgreduce.api.reductions import count
from mgreduce.api.weights import weights_for
from mgreduce.backends.cuda.runtime import device_of, placed
from mgreduce.operators.dtypes import can_be_missing, element_dtype
from mgreduce.operators.edges import Edges, Recipe
from mgreduce.operators.finalize import warn
from mgreduce.operators.request import Request


@takes_values
def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    *,
    axis: Axis = None,
    weights: Any = None,
    density: bool = False,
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
    density: bool = False,
    device: str | None = None,
    skipna: bool = False,
) -> tuple[Any, Any]:
    """With `skipna`, NaN spoils neither a range found from the data nor, as a weight, a bin."""
    settings = arguments.settings(device)
    array = as_array(a)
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
    aggregation = Histogram(request, settings, recipe, bool(density))
    counts, found = counted(aggregation, array, axes, weights)
    if counts.ndim > 1:
        counts = counts.transpose((*range(1, counts.ndim), 0))
    return counts, edges_of(found, [recipe], array)[0]


def ordered_dtype(array: Any) -> np.dtype:
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"{element} has no order; take the real part, or the absolute value")
    return element


def counted(
    aggregation: Histogram, array: Any, axes: tuple[int, ...], weights: Any, second: Any = None
) -> tuple[Any, tuple[Edges, ...]]:
    """The counts, with the bins first, and the edges unless the array is lazy."""
    inputs = [each for recipe in aggregation.recipes for each in recipe.inputs]
    if not is_lazy(array):
        aggregation = aggregation.given(*(x.compute() if is_lazy(x) else x for x in inputs))
        return run(aggregation, array, axes, weights=weights, labels=second)[0], aggregation.edges
    for recipe in aggregation.recipes:
        if not any(map(is_lazy, recipe.inputs)):
            recipe.make(*recipe.inputs)  # raises now what a task would raise later
    if weights is not None and 0 in array.shape:
        weights = np.zeros((), weights.dtype)
    rechecks = second is None and len(axes) == array.ndim
    aggregation = replace(aggregation.without_inputs(), rechecks=rechecks)
    return run(aggregation, array, axes, weights=weights, labels=second, given=inputs)[0], ()


def edges_of(found: Sequence[Edges], recipes: Sequence[Recipe], array: Any) -> list[Any]:
    """As arrays of the data's kind."""
    if not is_lazy(array):
        return [placed(edges.values, like=array) for edges in found]
    from mgreduce.execute.plan import derived

    return [
        derived(
            functools.partial(_edges, make, dtype),
            inputs,
            Result("edges", dtype, leading=(size,)),
            array,
        )
        for make, inputs, size, dtype in recipes
    ]


def _edges(make: Callable[..., Edges], dtype: np.dtype, *inputs: Any) -> np.ndarray:
    return make(*inputs).values.astype(dtype, copy=False)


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

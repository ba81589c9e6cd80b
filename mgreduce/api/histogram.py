"""Histograms with NumPy's edges and counts, and exact sums of weights."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Result
from mgreduce.aggregations.histogram import Histogram
from mgreduce.api import arguments
from mgreduce.api.bins import recipe_for
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, takes_values
from mgreduce.api.inputs.lossless import filled
from mgreduce.api.reductions import count
from mgreduce.api.weights import weights_for
from mgreduce.backends.cuda.runtime import device_of, placed
from mgreduce.operators.dtypes import can_be_missing, element_dtype
from mgreduce.operators.edges import Edges
from mgreduce.operators.finalize import warn
from mgreduce.operators.request import Request


@takes_values
def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    *,
    weights: Any = None,
    density: bool = False,
    device: str | None = None,
) -> tuple[Any, Any]:
    """The counts of the flattened array in each bin, and the edges, as `np.histogram` gives them.

    `bins` is a number of equal bins, an array of edges or, for an array in memory, the name of one
    of NumPy's estimators. Weights broadcast to `a`, and each bin's are summed exactly. For a Dask
    array both results are lazy, and without a `range` its source is read twice.
    """
    return histogram_of(a, bins, range, weights=weights, density=density, device=device)


def histogram_of(
    a: Any,
    bins: Any,
    limits: Any,
    *,
    weights: Any = None,
    density: bool = False,
    device: str | None = None,
    skipna: bool = False,
) -> tuple[Any, Any]:
    """With `skipna`, NaN spoils neither a range found from the data nor, as a weight, a bin."""
    settings = arguments.settings(device)
    array = as_array(a)
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"{element} has no order; take the real part, or the absolute value")
    if element.kind == "b":
        warn("Converting input from bool to uint8 for compatibility.")
    if weights is not None:
        weights = _weights(weights, array, skipna)
    request = Request(element, (), weight=None if weights is None else element_dtype(weights.dtype))
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"bins={bins!r} does not suit weighted data; give a number or edges")
    recipe = recipe_for(array, bins, limits, device, skipna)
    aggregation = Histogram(request, settings, recipe._replace(inputs=()), bool(density))
    axes = tuple(range(array.ndim))
    if not is_lazy(array):
        aggregation = aggregation.given(*(x.compute() if is_lazy(x) else x for x in recipe.inputs))
        assert aggregation.edges is not None
        edges = aggregation.edges._replace(spanned=None)  # Checking it would wait for a GPU.
        (counts,) = run(replace(aggregation, edges=edges), array, axes, weights=weights)
        return counts, placed(edges.values, like=array)

    from mgreduce.execute.plan import derived

    if not any(map(is_lazy, recipe.inputs)):
        recipe.make(*recipe.inputs)  # raises now what a task would raise later
    if weights is not None and 0 in array.shape:
        weights = np.zeros((), weights.dtype)
    (counts,) = run(aggregation, array, axes, weights=weights, given=recipe.inputs)
    result = Result("edges", recipe.dtype, leading=(recipe.size,))
    return counts, derived(functools.partial(_edges, recipe.make), recipe.inputs, result, array)


def _edges(make: Callable[..., Edges], *inputs: Any) -> np.ndarray:
    return make(*inputs).values


def _weights(given: Any, array: Any, skipna: bool) -> Any:
    weights = as_array(given)
    if weights.dtype.kind == "M":
        raise TypeError(f"weights of {weights.dtype} cannot be added; use numbers or timedeltas")
    if weights.dtype.kind == "m" and holds_gpu_data(array):
        raise TypeError(f"CuPy has no {weights.dtype} for the sums; convert the weights to numbers")
    weights = weights_for(weights, array, ())
    return _without_nan(weights) if skipna and can_be_missing(weights.dtype) else weights


def _without_nan(weights: Any) -> Any:
    """With zero in its place. That is a copy, so weights in memory are first searched for one."""
    zero = np.zeros((), weights.dtype)[()]
    with device_of(weights):
        if not is_lazy(weights) and count(weights, device="auto") == weights.size:
            return weights
        weights = filled(weights, zero)
        return np.where(weights == weights, weights, zero)

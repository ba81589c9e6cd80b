"""`histogram2d` and `bincount`: histograms of two coordinates, and of whole numbers."""

import operator
from typing import Any

import dask
import numpy as np

from mgreduce.aggregations.histogram import Histogram
from mgreduce.api import arguments
from mgreduce.api.arguments import SplitEvery
from mgreduce.api.bins import joint_recipes, unit_recipe
from mgreduce.api.histogram import checked_weights, counted, ordered_dtype
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, takes_values
from mgreduce.api.inputs.pairing import check_pairing
from mgreduce.api.weights import same_shape
from mgreduce.operators.dtypes import element_dtype, kind_of
from mgreduce.operators.request import Request

_FLOAT = np.dtype(np.float64)


def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
    *,
    device: str | None = None,
) -> tuple[Any, Any, Any]:
    """The counts of the pairs, as float64, and the edges of x and of y, as in `np.histogram2d`.

    `x` and `y` have one shape, to which weights broadcast. Each bin's weights are summed exactly.
    If either is a Dask array, the results are lazy.
    """
    check_pairing({"x": x, "y": y, "weights": weights}, getattr(x, "shape", ()), None)
    return histogram2d_of(x, y, bins, range, weights=weights, density=density, device=device)


def bincount(
    x: Any,
    weights: Any = None,
    minlength: int = 0,
    split_every: SplitEvery = None,
    *,
    device: str | None = None,
) -> Any:
    """How often each whole number from 0 occurs in a vector, or the exact sum of its weights.

    For a Dask array the result is lazy, and the source is read twice. A `minlength` is then the
    result's length, which all elements must be below. Without one, the length is unknown.
    """
    if not hasattr(minlength, "__index__") or is_lazy(minlength):
        raise TypeError(f"minlength must be an integer, not {minlength!r}")
    if (length := operator.index(minlength)) < 0:
        raise ValueError(f"minlength must not be negative, and is {length}")
    if isinstance(x, list | tuple) and not x:
        x = np.empty(0, np.intp)
    check_pairing({"x": x, "weights": weights}, getattr(x, "shape", ()), None)
    is_fixed = length > 0 and dask.is_dask_collection(x)
    return bincount_of(x, weights, length, is_fixed, split_every, device)


@takes_values
def histogram2d_of(
    a: Any,
    b: Any,
    bins: Any,
    limits: Any,
    *,
    weights: Any = None,
    density: bool | None = False,
    device: str | None = None,
    skipna: bool = False,
) -> tuple[Any, Any, Any]:
    """`skipna` is as for `histogram_of`."""
    settings, arrays = arguments.settings(device), (as_array(a), as_array(b))
    if not same_shape(*(shapes := [each.shape for each in arrays])):
        raise ValueError(f"x and y must have the same shape, not {shapes[0]} and {shapes[1]}")
    if times := [each.dtype for each in arrays if ordered_dtype(each).kind in "mM"]:
        raise TypeError(f"histogram2d takes numbers, not {times[0]}; convert the times first")
    # The array that goes first decides the results' kind.
    ranks = [(is_lazy(each), holds_gpu_data(each)) for each in arrays]
    order = slice(None, None, -1 if ranks[1] > ranks[0] else 1)
    array, other = arrays[order]
    request, weights = _with_weights(array, weights, skipna)
    recipes = joint_recipes(arrays, bins, limits, device, skipna)[order]
    second = element_dtype(other.dtype), recipes[1]
    aggregation = Histogram(request, settings, recipes[0], bool(density), _FLOAT, second)
    counts, *edges = counted(aggregation, array, tuple(range(array.ndim)), weights, other)
    x_edges, y_edges = edges[order]
    return counts.transpose((0, 1)[order]), x_edges, y_edges


@takes_values
def bincount_of(
    a: Any, weights: Any, length: int, is_fixed: bool, split_every: SplitEvery, device: str | None
) -> Any:
    """Unless the length `is_fixed`, the greatest element may add to it."""
    settings, array = arguments.settings(device), as_array(a)
    if array.ndim != 1:
        raise ValueError(f"bincount takes a vector, not an array of shape {array.shape}")
    if array.dtype.kind not in "biu":
        raise TypeError(f"bincount takes integers, not {array.dtype}; convert them first")
    if weights is not None and not same_shape((weights := as_array(weights)).shape, array.shape):
        raise ValueError(f"weights must have the shape of x, {array.shape}, not {weights.shape}")
    request, weights = _with_weights(array, weights, False)
    recipe = unit_recipe(array, length, is_fixed, device)
    aggregation = Histogram(request, settings, recipe, False, None if weights is None else _FLOAT)
    return counted(aggregation, array, (0,), weights, split_every=split_every)[0]


def _with_weights(array: Any, weights: Any, skipna: bool) -> tuple[Request, Any]:
    element = element_dtype(array.dtype)
    if weights is None:
        return Request(element, ()), None
    if kind_of((weights := as_array(weights)).dtype) not in "biuf":
        raise TypeError(f"weights must be real numbers, not {weights.dtype}")
    weights = checked_weights(weights, array, (), skipna)
    return Request(element, (), weight=element_dtype(weights.dtype)), weights

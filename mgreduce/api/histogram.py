"""Histograms with NumPy's edges and counts, and exact sums of weights."""

from typing import Any

from mgreduce.api import arguments
from mgreduce.api.bins import recipe_for
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, takes_values
from mgreduce.api.weights import weights_for
from mgreduce.backends import histogram as binned
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda.runtime import placed
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.piece import Piece
from mgreduce.reductions.dtypes import element_dtype
from mgreduce.reductions.finalize import warn
from mgreduce.reductions.request import Request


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
    """With `skipna`, NaN does not spoil a range found from the data. It is never counted."""
    settings = Settings(*arguments.device_and_strategy(device, None))
    array = as_array(a)
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"{element} has no order; take the real part, or the absolute value")
    if element.kind == "b":
        warn("Converting input from bool to uint8 for compatibility.")
    if weights is not None:
        weights = _weights(weights, array)
    request = Request(element, (), weight=None if weights is None else element_dtype(weights.dtype))
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"bins={bins!r} does not suit weighted data; give a number or edges")
    recipe = recipe_for(array, bins, limits, settings, skipna)
    if is_lazy(array):
        from mgreduce.graph.histogram import histogram_lazily

        arguments.fan_in(None, array.ndim)  # checks the one in Dask's configuration
        return histogram_lazily(array, weights, recipe, request, settings, bool(density))

    edges = recipe.make(*(to_host(x.compute() if is_lazy(x) else x) for x in recipe.inputs))
    piece = Piece.of(array, tuple(range(array.ndim)), weights=weights)
    settings = settings._replace(threads=core_count())
    counts = binned.histogram(piece, request, edges, settings, density=bool(density))
    return counts, placed(edges.values, like=array)


def _weights(given: Any, array: Any) -> Any:
    weights = as_array(given)
    if weights.dtype.kind == "M":
        raise TypeError(f"weights of {weights.dtype} cannot be added; use numbers or timedeltas")
    if weights.dtype.kind == "m" and holds_gpu_data(array):
        raise TypeError(f"CuPy has no {weights.dtype} for the sums; convert the weights to numbers")
    return weights_for(weights, array, ())

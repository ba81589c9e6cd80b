"""From a histogram's `bins` and `range` to a recipe for its edges."""

import functools
import math
import operator
from typing import Any

import numpy as np

from mgreduce.api.call import reduce_all
from mgreduce.api.inputs import as_array, is_lazy, unboxed
from mgreduce.backends.arrays import to_host
from mgreduce.operators.dtypes import element_dtype, kind_of
from mgreduce.operators.edges import (
    Recipe,
    equal_edges,
    given_edges,
    rough_bin_count,
    seen_as,
    spanning_edges,
)

MOST_BINS = 1 << 24


def recipe_for(array: Any, bins: Any, limits: Any, device: str | None, skipna: bool) -> Recipe:
    element = element_dtype(array.dtype)
    if isinstance(bins, range):
        _check_count(len(bins) - 1)  # before it is written out
    if not isinstance(bins, str | int) and (edges := as_array(bins)).ndim:
        return _given(element, edges)
    if element.kind in "mM":
        raise TypeError(f"{element} has no equal bins; give the edges as an array of times")
    ends = () if limits is None else _ends(limits)
    count = _count(_estimate(bins, array, ends, skipna) if isinstance(bins, str) else bins)
    dtype = np.result_type(seen_as(element), *(getattr(end, "dtype", end) for end in ends))
    dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    if ends:
        return Recipe(functools.partial(equal_edges, element, count), ends, count + 1, dtype)
    span = _span(array, device, skipna)
    return Recipe(functools.partial(spanning_edges, element, count), tuple(span), count + 1, dtype)


def _given(element: np.dtype, edges: Any) -> Recipe:
    if edges.ndim > 1:
        raise ValueError("`bins` must be 1d, when an array")
    if math.isnan(edges.size):
        raise ValueError("`bins` has an unknown size; call its compute_chunk_sizes()")
    _check_count(edges.size - 1)
    if not is_lazy(edges) and np.ma.is_masked(edges):
        raise ValueError("`bins` has an edge that is missing; remove it")
    times = element.kind in "mM"
    if times and edges.dtype == object and not is_lazy(edges):
        edges = np.array([unboxed(edge) for edge in edges])
    if seen_as(edges.dtype).kind not in (element.kind if times else "iuf"):
        wanted = element if times else "real numbers"
        raise TypeError(
            f"edges of {edges.dtype} do not suit data of {element}; give edges of {wanted}"
        )
    dtype = element_dtype(edges.dtype)
    edges = edges if is_lazy(edges) else np.asarray(to_host(edges), dtype)
    return Recipe(functools.partial(given_edges, element), (edges,), edges.size, dtype)


def _count(bins: Any) -> int:
    if is_lazy(bins):
        raise TypeError("the number of bins cannot be a Dask array; compute it first")
    try:
        count = operator.index(to_host(bins))
    except TypeError:
        raise TypeError("`bins` must be an integer, a string, or an array") from None
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    _check_count(count)
    return count


def _check_count(count: int) -> None:
    if count > MOST_BINS:
        raise ValueError(f"a histogram has at most {MOST_BINS} bins, not {count}; use wider bins")


def _ends(limits: Any) -> tuple[Any, Any]:
    try:
        low, high = limits
    except (TypeError, ValueError) as error:
        raise type(error)(f"range must be a pair (low, high), not {limits!r}") from None
    return _end(low), _end(high)


def _end(given: Any) -> Any:
    if type(given) in (int, float):  # these take the dtype of what they meet
        return given if -(2**63) <= given < 2**64 else float(given)
    end = as_array(given)
    if end.ndim or kind_of(end.dtype) not in "biuf" or np.ma.is_masked(end):
        raise TypeError(f"range must hold two real numbers, not {given!r}")
    dtype = seen_as(element_dtype(end.dtype))
    return end.astype(dtype) if is_lazy(end) else dtype.type(to_host(end))


def _span(array: Any, device: str | None, skipna: bool) -> list[Any]:
    """The count and the extremes. They are masked, so that no values is not an error."""
    how: dict[str, Any] = {"device": device, "strategy": None, "split_every": None}
    return reduce_all(("count", "min", "max"), array, None, skipna=skipna, masked=True, **how)


def _estimate(name: str, array: Any, ends: tuple[Any, ...], skipna: bool) -> int:
    """NumPy's own estimate, on the host, since its rounding errors decide some counts."""
    if is_lazy(array):
        raise TypeError(f"bins={name!r} needs an array in memory; give a number of bins, or edges")
    values = np.ma.compressed(to_host(array))
    values = values.astype(seen_as(element_dtype(values.dtype)), copy=False)
    if skipna:
        values = values[values == values]
    limits = [to_host(end.compute()) if is_lazy(end) else end for end in ends] or None
    # NumPy makes the edges before it tells how many they are.
    if (count := rough_bin_count(values, name, limits, MOST_BINS)) > 2 * MOST_BINS:
        _check_count(count)
    return len(np.histogram_bin_edges(values, name, limits)) - 1  # type: ignore[arg-type]

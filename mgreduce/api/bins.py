"""From a histogram's `bins` and `range` to a recipe for its edges."""

import functools
import math
import operator
from typing import Any

import numpy as np

from mgreduce.api.arguments import stacked
from mgreduce.api.call import reduce_all
from mgreduce.api.inputs import as_array, is_lazy, unboxed
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda.runtime import device_of
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import element_dtype, kind_of
from mgreduce.operators.edges import (
    Recipe,
    check_units,
    equal_edges,
    given_edges,
    rough_bin_count,
    seen_as,
    spaced_edges,
    spanning_edges,
    unit_edges,
)

MOST_BINS = 1 << 24

_reduce_all = remembered(reduce_all)


def recipe_for(array: Any, bins: Any, limits: Any, device: str | None, skipna: bool) -> Recipe:
    """By the rules of `np.histogram`."""
    element = element_dtype(array.dtype)
    if recipe := _if_edges(element, bins):
        return recipe
    if element.kind in "mM":
        raise TypeError(f"{element} has no equal bins; give the edges as an array of times")
    ends = () if limits is None else _ends(limits)
    count = _count(_estimate(bins, array, ends, skipna) if isinstance(bins, str) else bins)
    make, dtype = functools.partial(equal_edges, element, count), _inexact(seen_as(element), *ends)
    if ends:
        return Recipe(make, ends, count + 1, dtype)
    make = functools.partial(spanning_edges, make, seen_as(element))
    return Recipe(make, _span(array, device, skipna), count + 1, dtype)


def joint_recipes(
    arrays: tuple[Any, Any], bins: Any, limits: Any, device: str | None, skipna: bool
) -> list[Recipe]:
    """By the rules of `np.histogram2d`, which first gives both arrays one dtype."""
    elements = [element_dtype(array.dtype) for array in arrays]
    common = np.result_type(*map(seen_as, elements))
    is_single = isinstance(bins, str) or getattr(bins, "ndim", None) == 0
    has_length = hasattr(bins, "__len__") and not is_single
    if has_length and len(bins) == 1:
        raise ValueError("`bins` must be a number, edges, or one of those for each of x and y")
    bins = bins if has_length and len(bins) == 2 else (bins, bins)
    if names := [each for each in bins if isinstance(each, str)]:
        raise TypeError(f"histogram2d has no bins={names[0]!r}; give a number of bins, or edges")
    if limits is not None and not (hasattr(limits, "__len__") and len(limits) == 2):
        raise ValueError("range must have a pair (low, high), or None, for each of x and y")
    ends = [(), ()] if limits is None else [() if each is None else _ends(each) for each in limits]
    given = [_if_edges(element, each) for element, each in zip(elements, bins, strict=True)]
    counts = [r.size - 1 if r else _count(each) for r, each in zip(given, bins, strict=True)]
    _check_count(math.prod(counts))

    def spaced(at: int) -> Recipe:
        make = functools.partial(spaced_edges, elements[at], counts[at])
        if ends[at]:
            return Recipe(make, ends[at], counts[at] + 1, _inexact(*ends[at]))
        make = functools.partial(spanning_edges, make, common)
        return Recipe(make, _span(arrays[at], device, skipna), counts[at] + 1, _inexact(common))

    return [recipe or spaced(at) for at, recipe in enumerate(given)]


def unit_recipe(array: Any, length: int, is_fixed: bool, device: str | None) -> Recipe:
    """For `bincount`. Unless the length `is_fixed`, the greatest element may add to it."""
    check_units(length)
    make, size = functools.partial(unit_edges, length, is_fixed), length + 1
    return Recipe(make, _span(array, device, False), size if is_fixed else math.nan, np.dtype(int))


def _inexact(*values: Any) -> np.dtype:
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in values))
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def _if_edges(element: np.dtype, bins: Any) -> Recipe | None:
    if isinstance(bins, range):
        _check_count(len(bins) - 1)  # before it is written out
    if isinstance(bins, str | int) or not (edges := as_array(stacked(bins))).ndim:
        return None
    return _given(element, edges)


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


def _span(array: Any, device: str | None, skipna: bool) -> tuple[Any, ...]:
    """The count and the extremes: of the array's kind. With no values they are masked, or 0."""
    how: dict[str, Any] = {"device": device, "strategy": None, "split_every": None}
    found = _reduce_all(("count", "min", "max"), array, None, skipna=skipna, masked=True, **how)
    if on_gpu(array):  # Each copy to the host is a wait of its own, during which the GPU idles.
        with device_of(array):
            return found[0] if skipna else array.size, np.stack(found[1:])
    return tuple(0 if each is np.ma.masked else each for each in found)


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

"""A histogram's edges, which are NumPy's, and the range of values that it takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.reductions.dtypes import is_bfloat16


class Edges(NamedTuple):
    """`low` and `high` are the outer edges before any rounding to the dtype of `values`.

    As in NumPy, they decide which elements count, and the inner edges decide the bin.
    """

    values: np.ndarray
    low: Any
    high: Any
    spanned: int | None = None  # how many elements there were, if the range was found from them

    @property
    def bins(self) -> int:
        return max(len(self.values) - 1, 0)


def seen_as(element: np.dtype) -> np.dtype:
    """The dtype that elements have when they meet the edges."""
    return np.dtype("u1" if element.kind == "b" else "f4" if is_bfloat16(element) else element)


def equal_edges(element: np.dtype, bins: int, low: Any, high: Any) -> Edges:
    values = np.histogram_bin_edges(np.empty(0, seen_as(element)), bins, (low, high))
    if np.isnan(values).any():
        raise ValueError(f"the width of the range overflows {values.dtype}; give edges as `bins`")
    return Edges(values, low - 0.5, high + 0.5) if low == high else Edges(values, low, high)


def spanning_edges(element: np.dtype, bins: int, count: Any, least: Any, greatest: Any) -> Edges:
    """Equal bins for data with these statistics."""
    if not count:
        return equal_edges(element, bins, 0, 1)
    low, high = np.array([least, greatest], seen_as(element))
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError(
            f"autodetected range of [{low}, {high}] is not finite; "
            "give a range, and the values outside it are left out"
        )
    return equal_edges(element, bins, low, high)._replace(spanned=int(count))


def given_edges(element: np.dtype, values: np.ndarray) -> Edges:
    if (values != values).any():
        raise ValueError("`bins` has an edge that is NaN or NaT; remove it")
    if (values[:-1] > values[1:]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    common = np.result_type(seen_as(element), seen_as(values.dtype))
    low, high = values[[0, -1]].astype(common) if len(values) else (None, None)
    return Edges(np.array(values), low, high)


class Recipe(NamedTuple):
    """The edges are `make(*inputs)`, once the inputs are values on the host."""

    make: Callable[..., Edges]
    inputs: tuple[Any, ...]
    size: int
    dtype: np.dtype

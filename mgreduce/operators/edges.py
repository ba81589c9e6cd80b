"""A histogram's edges, which are NumPy's, and the range of values that it takes."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.operators.dtypes import is_bfloat16

MOST_UNITS = 1 << 28


class Edges(NamedTuple):
    """`low` and `high` are the outer edges before any rounding to the dtype of `values`.

    As in NumPy, they decide which elements count, and the inner edges decide the bin.
    """

    values: Any  # an array, or a range if each whole number from 0 has a bin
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


def spaced_edges(element: np.dtype, bins: int, low: Any, high: Any) -> Edges:
    """As `equal_edges`, by the rules of `np.histogram2d`: the ends decide the dtype."""
    if low > high:
        raise ValueError("max must be larger than min in range parameter.")
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError(f"supplied range of [{low}, {high}] is not finite")
    values = np.linspace(*((low - 0.5, high + 0.5) if low == high else (low, high)), bins + 1)
    if np.isnan(values).any():
        raise ValueError(f"the width of the range overflows {values.dtype}; give edges as `bins`")
    return given_edges(element, values)


def spanning_edges(
    make: Callable[[Any, Any], Edges], dtype: np.dtype, count: Any, *extremes: Any
) -> Edges:
    """`make` them from ends of this dtype, for data whose extremes come singly or as a pair."""
    if not count:
        return make(0, 1)
    low, high = np.array(extremes, dtype).ravel()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise ValueError(
            f"autodetected range of [{low}, {high}] is not finite; "
            "give a range, and the values outside it are left out"
        )
    return make(low, high)._replace(spanned=int(count))


def unit_edges(length: int, is_fixed: bool, count: Any, *extremes: Any) -> Edges:
    """A bin for each whole number up to the greatest, and at least `length` of them."""
    least, greatest = map(int, np.ravel(extremes)) if count else (0, -1)
    if least < 0:
        raise ValueError(f"bincount takes no negative elements, and there is a {least}")
    if is_fixed and greatest >= length:
        raise ValueError(
            f"minlength={length} is the length of a lazy bincount, and there is a {greatest}; "
            "give a greater one, or none"
        )
    check_units(length := max(length, greatest + 1))
    return Edges(range(length + 1), 0, length - 1, int(count))


def check_units(length: int) -> None:
    if length > MOST_UNITS:
        raise ValueError(
            f"bincount has at most {MOST_UNITS} bins, not {length}; "
            "groupby counts just the values that occur"
        )


def given_edges(element: np.dtype, values: np.ndarray) -> Edges:
    if (values != values).any():
        raise ValueError("`bins` has an edge that is NaN or NaT; remove it")
    if (values[:-1] > values[1:]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    common = np.result_type(seen_as(element), seen_as(values.dtype))
    low, high = values[[0, -1]].astype(common) if len(values) else (None, None)
    return Edges(np.array(values), low, high)


def rough_bin_count(values: np.ndarray, name: str, limits: Any, enough: int) -> int:
    """About how many bins NumPy's estimator asks for, or 0 if they cannot be over `enough`.

    Only the interquartile range can be far less than the data's, and `limits` far more.
    """
    by_quartiles = name == "fd" or (
        name == "auto" and np.lib.NumpyVersion(np.__version__) < "2.3.0"
    )
    if limits is not None:
        values = values[(values >= limits[0]) & (values <= limits[1])]
    if not values.size or not (by_quartiles or limits):
        return 0
    least, greatest = float(values.min()), float(values.max())
    spread = greatest - least
    span = spread if limits is None else float(limits[1]) - float(limits[0])
    if not spread or not math.isfinite(span):
        return 0
    if by_quartiles:
        lower, upper = map(float, np.percentile(values, [25, 75]))
        width = 2 * (upper - lower) / values.size ** (1 / 3)
    elif span / spread * values.size > enough:
        width = spread / (len(np.histogram_bin_edges(values, name)) - 1)  # type: ignore[arg-type]
    else:
        return 0
    width = max(width, 1) if width and values.dtype.kind in "iu" else width
    return math.ceil(min(span / width, sys.float_info.max)) if width else 0


class Recipe(NamedTuple):
    """The edges are `make(*inputs)`, once the inputs are values on the host."""

    make: Callable[..., Edges]
    inputs: tuple[Any, ...]
    size: Any  # NaN if it depends on lazy inputs
    dtype: np.dtype

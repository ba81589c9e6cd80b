"""Bins of labels, as `pandas.cut` takes them. Labels are compared with the edges exactly."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.aggregations.groups import check_count
from mgreduce.api.inputs import is_lazy, unboxed
from mgreduce.api.inputs.kinds import has
from mgreduce.api.labels import as_labels
from mgreduce.api.summary import describe
from mgreduce.backends.arrays import on_host, to_host, widened
from mgreduce.backends.cuda import runtime
from mgreduce.backends.labels import codes_of, distinct
from mgreduce.operators.dtypes import kind_of

MARGIN = 0.001  # of the range, by which pandas moves the open end of equal bins


class Intervals(NamedTuple):
    edges: np.ndarray
    right: bool = True  # whether each holds its right edge, and not its left
    include_lowest: bool = False  # whether the first holds its left edge too

    @classmethod
    def of(
        cls, bins: Any, labels: Any, right: bool = True, include_lowest: bool = False
    ) -> "Intervals":
        """`bins` is the edges, an IntervalIndex, or a number of equal bins that span the labels."""
        if not (_is_real(labels.dtype) or labels.dtype.kind in "mMOUT"):
            raise TypeError(
                f"bins need labels that are text, times, or real numbers of up to 64 bits, "
                f"not {labels.dtype}"
            )
        if has(bins, "left", "right", "closed"):
            if bins.closed not in ("left", "right") or (bins.left[1:] != bins.right[:-1]).any():
                raise ValueError("the intervals of bins must adjoin, and be closed on one side")
            bins, right = bins.left[:1].append(bins.right), bins.closed == "right"
            include_lowest = False  # As in pandas, they are taken as they are.
        elif isinstance(bins, int | np.integer):
            bins = _equal_edges(int(bins), labels, right)
        return cls(_checked(bins, labels.dtype), bool(right), bool(include_lowest))

    @property
    def ends(self) -> np.ndarray:
        """Of shape (bins, 2)."""
        return np.stack([self.edges[:-1], self.edges[1:]], axis=1)

    def coder(self, labels: np.dtype) -> Callable[[Any], Any]:
        """From a vector of such labels to each one's bin, or else the number of bins."""
        opens = np.full(len(self.edges), not self.right)  # whether it is in the bin that it starts
        opens[0] |= self.include_lowest
        if labels.kind in "OUT":
            return functools.partial(_codes_of_objects, self.edges.astype(object), opens)
        find = {"f": _float_limits, "m": _time_limits}.get(kind_of(labels), _integer_limits)
        limits = find(self.edges, opens, labels.newbyteorder("="))
        return functools.partial(_codes, limits, len(self.edges))


def _is_real(dtype: np.dtype) -> bool:
    return kind_of(dtype) in "biuf" and dtype.itemsize <= 8


def _equal_edges(count: int, labels: Any, right: bool) -> np.ndarray:
    if count < 1:
        raise ValueError(f"bins must be edges, or a number from 1 up, not {count}")
    check_count(count)
    if not _is_real(labels.dtype):
        raise ValueError(f"a number of bins is for numbers, not {labels.dtype}; give edges as bins")
    if is_lazy(labels) or not labels.size:
        raise ValueError("a number of bins needs some labels in memory; give edges as bins")
    low, high = (float(end) for end in on_host(describe(labels, stats=("min", "max"))).values())
    if not math.isfinite(high - low):
        raise ValueError(f"the labels' range of [{low}, {high}] is not finite; give edges as bins")
    if low == high:
        margin = MARGIN * (abs(low) or 1)
        return np.linspace(low - margin, high + margin, count + 1)
    edges = np.linspace(low, high, count + 1)
    edges[0 if right else -1] += (low - high if right else high - low) * MARGIN
    # The margin may be less than an ulp, and long integers may have been rounded inwards.
    is_rounded = labels.dtype.kind in "iu" and max(-low, high) >= 2**53
    if is_rounded or (right and edges[0] == low):
        edges[0] = np.nextafter(edges[0], -np.inf)
    if is_rounded or (not right and edges[-1] == high):
        edges[-1] = np.nextafter(edges[-1], np.inf)
    return edges


def _checked(bins: Any, labels: np.dtype) -> np.ndarray:
    """A copy on the host."""
    if is_lazy(bins):
        raise TypeError("bins cannot be a Dask array; compute it first")
    check_count(operator.length_hint(bins) - 1)  # before a range is written out
    edges = as_labels(bins)
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError(f"bins must be two or more edges in a row, not of shape {edges.shape}")
    has_gaps, edges = np.ma.is_masked(edges), np.array(to_host(edges))
    if labels.kind in "mM" and edges.dtype.kind in "OU":
        edges = np.array([labels.type(e) if isinstance(e, str) else unboxed(e) for e in edges])
    if labels.kind == "O":
        suit = edges.dtype.kind not in "mM"  # NumPy would turn those of nanoseconds into integers.
    elif labels.kind in "UT":
        suit = edges.dtype.kind in "OUT"
    elif labels.kind in "mM":
        suit = edges.dtype.kind == labels.kind
    else:
        are_numbers = edges.dtype.kind == "O" and all(isinstance(e, int | float) for e in edges)
        suit = are_numbers or _is_real(edges.dtype)
    if not suit:
        raise TypeError(f"bins of dtype {edges.dtype} cannot cut labels of dtype {labels}")
    if has_gaps or not (edges[:-1] < edges[1:]).all():
        raise ValueError("each edge of bins must be greater than the one before, and none missing")
    return edges


# An edge's limit is the greatest label that is not past it. Edges that all are past have none.


def _float_limits(edges: np.ndarray, opens: np.ndarray, _: np.dtype) -> np.ndarray:
    """In float64, which holds every label. Python compares integers with floats exactly."""
    limits, exact = edges.astype(np.float64), np.float64 if edges.dtype.kind == "f" else object
    past = _is_past(limits.astype(exact), edges.astype(exact), opens)
    return np.where(past, np.nextafter(limits, -np.inf), limits)[~past | (limits > -np.inf)]


def _integer_limits(edges: np.ndarray, opens: np.ndarray, labels: np.dtype) -> np.ndarray:
    bounds = np.iinfo(np.uint8 if labels.kind == "b" else labels)
    near = [max(bounds.min - 1, min(edge, bounds.max + 1)) for edge in edges.tolist()]
    limits = (math.ceil(e) - 1 if o else math.floor(e) for e, o in zip(near, opens, strict=True))
    return np.array([min(each, bounds.max) for each in limits if each >= bounds.min], bounds.dtype)


def _time_limits(edges: np.ndarray, opens: np.ndarray, labels: np.dtype) -> np.ndarray:
    limits = edges.astype(labels)  # rounds down, but may wrap around
    if (
        np.result_type(edges.dtype, labels) == labels
        and (limits.astype(edges.dtype) != edges).any()
    ):
        raise OverflowError(f"an edge of bins is beyond the range of the labels' {labels}")
    return (limits.view(np.int64) - _is_past(limits, edges, opens)).view(labels)


def _is_past(values: Any, edges: np.ndarray, opens: np.ndarray) -> np.ndarray:
    return (values > edges) | (opens & (values == edges))


def _codes(limits: np.ndarray, edges: int, labels: Any) -> Any:
    if np.ma.isMaskedArray(labels):
        return np.where(np.ma.getmaskarray(labels), edges - 1, _codes(limits, edges, labels.data))
    if labels.dtype != limits.dtype:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            labels = widened(labels, limits.dtype)
    # NaN and NaT sort last, so they are past every edge.
    passed = np.searchsorted(runtime.placed(limits, like=labels), labels) + (edges - len(limits))
    return np.where(passed == 0, edges, passed) - 1


def _codes_of_objects(edges: np.ndarray, opens: np.ndarray, labels: np.ndarray) -> np.ndarray:
    found = distinct(labels)
    try:
        at = np.searchsorted(edges, found.astype(object)).clip(max=len(edges) - 1)
    except TypeError as error:
        raise TypeError(f"the edges of bins must be of the labels' kind ({error})") from None
    passed = at + _is_past(found.astype(object), edges[at], opens[at])
    return np.append(np.where(passed == 0, len(edges), passed) - 1, len(edges) - 1)[
        codes_of(labels, found)
    ]

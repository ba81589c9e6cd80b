"""A histogram of each variable: one pass for its range, unless that is given, and one to count."""

import warnings
from typing import Any

import numpy as np

from mgreduce.api.histogram import histogram_of
from mgreduce.cli import formulas
from mgreduce.cli.connect import Session
from mgreduce.cli.messages import naming
from mgreduce.cli.operands import Operands
from mgreduce.cli.query import Query, Task
from mgreduce.files.results import BinCounts
from mgreduce.operators.edges import equal_edges, seen_as

DEFAULT_BINS = 20


def answer(
    tasks: list[Task], query: Query, session: Session, remarks: list[str]
) -> list[BinCounts]:
    """The histograms. What the user should know of them is added to `remarks`."""
    operands = [Operands.of(task, query.chunks) for task in tasks]
    spans = [formulas.span(each, query) for each in operands]
    how: dict[str, Any] = {"device": query.device, "skipna": True}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Of no values, and of booleans.
        if query.limits is None and not isinstance(query.bins, tuple):
            spans = session.compute(spans)
        lazy = []
        for task, each, span in zip(tasks, operands, spans, strict=True):
            with naming(task.variable.name):
                binning = _binning(query, each.values.dtype, span)
                lazy.append(histogram_of(each.values, *binning, weights=each.weights, **how))
        spans, found = session.compute((spans, lazy))
    histograms = []
    for task, span, (counts, edges) in zip(tasks, spans, found, strict=True):
        if span[formulas.USED] and (span["min"] < edges[0] or span["max"] > edges[-1]):
            remarks.append(
                f"{task.variable.name}: it runs from {span['min']!s} to {span['max']!s}, "
                "and values outside the bins are left out"
            )
        missing = task.length - int(span[formulas.USED])
        histograms.append(BinCounts(task.variable, counts, edges, missing, task.weights))
    return histograms


def _binning(query: Query, dtype: np.dtype, span: dict[str, Any]) -> tuple[Any, Any]:
    """The `bins` and `range` of `mg.histogram`."""
    if isinstance(query.bins, tuple):
        return np.array(query.bins), None
    if query.limits:
        if not _can_divide(dtype, query.bins or DEFAULT_BINS, query.limits):
            raise ValueError(f"{dtype} cannot divide that --range so; pass other --bins")
        return query.bins or DEFAULT_BINS, query.limits
    if not span[formulas.USED]:
        return query.bins or 1, (0, 1)
    low, high = np.array([span["min"], span["max"]], seen_as(dtype))
    if np.isinf(low) or np.isinf(high):
        raise ValueError("it has infinite values; pass --range, and those outside are left out")
    if query.bins is None and dtype.kind in "biu":
        return _whole_edges(int(low), int(high), dtype), None
    bins = query.bins or (1 if low == high else DEFAULT_BINS)
    if _can_divide(dtype, bins, (low, high)):
        return bins, (low, high)
    if query.bins is None:
        return np.array([low, high]), None
    raise ValueError(f"{low!s} to {high!s} cannot be cut into {bins} bins; pass edges as --bins")


def _can_divide(dtype: np.dtype, bins: Any, limits: Any) -> bool:
    """Whether the bins' edges are distinct floats, and their width does not overflow."""
    try:
        equal_edges(dtype, bins, *limits)
    except ValueError:
        return False
    return True


def _whole_edges(low: int, high: int, dtype: np.dtype) -> np.ndarray:
    """Edges with as many integers in each bin, or the bars would rise and fall for no reason."""
    step = -((low - high - 1) // DEFAULT_BINS)
    wide = np.uint64 if dtype == np.uint64 else np.int64
    edges = [min(edge, np.iinfo(wide).max) for edge in range(low, high + step + 1, step)]
    return np.array(edges, wide)

"""Counting elements."""

from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled
from mgreduce.backends.cpu.rows import Rows
from mgreduce.operators.dtypes import NOT_A_TIME
from mgreduce.operators.operator import Operator, State


def count(_: Operator, rows: Rows) -> State:
    values = rows.parts[0]
    counts = np.full((len(values), 1), values.shape[1], np.uint64)
    if rows.skip_nan or rows.keep.size:
        _count(values, values, rows.keep, rows.skip_nan, False, counts)
    return (counts,)


def nonzero(_: Operator, rows: Rows) -> State:
    counts = np.empty((len(rows.keep), 1), np.uint64)
    _count(rows.parts[0], rows.parts[-1], rows.keep, rows.skip_nan, True, counts)
    return (counts,)


def specials(operator: Operator, rows: Rows) -> State:
    """For the few pieces whose sums have flags, so NumPy is quick enough."""
    keep = rows.keep if rows.keep.size else True
    with np.errstate(all="ignore"):
        sources: Any = rows.parts
        if operator.element.kind in "mM":
            sources = [np.where(rows.parts[0] == NOT_A_TIME, np.nan, 0)]
        if rows.weights:  # A product of finite factors is finite, however large.
            (weights,) = rows.weights
            sources = [*(_bounded(part) * _bounded(weights) for part in sources), weights]
        kinds = (
            kind & keep
            for each in sources
            for kind in ((each != each) & (not rows.skip_nan), each == np.inf, each == -np.inf)
        )
        return (np.stack([np.count_nonzero(kind, axis=1) for kind in kinds], 1).astype(np.uint64),)


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), np.sign(values), values)


@compiled
def _count(
    real: np.ndarray,
    imaginary: np.ndarray,
    keep: np.ndarray,
    skip_nan: bool,
    only_nonzero: bool,
    counts: np.ndarray,
) -> None:
    for row in range(len(real)):
        x, y, wanted, found = real[row], imaginary[row], keep[row], 0
        if wanted.size or only_nonzero:
            for i in range(x.size):
                counted = (x[i] == x[i]) | (not skip_nan)
                counted &= (x[i] != 0) | (y[i] != 0) | (not only_nonzero)
                found += counted & (wanted.size == 0 or wanted[i])
        else:
            for i in range(x.size):
                found += x[i] == x[i]
        counts[row, 0] = found

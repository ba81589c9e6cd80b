"""Counting elements."""

import numpy as np

from mgreduce.backends.cpu.rows import Rows
from mgreduce.exact.compiled import compiled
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

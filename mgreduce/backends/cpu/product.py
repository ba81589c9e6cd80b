"""Multiplying each row's elements."""

from typing import Any

import numpy as np

from mgreduce.backends.cpu.rows import Rows
from mgreduce.exact import pair
from mgreduce.exact.compiled import compiled, inner
from mgreduce.exact.grid import DIGIT
from mgreduce.reductions.operator import State
from mgreduce.reductions.product import (
    INFINITE,
    NO_FACTORS,
    STARTED,
    UNDEFINED,
    ZERO,
    Product,
    Running,
    multiply,
    normalized,
    save,
)


def product(operator: Product, rows: Rows) -> State:
    first, words = rows.parts[0], np.zeros((len(rows.keep), operator.words), np.int64)
    if first.dtype.kind == "f":
        _of_floats(first, rows.parts[-1], len(rows.parts) == 2, rows.keep, rows.skip_nan, words)
    else:
        _of_integers(first, rows.keep, words)
    return (words.view(np.uint64),)


@inner
def _factor(x: float, y: float) -> Running:
    size = max(abs(x), abs(y))
    if x != x or y != y:
        flags = UNDEFINED
    elif size == 0 or size == np.inf:
        flags = INFINITE if size else ZERO
    else:
        return normalized((STARTED, 0, (x, 0.0), (y, 0.0)))
    return STARTED | flags, 0, (np.copysign(1.0, x), 0.0), (0.0, 0.0)


@compiled
def _of_floats(
    real: np.ndarray,
    imaginary: np.ndarray,
    is_complex: bool,
    keep: np.ndarray,
    skip_nan: bool,
    words: np.ndarray,
) -> None:
    for row in range(len(real)):
        total = NO_FACTORS
        for i in range(real.shape[1]):
            x, y = np.float64(real[row, i]), np.float64(imaginary[row, i]) if is_complex else 0.0
            if (keep.shape[1] == 0 or keep[row, i]) and (x == x or not skip_nan):
                total = multiply(total, _factor(x, y), is_complex)
        save(words[row], total)


@compiled
def _of_integers(values: Any, keep: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(values)):
        total = NO_FACTORS
        for i in range(values.shape[1]):
            if keep.shape[1] == 0 or keep[row, i]:
                x = values[row, i]
                whole = pair.two_sum(float(x >> np.uint8(32)) * 2.0**32, float(np.int64(x) & DIGIT))
                flags, fraction = (STARTED, whole) if x else (STARTED | ZERO, (1.0, 0.0))
                total = multiply(total, (flags, 0, fraction, (0.0, 0.0)), np.bool_(False))
        save(words[row], total)

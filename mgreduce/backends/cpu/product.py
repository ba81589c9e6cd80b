"""Multiplying each row's elements."""

from typing import Any

import numpy as np

from mgreduce.arithmetic import pair
from mgreduce.arithmetic.compiled import borrowing, compiled, inner
from mgreduce.arithmetic.grid import DIGIT
from mgreduce.backends.cpu.rows import Rows
from mgreduce.operators.operator import State
from mgreduce.operators.product import (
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

# Real floats within this factor of 1 need no flags, and DEPTH of them in a row need no scaling.
MODERATE, DEPTH = 2.0**48, 16
# Such factors are dealt to running products of their own, which the compiler can vectorise.
MOST_LANES = 64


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


@inner
def _dealt(values: np.ndarray, keep: np.ndarray, skip_nan: bool, factors: np.ndarray) -> bool:
    """Copies the values, with 1 for those left out or lacking. Returns whether all are moderate."""
    flat, moderate = factors.reshape(-1), True
    for i in range(len(values)):
        left_out = (skip_nan and values[i] != values[i]) or (len(keep) and not keep[i])
        flat[i] = x = 1.0 if left_out else np.float64(values[i])
        moderate &= (abs(x) >= 1 / MODERATE) & (abs(x) < MODERATE)
    flat[len(values) :] = 1
    return moderate


@borrowing
def _multiply_lanes(high: np.ndarray, low: np.ndarray, factors: np.ndarray) -> int:
    """Returns the sum of the exponents that it then takes out of the lanes."""
    for step in range(DEPTH):
        for k in range(len(high)):
            high[k], low[k] = pair.times((high[k], low[k]), (factors[step, k], 0.0))
    exponent = 0
    for k in range(len(high)):
        _, shift, (high[k], low[k]), _ = normalized((0, 0, (high[k], low[k]), (0.0, 0.0)))
        exponent += shift
    return exponent


@compiled
def _of_floats(
    real: np.ndarray,
    imaginary: np.ndarray,
    is_complex: bool,
    keep: np.ndarray,
    skip_nan: bool,
    words: np.ndarray,
) -> None:
    length = real.shape[1]
    lanes = 0 if is_complex or length < 2 * DEPTH else min(-(-length // DEPTH), MOST_LANES)
    stretch = DEPTH * lanes or length or 1
    factors, high, low = np.empty((DEPTH, lanes)), np.empty(lanes), np.empty(lanes)
    for row in range(len(real)):
        total, exponent, high[:], low[:] = NO_FACTORS, 0, 1, 0
        for start in range(0, length, stretch):
            stop = min(start + stretch, length)
            if lanes and _dealt(real[row, start:stop], keep[row, start:stop], skip_nan, factors):
                exponent += _multiply_lanes(high, low, factors)
                continue
            for i in range(start, stop):
                x = np.float64(real[row, i])
                y = np.float64(imaginary[row, i]) if is_complex else 0.0
                if (keep.shape[1] == 0 or keep[row, i]) and (x == x or not skip_nan):
                    total = multiply(total, _factor(x, y), is_complex)
        for k in range(lanes):
            of_lane = STARTED, 0 if k else exponent, (high[k], low[k]), (0.0, 0.0)
            total = multiply(total, of_lane, is_complex)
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

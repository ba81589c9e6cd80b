"""Sums down the columns of a float matrix, read where it lies, with SIMD across the columns.

Each column gets two levels (see `peel`) for its values, and two for each term of its squares. The
few columns that need more are left to the loops over rows, which have to transpose them first.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mgreduce.backends.cpu.peel import (
    BAND,
    ERROR_BELOW,
    SPAN,
    STEP,
    bounds,
    not_finite,
    sigma_of,
    widened,
)
from mgreduce.backends.piece import Piece
from mgreduce.exact.accumulator import deposit, new_accumulator, store
from mgreduce.exact.compiled import borrowing, compiled, fma, inner
from mgreduce.exact.grid import DIGIT, SQUARE_DIGITS, SUM_DIGITS
from mgreduce.exact.sums import HAS_NAN, ExactSums, Stored
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.operator import State
from mgreduce.operators.request import Request

LEAST_WIDTH = 64


def as_matrix(piece: Piece, request: Request) -> np.ndarray | None:
    """A view of shape (elements, outputs) with contiguous rows, if these loops suit the piece."""
    data, kinds = piece.data, [type(operator) for operator in request.operators[1:]]
    if not piece.is_plain or kinds not in ([Sums], [Moments]):
        return None
    width = math.prod(piece.output_shape)
    if data.dtype not in (np.float32, np.float64) or not data.flags.aligned or width < LEAST_WIDTH:
        return None
    try:
        matrix = data.transpose(*piece.axes, *piece.kept_axes).reshape((-1, width), copy=False)
    except ValueError:
        return None
    return matrix if matrix.strides[1] == data.itemsize and matrix.strides[0] >= 0 else None


def column_states(matrix: np.ndarray, request: Request) -> tuple[tuple[State, ...], np.ndarray]:
    """For at most `peel.BLOCK` rows: the states, and the columns that are left empty in them."""
    (height, width), size = matrix.shape, matrix.itemsize
    pitch = matrix.strides[0] // size
    # Numba vectorises only slices that it knows to be contiguous.
    flat = as_strided(matrix, ((height - 1) * pitch + width,), (size,), writeable=False)
    squared = isinstance(request.operators[1], Moments)
    sums = ExactSums.zeros(width, SUM_DIGITS), ExactSums.zeros(width * squared, SQUARE_DIGITS)
    nans, left = np.zeros(width, np.uint32), np.zeros(width, bool)
    pools = _sum(flat, flat.view(f"u{size}"), pitch, height, nans, left, *(s.arrays for s in sums))

    counts = (height - nans * request.skipna) * ~left
    special = (nans > 0) * (0 if request.skipna else HAS_NAN)
    filled = [each.filled(pool) for each, pool in zip(sums, pools, strict=True)][: 1 + squared]
    states = (counts.astype(np.uint64)[:, None],), (special.astype(np.uint8)[:, None], *filled)
    return states, np.flatnonzero(left)


@inner
def _take(value: float, sigma: float, upper: np.ndarray, lower: np.ndarray, column: int) -> None:
    """Add the bits of both levels. They wrap, and `_pour` takes the sigmas out again."""
    rounded = np.float64(value + sigma)
    upper[column] += rounded.view(np.uint64)
    lower[column] += np.float64(value - (rounded - sigma) + sigma * 2.0**-STEP).view(np.uint64)


@borrowing
def _pour(limbs: np.ndarray, upper: Any, lower: Any, top: int, height: int) -> None:
    for total, unit in ((upper, top - SPAN), (lower, top - SPAN - STEP)):
        deposit(limbs, np.int64(total - np.uint64(height) * np.uint64(sigma_of(unit)[1])), unit)


@inner
def _survey(flat: np.ndarray, bits: np.ndarray, pitch: int, height: int, nans: np.ndarray) -> Any:
    """Count each column's NaN, and find the greatest and least magnitude of the rest."""
    width = nans.size
    high, low = np.zeros(width, np.uint32), np.full(width, DIGIT, np.uint32)
    for row in range(height):
        x, words = flat[row * pitch : row * pitch + width], bits[row * pitch : row * pitch + width]
        for c in range(width):
            nans[c] += x[c] != x[c]
            word = words[c] if x[c] == x[c] else bits.dtype.type(0)
            high[c], low[c] = widened(word, high[c], low[c])
    return high, low


@inner
def _sweep(flat: np.ndarray, pitch: int, height: int, sigmas: np.ndarray, squared: bool) -> Any:
    width = sigmas.shape[1]
    totals = np.zeros((6, width), np.uint64)
    of_values, of_squares = sigmas[0], sigmas[1]
    a, b, c, d, e, f = totals[0], totals[1], totals[2], totals[3], totals[4], totals[5]
    for row in range(height):
        x = flat[row * pitch : row * pitch + width]
        for at in range(width):
            _take(np.float64(x[at]) if x[at] == x[at] else 0.0, of_values[at], a, b, at)
        if squared:
            for at in range(width):
                value = np.float64(x[at]) if x[at] == x[at] else 0.0
                _take(value * value, of_squares[at], c, d, at)
        if squared and flat.itemsize == 8:
            for at in range(width):
                value = np.float64(x[at]) if x[at] == x[at] else 0.0
                error = fma(value, value, -(value * value))
                _take(error, of_squares[at] * 2.0**-ERROR_BELOW, e, f, at)
    return totals


@compiled
def _sum(
    flat: np.ndarray,
    bits: np.ndarray,
    pitch: int,
    height: int,
    nans: np.ndarray,
    left: np.ndarray,
    sums: Stored,
    squares: Stored,
) -> Stored:
    width, squared, double = nans.size, len(squares[0]) > 0, flat.itemsize == 8
    high, low = _survey(flat, bits, pitch, height, nans)
    # A rounded square spans 2 (top - bottom) bits, less 52 for a float64.
    widest = (SPAN + STEP + 52 * double) // 2 if squared else SPAN + STEP
    tops, sigmas, shift = np.zeros(width, np.int64), np.empty((2, width)), 21 if double else 24
    for c in range(width):
        field = np.int64(high[c]) >> shift
        top, bottom, _ = bounds(flat, field, np.int64(low[c]) >> shift)
        in_range = field < not_finite(flat) and top < BAND and bottom > -BAND
        left[c] = not in_range or top - bottom > widest
        tops[c] = 0 if left[c] else max(top, -BAND)
        sigmas[0, c], sigmas[1, c] = sigma_of(tops[c] - SPAN)[0], sigma_of(2 * tops[c] - SPAN)[0]

    totals = _sweep(flat, pitch, height, sigmas, squared)
    limbs, pool, square_pool = new_accumulator(), sums[1], squares[1]
    for c in range(width):
        if left[c]:
            continue
        _pour(limbs, totals[0, c], totals[1, c], tops[c], height)
        pool = store(limbs, sums[0], pool, c)
        if squared:
            _pour(limbs, totals[2, c], totals[3, c], 2 * tops[c], height)
            if double:
                _pour(limbs, totals[4, c], totals[5, c], 2 * tops[c] - ERROR_BELOW, height)
            square_pool = store(limbs, squares[0], square_pool, c)
    return pool, square_pool

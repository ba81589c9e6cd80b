"""Each row's exact sum and sum of squares."""

from typing import Any

import numpy as np

from mgreduce.arithmetic.accumulator import deposit, new_accumulator, store
from mgreduce.arithmetic.compiled import as_input, borrowing, compiled
from mgreduce.arithmetic.grid import DIGIT
from mgreduce.arithmetic.sums import (
    HAS_MINUS_INFINITY,
    HAS_NAN,
    HAS_PLUS_INFINITY,
    ExactSums,
    Stored,
)
from mgreduce.backends.cpu import peel
from mgreduce.backends.cpu.peel import BLOCK
from mgreduce.backends.cpu.rows import Rows, read_only
from mgreduce.operators.dtypes import NOT_A_TIME
from mgreduce.operators.moments import Sums
from mgreduce.operators.operator import State

_LOW, _HALF = np.uint64(DIGIT), np.uint64(32)


def moments(operator: Sums, rows: Rows) -> State:
    """NaN is flagged and not added, whatever `skip_nan` says."""
    count, keep = len(rows.keep), rows.keep
    special = np.zeros((len(rows.parts), count), np.uint8)
    if operator.element.kind in "mM":
        keep = _without_nat(rows, special[0])
    columns = []
    for values, flags in zip(rows.parts, special, strict=True):
        columns += _sums(values, keep, flags, operator.digits)
    return (np.ascontiguousarray(special.T), *columns)


def row_sums(values: np.ndarray, digits: int) -> tuple[np.ndarray, ExactSums]:
    """The flags and the sum of each row of a C-ordered matrix in a working dtype."""
    flags, keep = np.zeros(len(values), np.uint8), read_only(np.empty((len(values), 0), bool))
    return flags, _sums(read_only(values), keep, flags, (digits,))[0]


def _sums(
    values: np.ndarray, keep: np.ndarray, flags: np.ndarray, digits: tuple[int, ...]
) -> list[ExactSums]:
    """The sums and, if `digits` has a second entry, the sums of squares."""
    found = [ExactSums.zeros(len(values), each) for each in digits]
    # Numba leaves out the branches that a None rules out, so a sum does not wait for their code.
    stored = found[0].arrays, found[1].arrays if digits[1:] else None
    if values.dtype.kind == "f":
        pools = _of_floats(values, keep, flags, *stored)
    else:
        pools = _of_integers(values, keep, *stored)
    return list(map(ExactSums.filled, found, pools))


def _without_nat(rows: Rows, special: np.ndarray) -> np.ndarray:
    keep = rows.keep if rows.keep.size else True
    missing = (rows.parts[0] == NOT_A_TIME) & keep
    special[missing.any(axis=1)] = HAS_NAN
    return read_only(keep & ~missing)


@borrowing
def _copy_finite(x: np.ndarray, wanted: np.ndarray, clean: np.ndarray) -> int:
    """Copy with zeros for what is left out or not finite, and return the flags for the latter."""
    nan = plus = minus = False
    for i in range(x.size):
        value = x[i] if wanted.size == 0 or wanted[i] else x.dtype.type(0)
        nan |= value != value
        plus, minus = plus | (value == np.inf), minus | (value == -np.inf)
        clean[i] = value if value - value == 0 else x.dtype.type(0)
    return nan * HAS_NAN | plus * HAS_PLUS_INFINITY | minus * HAS_MINUS_INFINITY


@compiled
def _of_floats(
    values: np.ndarray, keep: np.ndarray, special: np.ndarray, sums: Stored, squares: Stored | None
) -> Stored:
    total, squared = new_accumulator(), new_accumulator()
    pool = square_pool = sums[1]
    if squares is not None:
        square_pool = squares[1]
    scratch, clean = peel.new_scratch(), np.empty(BLOCK, values.dtype)
    not_finite = peel.not_finite(values)
    before, dirty = not_finite // 2, keep.shape[1] > 0
    for row in range(len(values)):
        for start in range(0, values.shape[1], BLOCK):
            x, added, high, low = values[row, start : start + BLOCK], False, 0, 0
            if not dirty:
                high, low, added = peel.add_as_before(total, x, before)
            if dirty or high == not_finite:
                flags = _copy_finite(x, keep[row, start : start + BLOCK], clean)
                special[row] |= flags
                dirty = keep.shape[1] > 0 or flags != 0  # and so, most likely, is the next block
                x = as_input(clean[: x.size])
                high, low, added = peel.add_as_before(total, x, before)
            if low <= high and not added:
                peel.add_block(total, x, high, low, scratch)
                before = high
            if squares is not None and low <= high:
                peel.add_block_squares(squared, x, high, low, scratch)
        pool = store(total, sums[0], pool, row)
        if squares is not None:
            square_pool = store(squared, squares[0], square_pool, row)
    return pool, square_pool


@borrowing
def _add_integers(limbs: np.ndarray, x: Any, wanted: np.ndarray) -> None:
    """In 32-bit halves, whose sums cannot overflow."""
    low = high = np.int64(0)
    for i in range(x.size):
        value = x[i] if wanted.size == 0 or wanted[i] else x.dtype.type(0)
        low += np.int64(value) & DIGIT
        high += np.int64(value >> np.uint8(32))
    deposit(limbs, low, np.int64(0))
    deposit(limbs, high, np.int64(32))


@borrowing
def _add_integer_squares(limbs: np.ndarray, x: Any, wanted: np.ndarray) -> None:
    first = second = third = fourth = np.uint64(0)
    for i in range(x.size):
        value = x[i] if wanted.size == 0 or wanted[i] else x.dtype.type(0)
        size = np.uint64(0) - np.uint64(np.int64(value)) if value < 0 else np.uint64(value)
        low, high = size & _LOW, size >> _HALF
        lower, cross, upper = low * low, low * high, high * high
        first += lower & _LOW
        second += (lower >> _HALF) + (cross & _LOW) + (cross & _LOW)
        third += (upper & _LOW) + (cross >> _HALF) + (cross >> _HALF)
        fourth += upper >> _HALF
    for k, amount in enumerate((first, second, third, fourth)):
        deposit(limbs, np.int64(amount), 32 * k)


@compiled
def _of_integers(
    values: np.ndarray, keep: np.ndarray, sums: Stored, squares: Stored | None
) -> Stored:
    limbs, pool, square_pool = new_accumulator(), sums[1], sums[1]
    if squares is not None:
        square_pool = squares[1]
    # A box's rows are far shorter than the 2**29 that would overflow.
    for row in range(len(values)):
        _add_integers(limbs, values[row], keep[row])
        pool = store(limbs, sums[0], pool, row)
        if squares is not None:
            _add_integer_squares(limbs, values[row], keep[row])
            square_pool = store(limbs, squares[0], square_pool, row)
    return pool, square_pool

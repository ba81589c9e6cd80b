"""Signed numbers of any length, for the few exact steps between the sums and the rounding.

A Big is (start, size, base, sign): sign times the sum of arena[start + k] * 2**(32 * (base + k)).
Its first and last digits are not zero. `arena[0]` is where the next one goes.
"""

import math
from typing import Any

import numpy as np

from mgreduce.arithmetic.accumulator import stored_span
from mgreduce.arithmetic.compiled import borrowing, inner
from mgreduce.arithmetic.grid import DIGIT, LIMBS, ORIGIN

Big = tuple[int, int, int, int]


@inner
def new_arena() -> np.ndarray:
    """Enough for the correlation of numbers that span the whole grid."""
    arena = np.empty(24 * LIMBS, np.int64)
    arena[0] = 1
    return arena


@borrowing
def _claim(arena: np.ndarray, size: int, base: int, sign: int, complement: bool) -> Big:
    """Make a Big of the digits just written, which may be in two's complement."""
    start = arena[0]
    arena[0] += size
    if complement and arena[start + size - 1] >> 31:
        sign, carry = -sign, 1
        for k in range(start, start + size):
            carry += arena[k] ^ DIGIT
            arena[k] = carry & DIGIT
            carry >>= 32
    while size and arena[start + size - 1] == 0:
        size -= 1
    while size and arena[start] == 0:
        start, size, base = start + 1, size - 1, base + 1
    return start, size, base, sign if size else 0


@borrowing
def from_stored(arena: np.ndarray, rows: np.ndarray, pool: np.ndarray, row: int) -> Big:
    first, size, offset = stored_span(rows, row)
    start = arena[0]
    for k in range(size):
        arena[start + k] = pool[offset + k] if offset else rows[row, 1 + k]
    return _claim(arena, size, first - ORIGIN, np.int64(1), np.bool_(True))


@borrowing
def from_limbs(arena: np.ndarray, limbs: np.ndarray, first: int, size: int, base: int) -> Big:
    """The sum of limbs[first + k] * 2**(32 * (base + k)), which need not have been carried."""
    start, carry = arena[0], 0
    for k in range(size + 2):
        carry += limbs[first + k] if k < size else 0
        arena[start + k] = carry & DIGIT
        carry >>= 32
    return _claim(arena, size + 2, base, np.int64(1), np.bool_(True))


@borrowing
def from_whole(arena: np.ndarray, amount: Any, exponent: int) -> Big:
    """amount * 2**exponent, for a uint64 amount."""
    start, shift = arena[0], exponent & 31
    upper = amount >> np.uint64(32 - shift)
    arena[start] = amount << np.uint64(shift) & np.uint64(DIGIT)
    arena[start + 1] = upper & np.uint64(DIGIT)
    arena[start + 2] = upper >> np.uint64(32)
    return _claim(arena, np.int64(3), exponent >> 5, np.int64(1), np.bool_(False))


@borrowing
def from_float(arena: np.ndarray, x: float) -> Big:
    fraction, exponent = math.frexp(abs(x))
    size = from_whole(arena, np.uint64(fraction * 2.0**53), exponent - 53)
    return negated(size) if x < 0 else size


@inner
def negated(x: Big) -> Big:
    return x[0], x[1], x[2], -x[3]


@inner
def end(x: Big) -> int:
    """The place just above the last digit."""
    return x[2] + x[1]


@borrowing
def digit_at(arena: np.ndarray, x: Big, place: int) -> int:
    return arena[x[0] + place - x[2]] if x[2] <= place < end(x) else 0


@borrowing
def add(arena: np.ndarray, a: Big, b: Big) -> Big:
    if a[1] == 0 or b[1] == 0:
        return a if a[1] else b
    start, base = arena[0], min(a[2], b[2])
    size = max(end(a), end(b)) + 1 - base
    carry = 0
    for k in range(size):
        carry += a[3] * digit_at(arena, a, base + k) + b[3] * digit_at(arena, b, base + k)
        arena[start + k] = carry & DIGIT
        carry >>= 32
    return _claim(arena, size, base, np.int64(1), np.bool_(True))


@borrowing
def multiply(arena: np.ndarray, a: Big, b: Big) -> Big:
    start = arena[0]
    for k in range(b[1]):
        arena[start + k] = 0
    for i in range(a[1]):
        factor, carry = np.uint64(arena[a[0] + i]), np.uint64(0)
        for k in range(b[1]):
            carry += factor * np.uint64(arena[b[0] + k]) + np.uint64(arena[start + i + k])
            arena[start + i + k] = carry & np.uint64(DIGIT)
            carry >>= np.uint64(32)
        arena[start + i + b[1]] = carry
    return _claim(arena, a[1] + b[1], a[2] + b[2], a[3] * b[3], np.bool_(False))


@borrowing
def divided(arena: np.ndarray, x: Big, divisor: int) -> Big:
    """x / divisor, for a divisor below 2**32, to at least 64 bits and then one that is set if any
    were left out. So it rounds to a float as the true quotient does."""
    start, rest, base = arena[0], np.uint64(0), end(x) - 5
    for k in range(4, 0, -1):
        rest = rest << np.uint64(32) | np.uint64(digit_at(arena, x, base + k))
        arena[start + k], rest = rest // np.uint64(divisor), rest % np.uint64(divisor)
    arena[start] = rest != 0 or x[1] > 4
    return _claim(arena, np.int64(5), base, x[3], np.bool_(False))

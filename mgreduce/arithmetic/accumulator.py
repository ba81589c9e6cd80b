"""One exact sum while it is being added to, and its stored form.

A sum is stored as a row of uint32: the index of its lowest nonzero limb, then its digits in two's
complement. Zero is a row of zeros. A sum too long for its row has SPILLED in place of the index,
then the index, its length, and the two halves of its offset in a pool of digits. `pool[0:2]` is
how much of the pool is used. `store` gives each value one form, which is called canonical.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import borrowing, inner
from mgreduce.arithmetic.grid import DIGIT, LIMBS, ORIGIN

SPILLED = DIGIT
POOL_HEADER = 2

# After the limbs and room for carries come the bounds of the limbs that were touched.
_FIRST, _END = LIMBS + 4, LIMBS + 5


@inner
def new_accumulator() -> np.ndarray:
    limbs = np.empty(_END + 1, np.int64)  # np.zeros is slower to compile
    for k in range(_END + 1):
        limbs[k] = 0
    limbs[_FIRST] = LIMBS
    return limbs


def new_pool() -> np.ndarray:
    return np.array([POOL_HEADER, 0], np.uint32)


@inner
def pool_used(pool: np.ndarray) -> int:
    return np.int64(pool[0]) | np.int64(pool[1]) << 32  # type: ignore[return-value]


@borrowing
def touch(limbs: np.ndarray, first: int, end: int) -> None:
    limbs[_FIRST] = min(limbs[_FIRST], first)
    limbs[_END] = max(limbs[_END], end)


@borrowing
def deposit(limbs: np.ndarray, amount: int, exponent: int) -> None:
    """Add amount * 2**exponent."""
    deposit_untracked(limbs, amount, exponent)
    touch(limbs, ORIGIN + (exponent >> 5), ORIGIN + (exponent >> 5) + 3)


@borrowing
def deposit_untracked(limbs: np.ndarray, amount: int, exponent: int) -> None:
    """As `deposit`, for a caller that will `touch` the three limbs."""
    first, shift = ORIGIN + (exponent >> 5), exponent & 31
    upper = amount >> (32 - shift)
    limbs[first] += (amount & DIGIT) << shift & DIGIT
    limbs[first + 1] += upper & DIGIT
    limbs[first + 2] += upper >> 32


@borrowing
def stored_span(rows: np.ndarray, row: int) -> tuple[Any, Any, Any]:
    """The limb at which a stored sum starts, its length, and its offset in the pool or else 0."""
    if rows[row, 0] != SPILLED:
        return np.int64(rows[row, 0]), rows.shape[1] - 1, np.int64(0)
    offset = np.int64(rows[row, 3]) | np.int64(rows[row, 4]) << 32
    return np.int64(rows[row, 1]), np.int64(rows[row, 2]), offset


@borrowing
def add_stored(limbs: np.ndarray, rows: np.ndarray, pool: np.ndarray, row: int) -> None:
    first, size, offset = stored_span(rows, row)
    digits = pool[offset : offset + size] if offset else rows[row, 1:]
    sign = DIGIT if digits[-1] >> 31 else 0
    while size and digits[size - 1] == sign:
        size -= 1
    if size or sign:
        for k in range(size):
            limbs[first + k] += digits[k]
        limbs[first + size] -= sign & 1
        touch(limbs, first, first + size + 1)


@borrowing
def add_within_window(rows: np.ndarray, row: int, source: np.ndarray, at: int, sums: Any) -> bool:
    """Add a source's row to one of `rows`, unless that takes a pool. `sums` is scratch memory."""
    size, ours, theirs = rows.shape[1] - 1, np.int64(rows[row, 0]), np.int64(source[at, 0])
    if ours == SPILLED or theirs == SPILLED:
        return False
    # A row of zeros takes the other's start.
    ours = ours if ours or _has_digits(rows, row) else theirs
    theirs = theirs if theirs or _has_digits(source, at) else ours
    first, end, carry = min(ours, theirs), size + abs(ours - theirs) + 1, 0
    if end > 2 * size:
        return False
    for k in range(end):
        carry += _digit(rows, row, k + first - ours) + _digit(source, at, k + first - theirs)
        sums[k] = carry & DIGIT
        carry >>= 32
        if k >= size and sums[k] != (sums[size - 1] >> 31) * DIGIT:
            return False
    rows[row, 0] = first
    for k in range(size):
        rows[row, 1 + k] = sums[k]
    return True


@borrowing
def _has_digits(rows: np.ndarray, row: int) -> bool:
    found = np.int64(0)
    for k in range(1, rows.shape[1]):
        found |= np.int64(rows[row, k])
    return found != 0


@borrowing
def _digit(rows: np.ndarray, row: int, k: int) -> Any:
    """The last one carries the sign."""
    last = rows.shape[1] - 2
    if k < 0 or k > last:
        return np.int64(0)
    return np.int64(np.int32(rows[row, 1 + k])) if k == last else np.int64(rows[row, 1 + k])


@inner
def store(limbs: np.ndarray, rows: np.ndarray, pool: np.ndarray, row: int) -> np.ndarray:
    """Carry the sum into `rows[row]`, which is zero, and clear it. Returns the new pool."""
    first, end, touched = _store_if_short(limbs, rows, row)
    if end:
        pool = _spill(limbs, first, end - first, rows, row, pool)
        for k in range(first, touched):
            limbs[k] = 0
    return pool


@borrowing
def _store_if_short(limbs: np.ndarray, rows: np.ndarray, row: int) -> tuple[int, int, int]:
    """Returns zeros, or else the bounds of the carried digits and the end of the limbs in use."""
    first, touched = limbs[_FIRST], limbs[_END] + 2
    limbs[_FIRST], limbs[_END] = LIMBS, 0
    carry = 0
    for k in range(first, touched):
        carry += limbs[k]
        limbs[k] = carry & DIGIT
        carry >>= 32
    while first < touched and limbs[first] == 0:
        first += 1
    if first >= touched:
        return 0, 0, 0

    sign, end = carry & DIGIT, touched
    while end - first > 1 and limbs[end - 1] == sign and limbs[end - 2] >> 31 == sign & 1:
        end -= 1
    if end - first >= rows.shape[1]:
        return first, end, touched
    rows[row, 0] = first
    for k in range(rows.shape[1] - 1):
        rows[row, 1 + k] = limbs[first + k] if first + k < end else sign
    for k in range(first, touched):
        limbs[k] = 0
    return 0, 0, 0


@inner
def _spill(
    limbs: np.ndarray, first: int, size: int, rows: np.ndarray, row: int, pool: np.ndarray
) -> np.ndarray:
    offset = pool_used(pool)
    used = offset + size
    if used > pool.size:
        grown = np.empty(2 * used, np.uint32)
        for k in range(offset):
            grown[k] = pool[k]
        pool = grown
    for k in range(size):
        pool[offset + k] = limbs[first + k]
    pool[0], pool[1] = used & DIGIT, used >> 32
    rows[row, 0], rows[row, 1], rows[row, 2] = SPILLED, first, size
    rows[row, 3], rows[row, 4] = offset & DIGIT, offset >> 32
    return pool

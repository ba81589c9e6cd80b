"""The best elements on the CPU: a limit for each row, the few elements within it, and their sort.

The least keys of some groups of a row's elements are keys of the row. So the k-th of those is no
less than the row's k-th, and seldom much more. NumPy's vectorised partition finds it.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import bit_length, compiled, inlined
from mgreduce.backends.arrays import to_host
from mgreduce.backends.best import ABSENT, Best
from mgreduce.backends.cpu.rows import as_rows
from mgreduce.backends.piece import Piece
from mgreduce.operators.keys import Order, carrier

STRETCH = (
    32  # elements that SIMD takes at a time. NumPy sorts so few as fast as it partitions them.
)
GROUPS_EACH = 4  # for each wanted element, of which about a seventh too many are then gathered
MOST_GROUPS = 1024  # unless `k` needs more


def select(piece: Piece, order: Order, k: int, indexed: bool) -> Best:
    """Of a piece that fits the cache."""
    carried = piece._replace(data=to_host(piece.data).view(carrier(piece.data.dtype)))
    (values,), keep, *_ = as_rows(carried, skipna=False, indexed=True)
    (rows, length), worst = values.shape, order.dtype.type(256**piece.data.itemsize - 1)
    k = min(k, length)

    def least_keys(groups: int) -> np.ndarray:
        """The first `k` of each row are the least, and the greatest of those is the last."""
        keys = np.empty((rows, groups), order.dtype)
        _write_least_keys(values, order, keys)
        if keep.size:
            keys |= worst * ~keep
        if groups <= max(STRETCH, k):
            keys.sort(axis=1)
        else:
            keys.partition(k - 1, axis=1)
        return keys[:, :k]

    def within(limits: np.ndarray, room: int) -> Best | None:
        keys = np.empty((rows, min(room, length)), order.dtype)
        indices, sizes = np.empty(keys.shape, np.int64), np.empty(rows, np.int64)
        if not _gather(
            values, keep, order, limits.copy(), k, piece.origin[0], keys, indices, sizes
        ):
            return None
        best = _sorted(keys, indices, sizes, k, worst)
        return best if indexed else Best(best.keys, None)

    groups = max(GROUPS_EACH * k, STRETCH, min(length // STRETCH**2 * STRETCH, MOST_GROUPS))
    is_long = length >= (2 if indexed else 8) * groups and not keep.size
    if is_long and (best := within(least_keys(groups)[:, -1], groups)):
        return best
    if not indexed:
        keys = least_keys(length)
        return Best(keys.copy() if length <= max(STRETCH, k) else np.sort(keys, axis=1), None)
    # Fewer than k lie below the true limit, and no more than k at it are taken.
    best = within(least_keys(length)[:, -1] if k < length else np.full(rows, worst), 2 * k)
    if best is None:
        raise RuntimeError("the input changed while its greatest or least elements were found")
    return best


def _sorted(keys: np.ndarray, indices: np.ndarray, sizes: np.ndarray, k: int, worst: Any) -> Best:
    """The best `k` of the first `sizes` in each row, which are in the order of their indices.

    NumPy vectorises no stable sort, so each key is sorted with its place in its low bits.
    """
    packed, shape = np.empty((len(keys), max(sizes.max(), 1)), np.uint64), (len(keys), k)
    best = Best(np.full(shape, worst), np.full(shape, ABSENT))
    _pack(keys, sizes, packed)
    packed.sort(axis=1)
    wrong = np.zeros(len(keys), bool)
    _unpack(packed, keys, indices, sizes, *best, wrong)
    if wrong.any():  # Two keys differed only in bits that had to make room.
        real = np.arange(packed.shape[1]) < sizes[wrong, None]
        own = np.where(real, keys[wrong, : packed.shape[1]], worst)
        packed[wrong] = own.argsort(axis=1, kind="stable")
        _unpack(packed, keys, indices, sizes, *best, wrong)
    return best


def merge(left: Best, right: Best, element: np.dtype, k: int) -> Best:
    """The best `k` of each row of both."""
    shape = len(left.keys), min(k, left.keys.shape[1] + right.keys.shape[1])
    indices = None if left.indices is None else np.empty(shape, np.int64)
    merged, none = Best(np.empty(shape, left.keys.dtype), indices), np.empty((0, 0), np.uint64)
    arrays: list[np.ndarray] = []
    for keys, own in (left, right, merged):
        arrays += keys, none if own is None else own.view(np.uint64)  # so that ABSENT is last
    _merge(*arrays)
    return merged


@inlined
def _key(value: Any, order: Order, word: Any) -> Any:
    key = word(word(value) ^ (order.flip_negative if value < 0 else order.flip_positive))
    key = order.zero_as if key == order.zero else key
    return word(min(word(key - order.least), order.top) ^ order.flip)


@compiled
def _write_least_keys(values: np.ndarray, order: Order, into: np.ndarray) -> None:
    """Element `at` is of group `at % groups`, so that sorted data too spreads its best ones."""
    word, (rows, length), groups = into.dtype.type, values.shape, into.shape[1]
    if groups == length:  # as one row, since short ones would not be vectorised
        values, into = values.reshape(1, -1), into.reshape(1, -1)
        rows, length, groups = 1, values.size, values.size
    for row in range(rows):
        for at in range(groups):
            into[row, at] = _key(values[row, at], order, word)
        for start in range(groups, length, groups):
            for at in range(min(groups, length - start)):
                key = _key(values[row, np.uint64(start + at)], order, word)
                into[row, at] = min(into[row, at], key)


@compiled
def _gather(
    values: np.ndarray,
    keep: np.ndarray,
    order: Order,
    limits: np.ndarray,
    k: int,
    origin: int,
    keys: np.ndarray,
    indices: np.ndarray,
    sizes: np.ndarray,
) -> bool:
    """Each row's keys below its limit, and those at it until there are `k`. False if too many."""
    word, keep_all, (rows, length) = keys.dtype.type, keep.size == 0, values.shape
    for row in range(rows):
        limit, size = limits[row], 0
        for start in range(0, length, STRETCH):
            if size >= k and limit == 0:
                break
            bound, near = word(limit - word(size >= k)), word(0)
            for step in range(min(STRETCH, length - start)):
                key = _key(values[row, np.uint64(start + step)], order, word)
                near = word(near | word(word(key <= bound) << word(step)))
            left = np.int64(near)
            while left:
                at, left = np.uint64(start + bit_length(left & -left) - 1), left & (left - 1)
                key = _key(values[row, at], order, word)
                if ((size < k) | (key < limit)) and (keep_all or keep[row, at]):
                    if size == keys.shape[1]:
                        return False
                    keys[row, size], indices[row, size] = key, origin + np.int64(at)
                    size += 1
        sizes[row] = size
    return True


@compiled
def _pack(keys: np.ndarray, sizes: np.ndarray, packed: np.ndarray) -> None:
    bits = bit_length(packed.shape[1])
    for row in range(len(keys)):
        least = greatest = keys[row, 0]
        for at in range(sizes[row]):
            least, greatest = min(least, keys[row, at]), max(greatest, keys[row, at])
        lost = np.uint64(bit_length(np.int64(np.uint64(greatest - least) >> np.uint64(64 - bits))))
        for at in range(packed.shape[1]):
            word = np.uint64(keys[row, at] - least) >> lost << np.uint64(bits) | np.uint64(at)
            packed[row, at] = word if at < sizes[row] else ~np.uint64(0)


@compiled
def _unpack(
    packed: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
    sizes: np.ndarray,
    best_keys: np.ndarray,
    best_indices: np.ndarray,
    wrong: np.ndarray,
) -> None:
    """Also marks the rows whose whole keys are out of order."""
    mask = np.uint64((1 << bit_length(packed.shape[1])) - 1)
    for row in range(len(keys)):
        for at in range(min(sizes[row], best_keys.shape[1])):
            place = packed[row, at] & mask
            best_keys[row, at], best_indices[row, at] = keys[row, place], indices[row, place]
        if keys.itemsize == 8 or mask >> np.uint64(32):
            for at in range(1, sizes[row]):
                if keys[row, packed[row, at] & mask] < keys[row, packed[row, at - 1] & mask]:
                    wrong[row] = True


@compiled
def _merge(
    left: np.ndarray,
    left_indices: np.ndarray,
    right: np.ndarray,
    right_indices: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
) -> None:
    indexed = indices.size > 0
    for row in range(len(keys)):
        a = b = 0
        for at in range(keys.shape[1]):
            if a == left.shape[1] or b == right.shape[1]:
                from_left = b == right.shape[1]
            elif indexed and left[row, a] == right[row, b]:
                from_left = left_indices[row, a] < right_indices[row, b]
            else:
                from_left = left[row, a] < right[row, b]
            keys[row, at] = left[row, a] if from_left else right[row, b]
            if indexed:
                indices[row, at] = left_indices[row, a] if from_left else right_indices[row, b]
            a, b = a + from_left, b + (not from_left)

"""Quantiles on the CPU: short outputs are sorted, a box at a time, and long ones are counted."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import bit_length, compiled, inner
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.backend import COPIED_BYTES, IN_PLACE_BYTES
from mgreduce.backends.cpu.rows import as_rows, is_ready, ready
from mgreduce.backends.cpu.threads import summed_in_threads
from mgreduce.backends.labels import codes_within
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.keys import Keys, carrier, keys_of
from mgreduce.operators.quantiles import Found, Quantiles
from mgreduce.operators.radix import Buckets

SORTED_ELEMENTS = 1 << 18  # in a box
SORTED_RESULTS = 1 << 14  # likewise; each has a dozen temporary words
# Adjacent outputs that a box must hold, or it would waste most of each cache line.
LEAST_COLUMNS = 8
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def sorted_outputs(piece: Piece, quantiles: Quantiles) -> int:
    """How many outputs `select` may take at a time, or 0 if they are too long for it."""
    fitting = SORTED_ELEMENTS // piece.elements
    if fitting < LEAST_COLUMNS and not piece.reduces_fastest_axis:
        return 0
    return min(fitting, max(SORTED_RESULTS // quantiles.q.size, 1))


def select(piece: Piece, quantiles: Quantiles) -> Found:
    """NumPy's vectorised sort of the keys beats a compiled selection, even for one quantile."""
    values, keep = _rows(piece)
    keys = np.empty(values.shape, f"u{values.itemsize}")
    counts = _write_keys(values, keep, keys_of(quantiles.request.element), keys)
    keys.sort(axis=1)
    ranks, weights = quantiles.locate(counts)
    chosen = keys.take(ranks + np.arange(0, keys.size, values.shape[1]))
    return quantiles.finish(chosen, weights, counts, _present(values, keep))


def count(
    piece: Piece, element: np.dtype, buckets: Buckets, counts: np.ndarray, threads: int
) -> None:
    """Add to the counts: how many each output has unmasked, and then the bins."""
    in_place = piece.is_plain and is_ready(_as_carried(piece), False)
    limit = (IN_PLACE_BYTES if in_place else COPIED_BYTES) // max(element.itemsize, 4)

    def add(box: Piece, outputs: np.ndarray, table: np.ndarray) -> None:
        values, keep = _rows(box)
        bins = table[len(buckets.bounds) - 1 :].reshape(-1, 1 << buckets.digit)
        _count_digits(values, keep, keys_of(element), outputs, buckets, bins)
        table[outputs] += _present(values, keep)

    _add_boxes(add, piece, limit, counts, threads)


def count_groups(
    piece: Piece, element: np.dtype, keys: range, buckets: Buckets, counts: np.ndarray, threads: int
) -> None:
    """As `count`, for each output's labels that equal each key.

    The counts are of each such row's missing elements, then of its masked ones, and then the bins.
    """

    def add(box: Piece, outputs: np.ndarray, table: np.ndarray) -> None:
        codes = ready(codes_within(to_host(box.labels), keys), np.dtype(np.int64))
        _count_groups(*_rows(box), keys_of(element), codes, len(keys), outputs, buckets, table)

    _add_boxes(add, piece, COPIED_BYTES // 8, counts, threads)


def _add_boxes(
    add_box: Callable[..., None], piece: Piece, limit: int, counts: np.ndarray, threads: int
) -> None:
    """Call `add_box` with each box, the numbers of its outputs, and its thread's counts."""
    places = np.arange(math.prod(piece.output_shape)).reshape(piece.output_shape)

    def add(box: Box, table: np.ndarray) -> None:
        outputs = np.ravel(places[tuple(box[axis] for axis in piece.kept_axes)])
        add_box(piece.cut(box), outputs, table)

    boxes = list(piece.boxes(tuple(range(piece.data.ndim)), limit))
    for table in summed_in_threads(add, boxes, counts.shape, threads):
        counts += table


def _as_carried(piece: Piece) -> Piece:
    return piece._replace(data=to_host(piece.data).view(carrier(piece.data.dtype)))


def _rows(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    rows = as_rows(_as_carried(piece.gathered()), skipna=False, indexed=False)
    return rows.parts[0], rows.keep


def _present(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return keep.sum(axis=1) if keep.size else np.full(len(values), values.shape[1])


@inner
def _key(value: Any, keys: Keys) -> Any:
    return np.uint64(np.int64(value)) ^ (keys.flip_negative if value < 0 else keys.flip_positive)


@compiled
def _write_keys(values: np.ndarray, keep: np.ndarray, keys: Keys, into: np.ndarray) -> np.ndarray:
    """Returns how many count in each row. The others get keys that sort last."""
    counts = np.empty(len(values), np.int64)
    keep_all = keep.size == 0
    for row in range(len(values)):
        total = 0
        for at in range(values.shape[1]):
            key = _key(values[row, at], keys)
            counted = (keys.least <= key) & (key <= keys.greatest) & (keep_all or keep[row, at])
            into[row, at] = key if counted else keys.greatest
            total += counted
        counts[row] = total
    return counts


@compiled
def _count_digits(
    values: np.ndarray,
    keep: np.ndarray,
    keys: Keys,
    outputs: np.ndarray,
    buckets: Buckets,
    bins: np.ndarray,
) -> None:
    starts, bounds, shift, digit = buckets
    keep_all, down = keep.size == 0, np.uint64(shift)
    within = ~np.uint64(0) >> np.uint64(64 - shift - digit)
    for row, output in enumerate(outputs):
        first, end = bounds[output], bounds[output + 1]
        least = max(starts[first], keys.least)
        greatest = min(starts[end - 1] + within, keys.greatest)
        if greatest < least:  # the bucket of an output that had no elements
            continue
        table, spare = _hash_table(starts, first, end)
        for at in range(values.shape[1]):
            key = _key(values[row, at], keys)
            if key - least > greatest - least or not (keep_all or keep[row, at]):
                continue
            bucket = first
            if end - first > 1:
                cell = (key & ~within) * _SCATTER >> spare
                while table[cell] >= 0 and starts[np.uint64(table[cell])] != key & ~within:
                    cell += np.uint64(1)
                bucket = table[cell]
            if bucket >= 0:
                bins[np.uint64(bucket), (key & within) >> down] += 1


@compiled
def _count_groups(
    values: np.ndarray,
    keep: np.ndarray,
    keys: Keys,
    codes: np.ndarray,
    groups: int,
    outputs: np.ndarray,
    buckets: Buckets,
    counts: np.ndarray,
) -> None:
    starts, bounds, shift, digit = buckets
    keep_all, down, rows = keep.size == 0, np.uint64(shift), len(bounds) - 1
    within = ~np.uint64(0) >> np.uint64(64 - shift - digit)
    for line, output in enumerate(outputs):
        for at in range(values.shape[1]):
            if np.uint64(codes[at]) >= np.uint64(groups):
                continue
            row, key = output * groups + codes[at], _key(values[line, at], keys)
            if not (keep_all or keep[line, at]):
                counts[rows + row] += 1
            elif key - keys.least > keys.greatest - keys.least:
                counts[row] += 1
            else:
                bucket = bounds[np.uint64(row)]
                left = bounds[np.uint64(row + 1)] - bucket
                while left > 1:
                    bucket += (left >> 1) * (starts[np.uint64(bucket + (left >> 1))] <= key)
                    left -= left >> 1
                if key & ~within == starts[np.uint64(bucket)]:
                    counts[np.uint64(2 * rows + (bucket << digit)) + ((key & within) >> down)] += 1


@inner
def _hash_table(starts: np.ndarray, first: int, end: int) -> tuple[np.ndarray, Any]:
    """Buckets by their starts, with -1 in free cells; and the bits that the hash drops.

    It is sparse, since most keys are in no bucket and should learn that at the first cell.
    """
    bits = bit_length(end - first) + 4
    table, spare = np.full((1 << bits) + end - first, -1, np.int32), np.uint64(64 - bits)
    for bucket in range(first, end):
        cell = starts[bucket] * _SCATTER >> spare
        while table[cell] >= 0:
            cell += np.uint64(1)
        table[cell] = bucket
    return table, spare

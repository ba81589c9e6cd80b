"""Quantiles on the CPU: short outputs are sorted, a box at a time, and long ones are counted."""

import math
from typing import Any

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.backend import COPIED_BYTES, IN_PLACE_BYTES
from mgreduce.backends.cpu.rows import as_rows, is_ready
from mgreduce.backends.cpu.threads import summed_in_threads
from mgreduce.backends.piece import Box, Piece
from mgreduce.exact.compiled import bit_length, compiled, inner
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
    chosen = keys.take(ranks + np.arange(0, keys.size, piece.elements))
    return quantiles.finish(chosen, weights, counts, _present(values, keep))


def count(
    piece: Piece, element: np.dtype, buckets: Buckets, counts: np.ndarray, threads: int
) -> None:
    """Add to the counts: how many each output has unmasked, and then the bins."""
    places = np.arange(math.prod(piece.output_shape)).reshape(piece.output_shape)
    in_place = piece.is_plain and is_ready(_as_carried(piece), False)
    limit = (IN_PLACE_BYTES if in_place else COPIED_BYTES) // max(element.itemsize, 4)

    def add(box: Box, table: np.ndarray) -> None:
        outputs = np.ravel(places[tuple(box[axis] for axis in piece.kept_axes)])
        values, keep = _rows(piece.cut(box))
        bins = table[places.size :].reshape(-1, 1 << buckets.digit)
        _count_digits(values, keep, keys_of(element), outputs, buckets, bins)
        table[outputs] += _present(values, keep)

    boxes = list(piece.boxes(tuple(range(piece.data.ndim)), limit))
    for table in summed_in_threads(add, boxes, counts.shape, threads):
        counts += table


def _as_carried(piece: Piece) -> Piece:
    return piece._replace(data=to_host(piece.data).view(carrier(piece.data.dtype)))


def _rows(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    rows = as_rows(_as_carried(piece), skipna=False, indexed=False)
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

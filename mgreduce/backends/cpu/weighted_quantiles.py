"""One pass of a weighted selection on the CPU, as kernels/quantiles/weigh.cu."""

import math
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.backend import COPIED_BYTES
from mgreduce.backends.cpu.rows import as_rows, ready
from mgreduce.backends.cpu.threads import summed_in_threads
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.keys import Keys, carrier, keys_of
from mgreduce.operators.radix import Buckets
from mgreduce.operators.request import Request
from mgreduce.operators.weighted_quantiles import Scale


def weigh(
    piece: Piece, request: Request, scale: Scale, buckets: Buckets, sums: np.ndarray, threads: int
) -> None:
    """Add to the sums: how many of each output's elements have weight, and then the bins' limbs."""
    places, keys = np.arange(math.prod(piece.output_shape)), keys_of(request.element)
    every = 256**piece.weights.itemsize - 1
    bounds = np.array([every, scale.least, scale.greatest], np.uint64)

    def add(box: Box, table: np.ndarray) -> None:
        outputs = places.reshape(piece.output_shape)[tuple(box[a] for a in piece.kept_axes)]
        cut = piece.cut(box).mapped(lambda array: to_host(array).view(carrier(array.dtype)))
        (values,), keep, _, (weights,) = as_rows(cut, skipna=False, indexed=False)
        values, weights = (ready(a, np.dtype(np.int64)) for a in (values, weights))  # one loop
        bins = table[places.size :].reshape(-1, 1 << buckets.digit, scale.limbs)
        how = keys, bounds, scale.fraction_bits, scale.lowest
        _weigh_digits(values, weights, keep, *how, np.ravel(outputs), buckets, table, bins)

    boxes = list(piece.boxes(tuple(range(piece.data.ndim)), COPIED_BYTES // 4))
    for table in summed_in_threads(add, boxes, sums.shape, threads):
        sums += table


@compiled
def _weigh_digits(
    values: np.ndarray,
    weights: np.ndarray,
    keep: np.ndarray,
    keys: Keys,
    weight_bounds: np.ndarray,
    fraction_bits: int,
    lowest: int,
    outputs: np.ndarray,
    buckets: Buckets,
    met: np.ndarray,
    bins: np.ndarray,
) -> None:
    starts, bounds, shift, digit = buckets
    every, least, greatest = weight_bounds[0], weight_bounds[1], weight_bounds[2]
    keep_all, within = keep.size == 0, ~np.uint64(0) >> np.uint64(64 - shift - digit)
    for row in range(len(outputs)):
        first, end, count = bounds[outputs[row]], bounds[outputs[row] + 1], 0
        for at in range(values.shape[1]):
            value, bits = values[row, at], np.uint64(weights[row, at]) & every
            key: Any = np.uint64(value) ^ (keys.flip_negative if value < 0 else keys.flip_positive)
            counts = (least <= bits) & (bits <= greatest) & (keep_all or keep[row, at])
            if not counts & (keys.least <= key) & (key <= keys.greatest):
                continue
            count += 1
            bucket, left = first, end - first
            while left > 1:
                bucket += left // 2 * (starts[np.uint64(bucket + left // 2)] <= key)
                left -= left // 2
            offset = key - starts[bucket]
            if offset > within:
                continue
            exponent = max(int(np.int64(bits >> np.uint64(fraction_bits))), 1) - 1
            size = bits - np.uint64(exponent << fraction_bits)
            slot, (limb, up) = offset >> np.uint64(shift), divmod(exponent - lowest, 32)
            rest = np.int64(size >> np.uint64(32 - up))
            bins[bucket, slot, limb] += np.int64(size << np.uint64(up)) & 0xFFFFFFFF
            bins[bucket, slot, limb + 1] += rest & 0xFFFFFFFF
            if rest >> 32:
                bins[bucket, slot, limb + 2] += rest >> 32
        met[outputs[row]] += count

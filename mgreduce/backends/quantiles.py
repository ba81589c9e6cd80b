"""Choose a back end and an algorithm, and take a piece to its quantiles or to a histogram."""

import functools
import math
import operator
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cpu import quantiles as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import quantiles as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.reductions import radix
from mgreduce.reductions.finalize import FLOATING_POINT
from mgreduce.reductions.partial import Shape
from mgreduce.reductions.quantiles import Found, Quantiles
from mgreduce.reductions.radix import Buckets, Histogram, Search

# Long outputs that share their passes. Fewer get wider digits, but columns share cache lines.
ROWS_TOGETHER, COLUMNS_TOGETHER = 4, 64
ELEMENTS_FOR_A_BIN = 8  # at least, or the histogram would cost more than the pass


@stage("reduce")
def reduce(piece: Piece, quantiles: Quantiles, settings: Settings) -> Any:
    """The values for a piece that has all of its outputs' elements, where its data is.

    The axes of `q` come first.
    """
    with runtime.device_of(piece.data, required=settings.device == "cuda"):
        found = _find(piece, quantiles, settings)
        return delivered(found, quantiles, piece.output_shape, piece.elements, on_gpu(piece.data))


@stage("partial")
def count(piece: Piece, quantiles: Quantiles, buckets: Buckets, settings: Settings) -> Histogram:
    with runtime.device_of(piece.data, required=settings.device == "cuda"):
        if not piece.data.size:
            return Histogram.empty(buckets, piece.output_shape, piece.elements)
        if settings.uses_gpu(on_gpu(piece.data)):
            return cuda.count(piece, quantiles.request.element, buckets)
        return cpu.count(piece, quantiles.request.element, buckets, settings.threads)


def most_bins(outputs: int, resident: bool, settings: Settings) -> int:
    """For one pass. More bins save passes, but not readings of data that is `resident` on a GPU."""
    if resident and settings.device != "cpu":
        return min(radix.MOST_BINS, cuda.WINDOW * outputs)
    return radix.MOST_BINS


def delivered(
    found: Found, quantiles: Quantiles, shape: Shape, elements: int, like_gpu: bool
) -> Any:
    """The values for outputs of this shape, after any warning or error."""
    quantiles.report(found.status & ~FLOATING_POINT if like_gpu else found.status, elements)
    values = found.values
    if like_gpu:
        values = runtime.current().upload(values)
    elif quantiles.request.masked:
        values = np.ma.MaskedArray(values, np.broadcast_to(found.empty, values.shape).copy())
    return values.reshape(quantiles.q.shape + shape)


def _find(piece: Piece, quantiles: Quantiles, settings: Settings) -> Found:
    shape, use_gpu = piece.output_shape, settings.uses_gpu(on_gpu(piece.data))
    if not piece.data.size or not quantiles.q.size:
        counts = np.full(math.prod(shape), piece.elements)
        ranks, weights = quantiles.locate(counts)
        return quantiles.finish(np.zeros(ranks.shape, np.uint64), weights, counts, counts)

    limit = (cuda.selected_outputs if use_gpu else cpu.sorted_outputs)(piece, quantiles)
    if limit:
        select = cuda.select if use_gpu else cpu.select
        return _by_boxes(piece, quantiles, limit, select, 1 if use_gpu else settings.threads)
    rows = piece.reduces_fastest_axis and not use_gpu
    limit = ROWS_TOGETHER if rows else COLUMNS_TOGETHER
    # Threads take a box each if there are enough, and otherwise share each box.
    outer = settings.threads if math.prod(shape) >= limit * settings.threads and not use_gpu else 1
    inner = settings._replace(threads=settings.threads // outer)
    return _by_boxes(piece, quantiles, limit, functools.partial(_by_passes, settings=inner), outer)


def _by_boxes(piece: Piece, quantiles: Quantiles, limit: int, find: Any, threads: int) -> Found:
    """What `find(piece, quantiles)` gives, taking up to `limit` outputs at a time."""
    shape, size = piece.output_shape, quantiles.q.size
    if math.prod(shape) <= limit:
        return find(piece, quantiles)
    values = np.empty((size, *shape), quantiles.dtype)
    empty = np.empty(shape, bool) if quantiles.request.masked else None

    def write(box: Box) -> int:
        cut, place = piece.cut(box), tuple(box[axis] for axis in piece.kept_axes)
        found = find(cut, quantiles)
        values[:, *place] = found.values.reshape(size, *cut.output_shape)
        if empty is not None:
            empty[place] = found.empty.reshape(cut.output_shape)
        return found.status

    flags = in_threads(write, list(piece.boxes(piece.kept_axes, limit)), threads)
    status = functools.reduce(operator.or_, flags)
    return Found(values.reshape(size, -1), None if empty is None else empty.ravel(), status)


def _by_passes(piece: Piece, quantiles: Quantiles, settings: Settings) -> Found:
    outputs, bits = math.prod(piece.output_shape), 8 * piece.data.itemsize
    bins = most_bins(outputs, on_gpu(piece.data), settings)
    bins = min(bins, piece.data.size // ELEMENTS_FOR_A_BIN)
    buckets = radix.first_buckets(outputs, bits, radix.digit_for(bits, outputs, bins))
    search = Search.begin(quantiles, count(piece, quantiles, buckets, settings))
    while search.bits:
        buckets = search.buckets(radix.digit_for(search.bits, len(search.starts), bins))
        search = search.narrowed(count(piece, quantiles, buckets, settings))
    return search.finish(quantiles)

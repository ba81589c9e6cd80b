"""A piece to a histogram's totals, on either back end."""

import functools
import math
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu, without_repeats
from mgreduce.backends.bins import Bins, bins_of
from mgreduce.backends.cpu import histogram as cpu
from mgreduce.backends.cuda import histogram as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.piece import Piece
from mgreduce.exact.sums import ExactSums
from mgreduce.reductions.dtypes import kind_of, parts_of
from mgreduce.reductions.edges import Edges
from mgreduce.reductions.histogram import WHOLE_NUMBERS, Totals, Window, sums_of
from mgreduce.reductions.operator import State
from mgreduce.reductions.request import Request

# An int64 digit takes 2**31 additions before it must carry.
MOST_WEIGHTS = 1 << 30


def histogram(
    piece: Piece, request: Request, edges: Edges, settings: Settings, *, density: bool
) -> Any:
    """Of a piece that is the whole array. The result is where its data is."""
    bins, resident = bins_of(request.element, edges), on_gpu(piece.data)
    if resident and settings.uses_gpu(resident) and request.weight is None and not density:
        return cuda.resident_counts(piece, request, bins)
    total = totals(piece, request, bins, settings)
    return runtime.placed(
        total.finish(edges.values, density=density, quiet=resident), like=piece.data
    )


def totals(piece: Piece, request: Request, bins: Bins, settings: Settings) -> Totals:
    """The piece reduces all of its axes."""
    use_gpu = settings.uses_gpu(on_gpu(piece.data))
    if use_gpu:
        runtime.current()  # raises if there is none, even where there is nothing to count
    if request.weight is not None:
        cut = map(piece.cut, piece.boxes(piece.axes, MOST_WEIGHTS))
        parts = (_weighed(each, request, bins, settings, use_gpu) for each in cut)
        return functools.reduce(Totals.merge, parts)
    counts = np.zeros(bins.total, np.intp)
    if piece.elements and bins.numbers:
        counts[bins.first : bins.numbers.stop] = (
            cuda.count(piece, request, bins)
            if use_gpu
            else cpu.count(piece, bins, settings.threads)
        )
    return Totals(None, (counts,), piece.elements)


def _weighed(
    piece: Piece, request: Request, bins: Bins, settings: Settings, use_gpu: bool
) -> Totals:
    """The data is read once for each run of bins whose rows fit the scratch memory."""
    assert request.weight is not None
    window = WHOLE_NUMBERS
    if piece.elements and kind_of(request.weight) in "fc":
        weights = Piece.of(without_repeats(piece.weights), piece.axes)
        if use_gpu and on_gpu(weights.data):
            window = Window.for_fields(*cuda.exponent_fields(weights, request.weight))
        else:
            window = Window.for_fields(*cpu.exponent_fields(weights, settings.threads))
    row = parts_of(request.weight), 1 + window.digits

    def sums(numbers: range) -> State:
        rows, some = np.zeros((len(numbers), *row), np.int64), bins.within(numbers)
        if piece.elements and some.numbers:
            target = rows[some.first - numbers.start : some.numbers.stop - numbers.start]
            if use_gpu:
                cuda.weigh(piece, request, some, window, target)
            else:
                cpu.weigh(piece, some, window, target, settings.threads)
        return sums_of(rows, window.low)

    # Half of the scratch memory is for the result, and half for at least one thread's own.
    runs = map(sums, bins.runs(cpu.SCRATCH_BYTES // (2 * 8 * math.prod(row))))
    special, *parts = zip(*runs, strict=True)
    state = (np.concatenate(special), *map(ExactSums.concatenate, parts))
    return Totals(request.weight, state, piece.elements)

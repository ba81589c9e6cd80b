"""Launching kernels/quantiles/weigh.cu."""

import math
import struct
from typing import Any

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant, layout_of
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.backends.cuda.views import views
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.keys import carrier, keys_of
from mgreduce.operators.radix import Buckets
from mgreduce.operators.request import Request
from mgreduce.operators.weighted_quantiles import Scale, Survey, bits_of_dtype

# A block sums this many bins in shared memory, for weights of up to 128 bits in their scale's
# units. Each further such window reads the data again.
BINS = 1 << 11
WINDOW = 5 * BINS  # words


def survey_of(piece: Piece, request: Request, threads: int) -> Survey:
    """On the host."""
    assert request.weight is not None
    gpu, (_, sign, infinity) = runtime.current(), bits_of_dtype(request.weight)
    signs = {"f": (sign, sign + 1, sign + infinity), "i": (0, sign, 2 * sign - 1)}
    packed = by_value(struct.pack("3Q", *signs.get(kind_of(request.weight), (0, 1, 0))))
    totals = gpu.zeros((math.prod(piece.output_shape), len(Survey._fields)), np.dtype(np.int64))
    arguments = packed, int(request.skipna), gpu.address(totals)
    _launch("survey_weights", piece, request, threads, 1, *arguments)
    present, counts, positive, not_below, greatest = to_host(totals).T
    return Survey(present, counts, positive, ~not_below.view(np.uint64), greatest.view(np.uint64))


def weigh(
    piece: Piece, request: Request, scale: Scale, buckets: Buckets, sums: Any, threads: int
) -> None:
    """Add to the sums: how many of each output's elements have weight, and then the bins' limbs."""
    gpu, (starts, bounds, shift, digit) = runtime.current(), buckets
    windows = -(-(int(np.diff(bounds).max()) << digit) // (WINDOW // scale.limbs))
    tables = gpu.upload(bounds), gpu.upload(starts.astype(f"u{max(request.element.itemsize, 4)}"))
    packed = by_value(struct.pack("2Q4i", *scale[:4], scale.limbs, 0))
    arguments = packed, *map(gpu.address, tables), shift, digit, gpu.address(sums)
    _launch("weigh_digits", piece, request, threads, windows, *arguments)


def _launch(
    name: str, piece: Piece, request: Request, threads: int, windows: int, *arguments: Any
) -> None:
    assert request.weight is not None
    gpu, element = runtime.current(), request.element
    keys = by_value(struct.pack("4Q", *keys_of(element)))
    for view in views(gpu, piece, Request(element, (), weight=request.weight), threads):
        variant = view.variant._replace(weight=carrier(request.weight))
        launch, resident = kernel(gpu, name, kernel_source, carrier(element), variant)
        layout = layout_of(view.geometry, BLOCK, True)
        shares = max(min(resident // (view.outputs * windows), layout.tiles // BLOCK), 1)
        source = view.input(layout, False), layout.struct, keys
        launch((view.outputs, shares, windows), (BLOCK,), (*source, *arguments))


def kernel_source(carried: np.dtype, variant: Variant) -> str:
    return source_of(carried, variant, '#include "quantiles/weigh.cu"', WINDOW=WINDOW)

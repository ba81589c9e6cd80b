"""Launching kernels/quantiles/weigh.cu."""

import struct
from typing import Any

import numpy as np

from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant, layout_of
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.backends.cuda.views import views
from mgreduce.backends.piece import Piece
from mgreduce.operators.keys import carrier, keys_of
from mgreduce.operators.radix import Buckets
from mgreduce.operators.request import Request
from mgreduce.operators.weighted_quantiles import Scale

# A block sums this many bins in shared memory, for weights of up to 128 bits in their scale's
# units. Each further such window reads the data again.
BINS = 1 << 11
WINDOW = 5 * BINS  # words


def weigh(
    piece: Piece, request: Request, scale: Scale, buckets: Buckets, sums: Any, threads: int
) -> None:
    """Add to the sums: how many of each output's elements have weight, and then the bins' limbs."""
    assert request.weight is not None
    gpu, (starts, bounds, shift, digit) = runtime.current(), buckets
    element, outputs = request.element, len(bounds) - 1
    windows = -(-(int(np.diff(bounds).max()) << digit) // (WINDOW // scale.limbs))
    tables = gpu.upload(bounds), gpu.upload(starts.astype(f"u{max(element.itemsize, 4)}"))
    keys = by_value(struct.pack("4Q", *keys_of(element)))
    packed = by_value(struct.pack("2Q4i", *scale[:4], scale.limbs, 0))
    for view in views(gpu, piece, Request(element, (), weight=request.weight), threads):
        variant = view.variant._replace(weight=carrier(request.weight))
        launch, resident = kernel(gpu, "weigh_digits", kernel_source, carrier(element), variant)
        layout = layout_of(view.geometry, BLOCK, True)
        shares = max(min(resident // (outputs * windows), layout.tiles // BLOCK), 1)
        source = view.input(layout, False), layout.struct, keys, packed
        rest = *map(gpu.address, tables), shift, digit, gpu.address(sums)
        launch((outputs, shares, windows), (BLOCK,), (*source, *rest))


def kernel_source(carried: np.dtype, variant: Variant) -> str:
    return source_of(carried, variant, '#include "quantiles/weigh.cu"', WINDOW=WINDOW)

"""Launching kernels/histogram.cu."""

import struct
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.bins import Bins, Line
from mgreduce.backends.cpu.rows import working_dtype
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant, layout_of
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK, MOST_IN_A_BLOCK, TILE, WARP, power_below
from mgreduce.backends.cuda.views import View, view_of, views
from mgreduce.backends.piece import Piece
from mgreduce.operators.request import Request


class Shared(NamedTuple):
    """How much of each a block keeps in shared memory."""

    ends: int
    words: int
    claims: bool = False  # whether it has slots for only some of the bins


# The first that fits is used. The first has a copy of 256 counters for each lane, and still leaves
# a multiprocessor the L1 cache that its loads in flight need. The second is all that a block gets.
TIERS = Shared(1024, 264 * WARP), Shared(0, 12280)
CLAIMED = Shared(0, 12280, claims=True)


def count(piece: Piece, request: Request, bins: Bins, counts: Any, threads: int) -> None:
    """Add to the counts of the whole histogram, without waiting."""
    gpu, size = runtime.current(), len(bins.starts)
    shared = next((t for t in TIERS if size < t.words and not 0 < t.ends < size), CLAIMED)
    copies = min(power_below(shared.words // (size + 1)), WARP)
    number = power_below(shared.words // 2) if shared.claims else copies
    _table, packed = _uploaded(gpu, bins)
    totals = gpu.address(counts) + 8 * bins.first
    for view in views(gpu, piece, request, threads):
        _launch(gpu, request.element, view, shared, 0, packed, number, totals)


def codes_of(values: Any, element: np.dtype, bins: Bins, none: int) -> Any:
    """The bin of each element of a vector on this GPU, or else `none`, which is greater."""
    gpu, shared = runtime.current(), TIERS[len(bins.starts) > TIERS[0].ends]
    codes = gpu.empty(values.shape, np.dtype(np.uint16 if none < 1 << 16 else np.uint32))
    view = view_of(gpu, Piece.of(values, (0,)), Request(element, ()))
    view = view._replace(geometry=view.geometry._replace(extent=values.shape))
    _table, packed = _uploaded(gpu, bins)
    _launch(gpu, element, view, shared, codes.itemsize, packed, none, gpu.address(codes))
    return codes


def _uploaded(gpu: Runtime, bins: Bins) -> tuple[Any, np.ndarray]:
    """The ends, which must last until the launch, and `struct Bins`."""
    ends = bins.ends()
    table, keys = gpu.upload(ends), (int(bins.starts[0]) % 2**64, int(ends[-1]))
    fields = gpu.address(table), *keys, *(bins.line or Line(0, 0)), bins.first, len(ends)
    return table, by_value(struct.pack("3Q2d2i", *fields))


def _launch(
    gpu: Runtime, element: np.dtype, view: View, shared: Shared, code_bytes: int, *arguments: Any
) -> None:
    code = histogram_source, element, view.variant, shared, code_bytes
    launch, resident = kernel(gpu, "histogram", *code)
    layout = layout_of(view.geometry, BLOCK, True)
    blocks = max(resident, -(-layout.tiles * TILE // MOST_IN_A_BLOCK))
    grid = (min(blocks, -(-layout.tiles // BLOCK)),)
    launch(grid, (BLOCK,), (view.input(layout, False), layout.struct, *arguments))


def histogram_source(element: np.dtype, variant: Variant, shared: Shared, code_bytes: int) -> str:
    """Blocks are as many as leave a tile its registers."""
    blocks = 3 if working_dtype(element).itemsize == 8 or variant.general else 4
    sizes = {"SHARED_ENDS": shared.ends, "SHARED_WORDS": shared.words, "CLAIMS": shared.claims}
    sizes |= {"CODE_BYTES": code_bytes, "RESIDENT_BLOCKS": blocks}
    return source_of(element, variant, '#include "histogram.cu"', **sizes)

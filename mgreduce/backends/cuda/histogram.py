"""Launching kernels/histogram.cu and kernels/exponents.cu."""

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
from mgreduce.backends.cuda.table import GpuTable
from mgreduce.backends.cuda.tuning import BLOCK, TILE, WARP, power_below
from mgreduce.backends.cuda.views import View, views
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.histogram import Window
from mgreduce.operators.request import Request

# Elements for each block, with room for one more step within its 32-bit counters.
MOST_IN_A_BLOCK = 1 << 31


class Shared(NamedTuple):
    """How much of each a block keeps in shared memory."""

    ends: int
    words: int


# The first that fits is used. The first has a copy of 256 counters for each lane, and still leaves
# a multiprocessor the L1 cache that its loads in flight need. The second is all that a block gets.
TIERS = Shared(1024, 264 * WARP), Shared(0, 12280)
NOT_SHARED = Shared(0, 0)


def count(piece: Piece, request: Request, bins: Bins, counts: Any, threads: int) -> None:
    """Add to the counts of the whole histogram, without waiting."""
    gpu, words = runtime.current(), len(bins.starts) + 1
    totals = gpu.address(counts) + 8 * bins.first
    _add(gpu, piece, request, bins, Window(0, 0), words, totals, threads)


def weigh(
    piece: Piece, request: Request, bins: Bins, window: Window, table: GpuTable, threads: int
) -> None:
    """Add the weights to a table of sums, which has a row for each bin of the whole histogram."""
    gpu, count = runtime.current(), len(bins.starts)
    words = count * parts_of(table.request.element) * (1 + window.digits)
    sums = gpu.allocate(4 * words, zeroed=4 * words)
    _add(gpu, piece, request, bins, window, words, sums.address, threads)
    arguments = sums.address, count, *window
    table.add_rows("bin_sums.cu", "add_bin_sums", count, *arguments, first=bins.first)


def exponent_fields(piece: Piece, dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest, as float64, among the parts that are finite and not zero."""
    gpu = runtime.current()
    found = gpu.allocate(8, zeroed=8)
    for view in views(gpu, piece, Request(dtype, ())):
        _launch(gpu, "exponents", dtype, view, NOT_SHARED, found.address)
    below_top, greatest = gpu.read(found.address, 1).view(np.uint32).tolist()
    return 2047 - below_top, greatest


def _add(
    gpu: Runtime,
    piece: Piece,
    request: Request,
    bins: Bins,
    window: Window,
    shared_words: int,
    totals: int,
    threads: int,
) -> None:
    """To the totals at that address. One copy of a block's own takes `shared_words`."""
    ends = bins.ends()
    fitting = (t for t in TIERS if shared_words <= t.words and not 0 < t.ends < len(ends))
    shared = next(fitting, NOT_SHARED)
    copies = min(power_below(shared.words // shared_words), WARP)
    table, keys = gpu.upload(ends), (int(bins.starts[0]) % 2**64, int(ends[-1]))
    fields = gpu.address(table), *keys, *(bins.line or Line(0, 0)), bins.first, len(ends)
    arguments = by_value(struct.pack("3Q2d2i", *fields)), copies, *window, totals
    for view in views(gpu, piece, request, threads):
        _launch(gpu, "histogram", request.element, view, shared, *arguments)


def _launch(
    gpu: Runtime, name: str, element: np.dtype, view: View, shared: Shared, *arguments: Any
) -> None:
    launch, resident = kernel(gpu, name, histogram_source, name, element, view.variant, shared)
    layout = layout_of(view.geometry, BLOCK, True)
    blocks = max(resident, -(-layout.tiles * TILE // MOST_IN_A_BLOCK))
    grid = (min(blocks, -(-layout.tiles // BLOCK)),)
    launch(grid, (BLOCK,), (view.input(layout, False), layout.struct, *arguments))


def histogram_source(name: str, element: np.dtype, variant: Variant, shared: Shared) -> str:
    """`name` is "histogram" or "exponents". Blocks are as many as leave a tile its registers."""
    key = working_dtype(element).itemsize
    blocks = 2 if variant.weight is not None else 3 if key == 8 or variant.general else 4
    sizes = {"SHARED_ENDS": shared.ends, "SHARED_WORDS": shared.words, "RESIDENT_BLOCKS": blocks}
    return source_of(element, variant, f'#include "{name}.cu"', **sizes)

"""Launching kernels/histogram.cu and density.cu."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.bins import Grid, Line, cells_of
from mgreduce.backends.cpu.rows import working_dtype
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import Variant, layout_of, walk_of
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.cuda.tuning import (
    BLOCK,
    MOST_IN_A_BLOCK,
    TILE,
    WARP,
    WAVES,
    Teams,
    choose_teams,
    power_below,
)
from mgreduce.backends.cuda.views import View, view_of
from mgreduce.backends.piece import Piece
from mgreduce.operators.density import as_two_floats, rough_widths
from mgreduce.operators.request import Request


class Shared(NamedTuple):
    """How much of each a block keeps in shared memory."""

    ends: int
    words: int
    claims: bool = False  # whether it has slots for only some of the cells


# The first that fits is used. The first has a copy of 256 counters for each lane, and still leaves
# a multiprocessor the L1 cache that its loads in flight need. The second is all that a block gets.
TIERS = Shared(1024, 264 * WARP), Shared(0, 12280)
CLAIMED = Shared(0, 12280, claims=True)

ELEMENTS_FOR_A_COPY = 8  # of a counter, at least, since each is cleared and summed
TILES_IN_A_ROW = 16  # that a thread takes before a long row's team grows

_BINS = struct.Struct("3Q2d4i")
_COUNT = np.dtype(np.int64)


def count(piece: Piece, request: Request, grid: Grid, counts: Any, threads: int) -> None:
    """Add to the counts of each output's cells, without waiting.

    The weights of the piece and of the request are the second coordinate, here and below.
    """
    gpu, steps = runtime.current(), piece.row_steps()
    _tables, packed = _uploaded(gpu, grid)
    for box, slab in slabs(gpu, piece, request, tuple(range(piece.data.ndim)), threads):
        sides = zip(steps, (box[axis] for axis in piece.kept_axes), strict=True)
        first = sum(step * (side.start or 0) for step, side in sides if step)
        address = gpu.address(counts) + 8 * first * cells_of(grid)
        _count(gpu, request, view_of(gpu, slab, request, steps), grid, packed, address, False)


def counts_of(piece: Piece, request: Request, grid: Grid) -> Any:
    """As `count`, into a new array, for a piece on this GPU."""
    gpu = runtime.current()
    counts = gpu.empty((math.prod(piece.output_shape) * cells_of(grid),), _COUNT)
    _tables, packed = _uploaded(gpu, grid)
    _count(gpu, request, view_of(gpu, piece, request), grid, packed, gpu.address(counts), True)
    return counts


def codes_of(vector: Piece, request: Request, grid: Grid, most: int) -> Any:
    """The cell of each element on this GPU, or else the number of cells. The dtype holds `most`."""
    gpu, shared = runtime.current(), TIERS[len(grid[0].starts) > TIERS[0].ends]
    codes = gpu.empty(vector.shape, np.dtype(np.uint16 if most < 1 << 16 else np.uint32))
    view = view_of(gpu, vector._replace(where=None, hidden=None), request)
    view = view._replace(geometry=view.geometry._replace(extent=vector.shape))
    _tables, packed = _uploaded(gpu, grid)
    code = kernel(
        gpu, "histogram", histogram_source, request.element, view.variant, shared, codes.itemsize
    )
    teams = _teams(view, 1, code.resident_blocks)
    _launch(code, view, teams, packed, (1, 1, False), gpu.address(codes))
    return codes


def densities(counts: Any, edges: np.ndarray) -> Any:
    """Of the counts of each output's bins, on this GPU."""
    gpu, bins = runtime.current(), len(edges) - 1
    values = gpu.empty(counts.shape, np.dtype(np.float64))
    if counts.size:
        totals = counts.reshape(-1, bins).sum(axis=1)
        table = gpu.upload(np.column_stack([as_two_floats(edges), [*rough_widths(edges), 0]]))
        addresses = map(gpu.address, (counts, totals, table, values))
        launch = kernel(gpu, "divide_counts", density_source).launch
        launch((-(-counts.size // BLOCK),), (BLOCK,), (*addresses, bins, counts.size))
    return values


def _uploaded(gpu: Runtime, grid: Grid) -> tuple[list[Any], np.ndarray]:
    """The ends, which must last until the launch, and `struct Cells`."""
    tables, packed = [], b""
    for bins in grid:
        ends = bins.ends()
        tables.append(None if bins.are_units else gpu.upload(ends))
        address, size = (0, 0) if bins.are_units else (gpu.address(tables[-1]), len(ends))
        keys, line = (int(bins.starts[0]) % 2**64, int(ends[-1])), bins.line or Line(0, 0)
        packed += _BINS.pack(address, *keys, *line, bins.first, size, bins.total, 0)
    return tables, by_value(packed.ljust(2 * _BINS.size, b"\0"))


def _count(
    gpu: Runtime,
    request: Request,
    view: View,
    grid: Grid,
    packed: np.ndarray,
    address: int,
    is_new: bool,
) -> None:
    cells, ends = cells_of(grid), len(grid[0].starts)
    shared = next((t for t in TIERS if cells < t.words and not 0 < t.ends < ends), CLAIMED)
    code = kernel(gpu, "histogram", histogram_source, request.element, view.variant, shared, 0)
    tables = power_below(shared.words // (cells + 1))
    across, size, shares = teams = _teams(view, tables, code.resident_blocks)
    together = max(across, WARP // size)
    elements = walk_of(view.geometry).tiles * TILE // shares
    repaid = power_below(elements // (ELEMENTS_FOR_A_COPY * cells))
    copies = min(tables * size // BLOCK, max(WARP // together, 1), repaid)
    stores = is_new and shares == 1 and not shared.claims
    if is_new and not stores:
        gpu.clear(address, 8 * view.outputs * cells)
    number = power_below(shared.words // 2) if shared.claims else copies
    _launch(code, view, teams, packed, (together, number, stores), address)


def _teams(view: View, tables: int, resident: int) -> Teams:
    """For blocks that can count for this many outputs at most."""
    walk, outputs = walk_of(view.geometry), view.outputs
    if outputs == 1:
        across, size, shares = 1, BLOCK, min(resident, -(-walk.tiles // BLOCK))
    else:
        across, size, shares = choose_teams(walk, outputs, resident)
        if walk.along_rows:  # The more lanes of a warp share an output, the more copies it has.
            size = max(size, min(power_below(walk.tiles // TILES_IN_A_ROW), BLOCK))
        size = max(size, BLOCK // tables)
        across = min(across, BLOCK // size)
        blocks = -(-outputs * size // BLOCK)
        shares = min(shares, max(resident * WAVES // blocks, 1))
    return Teams(across, size, max(shares, -(-walk.tiles * TILE // MOST_IN_A_BLOCK)))


def _launch(
    code: Kernel, view: View, teams: Teams, cells: np.ndarray, tables: tuple[int, ...], results: int
) -> None:
    """`tables` is the rest of `struct Work`."""
    layout = layout_of(view.geometry, teams.size, False)
    bits = teams.across.bit_length() - 1, teams.size.bit_length() - 1
    work = by_value(struct.pack("2iq3i4x", *bits, view.outputs, *tables))
    grid = -(-view.outputs * teams.size // BLOCK), teams.shares
    code.launch(grid, (BLOCK,), (view.input(layout, False), layout.struct, cells, work, results))


def histogram_source(element: np.dtype, variant: Variant, shared: Shared, code_bytes: int) -> str:
    """Blocks are as many as leave a tile its registers."""
    blocks = 3 if working_dtype(element).itemsize == 8 or variant.general else 4
    sizes = {"SHARED_ENDS": shared.ends, "SHARED_WORDS": shared.words, "CLAIMS": shared.claims}
    sizes |= {"CODE_BYTES": code_bytes, "RESIDENT_BLOCKS": blocks - (variant.weight is not None)}
    return source_of(element, variant, '#include "histogram.cu"', **sizes)


def density_source() -> str:
    return source_of(_COUNT, Variant(general=False, misaligned=False), '#include "density.cu"')

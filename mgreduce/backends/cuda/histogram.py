"""Launching kernels/histogram.cu and density.cu."""

import math
import struct
from collections.abc import Callable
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
from mgreduce.backends.cuda.views import Rows, View, view_of
from mgreduce.backends.piece import Piece
from mgreduce.operators.density import as_two_floats, rough_widths
from mgreduce.operators.partial import Shape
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

_BINS, _WORK = struct.Struct("3Q2d4i"), struct.Struct("2iq5i4x")
_COUNT = np.dtype(np.int64)


class Counter:
    """The launch for a piece on the current GPU, or for others of its form. It needs no edges.

    The weights of the piece and of the request are the second coordinate, here and below.
    """

    def __init__(self, piece: Piece, request: Request, bins: Shape, rows: Rows = None) -> None:
        """With this many bins along each coordinate."""
        self._gpu = gpu = runtime.current()
        view, cells = view_of(gpu, piece, request, rows), math.prod(bins)
        shared = next((t for t in TIERS if cells < t.words and not 0 < t.ends < bins[0]), CLAIMED)
        code = kernel(gpu, "histogram", histogram_source, request.element, view.variant, shared, 0)
        tables = power_below(shared.words // (cells + 1))
        across, size, shares = teams = _teams(view, tables, code.resident_blocks)
        together = max(across, WARP // size)
        elements = walk_of(view.geometry).tiles * TILE // shares
        repaid = power_below(elements // (ELEMENTS_FOR_A_COPY * cells))
        copies = min(tables * size // BLOCK, max(WARP // together, 1), repaid)
        copies = power_below(shared.words // 2) if shared.claims else copies
        self._launch = _launcher(code, view, teams, together, copies, 0, 0)
        self._size, self._can_store = view.outputs * cells, shares == 1 and not shared.claims

    def add(self, data: Any, cells: np.ndarray, counts: int) -> None:
        """To the counts at this address."""
        self._launch(self._gpu.address(data), cells, counts, False)

    def counts(self, data: Any, grid: Grid) -> Any:
        """A new array of each output's, without waiting."""
        gpu = self._gpu
        counts, (_tables, cells) = gpu.empty((self._size,), _COUNT), _uploaded(gpu, grid)
        if not self._can_store:
            gpu.clear(gpu.address(counts), counts.nbytes)
        self._launch(gpu.address(data), cells, gpu.address(counts), self._can_store)
        return counts


def count(piece: Piece, request: Request, grid: Grid, counts: Any, threads: int) -> None:
    """Add to the counts of each output's cells, without waiting."""
    gpu, steps, bins = runtime.current(), piece.row_steps(), tuple(each.total for each in grid)
    _tables, cells = _uploaded(gpu, grid)
    for box, slab in slabs(gpu, piece, request, tuple(range(piece.data.ndim)), threads):
        sides = zip(steps, (box[axis] for axis in piece.kept_axes), strict=True)
        first = sum(step * (side.start or 0) for step, side in sides if step)
        address = gpu.address(counts) + 8 * first * cells_of(grid)
        slab = slab._replace(where=slab.keep(), hidden=None)  # which lasts until the launch
        Counter(slab, request, bins, steps).add(slab.data, cells, address)


def codes_of(vector: Piece, request: Request, grid: Grid, outputs: int, run: int) -> Any:
    """On this GPU, as the CPU's `codes_of` gives them."""
    none = outputs * cells_of(grid)
    gpu, shared = runtime.current(), TIERS[len(grid[0].starts) > TIERS[0].ends]
    codes = gpu.empty(vector.shape, np.dtype(np.uint16 if none < 1 << 16 else np.uint32))
    view = view_of(gpu, vector._replace(where=None, hidden=None), request)
    view = view._replace(geometry=view.geometry._replace(extent=vector.shape))
    _tables, cells = _uploaded(gpu, grid)
    source = histogram_source, request.element, view.variant, shared, codes.itemsize
    code = kernel(gpu, "histogram", *source)
    launch = _launcher(code, view, _teams(view, 1, code.resident_blocks), 1, 1, run, outputs)
    launch(view.data, cells, gpu.address(codes), False)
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


def _launcher(code: Kernel, view: View, teams: Teams, *fields: int) -> Callable[..., None]:
    """`fields` are those of `struct Work` between `outputs` and `stores`."""
    layout, view = layout_of(view.geometry, teams.size, False), view._replace(piece=None)
    work = teams.across.bit_length() - 1, teams.size.bit_length() - 1, view.outputs, *fields
    grid = -(-view.outputs * teams.size // BLOCK), teams.shares

    def launch(data: int, cells: np.ndarray, results: int, stores: bool) -> None:
        source = view._replace(data=data).input(layout, False), layout.struct
        code.launch(grid, (BLOCK,), (*source, cells, by_value(_WORK.pack(*work, stores)), results))

    return launch


def histogram_source(element: np.dtype, variant: Variant, shared: Shared, code_bytes: int) -> str:
    """Blocks are as many as leave a tile its registers."""
    blocks = 3 if working_dtype(element).itemsize == 8 or variant.general else 4
    sizes = {"SHARED_ENDS": shared.ends, "SHARED_WORDS": shared.words, "CLAIMS": shared.claims}
    sizes |= {"CODE_BYTES": code_bytes, "RESIDENT_BLOCKS": blocks - (variant.weight is not None)}
    return source_of(element, variant, '#include "histogram.cu"', **sizes)


def density_source() -> str:
    return source_of(_COUNT, Variant(general=False, misaligned=False), '#include "density.cu"')

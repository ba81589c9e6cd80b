"""Launching the kernels of kernels/topk/. Nothing here waits for the GPU."""

import functools
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from mgreduce.backends.best import Best
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Geometry, Variant, layout_of, walk_of
from mgreduce.backends.cuda.outputs import by_value, pack_teams
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.cuda.tuning import BLOCK, MOST_IN_A_BLOCK, TILE, power_above, power_below
from mgreduce.backends.cuda.views import view_of
from mgreduce.backends.piece import Piece
from mgreduce.operators import keys as host
from mgreduce.operators.keys import Order, carrier, keys_of
from mgreduce.operators.request import Request

SORTED = 256  # An output of up to this many elements is sorted whole, with no pass.
LEAST_TEAM = 16  # for passes: a digit then has 8 bits
TILES_EACH = 8  # that a thread takes before its team grows, or its output is shared out
SECTOR_BYTES = 32  # the least that a load fetches
WAVES = 2  # blocks to launch for each that the GPU holds
# Each round reads a share several times. Past this many, shares are short enough to sort whole.
MOST_ROUNDS = 8
MOST_ENTRIES = 1 << 26  # in the runs of such shares, unless `k` needs more


def select(
    piece: Piece, element: np.dtype, order: Order, k: int, indexed: bool, threads: int
) -> Iterator[Best]:
    """The best `k` of each of some parts of a piece, which is on this GPU or on the host."""
    gpu, limit = runtime.current(), MOST_IN_A_BLOCK
    if k > MOST_ROUNDS * BLOCK * TILE:
        limit = min(max(MOST_ENTRIES // math.prod(piece.output_shape), k), limit)
    for _, slab in slabs(gpu, piece, Request(element, ()), piece.axes, threads):
        for box in slab.boxes(slab.axes, limit):
            yield _select(gpu, slab.cut(box), element, order, k, indexed)


def _select(
    gpu: Runtime, piece: Piece, element: np.dtype, order: Order, k: int, indexed: bool
) -> Best:
    view, k = view_of(gpu, piece, Request(element, ())), min(k, piece.elements)
    geometry, outputs = view.geometry._replace(extent=piece.reduced_shape), view.outputs
    code = kernel_source, "select.cu", carrier(element), view.variant
    launch, resident = kernel(gpu, "select_best", *code)
    across, team = _teams(geometry, k)
    layout, batches = layout_of(geometry, team, False), -(-outputs * team // BLOCK)
    steps = -(-layout.tiles // team)  # that one team would take over a whole output
    each = max(-(-steps // max(WAVES * resident // batches, 1)), TILES_EACH * -(-k // team // TILE))
    each = 1 if k > MOST_ROUNDS * team * TILE else each
    shares = -(-steps // each)

    runs = _empty(gpu, shares * outputs, min(k, each * team * TILE), order.dtype, indexed)
    source = view.input(layout, False), layout.struct, _packed(order), pack_teams(across, team)
    rest = _runs(gpu, runs), outputs, each * team, piece.origin[0]
    launch((batches * shares,), (BLOCK,), (*source, *rest))
    while shares > 1:
        shares = -(-shares // 2)
        halves = slice(shares * outputs), slice(shares * outputs, None)
        runs = merge(runs.rows(halves[0]), runs.rows(halves[1]), element, k)
    return runs


def _teams(geometry: Geometry, k: int) -> tuple[int, int]:
    """How many teams lie side by side, and the threads in each."""
    walk = walk_of(geometry)
    team = power_above(walk.tiles)
    if walk.length > SORTED:
        team = max(power_below(max(walk.tiles // TILES_EACH, 1)), LEAST_TEAM)
        if not walk.along_rows:
            adjacent = min(power_above(walk.adjacent_outputs), SECTOR_BYTES // walk.itemsize)
            team = min(team, max(BLOCK // adjacent, LEAST_TEAM))
    team = min(max(team, power_above(-(-k // TILE))), BLOCK)
    return 1 if walk.along_rows else BLOCK // team, team


def merge(left: Best, right: Best, element: np.dtype, k: int) -> Best:
    """The best `k` of each row of both, which are on this GPU. `right` may have fewer rows."""
    gpu, rows, both = runtime.current(), len(left.keys), left.keys.shape[1] + right.keys.shape[1]
    merged = _empty(gpu, rows, min(k, both), left.keys.dtype, left.indices is not None)
    code = kernel_source, "merge.cu", carrier(element), Variant(False, False)
    arguments = tuple(_runs(gpu, each) for each in (left, right, merged))
    kernel(gpu, "merge_runs", *code).launch((-(-rows * both // BLOCK),), (BLOCK,), arguments)
    return merged


def values_of(keys: Any, order: Order, element: np.dtype) -> Any:
    """As that of operators/keys.py, in one launch."""
    gpu, (top, dtype) = runtime.current(), _top(order, element)
    values, plain = gpu.empty(keys.shape, dtype), by_value(struct.pack("4Q", *keys_of(element)))
    if keys.size:
        code = kernel_source, "merge.cu", carrier(element), Variant(False, False)
        source = _runs(gpu, Best(keys, None)), _packed(order), plain
        rest = top, int(dtype.itemsize > element.itemsize), gpu.address(values)
        launch, _ = kernel(gpu, "write_values", *code)
        launch((-(-keys.size // BLOCK),), (BLOCK,), (*source, *rest))
    return values


@functools.cache
def _top(order: Order, element: np.dtype) -> tuple[int, np.dtype]:
    """The bits, as an int64, of the element that has the key `top`; and the dtype of all bits."""
    bits = host.values_of(np.array([order.top ^ order.flip]), order, element)
    own = bits.astype(np.uint64) >> 8 * (bits.itemsize - element.itemsize)
    return own.view(np.int64).item(), bits.dtype


def _empty(gpu: Runtime, rows: int, width: int, dtype: np.dtype, indexed: bool) -> Best:
    indices = gpu.empty((rows, width), np.dtype(np.int64)) if indexed else None
    return Best(gpu.empty((rows, width), dtype), indices)


def _runs(gpu: Runtime, best: Best) -> np.ndarray:
    """`struct Runs` of kernels/topk/runs.cuh."""
    addresses = (0 if each is None else gpu.address(each) for each in best)
    return by_value(struct.pack("2Q2q", *addresses, *best.keys.shape))


@functools.cache
def _packed(order: Order) -> np.ndarray:
    """`struct Order` of kernels/topk/runs.cuh, which does not use the greatest of its `Keys`."""
    return by_value(struct.pack("8Q", *order[:3], 0, *order[3:]))


def kernel_source(file: str, carried: np.dtype, variant: Variant) -> str:
    """Blocks are as many as leave a thread the registers for its entries."""
    blocks = 2 if carried.itemsize == 8 else 3
    return source_of(carried, variant, f'#include "topk/{file}"', RESIDENT_BLOCKS=blocks)

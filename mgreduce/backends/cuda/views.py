"""Pieces as memory that a kernel can read. Those on the host pass through pinned buffers."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import on_gpu, without_repeats
from mgreduce.backends.cuda.layout import (
    PACK_BYTES,
    Geometry,
    Layout,
    Variant,
    Weights,
    c_weights,
    variant_of,
)
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import PinnedBuffer, Runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.request import Request

# One is filled while another crosses the bus and the kernel reads a third.
BUFFERS = 3
BUFFER_BYTES = 3 << 20

Rows = tuple[int | None, ...] | None  # as `Geometry.rows`


class View(NamedTuple):
    geometry: Geometry
    data: int
    mask: int  # 0 if there is none, as for the next three
    weights: int
    groups: int
    members: int
    first_index: int
    variant: Variant
    outputs: int
    piece: Any  # what it shows

    def input(self, layout: Layout, skipna: bool) -> np.ndarray:
        """`struct Input` of kernels/tile.cuh."""
        data, mask, weight = layout.shifts
        starts = self.data + data, self.mask + mask, self.weights + weight
        rest = self.groups, self.members, self.first_index, skipna
        return by_value(struct.pack("5Qqq", *starts, *rest))


def views(gpu: Runtime, piece: Piece, request: Request, rows: Rows = None) -> Iterator[View]:
    """Each view has all the outputs, and lasts until the next is asked for."""
    if on_gpu(piece.data):
        yield _view(piece, request, gpu.address, rows)
    else:
        yield from _streamed(gpu, piece, request, rows)


def resident_view(gpu: Runtime, piece: Piece, request: Request) -> View:
    return _view(piece, request, gpu.address, None)


def _view(piece: Piece, request: Request, address: Callable[[Any], int], rows: Rows) -> View:
    extent, first_index = None, 0
    if request.indexed:
        extent = piece.extent
        first_index = sum(a * b for a, b in zip(piece.origin, c_weights(extent), strict=True))
    arrays = piece.data, piece.where, piece.weights, *(piece.groups or (None, None))[:2]
    data, mask, weight, groups, members = (0 if a is None else address(a) for a in arrays)
    itemsize, weights = request.element.itemsize, None
    if request.weight is not None:
        weights = Weights(request.weight, piece.weights.strides, weight % PACK_BYTES)
    geometry = Geometry(
        piece.shape,
        piece.axes,
        piece.data.strides,
        None if piece.where is None else piece.where.strides,
        extent,
        itemsize,
        data % PACK_BYTES,
        weights,
        piece.groups is not None,
        rows,
    )
    variant = variant_of(geometry, itemsize // parts_of(request.element))
    outputs = math.prod(piece.output_shape)
    return View(geometry, data, mask, weight, groups, members, first_index, variant, outputs, piece)


def _streamed(gpu: Runtime, piece: Piece, request: Request, rows: Rows) -> Iterator[View]:
    width = request.element.itemsize + 1  # with its byte of mask
    width += 0 if request.weight is None else request.weight.itemsize
    elements = min(BUFFER_BYTES // width, math.prod(piece.shape))
    slabs = map(piece.cut, piece.boxes(piece.axes, elements // math.prod(piece.output_shape)))
    buffers: list[PinnedBuffer] = []
    try:
        for turn, slab in zip(itertools.cycle(range(BUFFERS)), slabs):
            if turn == len(buffers):
                buffers.append(gpu.pinned_buffer(elements * width + 2 * PACK_BYTES))
            yield _sent(buffers[turn], slab.gathered(), request, rows)._replace(piece=slab)
            buffers[turn].release()
    finally:
        for buffer in buffers:
            buffer.claim()  # the pinned memory goes back to a pool


@stage("copy to the GPU")
def _sent(buffer: PinnedBuffer, slab: Piece, request: Request, rows: Rows) -> View:
    space, order, used = buffer.claim(), slab.by_stride(range(slab.data.ndim)), 0

    def copy(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Densely, in the data's order of axes and in native byte order."""
        nonlocal used
        start = used + -used % PACK_BYTES
        used = start + array.size * dtype.itemsize
        dense = space[start:used].view(dtype)
        target = dense.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order))
        np.copyto(target, array)
        return target

    data, keep, weights = copy(slab.data, request.element), slab.keep(), None
    if request.weight is not None:
        weights = np.broadcast_to(copy(without_repeats(slab.weights), request.weight), data.shape)
    if keep is not None:
        keep = copy(keep, np.dtype(bool))
    moved = buffer.send(used) - space.ctypes.data
    copied = slab._replace(data=data, where=keep, hidden=None, weights=weights)
    return _view(copied, request, lambda array: array.ctypes.data + moved, rows)

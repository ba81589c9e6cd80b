"""Pieces as memory that a kernel can read. Those on the host pass through pinned buffers."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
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
from mgreduce.backends.cuda.runtime import Conveyor, Runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Piece
from mgreduce.reductions.dtypes import parts_of
from mgreduce.reductions.request import Request

# One is filled while another crosses the bus and the kernel reads a third.
CONVEYORS = 3
CONVEYOR_BYTES = 3 << 20


class View(NamedTuple):
    geometry: Geometry
    data: int
    mask: int  # 0 if there is none, as for the next three
    weights: int
    groups: int
    members: int
    first_index: int
    variant: Variant

    def input(self, layout: Layout, skipna: bool) -> np.ndarray:
        """`struct Input` of kernels/tile.cuh."""
        data, mask, weight = layout.shifts
        starts = self.data + data, self.mask + mask, self.weights + weight
        rest = self.groups, self.members, self.first_index, skipna
        return by_value(struct.pack("5Qqq", *starts, *rest))


def views(gpu: Runtime, pieces: Sequence[Piece], request: Request) -> Iterator[View]:
    """Each view has all the outputs, and lasts until the next is asked for."""
    for piece in pieces:
        if on_gpu(piece.data):
            yield resident_view(gpu, piece, request)
    on_host = [piece for piece in pieces if not on_gpu(piece.data)]
    if on_host:
        yield from _streamed(gpu, on_host, request)


def resident_view(gpu: Runtime, piece: Piece, request: Request) -> View:
    return _view(piece, request, gpu.address)


def _view(piece: Piece, request: Request, address: Callable[[Any], int]) -> View:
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
    )
    variant = variant_of(geometry, itemsize // parts_of(request.element))
    return View(geometry, data, mask, weight, groups, members, first_index, variant)


def _streamed(gpu: Runtime, pieces: Sequence[Piece], request: Request) -> Iterator[View]:
    width = request.element.itemsize + 1  # with its byte of mask
    width += 0 if request.weight is None else request.weight.itemsize
    elements = min(CONVEYOR_BYTES // width, max(piece.data.size for piece in pieces))
    limit = elements // math.prod(pieces[0].output_shape)
    slabs = (each.cut(box).gathered() for each in pieces for box in each.boxes(each.axes, limit))
    conveyors: list[Conveyor] = []
    try:
        for turn, slab in zip(itertools.cycle(range(CONVEYORS)), slabs):
            if turn == len(conveyors):
                conveyors.append(gpu.conveyor(elements * width + 2 * PACK_BYTES))
            yield _sent(conveyors[turn], slab, request)
            conveyors[turn].release()
    finally:
        for conveyor in conveyors:
            conveyor.claim()  # the pinned memory goes back to a pool


@stage("copy to the GPU")
def _sent(conveyor: Conveyor, slab: Piece, request: Request) -> View:
    space, order, used = conveyor.claim(), slab.by_stride(range(slab.data.ndim)), 0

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
    moved = conveyor.send(used) - space.ctypes.data
    copied = slab._replace(data=data, where=keep, hidden=None, weights=weights)
    return _view(copied, request, lambda array: array.ctypes.data + moved)

"""Pieces as memory that a kernel can read. Those on the host pass through pinned buffers."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda.layout import (
    PACK_BYTES,
    Geometry,
    Layout,
    Variant,
    c_weights,
    variant_of,
)
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Conveyor, Runtime
from mgreduce.backends.piece import Piece
from mgreduce.reductions.dtypes import parts_of
from mgreduce.reductions.request import Request

# One is filled while another crosses the bus and the kernel reads a third.
CONVEYORS = 3
CONVEYOR_BYTES = 3 << 20


class View(NamedTuple):
    geometry: Geometry
    data: int
    mask: int  # 0 if there is none
    first_index: int
    variant: Variant

    def input(self, layout: Layout, skipna: bool) -> np.ndarray:
        """`struct Input` of kernels/tile.cuh."""
        data, mask = self.data + layout.data_shift, self.mask + layout.mask_shift
        return by_value(struct.pack("QQqq", data, mask, self.first_index, skipna))


def views(gpu: Runtime, pieces: Sequence[Piece], request: Request) -> Iterator[View]:
    """Each view has all the outputs, and lasts until the next is asked for."""
    for piece in pieces:
        if on_gpu(piece.data):
            yield resident_view(gpu, piece, request)
    on_host = [piece for piece in pieces if not on_gpu(piece.data)]
    if on_host:
        yield from _streamed(gpu, on_host, request)


def resident_view(gpu: Runtime, piece: Piece, request: Request) -> View:
    mask = 0 if piece.where is None else gpu.address(piece.where)
    return _view(piece, request, piece.data, gpu.address(piece.data), piece.where, mask)


def _view(piece: Piece, request: Request, data: Any, address: int, keep: Any, mask: int) -> View:
    extent, first_index = None, 0
    if request.indexed:
        extent = piece.extent
        first_index = sum(a * b for a, b in zip(piece.origin, c_weights(extent), strict=True))
    strides, itemsize = data.strides, request.element.itemsize
    mask_strides = None if keep is None else keep.strides
    geometry = Geometry(
        data.shape, piece.axes, strides, mask_strides, extent, itemsize, address % PACK_BYTES
    )
    variant = variant_of(geometry, itemsize // parts_of(request.element))
    return View(geometry, address, mask, first_index, variant)


def _streamed(gpu: Runtime, pieces: Sequence[Piece], request: Request) -> Iterator[View]:
    width = request.element.itemsize + 1  # with its byte of mask
    elements = min(CONVEYOR_BYTES // width, max(piece.data.size for piece in pieces))
    limit = elements // math.prod(pieces[0].output_shape)
    slabs = (piece.cut(box) for piece in pieces for box in piece.boxes(piece.axes, limit))
    conveyors: list[Conveyor] = []
    try:
        for turn, slab in zip(itertools.cycle(range(CONVEYORS)), slabs):
            if turn == len(conveyors):
                conveyors.append(gpu.conveyor(elements * width))
            yield _sent(conveyors[turn], slab, request)
            conveyors[turn].release()
    finally:
        for conveyor in conveyors:
            conveyor.claim()  # the pinned memory goes back to a pool


def _sent(conveyor: Conveyor, slab: Piece, request: Request) -> View:
    space, order = conveyor.claim(), slab.by_stride(range(slab.data.ndim))

    def copy(array: np.ndarray, dtype: np.dtype, start: int) -> np.ndarray:
        """Densely, in the source's order of axes and in native byte order."""
        dense = space[start : start + array.size * dtype.itemsize].view(dtype)
        target = dense.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order))
        np.copyto(target, array)
        return target

    data, keep = copy(slab.data, request.element, 0), slab.keep()
    if keep is None:
        return _view(slab, request, data, conveyor.send(data.nbytes), None, 0)
    keep = copy(keep, np.dtype(bool), data.nbytes)
    address = conveyor.send(data.nbytes + keep.nbytes)
    return _view(slab, request, data, address, keep, address + data.nbytes)

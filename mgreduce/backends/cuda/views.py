"""Pieces as memory that a kernel can read."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mgreduce.backends.arrays import without_repeats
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
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.request import Request

Rows = tuple[int | None, ...] | None  # as `Geometry.rows`
Addresses = tuple[int, int, int, int, int]  # a view's, from `data` to `members`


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
    piece: Piece | None  # keeps that memory

    def at(self, addresses: Addresses) -> "View":
        """Of other arrays of the same form."""
        return View(self.geometry, *addresses, self.first_index, self.variant, self.outputs, None)

    def input(self, layout: Layout, skipna: bool) -> np.ndarray:
        """`struct Input` of kernels/tile.cuh."""
        data, mask, weight = layout.shifts
        starts = self.data + data, self.mask + mask, self.weights + weight
        rest = self.groups, self.members, self.first_index, skipna
        return by_value(struct.pack("5Qqq", *starts, *rest))


def views(gpu: Runtime, piece: Piece, request: Request, threads: int = 1) -> Iterator[View]:
    """Of a piece on this GPU or on the host. Each has all the outputs."""
    for _, slab in slabs(gpu, piece, request, piece.axes, threads):
        yield view_of(gpu, slab, request)


def view_of(gpu: Runtime, piece: Piece, request: Request, rows: Rows = None) -> View:
    """Of a piece on this GPU."""
    if piece.hidden is not None:
        keep = piece.mapped(without_repeats).keep()
        piece = piece._replace(where=np.broadcast_to(keep, piece.data.shape), hidden=None)
    extent, first_index = None, 0
    if request.indexed:
        extent = piece.extent
        first_index = sum(a * b for a, b in zip(piece.origin, c_weights(extent), strict=True))
    arrays = piece.data, piece.where, piece.weights, *(piece.groups or (None, None))[:2]
    data, mask, weight, groups, members = (0 if a is None else gpu.address(a) for a in arrays)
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

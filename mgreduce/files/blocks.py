"""From the blocks in which Zarr and HDF5 store an array to the box that is asked for."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mgreduce.backends.piece import Allocate, Box
from mgreduce.files import buffers, compressors
from mgreduce.files.buffers import bytes_of


class Overlap(NamedTuple):
    """What one block shares with a box."""

    place: tuple[int, ...]  # Of the block, in the grid of blocks.
    in_block: Box
    target: np.ndarray  # The part of the box's values that it fills.

    def in_array(self, block: tuple[int, ...]) -> Box:
        sides = zip(self.place, block, self.in_block, strict=True)
        return tuple(slice(at * n + side.start, at * n + side.stop) for at, n, side in sides)


def overlaps(box: Box, block: tuple[int, ...], values: np.ndarray) -> Iterator[Overlap]:
    """Every block that `box` meets. `values` has the box's shape."""
    axes = [_along(side, step) for side, step in zip(box, block, strict=True)]
    for sides in itertools.product(*axes):
        place, in_block, in_box = zip(*sides, strict=True)
        yield Overlap(place, in_block, values[in_box])


def _along(side: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
    for corner in range(side.start - side.start % step, side.stop, step):
        low, high = max(corner, side.start), min(corner + step, side.stop)
        in_block, in_box = (slice(low - at, high - at) for at in (corner, side.start))
        yield corner // step, in_block, in_box


class Extent(NamedTuple):
    """Where in a file a block's bytes lie."""

    start: int
    stop: int
    overlap: Overlap


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How a block's values became bytes: laid out, then perhaps shuffled, then compressed."""

    shape: tuple[int, ...]
    dtype: np.dtype
    compressor: str | None = None
    is_shuffled: bool = False
    is_fortran: bool = False

    def room(self, overlap: Overlap) -> Allocate:
        """Where to fetch a block to: its place in the box, if it needs no decoding."""
        if self.compressor or self.is_shuffled or not self._fits(overlap.target):
            return buffers.fetched
        place = bytes_of(self._in_order(overlap.target))
        return lambda nbytes: place if nbytes == len(place) else buffers.fetched(nbytes)

    def decode(self, data: np.ndarray, overlap: Overlap) -> None:
        """Fill the overlap's target, from the bytes of its block."""
        nbytes, fits = math.prod(self.shape) * self.dtype.itemsize, self._fits(overlap.target)
        room = bytes_of(self._in_order(overlap.target)) if fits else buffers.decoded(nbytes)
        if self.compressor:
            first_room = _shuffled(nbytes) if self.is_shuffled else room
            data = np.frombuffer(compressors.BY_NAME[self.compressor](data, first_room), np.uint8)
        compressors.require_size(len(data), nbytes)
        if self.is_shuffled:  # All the first bytes come first, then all the second bytes.
            for byte, plane in enumerate(data.reshape(self.dtype.itemsize, -1)):
                room[byte :: self.dtype.itemsize] = plane
            data = room
        if not fits:
            block = np.ndarray(self.shape, self.dtype, data, order="F" if self.is_fortran else "C")
            overlap.target[...] = block[overlap.in_block]
        elif not np.may_share_memory(data, room):
            room[:] = data

    def _fits(self, target: np.ndarray) -> bool:
        """Whether the target's memory is just the block's."""
        is_alike = target.shape == self.shape and target.dtype == self.dtype
        return is_alike and self._in_order(target).flags.c_contiguous

    def _in_order(self, target: np.ndarray) -> np.ndarray:
        return target.T if self.is_fortran else target

    def new_values(self, box: Box, dtype: np.dtype, allocate: Allocate) -> np.ndarray:
        """An empty box, in the blocks' own order."""
        lengths = [side.stop - side.start for side in box]
        step = -1 if self.is_fortran else 1
        return self._in_order(buffers.new_array(lengths[::step], dtype, allocate))


_shuffled = buffers.Scratch()

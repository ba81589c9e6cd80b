"""Cutting a large array the other way, through a temporary file.

Where every new chunk needs a piece of every old one, Dask's threads would hold the whole array.
Here a task writes each old chunk, as its pieces end to end, and one more collects where they are.
The new chunks are then read as any file's are.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.array.core import getter_nofancy, slices_from_chunks
from dask.array.rechunk import old_to_new
from dask.task_spec import Task
from dask.utils import cached_cumsum

from mgreduce.backends.ahead import check_wanted
from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.execute.graph import Pinned
from mgreduce.execute.own_reads import OwnReads
from mgreduce.execute.reads import PREFIX, Readable
from mgreduce.execute.scratch import Extent, Held, ScratchFile, UsesScratch, discard_after_failures

Chunks = tuple[tuple[int, ...], ...]
Box = Sequence[slice]


def through_a_file(array: Any, chunks: Chunks, dtype: np.dtype, masked: bool) -> Any:
    """The array in these chunks, none of them empty. On each axis they join all, or only split."""
    reads = OwnReads(array, dtype, chunks)
    graph, nbytes = reads.graph, array.size * (dtype.itemsize + masked)
    scratch = graph.add("mgreduce-scratch", Pinned(None, ScratchFile, int(nbytes)))
    writes = (
        Task(None, functools.partial(_write, pieces, dtype), scratch, make)
        for pieces, make in zip(_pieces(array.chunks, chunks), reads.tasks([scratch]), strict=True)
    )
    extents = [graph.add("mgreduce-write", task) for task in writes]
    collect = Pinned(None, _Written, array.chunks, dtype, scratch, *extents)
    written = graph.add("mgreduce-written", collect)
    graph.share()
    discard_after_failures()
    tasks = [Task(None, getter_nofancy, written, box) for box in slices_from_chunks(chunks)]
    return graph.array(PREFIX + graph.token, tasks, chunks, array._meta)


def _pieces(old: Chunks, new: Chunks) -> Iterator[Chunks]:
    """For each old chunk in C order, the sizes into which the new ones cut it."""
    sizes = (
        [tuple(piece.stop - piece.start for _, piece in pieces) for pieces in axis]
        for axis in old_to_new(new, old)
    )
    return itertools.product(*sizes)


def _offset(piece: Box, shape: Sequence[int]) -> int:
    """How many elements of an old chunk are in the pieces before this one."""
    offset, across = 0, 1
    for side, size in zip(piece, shape, strict=True):
        offset = offset * size + across * side.start
        across *= side.stop - side.start
    return offset


def _write(pieces: Chunks, dtype: np.dtype, scratch: ScratchFile, chunk: np.ndarray) -> Extent:
    """Write an old chunk: the pieces of its values, and then those of its mask if it has one."""
    if chunk.shape != (declared := tuple(map(sum, pieces))):
        raise RuntimeError(
            f"a chunk has shape {chunk.shape} where the array has {declared}; "
            "its chunks do not have the sizes that it declares"
        )
    layers = [np.asarray(chunk, dtype)]
    if np.ma.isMaskedArray(chunk):
        layers.append(np.ma.getmaskarray(chunk))
    data, end = np.empty(sum(layer.nbytes for layer in layers), np.uint8), 0
    for layer, box in itertools.product(layers, slices_from_chunks(pieces)):
        piece = layer[box]
        start, end = end, end + piece.nbytes
        data[start:end].view(piece.dtype).reshape(piece.shape)[...] = piece
    check_wanted()
    return scratch.append(data)


class _Written(Readable, UsesScratch):
    """Every old chunk. Only whole new chunks can be read from it."""

    def __init__(
        self, chunks: Chunks, dtype: np.dtype, scratch: ScratchFile, *extents: Extent | Held
    ) -> None:
        self.shape, self.dtype, self.scratch = tuple(map(sum, chunks)), dtype, scratch
        self._edges = [cached_cumsum(sizes, initial_zero=True) for sizes in chunks]
        self._extents = dict(zip(np.ndindex(*map(len, chunks)), extents, strict=True))

    def read(self, key: Box, allocate: Allocate = new_bytes) -> np.ndarray:
        shape, itemsize = [side.stop - side.start for side in key], self.dtype.itemsize
        values = allocate(math.prod(shape) * itemsize).view(self.dtype).reshape(shape)
        mask = None
        for overlap in itertools.product(*map(_overlaps, key, self._edges)):
            check_wanted()
            index, sizes, piece, place = zip(*overlap, strict=True)
            extent, offset = self._extents[index], _offset(piece, sizes)
            _fill(values[place], extent, offset * itemsize)
            if extent.size > (mask_start := math.prod(sizes) * itemsize):
                mask = np.zeros(shape, bool) if mask is None else mask
                _fill(mask[place], extent, mask_start + offset)
        return values if mask is None else np.ma.masked_array(values, mask)


def _overlaps(side: slice, edges: Sequence[int]) -> list[tuple[int, int, slice, slice]]:
    """Each old chunk's number and size, and what it shares with a new one: within each of them."""
    found = []
    first, last = bisect.bisect_right(edges, side.start) - 1, bisect.bisect_left(edges, side.stop)
    for number in range(first, last):
        start, stop = edges[number : number + 2]
        low, high = max(start, side.start), min(stop, side.stop)
        in_old, in_new = (slice(low - at, high - at) for at in (start, side.start))
        found.append((number, stop - start, in_old, in_new))
    return found


def _fill(place: np.ndarray, extent: Extent | Held, offset: int) -> None:
    dense = place if place.flags.c_contiguous else np.empty(place.shape, place.dtype)
    extent.read_into(dense.reshape(-1).view(np.uint8), offset)
    if dense is not place:
        place[...] = dense

"""Reading an HDF5 array's chunks without h5py, whose one lock would leave all but a core idle.

h5py says once where each chunk lies. Tasks carry that table, and read the bytes for themselves.
"""

import contextlib
import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.files import buffers
from mgreduce.files.blocks import Encoding, Extent, Overlap, overlaps, runs
from mgreduce.files.source import Source
from mgreduce.files.stored import Box, ReadBox, Snapshot

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_PIPELINES: tuple[list[int], ...] = ([], [_DEFLATE], [_SHUFFLE, _DEFLATE])
_SMALLEST_CHUNK = 1 << 15  # Bytes. Below this, on a disk, a Python loop costs more than the lock.
_MOST_CHUNKS = 1 << 22
# A chunk that was never written has no bytes. One that skipped a filter is odd.
_ENTRY = np.dtype([("start", "u8"), ("size", "u4"), ("is_odd", "?")])


def filters_of(array: h5py.Dataset) -> list[int]:
    pipeline = array.id.get_create_plist()
    return [pipeline.get_filter(index)[0] for index in range(pipeline.get_nfilters())]


def applies(source: Source, array: h5py.Dataset) -> bool:
    """Whether it is chunked in one of netCDF's usual ways."""
    # Of an array that was never written, HDF5 reports arbitrary sizes for the chunks.
    if not array.chunks or filters_of(array) not in _PIPELINES or not array.id.get_storage_size():
        return False
    nbytes = math.prod(array.chunks) * array.dtype.itemsize
    is_worth_it = source.reach.threads > 1 or nbytes >= _SMALLEST_CHUNK
    return is_worth_it and nbytes < 1 << 31 and can_be_listed(array)


def can_be_listed(array: h5py.Dataset) -> bool:
    # In its newer layout, HDF5 gives wrong places if the one unlimited axis is not the first.
    grows_inside = array.maxshape.count(None) == 1 and array.maxshape[0] is not None
    is_short = math.prod(_grid(array)) <= _MOST_CHUNKS
    return is_short and not grows_inside and hasattr(array.id, "chunk_iter")


def _grid(array: h5py.Dataset) -> list[int]:
    return [-(-length // step) for length, step in zip(array.shape, array.chunks, strict=True)]


@dataclasses.dataclass
class Chunks:
    """Reads boxes, once `snapshot` has listed the chunks."""

    source: Source
    encoding: Encoding
    library: ReadBox  # For a chunk that is odd or damaged: h5py knows what to do then.
    opened: Callable[[], contextlib.AbstractContextManager[h5py.Dataset]]
    table: Any = None
    unwritten: Any = None  # The value where there is no chunk.

    @staticmethod
    def encoding_of(array: h5py.Dataset) -> Encoding:
        compressor = "zlib" if _DEFLATE in filters_of(array) else None
        return Encoding(array.chunks, np.dtype(array.dtype.str), compressor, array.shuffle)

    def snapshot(self) -> Snapshot:
        if self.table is None:
            with self.source.unchanged(), self.opened() as array:
                table = self._listed(array)
                if not table["size"].all():
                    place = np.unravel_index(table["size"].argmin(), table.shape)
                    self.unwritten = array[tuple(np.multiply(place, array.chunks))]
            self.table = table
        return Snapshot(nbytes=self.table.nbytes)

    def _listed(self, array: h5py.Dataset) -> np.ndarray:
        table, block = np.zeros(_grid(array), _ENTRY), array.chunks

        def note(chunk: Any) -> None:
            place = tuple(at // step for at, step in zip(chunk.chunk_offset, block, strict=True))
            table[place] = chunk.byte_offset, chunk.size, chunk.filter_mask != 0

        array.id.chunk_iter(note)
        if skipped := array.file.userblock_size:  # Only some versions of HDF5 count it.
            place = np.unravel_index(table["size"].argmax(), table.shape)
            _, stored = array.id.read_direct_chunk(tuple(np.multiply(place, block)))
            if self.source.read(int(table[place]["start"]), len(stored)) != stored:
                table["start"] += skipped
        return table

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        values, extents = self.encoding.new_values(box, self.encoding.dtype, allocate), []
        for overlap in overlaps(box, self.encoding.shape, values):
            start, size, is_odd = self.table.item(overlap.place)
            if is_odd:
                self._ask_library(overlap)
            elif size:
                extents.append(Extent(start, start + size, overlap))
            else:
                overlap.target[...] = self.unwritten

        def read(run: list[Extent]) -> None:
            room = self.encoding.room(run[0].overlap) if len(run) == 1 else buffers.fetched
            fill(first := run[0].start, data := room(run[-1].stop - first))
            for start, stop, overlap in run:
                try:
                    self.encoding.decode(data[start - first : stop - first], overlap)
                except zlib.error:  # A writer may ask for no filters on the chunks at the edge.
                    self._ask_library(overlap)

        with self.source.ranges() as fill:
            self.source.reach.map(read, runs(extents, self.source.reach))
        return values

    def _ask_library(self, overlap: Overlap) -> None:
        overlap.target[...] = self.library(overlap.in_array(self.encoding.shape), new_bytes)

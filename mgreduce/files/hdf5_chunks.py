"""Reading an HDF5 array's chunks without h5py, whose one lock would leave all but a core idle.

h5py says once where each chunk lies. Tasks carry that table, and read the bytes for themselves.
"""

import contextlib
import dataclasses
import math
import zlib
from typing import Any, Protocol

import h5py
import numpy as np

from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.files import buffers
from mgreduce.files.blocks import Encoding, Extent, Overlap, overlaps
from mgreduce.files.ranges import runs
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


def reader(source: Source, array: h5py.Dataset, library: "Library", is_plain: bool) -> ReadBox:
    """`is_plain` says that the chunks, once decompressed, are NumPy's own bytes."""
    is_remote, filters = source.reach.threads > 1, filters_of(array)
    # Asking whether anything was written walks the index, which on a server takes many round trips.
    if not _can_be_listed(array) or not (is_remote or array.id.get_storage_size()):
        return library
    is_large = math.prod(array.chunks) * array.dtype.itemsize >= _SMALLEST_CHUNK
    if is_plain and filters in _PIPELINES and (is_remote or is_large):
        compressor = "zlib" if _DEFLATE in filters else None
        encoding = Encoding(array.chunks, np.dtype(array.dtype.str), compressor, array.shuffle)
        return Chunks(source, array.chunks, library, encoding)
    return Prefetched(source, array.chunks, library) if is_remote else library


def _can_be_listed(array: h5py.Dataset) -> bool:
    if not array.chunks or not hasattr(array.id, "chunk_iter"):
        return False
    # In its newer layout, it gives wrong places if the one unlimited axis is not the first.
    if array.maxshape.count(None) == 1 and array.maxshape[0] is not None:
        return False
    is_small = math.prod(array.chunks) * array.dtype.itemsize < 1 << 31
    return is_small and 0 < math.prod(_grid(array)) <= _MOST_CHUNKS


def _grid(array: h5py.Dataset) -> list[int]:
    return [-(-length // step) for length, step in zip(array.shape, array.chunks, strict=True)]


class Library(Protocol):
    """Reads through h5py."""

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray: ...

    def opened(self) -> contextlib.AbstractContextManager[h5py.Dataset]: ...


@dataclasses.dataclass
class _Listed:
    """Knows where the chunks lie, once `snapshot` has been taken."""

    source: Source
    block: tuple[int, ...]
    library: Library
    table: Any = dataclasses.field(default=None, init=False)
    unwritten: Any = dataclasses.field(default=None, init=False)  # The value where no chunk is.

    def snapshot(self) -> Snapshot:
        if self.table is None:
            with self.source.unchanged(), self.library.opened() as array:
                table = self._listed(array)
                if not table["size"].all():
                    place = np.unravel_index(table["size"].argmin(), table.shape)
                    self.unwritten = array[tuple(np.multiply(place, self.block))]
            self.table = table
        return Snapshot(nbytes=self.table.nbytes)

    def _listed(self, array: h5py.Dataset) -> np.ndarray:
        table, block = np.zeros(_grid(array), _ENTRY), array.chunks

        def note(chunk: Any) -> None:
            place = tuple(at // step for at, step in zip(chunk.chunk_offset, block, strict=True))
            table[place] = chunk.byte_offset, chunk.size, chunk.filter_mask != 0

        if array.id.get_storage_size():  # If none was written, HDF5 may report arbitrary sizes.
            array.id.chunk_iter(note)
        # Only some versions of HDF5 count the user's block.
        if (skipped := array.file.userblock_size) and table["size"].any():
            place = np.unravel_index(table["size"].argmax(), table.shape)
            _, stored = array.id.read_direct_chunk(tuple(np.multiply(place, block)))
            if self.source.read(int(table[place]["start"]), len(stored)) != stored:
                table["start"] += skipped
        return table


class Prefetched(_Listed):
    """h5py decodes these chunks, but need not wait for a server between one and the next."""

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        sides = zip(box, self.block, strict=False)
        met = self.table[tuple(slice(s.start // n, -(-s.stop // n)) for s, n in sides)]
        entries = met[met["size"] > 0].tolist()
        self.source.prefetch((start, start + size) for start, size, _ in entries)
        return self.library(box, allocate)


@dataclasses.dataclass
class Chunks(_Listed):
    """Decodes them too. One that is odd or damaged goes to h5py, which knows what to do then."""

    encoding: Encoding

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

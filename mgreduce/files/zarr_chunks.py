"""Reading a Zarr array's chunks in the calling thread.

zarr-python passes every chunk through one event loop and copies it twice, so that threads gain
little. It is left only the codecs that are not known here.
"""

import dataclasses
import math
import posixpath
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgreduce.backends.piece import Allocate
from mgreduce.files import buffers, compressors
from mgreduce.files.blocks import Encoding, Extent, Overlap, overlaps
from mgreduce.files.ranges import runs
from mgreduce.files.stored import Box, ReadBox

_CHECKSUM_BYTES = 4
_NO_CHUNK = 2**64 - 1  # In a shard's index.


def reader(array: Any, metadata: dict[str, Any]) -> ReadBox:
    """`array` lies in a `ChunkStore`, and `metadata` is its own, as a dictionary."""
    if array.dtype.kind in "biufcmM" and array.ndim and all(array.chunks):
        if metadata["zarr_format"] == 2:
            codecs = _version_2(array, metadata)
        elif [codec["name"] for codec in metadata["codecs"]] == ["sharding_indexed"]:
            return _sharded(array, metadata["codecs"][0]["configuration"]) or _Library(array)
        else:
            codecs = _version_3(array.chunks, array.dtype, metadata["codecs"])
        if codecs:
            return _Chunks(array, codecs)
    return _Library(array)


@dataclasses.dataclass(frozen=True)
class _Codecs:
    encoding: Encoding
    has_checksum: bool = False

    def decode(self, data: np.ndarray, overlap: Overlap) -> None:
        if self.has_checksum:
            from numcodecs import get_codec

            data = get_codec({"id": "crc32c", "location": "end"}).decode(data)
        self.encoding.decode(np.frombuffer(data, np.uint8), overlap)


def _version_2(array: Any, metadata: dict[str, Any]) -> _Codecs | None:
    filters, compressor = list(metadata["filters"] or ()), metadata["compressor"]
    is_shuffled = filters == [{"id": "shuffle", "elementsize": array.dtype.itemsize}]
    name = compressor and compressor["id"]
    if (filters and not is_shuffled) or (name and name not in compressors.BY_NAME):
        return None
    return _Codecs(Encoding(array.chunks, array.dtype, name, is_shuffled, metadata["order"] == "F"))


def _version_3(shape: tuple[int, ...], dtype: np.dtype, codecs: Sequence[Any]) -> _Codecs | None:
    """Knows: a transposition to Fortran's order, bytes, a shuffle, a compressor, a checksum."""
    left = [(c["name"].removeprefix("numcodecs."), c.get("configuration", {})) for c in codecs]

    def take(name: str, **settings: Any) -> bool:
        is_next = bool(left) and left[0][0] == name and settings.items() <= left[0][1].items()
        del left[:is_next]
        return is_next

    is_fortran = take("transpose", order=tuple(range(len(shape)))[::-1])
    if take("bytes", endian="big"):
        dtype = dtype.newbyteorder(">")
    elif take("bytes"):
        dtype = dtype.newbyteorder("<")
    else:
        return None
    is_shuffled = take("shuffle", elementsize=dtype.itemsize)
    compressor = next(filter(take, compressors.BY_NAME), None)
    has_checksum = codecs[-1]["name"] == "crc32c" and take("crc32c")
    encoding = Encoding(shape, dtype, compressor, is_shuffled, is_fortran)
    return None if left else _Codecs(encoding, has_checksum)


def _sharded(array: Any, sharding: dict[str, Any]) -> "_Shards | None":
    grid = tuple(whole // part for whole, part in zip(array.shards, array.chunks, strict=True))
    codecs = _version_3(array.chunks, array.dtype, sharding["codecs"])
    index = _version_3((*grid, 2), np.dtype("u8"), sharding["index_codecs"])
    if not codecs or not index or index.encoding.compressor:
        return None
    size = 16 * math.prod(grid) + _CHECKSUM_BYTES * index.has_checksum
    part = slice(0, size) if sharding["index_location"] == "start" else slice(-size, None)
    return _Shards(array, codecs, index, part)


@dataclasses.dataclass(frozen=True)
class _Chunks:
    """A file for each chunk."""

    array: Any
    codecs: _Codecs

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        values = self.codecs.encoding.new_values(box, self.array.dtype, allocate)
        with self.array.store.unchanged():
            self._fill(values, box)
        return values

    def _fill(self, values: np.ndarray, box: Box) -> None:
        self.array.store.source.reach.map(self._read, overlaps(box, self.array.chunks, values))

    def _read(self, chunk: Overlap) -> None:
        data = self._fetch(chunk, slice(None), self.codecs.encoding.room(chunk))
        if data is None:
            self._leave_out(chunk)
        else:
            self._decode(self.codecs, data, chunk, chunk)

    def _decode(self, codecs: _Codecs, data: np.ndarray, chunk: Overlap, file: Overlap) -> None:
        try:
            codecs.decode(data, chunk)
        except (ValueError, RuntimeError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{self._key(file)}: {error}") from error

    def _key(self, file: Overlap) -> str:
        return posixpath.join(self.array.path, self.array.metadata.encode_chunk_key(file.place))

    def _fetch(self, file: Overlap, part: slice, room: Allocate) -> Any:
        return self.array.store.fetch(self._key(file), part, room)

    def _leave_out(self, absent: Overlap) -> None:
        fill = self.array.fill_value
        absent.target[...] = _default_fill(self.array.dtype) if fill is None else fill


def _default_fill(dtype: np.dtype) -> Any:
    """What zarr-python gives where version 2 declares no fill value."""
    return "NaT" if dtype.kind in "mM" else 0


@dataclasses.dataclass(frozen=True)
class _Shards(_Chunks):
    """Files of many chunks, each with an index of where those lie in it."""

    index: _Codecs
    index_part: slice

    def _fill(self, values: np.ndarray, box: Box) -> None:
        reach = self.array.store.source.reach
        shards = list(overlaps(box, self.array.shards, values))
        found = zip(shards, reach.map(self._extents, shards), strict=True)
        reads = [(shard, run) for shard, extents in found for run in runs(extents, reach)]
        reach.map(self._read_run, reads)

    def _extents(self, shard: Overlap) -> list[Extent]:
        if (data := self._fetch(shard, self.index_part, buffers.fetched)) is None:
            self._leave_out(shard)
            return []
        index, extents = np.empty(self.index.encoding.shape, np.uint64), []
        self._decode(self.index, data, Overlap((), (), index), shard)
        for chunk in overlaps(shard.in_block, self.array.chunks, shard.target):
            start, size = index[chunk.place].tolist()
            if start == size == _NO_CHUNK:
                self._leave_out(chunk)
            else:
                extents.append(Extent(start, start + size, chunk))
        return extents

    def _read_run(self, read: tuple[Overlap, list[Extent]]) -> None:
        shard, run = read
        first, last = run[0].start, run[-1].stop
        data = self._fetch(shard, slice(first, last), buffers.fetched)
        if data is None or len(data) != last - first:
            raise ValueError(f"{self._key(shard)} does not hold what its index describes")
        for start, stop, chunk in run:
            self._decode(self.codecs, data[start - first : stop - first], chunk, shard)


@dataclasses.dataclass(frozen=True)
class _Library:
    array: Any

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        array, reach = self.array, self.array.store.source.reach
        block = array.shards or array.chunks

        def read(file: Overlap) -> None:
            file.target[...] = array[file.in_array(block)]

        with array.store.unchanged():
            if reach.threads == 1 or not box:
                return buffers.moved(np.asarray(array[box]), allocate)
            # Asked for the whole box, it would have only ten requests in flight.
            values = buffers.new_array([s.stop - s.start for s in box], array.dtype, allocate)
            reach.map(read, overlaps(box, block, values))
            return values

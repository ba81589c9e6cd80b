"""The stores through which Zarr reads a `Source`, so that it sees one version of each file."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import io
import math
import os
import posixpath
import struct
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.files import buffers, remote
from mgreduce.files.errors import changed
from mgreduce.files.per_process import per_process
from mgreduce.files.source import Source, version_of
from mgreduce.files.stored import Snapshot
from mgreduce.files.version import Version

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_DOCUMENTS = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}
_MOST_ASKED = 4096  # Remote chunks whose versions are asked for on opening, with a request each.


class _ReadOnly(Store):
    """Holds no handle or event loop, so it may be pickled, and used after a fork."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, source: Source) -> None:
        super().__init__(read_only=True)
        self.source = source

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self.source.name

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        fetch = functools.partial(self.fetch, key, _as_slice(byte_range), new_bytes)
        data = await asyncio.wrap_future(_pool().submit(contextvars.copy_context().run, fetch))
        return None if data is None else prototype.buffer.from_bytes(data.data)

    def fetch(self, key: str, part: slice, room: Allocate) -> np.ndarray | None:
        """Part of a file, which is read into `room` if it is on a disk. None if it is absent."""
        if self.source.is_folder:
            return self._from_folder(key, part, room)
        return self._from_zip(key, part, room)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("reading an array needs only get")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _refuse

    def _from_zip(self, key: str, part: slice, room: Allocate) -> np.ndarray | None:
        """The archive's own handle would let one thread read at a time."""
        try:
            member = _archive(self.source).getinfo(key)
        except KeyError:
            return None
        with self.source.ranges() as fill:
            # Its bytes follow a header of 30 bytes, which ends with two more lengths.
            fill(member.header_offset, header := np.empty(30, np.uint8))
            first = member.header_offset + 30 + sum(struct.unpack("<26xHH", header.data))
            start, stop, _ = part.indices(member.file_size)
            if member.compress_type == zipfile.ZIP_STORED and stop - start < member.file_size:
                fill(first + start, data := room(stop - start))
                return data
            fill(first, packed := buffers.fetched(member.compress_size))
        with zipfile.ZipExtFile(io.BytesIO(packed.data), "r", member) as handle:
            handle.seek(start)
            return np.frombuffer(handle.read(stop - start), np.uint8)

    def _from_folder(self, key: str, part: slice, room: Allocate) -> np.ndarray | None:
        try:
            if self.source.is_url:
                return np.frombuffer(remote.read(self._path(key), part.start, part.stop), np.uint8)
            return _read_part(self._path(key), part, room)
        except _ABSENT:
            return None

    def _path(self, key: str) -> str:
        return (remote.child if self.source.is_url else os.path.join)(self.source.path, key)

    def _version(self, key: str) -> Version | None:
        try:
            return version_of(self._path(key))
        except _ABSENT:
            return None

    def _versions(self, keys: Iterable[str]) -> dict[str, Version | None]:
        keys = list(keys)
        return dict(zip(keys, self.source.reach.map(self._version, keys), strict=True))

    def _confirm(self, versions: dict[str, Version | None]) -> None:
        if self._versions(versions) != versions:
            raise changed(self.source.name)


class MetadataStore(_ReadOnly):
    """Notes the version of each document that it gives out."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._given: dict[str, dict[str, Version | None]] = {}  # By folder, and then by key.

    def _from_folder(self, key: str, part: slice, room: Allocate) -> np.ndarray | None:
        if (version := self._version(key)) is None:
            return None
        version.settle()
        self._given.setdefault(posixpath.dirname(key), {}).setdefault(key, version)
        return super()._from_folder(key, part, room)

    def folders(self, path: str) -> Iterable[str]:
        """The names of those in a group."""
        if not self.source.is_folder:
            prefix = f"{path}/".lstrip("/")
            names = (name for name in _archive(self.source).namelist() if name.startswith(prefix))
            within = (name.removeprefix(prefix).partition("/") for name in names)
            return {first for first, slash, _ in within if slash}
        if not self.source.is_url:
            return [entry.name for entry in os.scandir(self._path(path)) if entry.is_dir()]
        entries = remote.entries(self._path(path))
        names = (e["name"] for e in entries if e["type"] != "file" or e.get("islink"))
        return [posixpath.basename(name.rstrip("/")) for name in names]

    def for_chunks(self, array: Any) -> "ChunkStore":
        documents = self._given.get("", {}) | self._given.get(array.path, {})
        return ChunkStore(self.source, documents)


class ChunkStore(_ReadOnly):
    """Gives one array's chunks as they were at `snapshot`, or raises."""

    def __init__(self, source: Source, documents: dict[str, Version | None]) -> None:
        super().__init__(source)
        self._documents = documents
        self._chunks: _Listed | _WrittenBefore | None = None

    def snapshot(self, array: Any) -> Snapshot:
        if not self.source.is_folder:
            return Snapshot()  # A zip is one file, with one version.
        if self._chunks is None:
            names = _DOCUMENTS[array.metadata.zarr_format]
            keys = [posixpath.join(array.path, name) for name in names]
            own = self._versions(keys)
            chunks = self._remote_chunks(array) if self.source.is_url else self._local_chunks(array)
            self._confirm(self._documents)
            # From here on, only its own: the root's change whenever another array is added.
            self._documents, self._chunks = own, chunks
        token = repr((self._chunks.token, self._documents, array.metadata))
        return Snapshot(token, self._chunks.nbytes)

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """End with a check of the metadata. If that has changed, it explains any other failure."""
        try:
            yield
        except Exception:
            self._confirm(self._documents)
            raise
        self._confirm(self._documents)

    def _from_folder(self, key: str, part: slice, room: Allocate) -> np.ndarray | None:
        data = super()._from_folder(key, part, room)
        version = None if data is None else self._version(key)
        is_whole = (data is None) == (version is None)
        if not (is_whole and self._chunks and self._chunks.had(key, version)):
            raise changed(self.source.name)
        return data

    def _local_chunks(self, array: Any) -> "_Listed":
        return _Listed.of(_files_under(self._path(array.path), array.path))

    def _remote_chunks(self, array: Any) -> "_Listed | _WrittenBefore":
        steps = array.shards or array.chunks
        grid = [-(-length // step) for length, step in zip(array.shape, steps, strict=True)]
        if math.prod(grid) > _MOST_ASKED:
            return _WrittenBefore.now()
        name_of: Callable[[tuple[int, ...]], str] = array.metadata.encode_chunk_key
        keys = [posixpath.join(array.path, name_of(place)) for place in np.ndindex(*grid)]
        return _Listed.of((key, each) for key, each in self._versions(keys).items() if each)


@dataclasses.dataclass(frozen=True)
class _Listed:
    """The files that there were, and their versions, in 16 bytes each."""

    hashes: np.ndarray  # Sorted. Of each key, and of each key with its stamp.
    token: str

    @classmethod
    def of(cls, files: Iterable[tuple[str, Version]]) -> "_Listed":
        hashes, is_certain = [], True
        for key, version in files:
            version.settle()
            hashes += [_hash(key), _hash(f"{key} {version.stamp}")]
            is_certain &= version.tag is not None
        ordered = np.sort(np.array(hashes, np.uint64))
        digest = hashlib.sha256(ordered.tobytes()).hexdigest()
        return cls(ordered, digest if is_certain else uuid.uuid4().hex)

    @property
    def nbytes(self) -> int:
        return self.hashes.nbytes

    def had(self, key: str, version: Version | None) -> bool:
        return self._holds(f"{key} {version.stamp}") if version else not self._holds(key)

    def _holds(self, text: str) -> bool:
        wanted = np.uint64(_hash(text))
        place = self.hashes.searchsorted(wanted)
        return int(place) < len(self.hashes) and bool(self.hashes[place] == wanted)


@dataclasses.dataclass(frozen=True)
class _WrittenBefore:
    """For more remote chunks than can be asked about. No two openings share task names."""

    moment: float
    token: str
    nbytes = 0

    @classmethod
    def now(cls) -> "_WrittenBefore":
        time.sleep(1 - time.time() % 1)  # Servers keep whole seconds.
        return cls(time.time() // 1, uuid.uuid4().hex)

    def had(self, key: str, version: Version | None) -> bool:
        return version is None or (version.written or 0) < self.moment


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest())


def _files_under(folder: str, prefix: str) -> Iterator[tuple[str, Version]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            key = posixpath.join(prefix, entry.name)
            if entry.is_dir():
                yield from _files_under(entry.path, key)
            else:
                yield key, Version.of_status(entry.stat())


def _as_slice(request: Any) -> slice:
    match request:
        case RangeByteRequest():
            return slice(request.start, request.end)
        case OffsetByteRequest():
            return slice(request.offset, None)
        case SuffixByteRequest():
            return slice(-request.suffix, None)
    return slice(None)


def _read_part(path: str, part: slice, room: Allocate) -> np.ndarray:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        start, stop, _ = part.indices(os.fstat(descriptor).st_size)
        data, done = room(stop - start), 0
        while done < len(data) and (
            count := os.preadv(descriptor, [data[done:].data], start + done)
        ):
            done += count
        return data[:done]
    finally:
        os.close(descriptor)


@per_process
def _archive(source: Source) -> zipfile.ZipFile:
    """Kept open, as its directory is long. Tasks check its version after they have read."""
    return zipfile.ZipFile(source.open())


@per_process
def _pool() -> concurrent.futures.ThreadPoolExecutor:
    """For zarr-python's own requests. Its loop's threads are as few as the cores."""
    return concurrent.futures.ThreadPoolExecutor(remote.MOST_IN_FLIGHT, "mgreduce-zarr")

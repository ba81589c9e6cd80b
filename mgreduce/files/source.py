"""A file's bytes, wherever it lies and however it is wrapped."""

import contextlib
import dataclasses
import functools
import io
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from mgreduce.files.cursor import open_shared
from mgreduce.files.errors import require, truncated
from mgreduce.files.spool import Spool

# Takes a stream and one argument, and gives another stream: a decompressor, say.
Unwrap = Callable[[IO[bytes], str], Any]

_spool_lock = threading.RLock()  # Reentrant, as one spool may read from another.


@dataclasses.dataclass(frozen=True)
class Source:
    """Small, hashable and picklable: this, not the data, is what a task carries."""

    path: str  # Absolute, or a URL.
    name: str  # As the user wrote it, for messages.
    stamp: str  # Changes with the contents, and so do task names and cache keys.
    is_folder: bool = False
    remote_size: int | None = None  # Of a URL that can be read in parts.
    layers: tuple[tuple[Unwrap, str], ...] = ()

    @property
    def is_url(self) -> bool:
        return is_url(self.path)

    @property
    def is_plain(self) -> bool:
        """Whether a library may open `path` itself, and map it into memory."""
        return not self.is_url and not self.layers

    def through(self, unwrap: Unwrap, argument: str) -> "Source":
        return dataclasses.replace(self, layers=(*self.layers, (unwrap, argument)))

    def open(self) -> IO[bytes]:
        """A seekable handle of the caller's own."""
        if self.is_plain:
            return open(self.path, "rb")
        if self.remote_size is not None and not self.layers:
            return open_shared(_Ranges(self.path, self.remote_size))
        with _spool_lock:
            return open_shared(_spool(self))

    def size(self) -> int:
        with self.open() as handle:
            handle.seek(0, io.SEEK_END)
            return handle.tell()

    def head(self, length: int) -> bytes:
        with self.open() as handle:
            return handle.read(length)

    def read(self, offset: int, length: int) -> bytes:
        with self.open() as handle:
            handle.seek(offset)
            data = handle.read(length)
        if len(data) < length:
            raise truncated(self.name, offset + length, self.size())
        return data

    def view(self, offset: int, length: int) -> bytes | memoryview:
        """Like `read`, but maps a plain file. The pages are given back with the last reference."""
        if not self.is_plain:
            return self.read(offset, length)
        slack = offset % mmap.ALLOCATIONGRANULARITY
        with self.open() as handle:
            size = os.fstat(handle.fileno()).st_size
            if size < offset + length:
                raise truncated(self.name, offset + length, size)
            pages = mmap.mmap(
                handle.fileno(), length + slack, offset=offset - slack, access=mmap.ACCESS_READ
            )
        return memoryview(pages)[slack:]


class _Ranges:
    """fsspec's own file objects read far ahead, and those in memory share one position."""

    def __init__(self, url: str, size: int) -> None:
        self._filesystem, self._path = filesystem_of(url)
        self._size = size

    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, buffer: Any) -> int:
        end = min(offset + len(buffer), self._size)
        data = self._filesystem.cat_file(self._path, start=offset, end=end) if offset < end else b""
        buffer[: len(data)] = data
        return len(data)


def is_url(path: str) -> bool:
    return "://" in path


def filesystem_of(url: str) -> tuple[Any, str]:
    fsspec = require("fsspec", url)
    try:
        return fsspec.core.url_to_fs(url)
    except ImportError as error:
        raise ImportError(f"{url}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{url}: {error}") from error


@functools.lru_cache(maxsize=8)
def _spool(source: Source) -> Spool:
    return Spool(functools.partial(_stream, source))


@contextlib.contextmanager
def _stream(source: Source) -> Iterator[IO[bytes]]:
    if not source.layers:
        filesystem, path = filesystem_of(source.path)
        with filesystem.open(path, "rb", block_size=0) as download:
            yield download
        return
    *inner, (unwrap, argument) = source.layers
    wrapped = dataclasses.replace(source, layers=tuple(inner))
    with wrapped.open() as handle, unwrap(handle, argument) as stream:
        yield stream

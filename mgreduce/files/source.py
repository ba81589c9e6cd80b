"""One version of a file's bytes, wherever it lies and however it is wrapped."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from mgreduce.files import ranges, remote
from mgreduce.files.cursor import CheckedReader, Cursor, Descriptor, Shared
from mgreduce.files.errors import changed, truncated
from mgreduce.files.ranges import Reach
from mgreduce.files.redaction import redacted_url
from mgreduce.files.remote import is_url
from mgreduce.files.remote_bytes import HeldBytes, RemoteBytes, Span
from mgreduce.files.spool import Spool, first_bytes, spooled
from mgreduce.files.version import Version, local_version

# Takes a stream and one argument, and gives another stream: a decompressor, say.
Unwrap = Callable[[IO[bytes], str], Any]

_BUFFER = 1 << 18  # Libraries make many small reads, and each may be a request to a server.
# By path and stamp, the remote files whose `unchanged` block this is in, and what it has fetched.
_WITHIN = contextvars.ContextVar[Mapping[tuple[str, str], HeldBytes]]("within")


@dataclasses.dataclass(frozen=True)
class Source:
    """Small, hashable and picklable: this, not the data, is what a task carries.

    Reading raises if the file is no longer the version that `stamp` names. The check comes after
    the read, so that it also finds a write that overlapped it.
    """

    path: str  # Absolute, or a URL. It may hold a password, so it is never shown.
    name: str  # For messages: as the user wrote it, but for a password or a signature.
    stamp: str  # Changes with the contents. A folder has none: its files have theirs.
    is_folder: bool = False
    remote_size: int | None = None  # Of a URL that is read in parts.
    layers: tuple[tuple[Unwrap, str], ...] = ()

    @classmethod
    def downloaded(cls, url: str) -> "Source":
        """A URL that is fetched whole, and whose version is the hash of what came."""
        spool, digest = _download(url)
        source = cls(url, redacted_url(url), digest)
        spooled(source, lambda: spool)
        return source

    def __repr__(self) -> str:
        """Differs for every file and version, so task names are made from it."""
        layers = [(unwrap.__name__, argument) for unwrap, argument in self.layers]
        digest = hashlib.sha256(repr((self.path, self.stamp, layers)).encode()).hexdigest()
        return f"Source({self.name!r}, {digest[:32]})"

    @property
    def is_url(self) -> bool:
        return is_url(self.path)

    @property
    def is_plain(self) -> bool:
        """Whether a library may open `path` itself, which it must do within `unchanged`."""
        return not self.is_url and not self.layers

    @property
    def reach(self) -> Reach:
        """What is unpacked or fetched whole is then read from a disk."""
        in_parts = self.is_folder or (self.remote_size is not None and not self.layers)
        return ranges.of_server(self.path) if self.is_url and in_parts else ranges.DISK

    def through(self, unwrap: Unwrap, argument: str) -> "Source":
        return dataclasses.replace(self, layers=(*self.layers, (unwrap, argument)))

    def open(self) -> IO[bytes]:
        """A seekable handle of the caller's own, whose `with` block ends with the check."""
        if self.is_plain:
            return CheckedReader(io.FileIO(self.path), io.DEFAULT_BUFFER_SIZE, self._check)
        if self.remote_size is None or self.layers:
            return CheckedReader(Cursor(spooled(self, self._spool)), _BUFFER, self._check)
        if held := self._held():  # A check is a round trip, and `unchanged` is about to make one.
            return io.BufferedReader(Cursor(held), _BUFFER)
        return CheckedReader(Cursor(HeldBytes(self._remote())), _BUFFER, self._check)

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Say what a library is about to read from `open`, within `unchanged`."""
        if not self.layers and (held := self._held()):
            held.prefetch(spans)

    def _held(self) -> HeldBytes | None:
        return _WITHIN.get({}).get((self.path, self.stamp))

    @contextlib.contextmanager
    def ranges(self) -> Iterator[Callable[[int, np.ndarray], None]]:
        """What fills an array of bytes from an offset, in any thread. Use it within `unchanged`."""
        if not self.is_plain:
            yield functools.partial(self._fill, self._shared())
            return
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            yield functools.partial(self._fill, Descriptor(descriptor))
        finally:
            os.close(descriptor)

    def _fill(self, shared: Shared, offset: int, target: np.ndarray) -> None:
        left, end = target.data, offset + len(target)
        while left:
            if not (count := shared.read_into(end - len(left), left)):
                raise truncated(self.name, end, shared.size())
            left = left[count:]

    def _shared(self) -> Shared:
        if self.remote_size is not None and not self.layers:
            return self._remote()
        return spooled(self, self._spool)

    def _remote(self) -> RemoteBytes:
        return RemoteBytes(self.path, self.remote_size or 0, ranges.of_server(self.path))

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """End with the check. If the file has changed, that explains any other failure."""
        within = _WITHIN.get({})
        if self.remote_size is not None and not self._held():
            within = {**within, (self.path, self.stamp): HeldBytes(self._remote())}
        token = _WITHIN.set(within)
        try:
            yield
        except Exception:
            self._check()
            raise
        finally:
            _WITHIN.reset(token)
        self._check()

    def size(self) -> int:
        with self.open() as handle:
            return handle.seek(0, io.SEEK_END)

    def head(self, length: int) -> bytes:
        if self.layers:  # Unpack no more than that, of a file that may yet be refused.
            with self._unwrapped() as stream:
                return first_bytes(stream, length)[:length]
        with self.open() as handle:
            return handle.read(length)

    def read(self, offset: int, length: int) -> bytes:
        with self.open() as handle:
            handle.seek(offset)
            data = handle.read(length)
        if len(data) < length:
            raise truncated(self.name, offset + length, self.size())
        return data

    def _check(self) -> None:
        is_download = self.is_url and self.remote_size is None  # Checked when it is fetched.
        if not self.is_folder and not is_download and version_of(self.path).stamp != self.stamp:
            raise changed(self.name)

    def _spool(self) -> Spool:
        if self.layers:
            with self.unchanged(), self._unwrapped() as stream:  # Checked before it is kept.
                return Spool(self.name, stream)
        spool, digest = _download(self.path)
        if digest != self.stamp:
            raise changed(self.name)
        return spool

    @contextlib.contextmanager
    def _unwrapped(self) -> Iterator[IO[bytes]]:
        *inner, (unwrap, argument) = self.layers
        wrapped = dataclasses.replace(self, layers=tuple(inner))
        with wrapped.open() as handle, unwrap(handle, argument) as stream:
            yield stream


def version_of(path: str) -> Version:
    return remote.version(path) if is_url(path) else local_version(path)


def _download(url: str) -> tuple[Spool, str]:
    spool = remote.download(url, functools.partial(Spool, redacted_url(url)))
    return spool, hashlib.file_digest(Cursor(spool), "sha256").hexdigest()

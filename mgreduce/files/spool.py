"""Random access to a stream that only goes forward, such as a compressed file.

Tasks ask for their parts in any order. Starting the stream again for each would take quadratic
time, so a process copies it once into a nameless temporary file.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import IO, Any

from mgreduce.files.errors import reading
from mgreduce.files.per_process import per_process

_STEP = 1 << 20


class Spool:
    """All the bytes of a stream. They are read by offset, so readers share no position."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self._start = first_bytes(stream)  # A small file needs no disk.
        self._size = len(self._start)
        if not (data := stream.read(_STEP)):
            self._file = None
            return
        with reading(name):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        close = weakref.finalize(self, self._file.close)
        try:
            self._append(name, self._file.fileno(), data, stream)
        except BaseException:
            close()  # Give the room back now: a traceback may keep this object alive.
            raise

    def _append(self, name: str, descriptor: int, data: bytes, stream: IO[bytes]) -> None:
        while data:
            with reading(name):
                written = os.pwrite(descriptor, data, self._size - len(self._start))
            self._size += written
            data = data[written:] or stream.read(_STEP)

    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, buffer: Any) -> int:
        if self._file and offset >= len(self._start):
            return os.preadv(self._file.fileno(), [buffer], offset - len(self._start))
        data = self._start[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)


def first_bytes(stream: IO[bytes], least: int = 0) -> bytes:
    """A megabyte or more, so that a small stream is read as far as the checksum at its end."""
    data = bytearray()
    while len(data) < max(least, _STEP) and (more := stream.read(_STEP)):
        data += more
    return bytes(data)


def spooled(key: Hashable, make: Callable[[], Spool]) -> Spool:
    """This process's copy, which one thread makes while others wait. A failure is not kept."""
    lock, made = _slot(key)
    with lock:
        if not made:
            made.append(make())
        return made[0]


@per_process
def _slot(key: Hashable) -> tuple[threading.Lock, list[Spool]]:
    return threading.Lock(), []

"""A file object over bytes that are read by offset."""

import io
from typing import IO, Any, Protocol

_BUFFER = 1 << 18  # Libraries make many small reads, and each may be a request to a server.


class Shared(Protocol):
    def size(self) -> int: ...

    def read_into(self, offset: int, buffer: Any) -> int: ...


def open_shared(shared: Shared) -> IO[bytes]:
    return io.BufferedReader(_Cursor(shared), _BUFFER)


class _Cursor(io.RawIOBase):
    """One reader's position in bytes that many may read at once."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._shared.size()
        elif whence == io.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError("seek before the start of the file")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        count = self._shared.read_into(self._position, memoryview(buffer))
        self._position += count
        return count

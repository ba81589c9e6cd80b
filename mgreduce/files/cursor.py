"""File objects: one over bytes that are read by offset, and one that ends with a check."""

import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from mgreduce.backends.ahead import check_wanted


class Shared(Protocol):
    def size(self) -> int: ...

    def read_into(self, offset: int, buffer: Any) -> int: ...


class Descriptor(NamedTuple):
    """An open file on a disk."""

    number: int

    def size(self) -> int:
        return os.fstat(self.number).st_size

    def read_into(self, offset: int, buffer: Any) -> int:
        return os.preadv(self.number, [buffer], offset)


class CheckedReader(io.BufferedReader):
    """Calls `check` at the end of its `with` block. The check's error replaces any other."""

    def __init__(self, raw: io.RawIOBase, buffer_size: int, check: Callable[[], None]) -> None:
        super().__init__(raw, buffer_size)
        self._check = check

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close()
        if error is None or isinstance(error, Exception):
            self._check()


class Cursor(io.RawIOBase):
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
        check_wanted()
        count = self._shared.read_into(self._position, memoryview(buffer))
        self._position += count
        return count

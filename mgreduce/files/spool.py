"""Random access to a stream that only goes forward, such as a compressed file.

Tasks ask for their parts in any order. Starting the stream again for each would take quadratic
time, so a process keeps what it has read in a nameless temporary file.
"""

import contextlib
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

_STEP = 1 << 20


class Spool:
    """The bytes of one stream, copied as far as anyone has asked. Safe among threads."""

    def __init__(self, start: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]) -> None:
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        self._stream = resources.enter_context(start())
        self._copy = resources.enter_context(tempfile.SpooledTemporaryFile(_STEP))  # noqa: SIM115
        self._length = 0
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def size(self) -> int:
        with self._lock:
            self._fill(sys.maxsize)
            return self._length

    def read_into(self, offset: int, buffer: Any) -> int:
        with self._lock:
            # One byte more, so that the last read reaches the checksum at the stream's end.
            self._fill(offset + len(buffer) + 1)
            self._copy.seek(offset)
            return self._copy.readinto(buffer)

    def _fill(self, length: int) -> None:
        if self._failure:  # A stream that has failed once may then seem merely to have ended.
            raise self._failure
        self._copy.seek(self._length)
        try:
            while self._length < length and (data := self._stream.read(_STEP)):
                self._length += self._copy.write(data)
        except Exception as error:
            self._failure = error
            raise

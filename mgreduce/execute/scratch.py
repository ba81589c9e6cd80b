"""A temporary file for one computation. It has no name, so nothing is left however that ends."""

import os
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from dask.callbacks import Callback
from dask.utils import format_bytes


class ScratchFile:
    """Threads may share it. It lasts as long as this object, and a copy is a new, empty one."""

    def __init__(self, expected_bytes: int) -> None:
        self._expected, self._lock, self._end = expected_bytes, threading.Lock(), 0
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ScratchFile, (self._expected,)

    def append(self, data: np.ndarray) -> "Extent":
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                start, self._end = self._end, self._end + data.size
            done = 0
            while done < data.size:
                done += os.pwrite(self._file.fileno(), data[done:].data, start + done)
        except OSError as error:
            self.discard()
            advice = f"set TMPDIR to a folder with room for {format_bytes(self._expected)}"
            raise OSError(error.errno, f"{error.strerror}; {advice}", tempfile.tempdir) from error
        return Extent(self, start, data.size)

    def read_into(self, out: np.ndarray, start: int) -> None:
        while out.size:
            if not (count := self._file and os.preadv(self._file.fileno(), [out.data], start)):
                raise OSError("a temporary file is shorter than it was written")
            out, start = out[count:], start + count

    def discard(self) -> None:
        """Free its room. Closing it could let a thread write to another file of the same number."""
        if self._file:
            self._file.truncate(0)


@dataclass(frozen=True)
class Extent:
    """Bytes in a scratch file. No other process can open that, so a copy is a `Held`."""

    scratch: ScratchFile
    start: int
    size: int

    def read_into(self, out: np.ndarray, offset: int) -> None:
        self.scratch.read_into(out, self.start + offset)

    def __reduce__(self) -> tuple[Any, ...]:
        self.read_into(data := np.empty(self.size, np.uint8), 0)
        return Held, (data,)


class Held:
    """An `Extent` in memory."""

    def __init__(self, data: np.ndarray) -> None:
        self._data, self.size = data, data.size

    def read_into(self, out: np.ndarray, offset: int) -> None:
        out[:] = self._data[offset : offset + out.size]


class UsesScratch:
    """A task's result that is of no use once its computation has failed."""

    scratch: ScratchFile


def discard_after_failures() -> None:
    """From now on, on Dask's threads. A notebook keeps the traceback, and with it every result."""
    Callback.active.add((None, None, None, None, _discard))


def _discard(_: Any, state: dict[str, Any], failed: bool) -> None:
    for value in list(state.get("cache", {}).values()) if failed else ():
        file = value.scratch if isinstance(value, UsesScratch) else value
        if isinstance(file, ScratchFile):
            file.discard()

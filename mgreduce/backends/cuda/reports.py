"""`struct Report` of kernels/report.cuh, and a clean one that each thread keeps.

Clearing a report and copying it back take as long as all else in a small call. So a kernel that
writes to one sets an alarm in pinned memory, and otherwise it is neither read nor cleared.
"""

import threading
from typing import Any

import numpy as np

from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.runtime import Buffer, Runtime


def size_of(outputs: int) -> int:
    return 8 + 4 * (tuning.MOST_LISTED + tuning.MOST_MEETINGS + -(-outputs // 32))


def new(gpu: Runtime, outputs: int) -> Buffer:
    return gpu.allocate(size_of(outputs), zeroed=size_of(outputs))


def read(gpu: Runtime, address: int) -> list[int]:
    """The status, and how many outputs were lost."""
    return gpu.read(address, 1).view(np.uint32).tolist()


class Kept:
    """A report for one stream, with its alarm."""

    def __init__(self, gpu: Runtime, place: tuple[Any, ...], outputs: int) -> None:
        self._gpu, self._buffer, self.place, self.outputs = gpu, new(gpu, outputs), place, outputs
        if _own.alarm is None or _own.gpu is not gpu:  # It outlasts a call that is interrupted.
            _own.gpu, _own.alarm = gpu, gpu.pinned(1)
        self._alarm = _own.alarm
        self._alarm[0] = 0
        self.address, self.alarm = self._buffer.address, self._alarm.ctypes.data

    def is_touched(self) -> bool:
        """Wait for the stream, and say whether a kernel has set the alarm."""
        self._gpu.synchronize()
        return bool(self._alarm[0])

    def clear(self, outputs: int) -> None:
        self._alarm[0] = 0
        self._gpu.clear(self.address, size_of(outputs))


class _Own(threading.local):
    gpu: Runtime | None = None
    alarm: Any = None
    spare: Kept | None = None


_own = _Own()


def take(gpu: Runtime, device: int, outputs: int) -> Kept:
    """A clean one, for the current stream of this GPU, which is the current one."""
    spare, _own.spare, place = _own.spare, None, (gpu, device, gpu.stream())
    suits = spare is not None and spare.place == place and spare.outputs >= outputs
    return spare if spare and suits else Kept(gpu, place, outputs)


def keep(report: Kept | None) -> None:
    """It must be clean once the stream's work is done."""
    _own.spare = report

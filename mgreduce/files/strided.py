"""Reading an uncompressed array straight from its bytes, with no library and no lock.

The bytes are copied, not mapped: mapped pages would change with the file after its version had been
checked, and end the process if it were cut short.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from mgreduce.files.errors import truncated
from mgreduce.files.source import Source
from mgreduce.files.stored import Box

# Bytes between rows; below this, one long read beats many short ones.
_WORTH_SKIPPING = 1 << 16
_WORTH_A_REQUEST = 1 << 18
_MOST_SPARSE = 1 << 23  # Bytes that are read at once, if most of them are not wanted.
_CACHE_LINE = 64  # The kernel copies to the start of one an eighth faster.


@dataclasses.dataclass(frozen=True)
class Strided:
    source: Source
    offset: int
    dtype: np.dtype
    strides: tuple[int, ...]

    def __call__(self, box: Box) -> np.ndarray:
        with self.source.open() as handle:
            return self._read(handle, box)

    def _read(self, handle: Any, box: Box) -> np.ndarray:
        shape = tuple(side.stop - side.start for side in box)
        steps = list(zip(box, shape, self.strides, strict=True))
        start = self.offset + sum(side.start * stride for side, _, stride in steps)
        span = self.dtype.itemsize + sum((length - 1) * stride for _, length, stride in steps)
        if span > 2 * math.prod(shape) * self.dtype.itemsize:
            stride, axis = max((s, axis) for axis, (_, n, s) in enumerate(steps) if n > 1)
            if stride >= (_WORTH_SKIPPING if self.source.is_plain else _WORTH_A_REQUEST):
                return self._in_slabs(handle, box, axis, 1)
            if (rows := _MOST_SPARSE // stride) < shape[axis]:
                return self._in_slabs(handle, box, axis, rows)
        data = np.empty(span + _CACHE_LINE, np.uint8)
        data = data[-data.ctypes.data % _CACHE_LINE :][:span]
        handle.seek(start)
        if handle.readinto(data) < span:
            raise truncated(self.source.name, start + span, self.source.size())
        return np.ndarray(shape, self.dtype, data, strides=self.strides)

    def _in_slabs(self, handle: Any, box: Box, axis: int, rows: int) -> np.ndarray:
        values = np.empty([side.stop - side.start for side in box], self.dtype)
        before, first, stop = (slice(None),) * axis, box[axis].start, box[axis].stop
        for row in range(first, stop, rows):
            slab = (*box[:axis], slice(row, min(row + rows, stop)), *box[axis + 1 :])
            values[(*before, slice(row - first, row - first + rows))] = self._read(handle, slab)
        return values


def dense_strides(shape: tuple[int, ...], itemsize: int, fortran: bool = False) -> tuple[int, ...]:
    return tuple(
        itemsize * math.prod(shape[:axis] if fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )

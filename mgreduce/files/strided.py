"""Reading an uncompressed array straight from its bytes, with no library and no lock."""

import dataclasses
import math

import numpy as np

from mgreduce.files.source import Source
from mgreduce.files.stored import Box

_WORTH_SKIPPING = 1 << 18  # Bytes between rows; below this, one long read beats many short ones.


@dataclasses.dataclass(frozen=True)
class Strided:
    source: Source
    offset: int
    dtype: np.dtype
    strides: tuple[int, ...]

    def __call__(self, box: Box) -> np.ndarray:
        shape = tuple(side.stop - side.start for side in box)
        steps = list(zip(box, shape, self.strides, strict=True))
        start = self.offset + sum(side.start * stride for side, _, stride in steps)
        span = self.dtype.itemsize + sum((length - 1) * stride for _, length, stride in steps)
        if span > 2 * math.prod(shape) * self.dtype.itemsize:
            stride, axis = max((s, axis) for axis, (_, n, s) in enumerate(steps) if n > 1)
            if stride >= _WORTH_SKIPPING:
                return self._row_by_row(box, shape, axis)
        return np.ndarray(shape, self.dtype, self.source.view(start, span), strides=self.strides)

    def _row_by_row(self, box: Box, shape: tuple[int, ...], axis: int) -> np.ndarray:
        rows = np.empty(shape, self.dtype)
        before = (slice(None),) * axis
        for position, row in enumerate(range(box[axis].start, box[axis].stop)):
            part = (*box[:axis], slice(row, row + 1), *box[axis + 1 :])
            rows[(*before, slice(position, position + 1))] = self(part)
        return rows


def dense_strides(shape: tuple[int, ...], itemsize: int, fortran: bool = False) -> tuple[int, ...]:
    return tuple(
        itemsize * math.prod(shape[:axis] if fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )

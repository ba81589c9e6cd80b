"""Reading an uncompressed array straight from its bytes, with no library and no lock.

The bytes are copied, not mapped: mapped pages would change with the file after its version had been
checked, and end the process if it were cut short.
"""

import dataclasses
import itertools
import math

import numpy as np

from mgreduce.backends.piece import Allocate
from mgreduce.files import buffers
from mgreduce.files.source import Source
from mgreduce.files.stored import Box


@dataclasses.dataclass(frozen=True)
class Strided:
    source: Source
    offset: int
    dtype: np.dtype
    strides: tuple[int, ...]

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        if not box:
            one = dataclasses.replace(self, strides=(self.dtype.itemsize,))
            return one((slice(0, 1),), allocate).reshape(())
        if self.strides[0] < self.strides[-1]:  # Fortran's order
            return dataclasses.replace(self, strides=self.strides[::-1])(box[::-1], allocate).T
        values = buffers.new_array([side.stop - side.start for side in box], self.dtype, allocate)
        if values.nbytes:
            self._fill(values, box)
        return values

    def _fill(self, values: np.ndarray, box: Box) -> None:
        """Each read takes some rows along one axis, and all that the box has of the later axes."""
        axis, rows = self._cut(values.shape)
        length, stride, inner = values.shape[axis], self.strides[axis], values.shape[axis + 1 :]
        row_span, row_bytes = self._span(inner), math.prod(inner) * self.dtype.itemsize
        flat = buffers.bytes_of(values)

        def read(part: tuple[tuple[int, int], int]) -> None:
            (number, start), row = part
            count, first = min(rows, length - row), (number * length + row) * row_bytes
            target, span = flat[first : first + count * row_bytes], (count - 1) * stride + row_span
            if span == len(target):
                fill(start + row * stride, target)
                return
            fill(start + row * stride, data := buffers.fetched(span))
            spread = np.ndarray((count, *inner), self.dtype, data, strides=self.strides[axis:])
            np.ndarray(spread.shape, self.dtype, target)[...] = spread

        starts = [self.offset + sum(s.start * n for s, n in zip(box, self.strides, strict=True))]
        for count, step in zip(values.shape[:axis], self.strides, strict=False):
            starts = [start + index * step for start in starts for index in range(count)]
        parts = itertools.product(enumerate(starts), range(0, length, rows))
        with self.source.ranges() as fill:
            self.source.reach.map(read, parts)

    def _cut(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The first axis whose rows lie close together, and how many of them make one read."""
        reach = self.source.reach
        for axis, stride in enumerate(self.strides):
            if stride <= reach.most and stride - self._span(shape[axis + 1 :]) < reach.gap:
                return axis, reach.most // stride
        return len(shape) - 1, 1

    def _span(self, inner: tuple[int, ...]) -> int:
        """Bytes from the first element to the end of the last, for lengths of the last axes."""
        steps = zip(inner[::-1], self.strides[::-1], strict=False)
        return self.dtype.itemsize + sum((length - 1) * stride for length, stride in steps)


def dense_strides(shape: tuple[int, ...], itemsize: int, fortran: bool = False) -> tuple[int, ...]:
    return tuple(
        itemsize * math.prod(shape[:axis] if fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )

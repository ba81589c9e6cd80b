"""Kernel arguments that are C structs."""

import functools
import struct
from collections.abc import Sequence

import numpy as np

from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Request
from mgreduce.options import STATS

MAX_OUTPUTS = len(STATS)
_HEAD, _OUTPUT = struct.Struct("dqii"), struct.Struct("QQiiii")
_SIZE = _HEAD.size + MAX_OUTPUTS * _OUTPUT.size
_TICKS = np.dtype(np.int64)  # CuPy has no times.


def by_value(packed: bytes) -> np.ndarray:
    """A struct as a kernel argument. CuPy passes a NumPy array of one element by value."""
    return np.ndarray(1, f"V{len(packed)}", packed)


@functools.cache
def pack_teams(across: int, size: int) -> np.ndarray:
    """`struct Teams` of kernels/block.cuh, from two powers of two."""
    return by_value(struct.pack("2i", across.bit_length() - 1, size.bit_length() - 1))


class Results:
    """New arrays for a request's outputs, and their `struct Outputs` of kernels/output.cuh."""

    __slots__ = ("_initials", "struct", "values")

    def __init__(
        self, gpu: Runtime, request: Request, shape: Shape, initials: Sequence[Partial | None]
    ) -> None:
        packed = _HEAD.pack(request.ddof, request.min_count, request.skipna, len(request.outputs))
        self.values, self._initials = [], []  # The states must last until the launch.
        for (stat, dtype, _), initial in zip(request.outputs, initials, strict=True):
            self.values.append(values := gpu.empty(shape, _TICKS if dtype.kind in "mM" else dtype))
            self._initials.append(state := initial and gpu.upload(initial.encoded()))
            seed = 0 if initial is None else gpu.address(state)
            packed += _OUTPUT.pack(gpu.address(values), seed, *_format(stat, dtype))
        self.struct = by_value(packed.ljust(_SIZE, b"\0"))


@functools.cache
def _format(stat: str, dtype: np.dtype) -> tuple[int, int, int, int]:
    parts = parts_of(dtype)
    kind = "f" if parts == 2 else kind_of(dtype)
    code = STATS.index(stat) if stat in STATS else -1
    return code, ord(kind), dtype.itemsize // parts, parts


NO_OUTPUTS = by_value(bytes(_SIZE))

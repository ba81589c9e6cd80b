"""Kernel arguments that are C structs."""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import STATISTICS
from mgreduce.options import STATS

MAX_OUTPUTS = len(STATS)
_HEAD, _OUTPUT = struct.Struct("dqii"), struct.Struct("QQiiii")
_SIZE = _HEAD.size + MAX_OUTPUTS * _OUTPUT.size
_TICKS = np.dtype(np.int64)  # CuPy has no times.


def by_value(packed: bytes) -> np.ndarray:
    """A struct as a kernel argument. CuPy passes a NumPy array of one element by value."""
    return np.frombuffer(packed, _opaque(len(packed)))


@functools.cache
def _opaque(size: int) -> np.dtype:
    return np.dtype(f"V{size}")


@functools.cache
def pack_teams(across: int, size: int) -> np.ndarray:
    """`struct Teams` of kernels/block.cuh, from two powers of two."""
    return by_value(struct.pack("2i", across.bit_length() - 1, size.bit_length() - 1))


class Results:
    """Arrays for a request's outputs, and their `struct Outputs` of kernels/output.cuh."""

    __slots__ = ("_initials", "struct", "values")

    def __init__(
        self,
        gpu: Runtime,
        request: Request,
        shape: Shape,
        initials: Sequence[Partial | None],
        values: list[Any] | None = None,
    ) -> None:
        self.values = values or [gpu.empty(shape, dtype) for dtype in stored_dtypes(request)]
        # The states must last until the launch.
        self._initials = [each and gpu.upload(each.encoded()) for each in initials]
        seeds = [0 if each is None else gpu.address(each) for each in self._initials]
        addresses = zip(map(gpu.address, self.values), seeds, strict=True)
        self.struct = by_value(packed_outputs(request, addresses))


def stored_dtypes(request: Request) -> list[np.dtype]:
    return [_TICKS if each.dtype.kind in "mM" else each.dtype for each in request.outputs]


def packed_outputs(
    request: Request, addresses: Iterable[tuple[int, int]], room: int = MAX_OUTPUTS
) -> bytes:
    """With the addresses of each output's values and initial state."""
    packed = _HEAD.pack(request.ddof, request.min_count, request.skipna, len(request.outputs))
    for (stat, dtype, _), own in zip(request.outputs, addresses, strict=True):
        packed += _OUTPUT.pack(*own, *format_of(stat, dtype))
    return packed.ljust(_HEAD.size + room * _OUTPUT.size, b"\0")


@functools.cache
def format_of(stat: str, dtype: np.dtype) -> tuple[int, int, int, int]:
    parts = parts_of(dtype)
    kind = "f" if parts == 2 else kind_of(dtype)
    code = STATS.index(stat) if stat in STATS else -1 - STATISTICS[stat].is_second
    return code, ord(kind), dtype.itemsize // parts, parts


NO_OUTPUTS = by_value(bytes(_SIZE))

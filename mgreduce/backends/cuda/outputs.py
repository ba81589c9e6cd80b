"""Kernel arguments that are C structs."""

import functools
import struct
from collections.abc import Sequence

import numpy as np

from mgreduce.options import STATS
from mgreduce.reductions.dtypes import kind_of, parts_of
from mgreduce.reductions.request import Request

MAX_OUTPUTS = len(STATS)
_HEAD, _OUTPUT = struct.Struct("dqii"), struct.Struct("QQiiii")
_SIZE = _HEAD.size + MAX_OUTPUTS * _OUTPUT.size


def by_value(packed: bytes) -> np.ndarray:
    """CuPy passes a NumPy array of one element by value."""
    return np.ndarray(1, f"V{len(packed)}", packed)


@functools.cache
def pack_teams(across: int, size: int) -> np.ndarray:
    """`struct Teams` of kernels/block.cuh, from two powers of two."""
    return by_value(struct.pack("2i", across.bit_length() - 1, size.bit_length() - 1))


def pack_outputs(request: Request, addresses: Sequence[int], initials: Sequence[int]) -> np.ndarray:
    """`struct Outputs` of kernels/output.cuh."""
    packed = _HEAD.pack(request.ddof, request.min_count, request.skipna, len(addresses))
    for address, initial, output in zip(addresses, initials, request.outputs, strict=True):
        packed += _OUTPUT.pack(address, initial, *_format(output.stat, output.dtype))
    return by_value(packed.ljust(_SIZE, b"\0"))


@functools.cache
def _format(stat: str, dtype: np.dtype) -> tuple[int, int, int, int]:
    parts = parts_of(dtype)
    kind = "f" if parts == 2 else kind_of(dtype)
    code = STATS.index(stat) if stat in STATS else -1
    return code, ord(kind), dtype.itemsize // parts, parts


NO_OUTPUTS = by_value(bytes(_SIZE))

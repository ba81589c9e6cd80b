"""Decompressing a block of a known size, in the calling thread and without the GIL.

Each function takes the stored bytes and room for the block. It gives the block, in that room if its
library can write there. numcodecs would leave the room's end as it was if the block were short,
so the size in the block's header is checked first.
"""

import gzip
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

Decompress = Callable[[np.ndarray, np.ndarray], Any]

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _zlib(data: Any, room: np.ndarray) -> bytes:
    # Given the size, zlib fills one buffer. Otherwise it joins several, and holds the GIL for that.
    return zlib.decompress(data, bufsize=len(room))


def _gzip(data: Any, room: np.ndarray) -> bytes:
    first_member = zlib.decompress(data, zlib.MAX_WBITS + 16, len(room))
    is_only = _number(data, len(data) - 4, 4) == len(first_member) == len(room)
    return first_member if is_only else gzip.decompress(data)


def _blosc(data: np.ndarray, room: np.ndarray) -> Any:
    from numcodecs import blosc

    if len(data) < max(16, _number(data, 12, 4)):  # Blosc would read as far as its header says.
        raise ValueError("a block is cut short")
    require_size(_number(data, 4, 4), len(room))
    return blosc.decompress(data, room)


def _lz4(data: np.ndarray, room: np.ndarray) -> Any:
    from numcodecs import lz4

    require_size(_number(data, 0, 4), len(room))
    return lz4.decompress(data, room)


def _zstd(data: np.ndarray, room: np.ndarray) -> Any:
    from numcodecs import zstd

    return zstd.decompress(data, room if _zstd_size(data) == len(room) else None)


def _zstd_size(data: np.ndarray) -> int | None:
    """What the first frame says that it holds (RFC 8878, 3.1.1.1). A stream need not say."""
    if bytes(data[:4]) != _ZSTD_MAGIC:
        return None
    flags = _number(data, 4, 1)
    is_one_segment = flags >> 5 & 1
    start = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3]
    width = (is_one_segment, 2, 4, 8)[flags >> 6]
    return _number(data, start, width) + 256 * (width == 2) if width else None


def _number(data: np.ndarray, start: int, width: int) -> int:
    return int.from_bytes(data[start : start + width].tobytes(), "little")


def require_size(held: int, needed: int) -> None:
    if held != needed:
        raise ValueError(f"a block holds {held:,} bytes, not {needed:,}")


BY_NAME: dict[str, Decompress] = {
    "blosc": _blosc,
    "gzip": _gzip,
    "lz4": _lz4,
    "zlib": _zlib,
    "zstd": _zstd,
}

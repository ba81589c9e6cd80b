"""Packed integers become values on the GPU, so that fewer bytes cross the bus."""

from typing import Any

import numpy as np

from mgreduce.files.decoding import Decoding

# With factors above this, no step meets a subnormal float32, which CuPy would take for zero.
_LEAST_FACTOR = 2.0**-100
_BEYOND_ALL = 1 << 40  # For a limit outside the stored type, with which CuPy cannot compare.


def travels_packed(decoding: Decoding) -> bool:
    """Whether there is something to unpack, and `unpacked` is sure to give the host's bits."""
    stored, dtype = decoding.stored, decoding.dtype
    factors = [each for each in (decoding.scale, decoding.offset) if each is not None]
    if stored.kind not in "iu" or stored.itemsize > 4 or not (factors or decoding.masks):
        return False
    if dtype.kind == "f":
        return all(each == 0 or _LEAST_FACTOR <= abs(float(each)) < np.inf for each in factors)
    if dtype.kind == "c" or not factors:
        return dtype.kind != "c"
    # The host looks for values that overflow, if the type allows any.
    reach = abs(decoding.scale) * 2 ** (8 * stored.itemsize) + abs(decoding.offset)
    return dtype == np.int64 and reach < 2**63


def unpacked(decoding: Decoding, raw: Any) -> tuple[Any, Any]:
    """The values, and the mask of missing integers. Each step is rounded, as on the host."""
    stored, number = raw.view(decoding.stored.newbyteorder("=")), decoding.dtype.type
    tests = [stored == fill for fill in decoding.fills]
    for limit, is_beyond in ((decoding.low, np.less), (decoding.high, np.greater)):
        if limit is not None:
            tests.append(is_beyond(stored, np.int64(min(max(limit, -_BEYOND_ALL), _BEYOND_ALL))))
    missing = tests.pop() if tests else None
    for test in tests:
        missing |= test
    values = stored.astype(number, copy=False)
    if decoding.scale is not None:
        values *= number(decoding.scale)
    if decoding.offset is not None:
        values += number(decoding.offset)
    if missing is None or decoding.masks:
        return values, missing
    return np.where(missing, number(np.nan), values), None

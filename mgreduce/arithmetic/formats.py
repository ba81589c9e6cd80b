"""The bits of a real result in any dtype. kernels/output.cuh does the same on a GPU.

Each function returns the bits as a uint64, and status flags.
"""

import functools
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import inner
from mgreduce.arithmetic.status import NO_VALUE, OVERFLOWED, UNFIT

FLOAT, SIGNED, UNSIGNED, TIME = range(4)
_KINDS = {"f": FLOAT, "c": FLOAT, "i": SIGNED, "u": UNSIGNED, "m": TIME, "M": TIME}
ZERO, ONE = np.uint64(0), np.uint64(1)
UNSIGNED_OF = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

# Kind, width in bits, and for a float its precision and the exponent of its least subnormal.
Format = tuple[int, int, int, int]
Written = tuple[Any, int]


@functools.cache
def format_of(dtype: np.dtype) -> Format:
    """For a complex dtype, the format of each part."""
    if _KINDS[dtype.kind] != FLOAT:
        return _KINDS[dtype.kind], 8 * dtype.itemsize, 0, 0
    info = np.finfo(dtype)
    return FLOAT, info.bits, info.nmant + 1, info.minexp - info.nmant


def from_bits(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Values from uint64 of shape (count, parts). A missing imaginary part is zero."""
    if dtype.kind != "c":
        return bits[:, 0].astype(UNSIGNED_OF[dtype.itemsize]).view(dtype)
    narrow = np.zeros((len(bits), 2), UNSIGNED_OF[dtype.itemsize // 2])
    narrow[:, : bits.shape[1]] = bits
    return narrow.view(dtype)[:, 0]


@inner
def _sign_bit(form: Format) -> Any:
    return ONE << np.uint64(form[1] - 1)


@inner
def _infinity(form: Format) -> Any:
    return _sign_bit(form) - (ONE << np.uint64(form[2] - 1))


@inner
def quantum(form: Format, top: int) -> int:
    """The exponent of the last place, for a value from 2**top up to 2**(top + 1)."""
    return max(top + 1 - form[2], form[3]) if form[0] == FLOAT else 0


@inner
def missing(form: Format) -> Written:
    if form[0] == FLOAT:
        return _infinity(form) | ONE << np.uint64(form[2] - 2), 0
    return (_sign_bit(form), 0) if form[0] == TIME else (ZERO, NO_VALUE)


@inner
def infinite(form: Format, negative: bool) -> Written:
    if form[0] != FLOAT:
        return ZERO, UNFIT
    return _infinity(form) | (_sign_bit(form) if negative else ZERO), 0


@inner
def overflow(form: Format, negative: bool) -> Written:
    bits, status = infinite(form, negative)
    return bits, status | OVERFLOWED


@inner
def of_units(form: Format, negative: bool, units: Any, place: int) -> Written:
    """units * 2**place, where `place` came from `quantum`."""
    kind, sign = form[0], _sign_bit(form)
    if kind == FLOAT:
        bits = (np.uint64(min(place - form[3], 2047)) << np.uint64(form[2] - 1)) + units
        if bits >= _infinity(form):
            return overflow(form, negative)
        return bits | (sign if negative else ZERO), 0
    if kind == UNSIGNED:
        limit = ZERO if negative else sign | (sign - ONE)
    else:
        limit = sign if negative and kind == SIGNED else sign - ONE
    if units > limit:
        return overflow(form, negative)
    return ZERO - units if negative else units, 0

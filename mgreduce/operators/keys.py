"""Unsigned integers, as wide as the elements, that are ordered as the elements are."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.formats import FLOAT, TIME, UNSIGNED, Format, format_of
from mgreduce.operators.dtypes import can_be_missing, is_bfloat16, missing_value


class Keys(NamedTuple):
    """As `struct Keys` of kernels/quantiles/keys.cuh. All four are uint64.

    An element's bits are read as a signed integer, and some are flipped, according to its sign.
    """

    flip_positive: Any
    flip_negative: Any
    least: Any  # NaN and NaT lie outside these two
    greatest: Any


def element_format(dtype: np.dtype) -> Format:
    if is_bfloat16(dtype):
        return FLOAT, 16, 8, -133
    return format_of(np.dtype(np.uint8) if dtype.kind == "b" else dtype)


def carrier(dtype: np.dtype) -> np.dtype:
    """The dtype that elements are read as, so that one loop serves all dtypes of a width."""
    return dtype if dtype.kind == "b" else np.dtype(f"{dtype.byteorder}i{dtype.itemsize}")


@functools.cache
def keys_of(dtype: np.dtype) -> Keys:
    kind, width, precision, _ = element_format(dtype)
    every, sign = 2**width - 1, 0 if kind == UNSIGNED else 2 ** (width - 1)
    extension = 2**64 - 1 - every
    if kind == FLOAT:
        nans = 2 ** (precision - 1) - 1  # of each sign
        return Keys(*map(np.uint64, (sign, extension | every, nans, every - nans)))
    return Keys(*map(np.uint64, (sign, extension | sign, kind == TIME, every)))


def bits_of(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The bits, as uint64, of the elements that have these keys."""
    (positive, negative, _, _), width = keys_of(dtype), 8 * dtype.itemsize
    negative &= np.uint64(2**width - 1)
    return keys ^ negative ^ (keys >> width - 1) * (positive ^ negative)


class Order(NamedTuple):
    """Keys by which the best element is the least, as `struct Order` of kernels/topk/runs.cuh.

    They have 32 bits or 64, as the fields do. Every NaN or NaT has one key, beside the greatest
    number's, which is where NumPy sorts them.
    """

    flip_positive: Any
    flip_negative: Any
    least: Any
    zero: Any  # This one of `Keys` ...
    zero_as: Any  # ... is replaced by this.
    top: Any  # the most that is left of a key once `least` is taken off
    flip: Any  # all of an element's bits if the greatest is the best, and else none

    @property
    def dtype(self) -> np.dtype:
        return self.top.dtype


@functools.cache
def order_of(dtype: np.dtype, descending: bool, ties_zeros: bool, skipna: bool = False) -> Order:
    """With `skipna`, NaN and NaT are the worst in either direction."""
    (positive, negative, least, greatest), every = map(int, keys_of(dtype)), 256**dtype.itemsize - 1
    zero = every // 2
    zero_as = zero + (ties_zeros and element_format(dtype)[0] == FLOAT)
    top = min(greatest - least + 1, every)
    fields: tuple[int, ...] = positive, negative, least, zero, zero_as, top, every * descending
    if descending and skipna and can_be_missing(dtype):  # Turn the keys over first.
        fields = (*(key ^ every for key in (positive, negative, greatest, zero, zero_as)), top, 0)
    return Order(*np.array(fields, np.uint64).astype(f"u{max(dtype.itemsize, 4)}"))


def values_of(keys: Any, order: Order, dtype: np.dtype) -> Any:
    """The bits of the elements that have these keys. bfloat16 becomes float32."""
    word, width = order.dtype.type, 8 * dtype.itemsize
    positive, negative = (word(int(each) % 2**width) for each in keys_of(dtype)[:2])
    if can_be_missing(dtype):
        keys, nan = keys ^ order.flip, missing_value(dtype).view(f"u{dtype.itemsize}").item()
        plain = keys + order.least
        if turned := order.flip_positive ^ positive:
            plain ^= turned
        keys = np.where(keys == order.top, word(nan) ^ positive, plain)
        bits = keys ^ negative ^ (keys >> word(width - 1)) * (positive ^ negative)
    else:
        bits = keys ^ (order.flip ^ negative)
    return bits << word(16) if is_bfloat16(dtype) else bits.astype(f"u{dtype.itemsize}", copy=False)

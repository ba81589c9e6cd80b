"""Unsigned integers, as wide as the elements, that are ordered as the elements are."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mgreduce.exact.formats import FLOAT, TIME, UNSIGNED, Format, format_of
from mgreduce.operators.dtypes import is_bfloat16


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

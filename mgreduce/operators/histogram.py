"""The sums of a histogram's weights while a back end adds to them."""

from typing import NamedTuple

import numpy as np

from mgreduce.arithmetic.grid import ORIGIN, SUM_DIGITS
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.operators.dtypes import is_bfloat16
from mgreduce.operators.operator import State


class Window(NamedTuple):
    """The 32-bit digits that hold any sum of some weights. The first weighs 2**(32 * low).

    While weights are added, each part of each bin has a row: the flags of `Sums`, then these.
    """

    low: int
    digits: int

    @classmethod
    def for_fields(cls, least: int, greatest: int) -> "Window":
        """For float64 with exponent fields from `least` to `greatest`."""
        low, high = ((max(field, 1) - 1075) >> 5 for field in (min(least, greatest), greatest))
        return cls(low, high - low + WHOLE_NUMBERS.digits)


# A weight takes up to three digits, and the sum of 2**63 of them two more.
WHOLE_NUMBERS = Window(0, 5)


def counts_dtype(weight: np.dtype | None, density: bool) -> np.dtype:
    if density:
        return np.dtype("c16" if weight is not None and weight.kind == "c" else "f8")
    if weight is None or weight.kind == "b":
        return np.dtype(np.intp)
    return np.dtype("f4") if is_bfloat16(weight) else weight


def sums_of(rows: np.ndarray, low: int) -> State:
    """A state of `Sums`, from int64 rows of a `Window` that need not have been carried.

    They have the shape (bins, parts, 1 + digits).
    """
    parts = range(rows.shape[1])
    sums = (ExactSums.from_limbs(rows[:, part, 1:], SUM_DIGITS, ORIGIN + low) for part in parts)
    return (rows[:, :, 0].astype(np.uint8), *sums)

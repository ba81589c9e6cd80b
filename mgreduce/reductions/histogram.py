"""A histogram's partial: a count or an exact sum of weights for each bin."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mgreduce.exact.accumulator import deposit, new_accumulator, store
from mgreduce.exact.compiled import compiled
from mgreduce.exact.grid import SUM_DIGITS
from mgreduce.exact.status import UNFIT
from mgreduce.exact.sums import ExactSums
from mgreduce.reductions.density import densities
from mgreduce.reductions.dtypes import is_bfloat16
from mgreduce.reductions.finalize import report
from mgreduce.reductions.moments import Sums
from mgreduce.reductions.operator import Job, State
from mgreduce.reductions.request import Output, Request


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


@dataclass(frozen=True, eq=False)
class Totals:
    """Both back ends give the same bytes for the same elements."""

    weight: np.dtype | None
    state: State  # the counts; or, with weights, a state of `Sums` with an output for each bin
    seen: int  # elements looked at, the left-out ones included

    def merge(self, other: "Totals") -> "Totals":
        if self.weight is None:
            state: State = (self.state[0] + other.state[0],)
        else:
            state = Sums(self.weight).merge(self.state, other.state)
        return Totals(self.weight, state, self.seen + other.seen)

    def __sizeof__(self) -> int:  # what a Dask worker counts against its memory
        return sum(column.nbytes for column in self.state)

    def finish(self, edges: np.ndarray, *, density: bool, quiet: bool) -> np.ndarray:
        """With `quiet`, there are no floating-point warnings."""
        state, dtype = self.state, counts_dtype(self.weight, density)
        if density:
            if self.weight is None:
                rows = np.stack([np.zeros_like(state[0]), state[0]], axis=1)
                state = sums_of(rows[:, None], 0)
            with np.errstate(all="ignore" if quiet else None):
                return densities(state, edges)
        if self.weight is None:
            return state[0]
        job = Job("sum", dtype, np.ones(len(state[0]), np.int64), 0.0, False)
        values, status = Sums(self.weight).finish(state, job)
        if status & UNFIT:
            raise OverflowError(f"a bin's sum does not fit {dtype}; widen the weights' dtype")
        if not quiet:
            report(status, Request(self.weight, (Output("sum", dtype),)), self.seen)
        return values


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
    sums = [ExactSums.zeros(len(rows), SUM_DIGITS) for _ in range(rows.shape[1])]
    filled = [
        each.filled(_carry(rows, part, low, each.rows, each.pool)) for part, each in enumerate(sums)
    ]
    return (rows[:, :, 0].astype(np.uint8), *filled)


@compiled
def _carry(
    source: np.ndarray, part: int, low: int, rows: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    limbs = new_accumulator()
    for row in range(len(rows)):
        for k in range(1, source.shape[2]):
            if source[row, part, k]:
                deposit(limbs, source[row, part, k], 32 * (low + k - 1))
        pool = store(limbs, rows, pool, row)
    return pool

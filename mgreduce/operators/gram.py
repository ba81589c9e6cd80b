"""The exact sums of the products of all pairs of variables, which are their Gram matrix.

The last variable is the constant 1, so its row has the others' sums, and the count. A pair's sum
has only the limbs that its two variables can reach, so one of a wide range costs only its own row.
kernels/gram/ does the same on a GPU.
"""

from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import big
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.comoments import comoment, round_correlation, round_covariance
from mgreduce.arithmetic.compiled import borrowing, compiled
from mgreduce.arithmetic.formats import Format, Written, infinite, missing
from mgreduce.arithmetic.grid import DIGIT, LIMBS
from mgreduce.arithmetic.status import INVALID
from mgreduce.arithmetic.sums import HAS_NAN

SPARE_LIMBS = 2  # for the sum of 2**64 products
ENTRY_BYTES = 40  # for each entry of the square, with ordinary float64

# The columns of a layout, as in `struct Variable`.
LOW, LENGTH, BEFORE, START, SPECIAL = range(5)


class Ranges(NamedTuple):
    """Each variable's values are multiples of 2**(32 * low), below 2**(32 * end) in magnitude."""

    low: np.ndarray
    end: np.ndarray
    special: np.ndarray  # flags for its NaN and infinities

    @classmethod
    def empty(cls, variables: int) -> "Ranges":
        """Of no values, for these and the constant."""
        return cls(*(np.full(variables + 1, each, np.int64) for each in (LIMBS, -LIMBS, 0)))

    def union(self, other: "Ranges") -> "Ranges":
        ends = np.minimum(self.low, other.low), np.maximum(self.end, other.end)
        return Ranges(*ends, self.special | other.special)

    def layout(self) -> tuple[np.ndarray, int]:
        """A row for each variable, and how many limbs the lower triangle has."""
        lengths = np.maximum(self.end - self.low, 0)
        through = lengths.cumsum()
        rows = np.arange(1, len(lengths) + 1) * (lengths + SPARE_LIMBS) + through
        columns = self.low, lengths, through - lengths, rows.cumsum() - rows, self.special
        return np.array(columns).T.copy(), int(rows.sum())


@borrowing
def stretch(layout: np.ndarray, v: int, w: int) -> tuple[int, int, int]:
    """Where the sum for v >= w starts, the place of its first limb, and how many it has."""
    own = layout[v, LENGTH] + SPARE_LIMBS
    start = layout[v, START] + w * own + layout[w, BEFORE]
    return start, layout[v, LOW] + layout[w, LOW], own + layout[w, LENGTH]


@compiled
def merge(limbs: np.ndarray, layout: np.ndarray, other: np.ndarray, its: np.ndarray) -> None:
    """Add the other's limbs, which ours must cover, and carry."""
    for v in range(len(layout)):
        for w in range(v + 1):
            start, low, size = stretch(layout, v, w)
            first, their_low, their_size = stretch(its, v, w)
            carry = 0
            for k in range(size):
                at = k + low - their_low
                carry += limbs[start + k] + (other[first + at] if 0 <= at < their_size else 0)
                limbs[start + k] = carry & DIGIT if k + 1 < size else carry
                carry >>= 32


@compiled
def round_rows(
    limbs: np.ndarray,
    layout: np.ndarray,
    form: Format,
    ddof: float,
    correlates: bool,
    first: int,
    step: int,
    bits: np.ndarray,
) -> int:
    """Write every `step`-th row of the lower triangle, and its mirror image. Returns the status."""
    arena, status = big.new_arena(), 0
    for v in range(first, len(bits), step):
        for w in range(v + 1):
            arena[0] = 1
            bits[v, w], flags = _entry(arena, limbs, layout, form, ddof, correlates, v, w)
            bits[w, v] = bits[v, w]
            status |= flags
    return status


@borrowing
def _entry(
    arena: Any, limbs: Any, layout: Any, form: Format, ddof: float, correlates: bool, v: int, w: int
) -> Written:
    constant, special = len(layout) - 1, layout[v, SPECIAL] | layout[w, SPECIAL]
    count = _sum(arena, limbs, layout, constant, constant)
    if special or not count[1]:
        return missing(form)[0], INVALID if special and not special & HAS_NAN else 0
    first, second = _sum(arena, limbs, layout, constant, v), _sum(arena, limbs, layout, constant, w)
    joint = comoment(arena, count, _sum(arena, limbs, layout, v, w), first, second)
    if correlates:
        scatter = comoment(arena, count, _sum(arena, limbs, layout, v, v), first, first)
        other = comoment(arena, count, _sum(arena, limbs, layout, w, w), second, second)
        return round_correlation(form, arena, joint, scatter, other)
    freedom = big.add(arena, count, big.from_float(arena, -ddof))
    if freedom[3] > 0:
        return round_covariance(form, arena, joint, count, freedom)
    return infinite(form, joint[3] < 0) if joint[1] else missing(form)


@borrowing
def _sum(arena: np.ndarray, limbs: np.ndarray, layout: np.ndarray, v: int, w: int) -> Big:
    start, low, size = stretch(layout, v, w)
    return big.from_limbs(arena, limbs, start, size, low)

"""Exact sums of elements times their weights: dot, average, and the weighted variance."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.compiled import compiled
from mgreduce.arithmetic.formats import Format, format_of, from_bits
from mgreduce.arithmetic.grid import CUBE_DIGITS, FAR_DIGITS, ORIGIN, SQUARE_DIGITS, SUM_DIGITS
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.arithmetic.status import EMPTY_MEAN, NO_FREEDOM, NO_WEIGHT
from mgreduce.arithmetic.sums import HAS_MINUS_INFINITY, HAS_PLUS_INFINITY, Stored
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.moments import Sums, finish_part, not_finite
from mgreduce.operators.operator import Finishing, State

# Level 0 has Σwx, level 1 adds Σw, and level 2 adds Σwx². "weight" is Σw itself, and "scatter"
# is Σw(x - mean)².
LEVELS = {"sum": 0, "weight": 1, "mean": 1, "var": 2, "std": 2, "scatter": 2}

# The flags of Σw follow those of the two components of Σwx.
OF_WEIGHTS = 2


class ProductSums(Sums):
    """The state is the flags, (outputs, `flags`), then ExactSums in the order of `windows`."""

    flags: ClassVar[int]

    @property
    @abstractmethod
    def windows(self) -> tuple[int, ...]:
        """The digits of each sum."""

    @property
    def words(self) -> int:
        return -(-(self.flags + sum(1 + digits for digits in self.windows)) // 2)

    @property
    def accumulators(self) -> int:
        return len(self.windows)

    def _fields(self, words: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        ends = np.cumsum([self.flags, *(1 + digits for digits in self.windows)])
        special, *windows, _ = np.split(words.view(np.uint32), ends, axis=1)
        return special, windows


@dataclass(frozen=True)
class Weighted(ProductSums):
    """Complex weights are for level 0 only, and complex elements for levels 0 and 1."""

    weight: np.dtype
    level: int

    header = "weighted.cuh"
    flags = 3

    @property
    def stats(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(stat for stat, level in LEVELS.items() if level <= self.level)

    @property
    def cuda_type(self) -> str:
        return f"Weighted<{self.level}>"

    @property
    def components(self) -> int:
        return max(parts_of(self.element), parts_of(self.weight))

    @property
    def windows(self) -> tuple[int, ...]:
        """The digits of each component of Σwx; of Σw; and of Σwx², near, tiny and vast."""
        further = (), (SUM_DIGITS,), (SUM_DIGITS, CUBE_DIGITS, FAR_DIGITS, FAR_DIGITS)
        return (SQUARE_DIGITS,) * self.components + further[self.level]

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        special, form, parts = np.array(state[0]), format_of(asked.dtype), self.components
        sums, bits, status = [each.arrays for each in state[1:]], np.zeros(special.shape, "u8"), 0
        if asked.stat == "weight":
            status = finish_part(form, special, OF_WEIGHTS, sums[parts], asked.counts, False, bits)
            return from_bits(bits[:, OF_WEIGHTS:], asked.dtype), status
        for part in range(parts):
            if asked.stat == "sum":
                status |= finish_part(form, special, part, sums[part], asked.counts, False, bits)
            elif asked.stat == "mean":
                status |= _finish_mean(
                    form, special, part, sums[part], sums[parts], asked.counts, bits
                )
            else:
                how = asked.stat == "std", asked.stat == "scatter", asked.ddof
                status |= _finish_spread(form, *how, special, *sums, bits)
        if asked.stat != "sum" and not asked.counts.all():
            status |= EMPTY_MEAN if asked.stat == "mean" else NO_FREEDOM
        return from_bits(bits[:, :parts], asked.dtype), status


@compiled
def _finish_mean(
    form: Format,
    special: np.ndarray,
    part: int,
    sums: Stored,
    weights: Stored,
    counts: np.ndarray,
    bits: np.ndarray,
) -> int:
    arena, status = big.new_arena(), 0
    for row in range(len(bits)):
        arena[0] = 1
        weight, flags = big.from_stored(arena, weights[0], weights[1], row), special[row, part]
        total = big.from_stored(arena, sums[0], sums[1], row)
        if weight[3] < 0:
            total, weight = big.negated(total), big.negated(weight)
            if flags in (HAS_PLUS_INFINITY, HAS_MINUS_INFINITY):
                flags ^= HAS_PLUS_INFINITY | HAS_MINUS_INFINITY
        if weight[1] == 0 and counts[row] and not special[row, OF_WEIGHTS]:
            status |= NO_WEIGHT
        # As for a plain mean, one component that is not finite spoils the other.
        if weight[1] == 0 or special[row, OF_WEIGHTS] or special[row, 1 - part]:
            written = formats.missing(form)
        elif flags:
            written = not_finite(form, np.uint8(flags), np.bool_(False))
        else:
            written = round_ratio(form, arena, total, weight, np.bool_(False))
        bits[row, part] = written[0]
        status |= written[1]
    return status


@compiled
def _finish_spread(
    form: Format,
    root: bool,
    undivided: bool,
    ddof: float,
    special: np.ndarray,
    sums: Stored,
    weights: Stored,
    near: Stored,
    tiny: Stored,
    vast: Stored,
    bits: np.ndarray,
) -> int:
    """With W = Σw, the variance is (W Σwx² - (Σwx)²) / (W (W - ddof))."""
    arena, status = big.new_arena(), 0
    correction = big.from_float(arena, -ddof)
    start = arena[0]
    for row in range(len(bits)):
        arena[0] = start
        written = formats.missing(form)
        weight = big.from_stored(arena, weights[0], weights[1], row)
        freedom = big.add(arena, weight, correction)
        if weight[1] == 0 or special[row, OF_WEIGHTS]:
            pass
        elif weight[3] < 0 or freedom[3] <= 0:
            status |= NO_FREEDOM
        elif not special[row, 0]:
            cubes = big.from_stored(arena, near[0], near[1], row)
            for far, shift in ((tiny, -ORIGIN), (vast, ORIGIN)):
                first, size, base, sign = big.from_stored(arena, far[0], far[1], row)
                cubes = big.add(arena, cubes, (first, size, base + shift, sign))
            total = big.from_stored(arena, sums[0], sums[1], row)
            offset = big.negated(big.multiply(arena, total, total))
            scatter = big.add(arena, big.multiply(arena, weight, cubes), offset)
            if scatter[3] >= 0 or not root:
                bottom = weight if undivided else big.multiply(arena, weight, freedom)
                written = round_ratio(form, arena, scatter, bottom, root)
        bits[row, 0] = written[0]
        status |= written[1]
    return status

"""Exact sums of two variables, their product and their squares: covariance, correlation, trend."""

from dataclasses import dataclass

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.comoments import comoment, round_correlation, round_covariance
from mgreduce.arithmetic.compiled import compiled
from mgreduce.arithmetic.formats import Format, format_of, from_bits
from mgreduce.arithmetic.grid import SQUARE_DIGITS, SUM_DIGITS
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.arithmetic.status import INVALID, NO_FREEDOM
from mgreduce.arithmetic.sums import HAS_NAN, Stored
from mgreduce.operators.operator import Finishing, State
from mgreduce.operators.statistics import STATISTICS
from mgreduce.operators.weighted import ProductSums

# Whose squares are added up: a trend needs its x's. As `enum Squared` in kernels/partners.cuh.
NEITHER, ELEMENTS, PARTNERS, BOTH = range(4)
_STATS = ("covariance",), ("slope", "intercept"), ("slope", "intercept"), ("correlation",)


@dataclass(frozen=True)
class Comoments(ProductSums):
    """Each element a has a partner b, which travels as its weight would, or is its position."""

    partner: np.dtype
    squared: int
    tick: int = 1  # how many of the slope's units one of x is
    by_position: bool = False

    header = "comoments.cuh"
    flags = 1  # of both

    @property
    def stats(self) -> tuple[str, ...]:  # type: ignore[override]
        return _STATS[self.squared]

    @property
    def indexed(self) -> bool:  # type: ignore[override]
        return self.by_position

    @property
    def cuda_type(self) -> str:
        return f"Comoments<{self.squared}, {self.tick}>"

    @property
    def windows(self) -> tuple[int, ...]:
        """The digits of Σa, Σb and Σab, and of Σa² and Σb² if they are kept."""
        return SUM_DIGITS, SUM_DIGITS, *(SQUARE_DIGITS,) * (1 + self.squared.bit_count())

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        special, bits = np.array(state[0]), np.empty((len(asked.counts), 1), np.uint64)
        a, b, *products = (each.arrays for each in state[1:])
        y, x = (b, a) if self.squared == ELEMENTS else (a, b)
        of_y, of_x = products[min(1, len(products) - 1)], products[-1]
        how = self.squared, STATISTICS[asked.stat].is_second, asked.ddof, float(self.tick)
        sums = y, x, products[0], of_y, of_x
        status = _finish(format_of(asked.dtype), *how, special, asked.counts, *sums, bits)
        return from_bits(bits, asked.dtype), status


@compiled
def _finish(
    form: Format,
    squared: int,
    is_intercept: bool,
    ddof: float,
    tick: float,
    special: np.ndarray,
    counts: np.ndarray,
    y: Stored,
    x: Stored,
    xy: Stored,
    yy: Stored,
    xx: Stored,
    bits: np.ndarray,
) -> int:
    """`yy` and `xx` are read only if the statistic needs them."""
    arena, status = big.new_arena(), 0
    correction, units = big.from_float(arena, -ddof), big.from_float(arena, tick)
    start = arena[0]
    for row in range(len(counts)):
        arena[0] = start
        count = big.from_whole(arena, np.uint64(counts[row]), np.int64(0))
        freedom = big.add(arena, count, correction)
        if squared == NEITHER and freedom[3] <= 0:
            status |= NO_FREEDOM
        if special[row, 0] and not special[row, 0] & HAS_NAN:
            status |= INVALID
        written = formats.missing(form)
        if counts[row] and freedom[3] > 0 and not special[row, 0]:
            sum_y = big.from_stored(arena, y[0], y[1], row)
            sum_x = big.from_stored(arena, x[0], x[1], row)
            products = big.from_stored(arena, xy[0], xy[1], row)
            joint = comoment(arena, count, products, sum_y, sum_x)
            if squared == NEITHER:
                written = round_covariance(form, arena, joint, count, freedom)
            else:
                squares = big.from_stored(arena, xx[0], xx[1], row)
                of_x = comoment(arena, count, squares, sum_x, sum_x)
                if squared == BOTH:
                    squares = big.from_stored(arena, yy[0], yy[1], row)
                    of_y = comoment(arena, count, squares, sum_y, sum_y)
                    written = round_correlation(form, arena, joint, of_y, of_x)[0], 0
                elif of_x[1]:
                    if is_intercept:
                        joint = comoment(arena, sum_y, squares, sum_x, products)
                    else:
                        of_x = big.multiply(arena, of_x, units)
                    written = round_ratio(form, arena, joint, of_x, np.bool_(False))
        bits[row, 0] = written[0]
        status |= written[1]
    return status

"""Covariances and correlations from exact sums, as kernels/exact/comoments.cuh rounds them."""

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import borrowing
from mgreduce.arithmetic.formats import Format, Written
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.arithmetic.status import INVALID


@borrowing
def comoment(arena: np.ndarray, count: Big, products: Big, first: Big, second: Big) -> Big:
    """n Σab - Σa Σb. That of a variable with itself is its scatter."""
    offset = big.negated(big.multiply(arena, first, second))
    return big.add(arena, big.multiply(arena, count, products), offset)


@borrowing
def round_covariance(
    form: Format, arena: np.ndarray, joint: Big, count: Big, freedom: Big
) -> Written:
    """`joint` is the comoment. n and `freedom`, which is n - ddof, are positive."""
    return round_ratio(form, arena, joint, big.multiply(arena, count, freedom), np.bool_(False))


@borrowing
def round_correlation(
    form: Format, arena: np.ndarray, joint: Big, scatter_a: Big, scatter_b: Big
) -> Written:
    """NaN if a variable is constant."""
    if scatter_a[1] == 0 or scatter_b[1] == 0:
        return formats.missing(form)[0], INVALID
    signed_square = big.multiply(arena, joint, big.negated(joint) if joint[3] < 0 else joint)
    bottom = big.multiply(arena, scatter_a, scatter_b)
    return round_ratio(form, arena, signed_square, bottom, np.bool_(True))

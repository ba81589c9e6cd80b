"""Looking inside states."""

import math
from fractions import Fraction

import numpy as np

from mgreduce.arithmetic.accumulator import stored_span
from mgreduce.arithmetic.grid import ORIGIN
from mgreduce.arithmetic.sums import ExactSums


def canonical(partial):
    """The same bytes for the same elements, from either back end and in any order."""
    states = partial.take(np.arange(math.prod(partial.shape)), partial.shape).states
    return b"".join(as_bytes(column) for state in states for column in state)


def as_bytes(column):
    arrays = column.arrays if isinstance(column, ExactSums) else [column]
    return b"".join(array.tobytes() for array in arrays)


def fraction(sums, row):
    first, size, offset = stored_span(sums.rows, row)
    digits = sums.pool[offset : offset + size] if offset else sums.rows[row, 1:]
    whole = int.from_bytes(digits.astype("<u4").tobytes(), "little", signed=True)
    return whole * Fraction(2) ** (32 * (int(first) - ORIGIN))

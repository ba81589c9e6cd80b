"""The norms of order 1, 2 and infinity."""

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.compiled import compiled
from mgreduce.arithmetic.formats import ONE, Format, format_of, from_bits
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.arithmetic.sums import HAS_NAN, Stored
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.operator import Finishing, Operator, State


class AbsoluteSums(Sums):
    header = "norms.cuh"
    stats = ("sum",)
    cuda_type = "AbsoluteSums<Value>"


class Length(Moments):
    header = "norms.cuh"
    stats = ("norm",)
    cuda_type = "Length<Value>"

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        special = np.bitwise_or.reduce(state[0], axis=1)
        squares = state[2] if len(state) == 3 else state[2] + state[4]
        bits = np.empty((len(special), 1), np.uint64)
        status = _finish_root(format_of(asked.dtype), special, squares.arrays, bits)
        return from_bits(bits, asked.dtype), status


class Largest(Operator):
    """The state is the bits of the greatest |x|, as a float64 or a uint64. NaN comes last."""

    header = "norms.cuh"
    stats = ("norm",)
    cuda_type = "Largest<Value>"
    words = 1

    def merge(self, a: State, b: State) -> State:
        return (np.maximum(a[0], b[0]),)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        sizes = state[0][:, 0]
        if kind_of(self.element) == "f":
            sizes = np.where(np.isnan(sizes.view(np.float64)), np.nan, sizes.view(np.float64))
        return sizes.astype(asked.dtype), 0


@compiled
def _finish_root(form: Format, special: np.ndarray, squares: Stored, bits: np.ndarray) -> int:
    arena, status = big.new_arena(), 0
    for row in range(len(bits)):
        arena[0] = 1
        if special[row] & HAS_NAN:
            written = formats.missing(form)
        elif special[row]:
            written = formats.infinite(form, np.bool_(False))
        else:
            total = big.from_stored(arena, squares[0], squares[1], row)
            one = big.from_whole(arena, ONE, np.int64(0))
            written = round_ratio(form, arena, total, one, np.bool_(True))
        bits[row, 0] = written[0]
        status |= written[1]
    return status

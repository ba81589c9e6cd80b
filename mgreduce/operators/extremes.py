"""The least and greatest element, or their first indices.

The state is two ranks, for the least and the greatest. A rank is words compared one after another,
and the greater wins a merge: a key for each part of the value, inverted for the least, or all ones
if it is missing. A last word breaks ties: the inverted index, or else a complex number's signs.
"""

from collections.abc import Callable

import numpy as np

from mgreduce.arithmetic.status import NO_EXTREME, NO_INDEX, NO_VALUE
from mgreduce.operators.dtypes import NOT_A_TIME, can_be_missing, kind_of, missing_value, parts_of
from mgreduce.operators.operator import Finishing, Operator, State

_SIGN = np.uint64(1 << 63)
_ONES = np.uint64(2**64 - 1)
_MOST = np.int64(2**63 - 1)
_INVERT = np.array([[_ONES], [0]], np.uint64)  # against (outputs, 2, words)
# The latest time would have a missing value's key, so the greatest time's are one less.
_LOWERING = np.array([[0], [1]], np.uint64)


class Extremes(Operator):
    header = "extremes.cuh"
    stats: tuple[str, ...] = ("min", "max")

    @property
    def cuda_type(self) -> str:
        return f"Extremes<Value, {int(self.indexed)}>"

    @property
    def ties_zeros(self) -> bool:
        return self.indexed or parts_of(self.element) == 2

    @property
    def words(self) -> int:
        return 2 * (parts_of(self.element) + self.ties_zeros)

    def from_elements(self, values: np.ndarray, places: np.ndarray) -> State:
        """From each output's least and greatest element.

        `values` is (outputs, 2, parts), with times as integers. `places` is (outputs, 2), and
        negative where an output has no element.
        """
        parts, kind, words = values.shape[2], kind_of(self.element), self.words
        ranks = np.empty((len(values), 2, words // 2), np.uint64)
        if kind in "fc":
            with np.errstate(invalid="ignore"):  # a signalling NaN
                order = values.astype(np.float64).view(np.int64)
            ranks[..., :parts] = self._flip_negative(order).view(np.uint64) ^ _SIGN
            if parts == 2:
                signs = (order >= 0).astype(np.uint64)
                ranks[..., 2] = signs[..., 0] * 2 + signs[..., 1]
        else:
            ranks[..., :1] = values.astype(np.int64).view(np.uint64) ^ self._integer_offset
        if kind == "m":
            ranks[..., :1] -= _LOWERING
        ranks ^= _INVERT
        if kind in "fcm":
            missing = values == NOT_A_TIME if kind == "m" else np.isnan(values)
            ranks[missing.any(axis=2) if parts == 2 else missing[..., 0]] = _ONES
        if self.indexed:
            ranks[..., -1] = ~places
        ranks[places < 0] = 0
        return (ranks.reshape(-1, words),)

    def merge(self, a: State, b: State) -> State:
        ours, theirs = (state[0].reshape(-1, self.words // 2) for state in (a, b))
        beaten = np.zeros(len(ours), bool)
        for mine, other in zip(ours.T[::-1], theirs.T[::-1], strict=True):
            beaten = np.where(other == mine, beaten, other > mine)
        return (np.where(beaten[:, None], theirs, ours).reshape(-1, self.words),)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        ranks, empty = self._ranks(state), asked.counts == 0
        side = self.stats.index(asked.stat)
        keys = ranks[:, side] ^ _INVERT[side]
        if kind_of(self.element) == "m":
            keys += _LOWERING[side]
        values = self._values(keys, asked.dtype)
        status = NO_EXTREME if np.count_nonzero(empty) else 0
        if can_be_missing(asked.dtype):
            values[empty | (ranks[:, 0, 0] == _ONES)] = missing_value(asked.dtype)
        elif status:
            values[empty] = 0
            status |= NO_VALUE
        return values, status

    def _ranks(self, state: State) -> np.ndarray:
        return state[0].reshape(-1, 2, self.words // 2)

    @property
    def _integer_offset(self) -> np.uint64:
        return np.uint64(0) if self.element == np.uint64 else _SIGN

    def _flip_negative(self, bits: np.ndarray) -> np.ndarray:
        """Between a float's bits and integers in the same order; it is its own inverse."""
        sign = bits >> 63
        flipped = bits ^ (sign & _MOST)
        return flipped - sign if self.ties_zeros else flipped

    def _values(self, ranks: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if dtype.kind not in "fc":
            return (ranks[:, 0] ^ self._integer_offset).view(np.int64).astype(dtype)
        parts = parts_of(dtype)
        bits = self._flip_negative((ranks[:, :parts] ^ _SIGN).view(np.int64)).view(np.uint64)
        if parts == 2:
            bits |= ~ranks[:, 2:] >> np.array([1, 0], np.uint64) << 63
        with np.errstate(invalid="ignore"):  # the keys of missing values are replaced afterwards
            return bits.view(np.float64).astype(np.finfo(dtype).dtype, order="C").view(dtype)[:, 0]


class ArgExtremes(Extremes):
    stats = ("argmin", "argmax")
    indexed = True

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        places = (~self._ranks(state)[:, self.stats.index(asked.stat), -1]).astype(np.intp)
        return np.maximum(places, 0), NO_INDEX if (asked.counts == 0).any() else 0

    def reindex(self, state: State, move: Callable[[np.ndarray], np.ndarray]) -> State:
        ranks = self._ranks(state).copy()
        inverted = ranks[..., -1].view(np.int64)
        found = inverted != 0
        inverted[found] = ~move(~inverted[found])
        return (ranks.reshape(-1, self.words),)

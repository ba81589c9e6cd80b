"""The exact sum, and the exact sum of squares: sum, mean, var and std."""

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.formats import Format, Written, format_of, from_bits
from mgreduce.arithmetic.grid import DIGIT, SQUARE_DIGITS, SUM_DIGITS
from mgreduce.arithmetic.rounding import round_big, round_ratio
from mgreduce.arithmetic.status import EMPTY_MEAN, INVALID, NO_FREEDOM
from mgreduce.arithmetic.sums import (
    HAS_MINUS_INFINITY,
    HAS_NAN,
    HAS_PLUS_INFINITY,
    ExactSums,
    Stored,
)
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.operator import Finishing, Operator, State


class Sums(Operator):
    """The state is the flags, (outputs, parts), then ExactSums for each part and each power."""

    header = "moments.cuh"
    stats: tuple[str, ...] = ("sum", "mean")
    digits: tuple[int, ...] = (SUM_DIGITS,)

    @property
    def cuda_type(self) -> str:
        return f"Moments<Value, {len(self.digits) - 1}>"

    @property
    def words(self) -> int:
        halves = 1 + sum(1 + digits for digits in self.digits)
        return parts_of(self.element) * -(-halves // 2)

    @property
    def accumulators(self) -> int:
        return parts_of(self.element) * len(self.digits)

    def merge(self, a: State, b: State) -> State:
        return (a[0] | b[0], *(ours + theirs for ours, theirs in zip(a[1:], b[1:], strict=True)))

    def merge_into(self, a: State, rows: np.ndarray, b: State) -> State:
        if b[0].any():
            a[0][rows] |= b[0]
        return a[0], *(
            ours.added_at(rows, theirs) for ours, theirs in zip(a[1:], b[1:], strict=True)
        )

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        special, form, mean = np.array(state[0]), format_of(asked.dtype), asked.stat == "mean"
        bits, status = np.empty(special.shape, np.uint64), 0
        for part, sums in enumerate(state[1 :: len(self.digits)]):
            status |= finish_part(form, special, part, sums.arrays, asked.counts, mean, bits)
        values = from_bits(bits, asked.dtype)
        if status & EMPTY_MEAN and asked.dtype.kind == "c":
            values.imag[asked.counts == 0] = np.nan
        return values, status

    def empty(self, count: int) -> State:
        special, windows = self._fields(np.zeros((0, self.words), np.uint64))
        sums = (ExactSums.zeros(count, window.shape[1] - 1) for window in windows)
        return (np.zeros((count, special.shape[1]), np.uint8), *sums)

    def decode(self, words: np.ndarray, limbs: np.ndarray | None = None) -> State:
        special, windows = self._fields(np.array(words, order="C"))
        if limbs is None:
            sums = list(map(ExactSums.from_windows, windows))
        else:
            pairs = zip(np.split(limbs, len(windows), axis=1), windows, strict=True)
            sums = [ExactSums.from_limbs(own, window.shape[1] - 1) for own, window in pairs]
        return (special.astype(np.uint8, order="C"), *sums)

    def encode(self, state: State) -> np.ndarray:
        words = np.zeros((len(state[0]), self.words), np.uint64)
        special, windows = self._fields(words)
        special[:] = state[0]
        for window, sums in zip(windows, state[1:], strict=True):
            window[:] = sums.rows
        return words

    def _fields(self, words: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Views of the flags and of each window in the GPU's layout."""
        parts = parts_of(self.element)
        halves = words.view(np.uint32).reshape(len(words), parts, 2 * self.words // parts)
        windows = []
        for part in range(parts):
            start = 1
            for digits in self.digits:
                windows.append(halves[:, part, start : start + 1 + digits])
                start += 1 + digits
        return halves[:, :, 0], windows


class Moments(Sums):
    stats: tuple[str, ...] = ("sum", "mean", "var", "std")
    digits = (SUM_DIGITS, SQUARE_DIGITS)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        if asked.stat in Sums.stats:
            return super().finish(state, asked)
        special = np.bitwise_or.reduce(state[0], axis=1)
        bits = np.empty((len(special), 1), np.uint64)
        sums, squares = (tuple(column.arrays for column in state[k::2]) for k in (1, 2))
        how = format_of(asked.dtype), asked.stat == "std", asked.ddof, asked.skipna
        status = _finish_spread(*how, special, sums, squares, asked.counts, bits)
        return from_bits(bits, asked.dtype), status


@inner
def not_finite(form: Format, special: int, spoiled: bool) -> Written:
    if special & HAS_NAN or spoiled:
        return formats.missing(form)
    if special == HAS_PLUS_INFINITY | HAS_MINUS_INFINITY:
        bits, status = formats.missing(form)
        return bits, status | INVALID
    return formats.infinite(form, special == HAS_MINUS_INFINITY)


def finish_part(
    form: Format,
    special: np.ndarray,
    part: int,
    sums: Stored,
    counts: np.ndarray,
    mean: bool,
    bits: np.ndarray,
) -> int:
    """Write the bits of one part's sums or means, and return status flags."""
    is_rare = mean and (form[0] != formats.FLOAT or counts.max(initial=0) > DIGIT)
    return int(_finish_part(form, special, part, sums, counts, mean, bits, is_rare or None))


@compiled
def _finish_part(
    form: Format,
    special: np.ndarray,
    part: int,
    sums: Stored,
    counts: np.ndarray,
    mean: bool,
    bits: np.ndarray,
    with_ratios: bool | None,
) -> int:
    """Numba leaves out the branch that a None rules out, which is slow to compile."""
    arena, status = big.new_arena(), 0
    for row in range(len(counts)):
        arena[0] = 1
        # NumPy divides a complex sum by n + 0j, so one part that is not finite spoils the other.
        spoiled = mean and special.shape[1] == 2 and special[row, 1 - part] != 0
        if mean and counts[row] == 0:
            written = formats.missing(form)
            status |= EMPTY_MEAN
        elif special[row, part] or spoiled:
            written = not_finite(form, special[row, part], spoiled)
        else:
            total = big.from_stored(arena, sums[0], sums[1], row)
            if with_ratios is not None:
                count = big.from_whole(arena, np.uint64(counts[row]), np.int64(0))
                written = round_ratio(form, arena, total, count, np.bool_(False))
            else:
                total = big.divided(arena, total, counts[row]) if mean else total
                written = round_big(form, arena, total)
        bits[row, part] = written[0]
        status |= written[1]
    return status


@compiled
def _finish_spread(
    form: Format,
    root: bool,
    ddof: float,
    skipna: bool,
    special: np.ndarray,
    sums: tuple[Stored, ...],
    squares: tuple[Stored, ...],
    counts: np.ndarray,
    bits: np.ndarray,
) -> int:
    """The variance is (n Σx² - (Σx)²) / (n (n - ddof))."""
    arena, status = big.new_arena(), 0
    correction, zero = big.from_float(arena, -ddof), big.from_float(arena, 0.0)
    start = arena[0]
    for row in range(len(counts)):
        arena[0] = start
        count = big.from_whole(arena, np.uint64(counts[row]), np.int64(0))
        freedom = big.add(arena, count, correction)
        status |= 0 if freedom[3] > 0 else NO_FREEDOM
        status |= INVALID if special[row] and not special[row] & HAS_NAN else 0
        written = formats.missing(form)
        if counts[row] and not special[row]:
            scatter = zero
            for part in range(len(sums)):
                total = big.from_stored(arena, sums[part][0], sums[part][1], row)
                squared = big.from_stored(arena, squares[part][0], squares[part][1], row)
                offset = big.negated(big.multiply(arena, total, total))
                about_mean = big.add(arena, big.multiply(arena, count, squared), offset)
                scatter = big.add(arena, scatter, about_mean)
            if freedom[3] > 0:
                bottom = big.multiply(arena, count, freedom)
                written = round_ratio(form, arena, scatter, bottom, root)
            elif scatter[1] and not skipna:  # NumPy's var divides by zero; its nanvar gives NaN
                written = formats.infinite(form, np.bool_(False))
        bits[row, 0] = written[0]
        status |= written[1]
    return status

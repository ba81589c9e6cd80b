"""An exact sum for each of many outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.arithmetic import accumulator
from mgreduce.arithmetic.accumulator import add_stored, new_accumulator, new_pool, store
from mgreduce.arithmetic.compiled import compiled
from mgreduce.arithmetic.grid import DIGIT, LIMBS

# Values that are flagged, not added. As `enum Special` in kernels/elements.cuh.
HAS_NAN, HAS_PLUS_INFINITY, HAS_MINUS_INFINITY = 1, 2, 4

Stored = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class ExactSums:
    """Stored as `accumulator` describes."""

    rows: np.ndarray
    pool: np.ndarray

    @classmethod
    def zeros(cls, count: int, digits: int) -> "ExactSums":
        return cls(np.zeros((count, 1 + digits), np.uint32), new_pool())

    @classmethod
    def from_windows(cls, windows: np.ndarray) -> "ExactSums":
        """From rows that need not start at a nonzero limb."""
        return cls(np.ascontiguousarray(windows), new_pool()).take(np.arange(len(windows)))

    @classmethod
    def from_limbs(cls, limbs: np.ndarray, digits: int, first: int = 0) -> "ExactSums":
        """From rows of int64 that have not been carried, and start at the grid's limb `first`."""
        sums = cls.zeros(len(limbs), digits)
        return sums.filled(_carry(np.array(limbs, order="C"), first, *sums.arrays))

    def filled(self, pool: np.ndarray) -> "ExactSums":
        """These rows, after `store` wrote to them and returned `pool`."""
        if pool is self.pool and pool.size == accumulator.POOL_HEADER:  # nothing spilled
            return self
        used = int(pool[0]) | int(pool[1]) << 32
        return ExactSums(self.rows, pool if used == pool.size else pool[:used].copy())

    def take(self, indices: np.ndarray, axis: int = 0) -> "ExactSums":
        taken = self.zeros(len(indices), self.rows.shape[1] - 1)
        return taken.filled(_copy(*self.arrays, indices, *taken.arrays))

    def __getitem__(self, rows: Any) -> "ExactSums":
        """These rows as they lie, with the whole pool. `take` makes them canonical."""
        return ExactSums(self.rows[rows], self.pool)

    def added_at(self, places: np.ndarray, other: "ExactSums") -> "ExactSums":
        """With the other's added to these rows, in place. The result need not be canonical."""
        pool = _add(*other.arrays, self.rows, self.pool, places)
        if pool is self.pool:
            return self
        kept = ExactSums(self.rows, pool).take(np.arange(len(self)))  # without what was replaced
        return ExactSums(kept.rows, np.pad(kept.pool, (0, kept.pool.size + len(self))))

    def shifted(self, limbs: int) -> "ExactSums":
        """Times 2**(32 * limbs), which must leave every sum on the grid."""
        if not limbs:
            return self
        rows, spilled = self.rows.copy(), self.rows[:, 0] == accumulator.SPILLED
        firsts = rows.view(np.int32)
        firsts[rows.any(axis=1) & ~spilled, 0] += limbs
        firsts[spilled, 1] += limbs
        return ExactSums(rows, self.pool)

    def __add__(self, other: "ExactSums") -> "ExactSums":
        rows, pool = self.rows.copy(), self.pool.copy()
        return ExactSums(rows, _add(*other.arrays, rows, pool, np.arange(len(rows))))

    def __neg__(self) -> "ExactSums":
        own = self.take(
            np.arange(len(self))
        )  # Each lowest digit is then not zero, so none carries.
        rows, pool, spilled = own.rows, own.pool, own.rows[:, 0] == accumulator.SPILLED
        short = (rows[:, 1] != 0) & ~spilled
        rows[short, 1:] = ~rows[short, 1:]
        rows[short, 1] += 1
        pool[accumulator.POOL_HEADER :] = ~pool[accumulator.POOL_HEADER :]
        pool[_offsets(rows[spilled])] += 1
        return own

    @classmethod
    def from_digits(
        cls, firsts: np.ndarray, sizes: np.ndarray, digits: np.ndarray, width: int
    ) -> "ExactSums":
        """The inverse of `as_digits`, for rows of `width` digits. All must lie on the grid."""
        rows, starts = np.zeros((len(sizes), 1 + width), np.uint32), np.cumsum(sizes) - sizes
        long = np.flatnonzero(sizes > width)
        if len(digits):
            signs = (digits[starts + sizes - 1] >> 31) * np.uint32(DIGIT) * (sizes > 0)
            rows[:, 0], rows[:, 1:] = firsts, signs[:, None]
            shown = np.arange(width) < np.where(sizes > width, 0, sizes)[:, None]
            rows[:, 1:][shown] = digits[np.repeat(sizes <= width, sizes)] if len(long) else digits
        offsets = accumulator.POOL_HEADER + np.cumsum(sizes[long]) - sizes[long]
        rows[long, 0] = accumulator.SPILLED
        rows[long, 1:5] = np.stack([firsts[long], sizes[long], offsets & DIGIT, offsets >> 32], 1)
        used = accumulator.POOL_HEADER + int(sizes[long].sum())
        header = np.array([used & DIGIT, used >> 32], np.uint32)
        return cls(rows, np.concatenate([header, digits[_spans(starts[long], sizes[long])]]))

    @classmethod
    def from_integers(cls, values: Sequence[int], width: int) -> "ExactSums":
        """From multiples of the grid's lowest bit."""
        packed = b"".join(each.to_bytes(4 * LIMBS, "little", signed=True) for each in values)
        limbs = np.frombuffer(packed, "<u4").reshape(-1, LIMBS).astype(np.int64)
        limbs[:, -1] = limbs[:, -1].astype(np.int32)
        return cls.from_limbs(limbs, width)

    def as_integers(self) -> list[int]:
        firsts, sizes, digits = self.as_digits()
        each = np.split(digits.astype("<u4"), np.cumsum(sizes))[:-1]
        return [
            int.from_bytes(own.tobytes(), "little", signed=True) << 32 * first
            for first, own in zip(firsts.tolist(), each, strict=True)
        ]

    def as_digits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sum's first limb and its number of digits, and all the digits: as few as can be."""
        rows, pool = self.take(np.arange(len(self))).arrays
        window, long = rows[:, 1:], np.flatnonzero(rows[:, 0] == accumulator.SPILLED)
        firsts, sizes = rows[:, 0].astype(np.int64), (window[:, 0] != 0).astype(np.int64)
        for k in range(1, window.shape[1]):
            sizes[window[:, k].view(np.int32) != window[:, k - 1].view(np.int32) >> 31] = k + 1
        sizes[long] = 0
        digits = window[np.arange(window.shape[1]) < sizes[:, None]]
        if len(long):
            places, lengths = np.cumsum(sizes)[long], rows[long, 2].astype(np.int64)
            spilled = pool[_spans(_offsets(rows[long]), lengths)]
            digits = np.insert(digits, np.repeat(places, lengths), spilled)
            firsts[long], sizes[long] = rows[long, 1], lengths
        return firsts, sizes, digits

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def arrays(self) -> Stored:
        """For compiled code. Arrays off the network may be read-only, which is another type."""
        rows = self.rows if self.rows.flags.carray else np.array(self.rows, order="C")
        return rows, self.pool if self.pool.flags.carray else np.array(self.pool, order="C")

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.pool.nbytes


def _offsets(spilled: np.ndarray) -> np.ndarray:
    return spilled[:, 3].astype(np.int64) | spilled[:, 4].astype(np.int64) << 32


def _spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The indices within these stretches."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


@compiled
def _carry(sources: np.ndarray, first: int, rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    limbs = new_accumulator()
    for row in range(len(rows)):
        for k in range(sources.shape[1]):
            limbs[first + k] = sources[row, k]
        accumulator.touch(limbs, first, first + sources.shape[1])
        pool = store(limbs, rows, pool, row)
    return pool


@compiled
def _copy(
    source: np.ndarray,
    source_pool: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    pool: np.ndarray,
) -> np.ndarray:
    limbs = new_accumulator()
    for row in range(len(indices)):
        add_stored(limbs, source, source_pool, indices[row])
        pool = store(limbs, rows, pool, row)
    return pool


@compiled
def _add(
    source: np.ndarray, source_pool: np.ndarray, rows: np.ndarray, pool: np.ndarray, places: Any
) -> np.ndarray:
    limbs, digits = new_accumulator(), np.empty(2 * rows.shape[1], np.uint32)
    for i in range(len(places)):
        row = places[i]
        if not accumulator.add_within_window(rows, row, source, i, digits):
            add_stored(limbs, rows, pool, row)
            add_stored(limbs, source, source_pool, i)
            for k in range(rows.shape[1]):
                rows[row, k] = 0
            pool = store(limbs, rows, pool, row)
    return pool

"""An exact sum for each of many outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.exact import accumulator
from mgreduce.exact.accumulator import add_stored, new_accumulator, new_pool, store
from mgreduce.exact.compiled import compiled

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

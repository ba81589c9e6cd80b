"""Maps of temperature through time, whose exact statistics are cheap to know."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.bench.answers import is_nearest

GRID = (720, 1440)
LEAST_STEPS = 256  # Less data makes the grid coarser, so that it is still a long series.
# So many maps take turns. A prime, and more than a stored chunk has, so no codec sees a repeat.
PERIOD = 11
# Values have 16 bits, as a weather archive's do, so a packed file holds exactly the same ones.
SCALE, OFFSET = 2.0**-9, 273.0
FINEST = 2**16  # A float32 from 128 up is a whole multiple of one over this.


@dataclass(frozen=True)
class Maps:
    steps: int
    grid: tuple[int, int]

    @classmethod
    def of_size(cls, nbytes: int) -> Self:
        grid = GRID
        while 4 * math.prod(grid) * LEAST_STEPS > nbytes and grid[0] > 1:
            grid = (grid[0] // 2, grid[1] // 2)
        return cls(nbytes // (4 * math.prod(grid)), grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.steps, *self.grid)

    @property
    def nbytes(self) -> int:
        return 4 * math.prod(self.shape)

    @property
    def packed(self) -> np.ndarray:
        """The maps of one period, as int16."""
        return _packed(self.grid)

    @property
    def period(self) -> np.ndarray:
        return _unpacked(self.grid)

    def check(self, job: str, result: Any) -> None:
        """Raise unless it is the exact answer, rounded once. Copies of the series have the same."""
        found, true = np.asarray(to_host(result)), self._answer(job)
        if isinstance(true, Fraction):
            is_right = found.shape == () and is_nearest(found.flat[0], true, squared=True)
        else:
            is_right = np.array_equal(found, true)
        if not is_right or found.dtype != np.float32:
            raise ArithmeticError(f"the {job} is not the exact value; please report this")

    def _answer(self, job: str) -> Any:
        """An array, or the square of a single value."""
        return {
            "std": lambda: self._variance,
            "mean over time": lambda: self._mean,
            "std over time": lambda: self._std,
            "median over time": lambda: self._median,
            "std of anomalies": lambda: self._anomaly_variance,
        }[job]()

    @functools.cached_property
    def _turns(self) -> np.ndarray:
        """How many steps have each map."""
        return np.bincount(np.arange(self.steps) % PERIOD, minlength=PERIOD)

    @functools.cached_property
    def _mean(self) -> np.ndarray:
        """The sums are exact, and no quotient by so few steps is near enough to round twice."""
        total = sum(turns * each.astype(float) for turns, each in self._weighted(self.period))
        return np.asarray(total / self.steps, np.float32)

    @functools.cached_property
    def _variance(self) -> Fraction:
        return self._variance_of(each - np.float32(OFFSET) for each in self.period)

    @functools.cached_property
    def _anomaly_variance(self) -> Fraction:
        return self._variance_of(each - self._mean for each in self.period)

    @functools.cached_property
    def _std(self) -> np.ndarray:
        """From float64, but for the few that it leaves too near a tie."""
        wholes = self.packed.astype(np.int64)
        total, squares = (np.tensordot(self._turns, each, 1) for each in (wholes, wholes**2))
        above, below = self.steps * squares - total**2, round(self.steps / SCALE) ** 2
        roots = np.sqrt(above / below)
        low, high = ((roots * (1 + side * 2.0**-48)).astype(np.float32) for side in (-1, 1))
        for at in zip(*np.nonzero(low != high), strict=True):
            if is_nearest(high[at], Fraction(int(above[at]), below), squared=True):
                low[at] = high[at]
        return low

    @functools.cached_property
    def _median(self) -> np.ndarray:
        order = np.argsort(self.packed, axis=0, kind="stable")
        ends, ordered = self._turns[order].cumsum(0), np.take_along_axis(self.period, order, 0)
        low, high = (
            np.take_along_axis(ordered, (ends <= rank).sum(0)[None], 0)[0]
            for rank in ((self.steps - 1) // 2, self.steps // 2)
        )
        return (low + high) / np.float32(2)

    def _variance_of(self, period: Iterable[np.ndarray]) -> Fraction:
        total = squares = 0
        for turns, each in self._weighted(period):
            wholes = (each * FINEST).astype(np.int64)  # Of 23 bits, so a row's squares fit.
            total += turns * int(wholes.sum())
            squares += turns * sum((wholes**2).sum(axis=1).tolist())
        count = math.prod(self.shape)
        return Fraction(count * squares - total**2, (count * FINEST) ** 2)

    def _weighted(self, period: Iterable[np.ndarray]) -> Iterable[tuple[int, np.ndarray]]:
        return zip(self._turns.tolist(), period, strict=True)


@functools.lru_cache(maxsize=1)
def _packed(grid: tuple[int, int]) -> np.ndarray:
    """Cold poles, waves of weather that move, and noise in the last bits."""
    north, east = np.linspace(-1, 1, grid[0])[:, None], np.linspace(0, 2 * np.pi, grid[1])
    random, maps = np.random.default_rng(0), np.empty((PERIOD, *grid), np.int16)
    for step in range(PERIOD):
        weather = 9 * np.sin(7 * north + step) * np.cos(5 * east + 2 * step)
        maps[step] = (27 - 60 * north**2 + weather + random.normal(0, 0.3, grid)) / SCALE
    return maps


@functools.lru_cache(maxsize=1)
def _unpacked(grid: tuple[int, int]) -> np.ndarray:
    return _packed(grid) * np.float32(SCALE) + np.float32(OFFSET)

"""The calls that the cluster suite times on persisted data, with their targets and true answers."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

import mgreduce as mg
from mgreduce.bench.answers import BINS, as_integers, is_nearest
from mgreduce.bench.dataset import GROUPS
from mgreduce.bench.options import GIB
from mgreduce.bench.readings import PERIOD, Readings, period

# The speed targets are set for this much data on one GPU worker. The grid is then 720 by 1,440.
TARGET_BYTES, STEPS, LATITUDES = 16 * GIB, 4096, 720
FEW_STEPS, STEPS_A_MONTH = 512, 30
TRIMMED = 5  # from each end, by the slice
RANGE = (-500, 500)

CHECKED_OUTPUTS = 32
PEER_TOLERANCE = 0.01  # of the greatest output: it rounds as it goes, and the values nearly cancel

Build = Callable[[da.Array], da.Array]


class ClusterCall(NamedTuple):
    name: str
    target: float  # the least ratio of our speed to dask.array's, on a GPU
    ours: Build
    peers: dict[str, Build]  # ways to write it with dask.array, of which the fastest counts
    truth: Callable[..., Any]  # of an output's index
    shape: tuple[int, ...] = ()  # of the result
    squared: bool = False  # whether the truth is the output's square
    held: bool = False  # whether the result stays on the workers

    def check(self, result: Any, *, exactly: bool) -> None:
        """Raise unless evenly spaced outputs are the true values, rounded once or nearly so."""
        values = np.asarray(result)
        if values.shape != self.shape:
            raise ArithmeticError(f"the result has shape {values.shape}, not {self.shape}")
        places = np.unique(np.linspace(0, values.size - 1, CHECKED_OUTPUTS).astype(int))
        found = values.ravel()[places]
        true = [self.truth(*map(int, np.unravel_index(at, self.shape))) for at in places]
        if not exactly:
            near = np.array(true, float) ** (0.5 if self.squared else 1)
            right = abs(found - near).max() <= PEER_TOLERANCE * abs(near).max()
        elif values.dtype.kind == "f":
            pairs = zip(found, true, strict=True)
            right = all(is_nearest(*pair, squared=self.squared) for pair in pairs)
        else:
            right = found.tolist() == true
        if not right:
            raise ArithmeticError("the answer is wrong")


def on_one_axis(data: Readings) -> list[ClusterCall]:
    values, size = period(), data.size

    def total(terms: np.ndarray, start: int = 0, stop: int = size) -> Callable[[], Fraction]:
        wholes, unit = as_integers(terms)
        return lambda: np.diff(_running(wholes, np.array([start, stop])))[0] * unit

    def dot() -> Fraction:
        wholes, unit = as_integers(values)
        return Fraction(_running(wholes * wholes, np.array([size]))[0] * unit**2)

    laps, rest = divmod(size, PERIOD)
    each_lap, last_lap = (np.histogram(some, BINS, RANGE)[0] for some in (values, values[:rest]))
    squares: dict[str, Build] = {"(x * x).sum()": lambda x: (x * x).sum()}
    return [
        ClusterCall("sum", 8, mg.sum, {"x.sum()": lambda x: x.sum()}, total(values)),
        ClusterCall("sum(x * x)", 5, lambda x: mg.sum(x * x), squares, total(values * values)),
        ClusterCall(
            "sum(x, where=x > 0)",
            5,
            lambda x: mg.sum(x, where=x > 0),
            {"where(x > 0, x, 0).sum()": lambda x: da.where(x > 0, x, 0).sum()},
            total(np.maximum(values, 0)),
        ),
        ClusterCall(
            "sum of a slice",
            5,
            lambda x: mg.sum(x[TRIMMED:-TRIMMED]),
            {"x[a:b].sum()": lambda x: x[TRIMMED:-TRIMMED].sum()},
            total(values, TRIMMED, size - TRIMMED),
        ),
        ClusterCall(
            "dot", 5, lambda x: mg.dot(x, x), {"dot(x, x)": lambda x: da.dot(x, x), **squares}, dot
        ),
        ClusterCall(
            "histogram",
            5,
            lambda x: mg.histogram(x, BINS, RANGE)[0],
            {"histogram(x)": lambda x: da.histogram(x, BINS, RANGE)[0]},
            lambda at: laps * int(each_lap[at]) + int(last_lap[at]),
            (BINS,),
        ),
    ]


def grid_of(nbytes: int, on_gpu: bool) -> Readings:
    """Time steps of a global grid, which is coarser for less data."""
    rows = max(int(LATITUDES * math.sqrt(nbytes / TARGET_BYTES)), 1)
    return Readings(4 * STEPS * rows * 2 * rows, on_gpu, (rows, 2 * rows))


def on_a_grid(data: Readings) -> list[ClusterCall]:
    (rows, columns), (wholes, unit) = data.grid, as_integers(period())
    weights = np.cos(np.linspace(-1.5, 1.5, rows, dtype=np.float32))[:, None]
    beside, area = data.on_workers(weights), float(weights.sum(dtype=float)) * columns

    def over_time(steps: np.ndarray, row: int, column: int, power: int = 1) -> Fraction:
        terms = wholes[((steps * rows + row) * columns + column) % PERIOD] ** power
        return Fraction(terms.sum() * unit**power / len(steps))

    mean = functools.partial(over_time, np.arange(STEPS))

    def series(step: int) -> Fraction:
        each_row = np.diff(_running(wholes, (step * rows + np.arange(rows + 1)) * columns))
        shares = as_integers(weights[:, 0])[0]
        return Fraction((each_row * shares).sum() * unit / (shares.sum() * columns))

    def monthly(name: str, steps: int) -> ClusterCall:
        return ClusterCall(
            name,
            3,
            lambda x: mg.groupby(x[:steps], _months(steps), "mean", axis=0)[0],
            {
                "x[months == m].mean(0)": lambda x: _by_masks(x[:steps]),
                "concatenate(slices).mean(0)": lambda x: _by_slices(x[:steps]),
            },
            lambda month, *cell: over_time(np.flatnonzero(_months(steps) == month), *cell),
            (GROUPS, *data.grid),
            held=True,
        )

    return [
        ClusterCall(
            "mean over time",
            5,
            lambda x: mg.mean(x, 0),
            {"x.mean(0)": lambda x: x.mean(0), "x.sum(0) / n": lambda x: x.sum(0) / len(x)},
            mean,
            data.grid,
        ),
        ClusterCall(
            "std over time",
            5,
            lambda x: mg.std(x, 0),
            {"x.std(0)": lambda x: x.std(0)},
            lambda row, column: mean(row, column, power=2) - mean(row, column) ** 2,
            data.grid,
            squared=True,
        ),
        ClusterCall(
            "area-weighted series",
            5,
            lambda x: mg.average(x, (1, 2), weights=weights),
            {
                "(x * w).sum((1, 2))": lambda x: (x * beside).sum((1, 2)) / area,
                "(x.sum(2) * w).sum(1)": lambda x: (x.sum(2) * beside.T).sum(1) / area,
            },
            series,
            (STEPS,),
        ),
        monthly("monthly means", STEPS),
        monthly(f"monthly means of {FEW_STEPS} steps", FEW_STEPS),
    ]


def _running(terms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each count, the sum of so many of the terms, which repeat."""
    running, (laps, rest) = np.cumsum(np.insert(terms, 0, 0)), np.divmod(counts, len(terms))
    return np.asarray(laps.astype(object) * running[-1] + running[rest])


def _months(steps: int) -> np.ndarray:
    return np.arange(steps) // STEPS_A_MONTH % GROUPS


def _by_masks(x: da.Array) -> da.Array:
    months = _months(len(x))
    return da.stack([x[months == month].mean(0) for month in np.unique(months)])


def _by_slices(x: da.Array) -> da.Array:
    """Slices are views, where a mask copies its steps."""
    runs = [x[start : start + STEPS_A_MONTH] for start in range(0, len(x), STEPS_A_MONTH)]
    months = range(min(GROUPS, len(runs)))
    return da.stack([da.concatenate(runs[month::GROUPS]).mean(0) for month in months])

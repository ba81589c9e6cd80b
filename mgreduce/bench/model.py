"""A cost model of a sum on a cluster, fitted to the scaling suite's rows.

Each part of the time is a sum of costs that cannot be negative. The scheduler handles every chunk
and every worker in turn, the devices share the kernel's work, and a tree merges their partials.
Where one task takes all of the chunks, there is nothing to merge.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mgreduce.bench.options import GIB
from mgreduce.bench.rows import Row
from mgreduce.execute.plan import FAN_IN

DEVICES = tuple(2**power for power in range(3, 11))  # 8 to 1,024
LEAST_POINTS = 5
MOST_ERROR = 0.3  # on any point left out of the fit; a model that misses by more predicts nothing


class Setup(NamedTuple):
    workers: float
    devices: float  # fewer than the workers, where those share them
    chunks: float
    bytes: float
    merges: bool = True

    @property
    def terms(self) -> dict[str, dict[str, float]]:
        """For each part of the time, how many times each of its costs is paid."""
        return {
            "scheduling": {"a call": 1, "a chunk": self.chunks, "a worker": self.workers},
            "kernel": {
                "a GiB on one device": self.bytes / GIB / self.devices,
                "a chunk on one device": self.chunks / self.devices,
            },
            "merge": {
                "a call": self.merges,
                "a partial in a row": self.merges * _in_a_row(self.workers),
            },
        }


Costs = dict[str, dict[str, float]]  # milliseconds, named as in `Setup.terms`


class Model(NamedTuple):
    costs: Costs
    errors: list[float]  # at each point, as a share of its time
    left_out_errors: list[float]  # the same, for a fit to all of the other points

    def predict(self, setup: Setup) -> dict[str, float]:
        return _parts(self.costs, setup)

    def total(self, setup: Setup) -> float:
        return sum(self.predict(setup).values())

    @property
    def can_predict(self) -> bool:
        return max(self.left_out_errors) <= MOST_ERROR

    @property
    def accuracy(self) -> str:
        fitted, left_out = (
            f"{statistics.median(errors):.0%} at the median and {max(errors):.0%} at worst"
            for errors in (self.errors, self.left_out_errors)
        )
        return (
            f"Its error on the {len(self.errors)} points that it was fitted to is {fitted}; "
            f"on a point left out of the fit, {left_out}."
        )


class Workload(NamedTuple):
    """Strong scaling: the same data on ever more devices, each with a worker of its own."""

    bytes: int
    chunk_bytes: int

    def on(self, devices: int) -> Setup:
        return Setup(devices, devices, max(self.bytes / self.chunk_bytes, devices), self.bytes)


def fit(rows: Sequence[Row]) -> Model | None:
    """None if there are too few points, or if they cannot show what a worker costs."""
    points = {
        Setup(row["workers"], row["devices"], row["chunks"], row["bytes"], row["merge"] > 0): row
        for row in rows
    }
    if len(points) < LEAST_POINTS or len({setup.workers for setup in points}) < 2:
        return None

    def error(costs: Costs, setup: Setup) -> float:
        return float(abs(sum(_parts(costs, setup).values()) / points[setup]["ours"] - 1))

    costs = _costs(points)
    without = {setup: _costs({k: v for k, v in points.items() if k != setup}) for setup in points}
    return Model(
        costs,
        [error(costs, setup) for setup in points],
        [error(without[setup], setup) for setup in points],
    )


def scheduler_limit(model: Model, workload: Workload) -> int | None:
    """The fewest devices, of those predicted, with which scheduling is most of the time."""
    for devices in range(DEVICES[0], DEVICES[-1] + 1):
        parts = model.predict(workload.on(devices))
        if parts["scheduling"] > parts["kernel"] + parts["merge"]:
            return devices
    return None


def fastest(model: Model, workload: Workload) -> int:
    return min(range(DEVICES[0], DEVICES[-1] + 1), key=lambda n: model.total(workload.on(n)))


def _in_a_row(partials: float) -> float:
    """How many are merged one after another, on the way up the tree."""
    return partials if partials <= FAN_IN else FAN_IN + _in_a_row(partials / FAN_IN) - 1


def _parts(costs: Costs, setup: Setup) -> dict[str, float]:
    return {
        part: sum(costs[part][name] * count for name, count in terms.items())
        for part, terms in setup.terms.items()
    }


def _costs(points: dict[Setup, Row]) -> Costs:
    """Errors count relative to each point's whole time."""
    totals, costs = np.array([row["ours"] for row in points.values()], float), {}
    for part, names in next(iter(points)).terms.items():
        terms = np.array([list(setup.terms[part].values()) for setup in points], float)
        times = np.array([row[part] for row in points.values()], float)
        found = _least_deviation(terms / totals[:, None], times / totals)
        costs[part] = dict(zip(names, found.tolist(), strict=True))
    return costs


def _least_deviation(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The costs, none negative, with the least sum of errors. Squares would let one stray point
    set them all.
    """
    from scipy.optimize import linprog

    points, count = terms.shape
    scale = 2.0 ** np.frexp(terms.max(axis=0))[1]  # Terms span many magnitudes.
    # The unknowns are the costs, and how far each point lies above and below the fit.
    equations = np.hstack([terms / scale, np.eye(points), -np.eye(points)])
    solved = linprog([0] * count + [1] * 2 * points, A_eq=equations, b_eq=wanted)
    return np.asarray(solved.x[:count].round(12).clip(0) / scale)  # without the solver's noise

"""The sweep's peers and targets, and the summary of each class of cases."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mgreduce.bench.rows import Row, figure
from mgreduce.bench.sweep_cases import (
    ARRAYS,
    COUNTS,
    LABELS,
    MATRICES,
    MEDIANS,
    SMALL,
    TOP,
    TWO,
    USUAL_VARIABLES,
    WINDOWS,
    SweepCase,
)

CLASSES = {
    ARRAYS: "Reductions of arrays",
    LABELS: "Sums by labels",
    SMALL: "Calls on a million elements",
    TWO: "Covariances, correlations and trends",
    WINDOWS: "Rolling windows",
    TOP: "Top k",
    MEDIANS: "Medians of groups",
    MATRICES: "Covariance matrices",
    COUNTS: "Ranges and counts",
}


class Targets(NamedTuple):
    """For the ratio of our speed to the fastest of these libraries'."""

    libraries: tuple[str, ...]
    mean: float | None = None  # geometric
    worst: float | None = None
    worst_short: float | None = None  # over 2 or 3 elements
    worst_dot: float | None = None
    only: Callable[[SweepCase], bool] | None = None  # the cases that have a target, if not all

    def least(self, case: SweepCase) -> float | None:
        if self.only and not self.only(case):
            return None
        if case.stat == "dot":
            return self.worst_dot or self.worst
        return (self.worst_short if case.length <= 3 else None) or self.worst


def _is_mean(case: SweepCase) -> bool:
    return case.stat == "mean"


_GPU = {
    ARRAYS: Targets(("torch", "cupy"), 1.0, 0.5, worst_short=0.25),
    LABELS: Targets(("torch", "cupy"), 1.5, 0.5),
    SMALL: Targets(("torch",), worst=0.3334),  # within 3 times its time
    TWO: Targets(("cupy",), worst=0.6),
    WINDOWS: Targets(("cupy",), worst=0.5, only=_is_mean),
    TOP: Targets(("torch",), worst=1.0),
    MEDIANS: Targets(("torch",), worst=1.0),
    MATRICES: Targets(
        ("torch",), worst=0.25, only=lambda c: (c.stat, c.shape[0]) == ("cov", USUAL_VARIABLES)
    ),
    COUNTS: Targets(("cupy",)),
}
_CPU = {
    TWO: Targets(("xarray",), worst=2.0, only=lambda case: case.stat == "correlation"),
    WINDOWS: Targets(("numbagg",), worst=0.4, only=_is_mean),
    **dict.fromkeys((TOP, MEDIANS, MATRICES, COUNTS), Targets(("numpy",))),
}
_TWO_CORES = Targets(("numpy",), 1.2, 0.4, worst_dot=0.25)
_MORE_CORES = Targets(("numpy", "torch", "numbagg"), 0.7, 0.25)


def targets(kind: str, device: str, cores: int) -> Targets:
    if device == "cuda":
        return _GPU[kind]
    if kind in _CPU:
        return _CPU[kind]
    found = _TWO_CORES if cores <= 2 else _MORE_CORES
    return Targets(found.libraries) if kind == SMALL else found


def summaries(
    cases: Sequence[SweepCase], rows: Sequence[Row], device: str, cores: int
) -> Iterator[Row]:
    """A row for each class: its geometric mean. A case that failed counts against the target."""
    for kind, title in CLASSES.items():
        own = [row for row in rows if row["class"] == kind]
        if ratios := [row["ratio"] for row in own if "ratio" in row]:
            judged = len(ratios) > 1 and all("met" in row for row in own)
            target = targets(kind, device, cores).mean if judged else None
            row = figure(title, "ratio", statistics.geometric_mean(ratios), at_least=target)
            drawn = sum(case.kind == kind for case in cases)
            if "met" in row and len(own) < drawn:
                row["met"] = False
            yield row | {"class": kind, "drawn": drawn, "seed": cases[0].seed}


def ranked(rows: Sequence[Row], kind: str | None = None) -> list[Row]:
    """The cases' rows, of one class or of all, from the worst."""
    cases = [row for row in rows if "number" in row and kind in (None, row["class"])]
    return sorted(cases, key=lambda row: row.get("ratio", float("inf")))

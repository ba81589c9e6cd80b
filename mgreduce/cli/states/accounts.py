"""One variable's accumulators, and how they follow it as more files change its type or its join."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mgreduce.accumulators.accumulator import Accumulator
from mgreduce.accumulators.masking import with_masks
from mgreduce.cli.formulas import USED, Values
from mgreduce.cli.groups import FoundGroups, Grouping, order_of
from mgreduce.cli.messages import naming
from mgreduce.cli.query import Query, Task
from mgreduce.cli.statistics import result_of, without_sum
from mgreduce.files.combine import holders
from mgreduce.files.decoding import are_dates
from mgreduce.files.results import Result
from mgreduce.operators.statistics import STATISTICS

# The accumulators' roles. Weighted statistics have no count of the values used, so it has its own.
VALUES, WEIGHTS = "values", "weights"
# Marks the twin that groups by labels as they are written, in case a later file makes them text.
BY_WORDS = " by words"


class Layout(NamedTuple):
    dims: tuple[str, ...]  # In one file.
    reduced: tuple[str, ...]  # Of those.
    joined: str | None
    epochs: tuple[str, ...]  # The units of the values, the labels and the weights, if dates.
    weights: str | None  # Their dtype.

    @classmethod
    def of(cls, task: Task) -> "Layout":
        variable = task.variable
        dims = holders(task.dataset, variable)[0].variables[variable.name].dims
        own = task.reduced[1:] if len(variable.dims) > len(dims) else task.reduced
        read = (variable, task.labels, task.weights)
        epochs = tuple(each.units if each and are_dates(each.attrs) else "" for each in read)
        weights = task.weights.dtype.name if task.weights else None
        return cls(dims, own, variable.joined, epochs, weights)


@dataclasses.dataclass(frozen=True)
class Account:
    """Its accumulators have a first axis for stacked files, which is always reduced."""

    layout: Layout
    accumulators: dict[str, Accumulator]  # By role.
    masked: frozenset[str]  # Which of the values and the weights have come with masks.
    repeats: int = 1  # How many files have these very values, as of cell areas, counted once.

    @property
    def is_blank(self) -> bool:
        """Whether it is of a column that has had only empty cells."""
        values = self.accumulators[VALUES]
        return values.dtype == bool and not np.any(self._used())

    def result(self, task: Task, query: Query, remarks: list[str]) -> Result:
        found = self._adapted(task, task.variable.dtype).accumulators[VALUES]
        try:
            values = self._statistics(found, task)
        except OverflowError as error:
            values = self._statistics(found, without_sum(task, query, error, remarks))
        values[USED], groups = self._used(), None
        if task.labels and found.groups is not None and found.sizes is not None:
            labels, order = task.labels, order_of(task.labels, found.groups)
            total = int(np.prod(labels.shape))
            if task.variable.joined in labels.dims:
                total = found.seen // (task.length // total)
            sizes = found.sizes[order] // (found.seen // total)
            key = FoundGroups(labels, found.groups[order].astype(labels.dtype), sizes, total)
            groups = Grouping((key,), sizes, total)
            remarks += [note for note in groups.notes if note not in remarks]
            values = {k: np.moveaxis(each[order], 0, task.axes[0]) for k, each in values.items()}
        return result_of(task, values, groups, found.seen)

    def _statistics(self, found: Accumulator, task: Task) -> Values:
        """Floats mark their gaps with NaN, though the integers that they once were had masks."""
        read = {VALUES: task.variable, WEIGHTS: task.weights}
        masked = {r for r in self.masked if (each := read[r]) and each.dtype.kind not in "fc"}
        # Without groups, weights only choose the elements of an extreme.
        apart = [s for s in task.stats if STATISTICS[s].side and task.weights and not task.labels]
        others, values = [stat for stat in task.stats if stat not in apart], Values()
        for stats, has_masks in (others, bool(masked)), (apart, VALUES in masked):
            values |= with_masks(found, has_masks).result(stats) if stats else {}
        return values

    def _used(self) -> np.ndarray:
        if USED in self.accumulators:
            return self.accumulators[USED].result(dtype=np.float64)["count"]
        return self.accumulators[VALUES].result(["count"])["count"]

    def _adapted(self, task: Task, dtype: np.dtype) -> "Account":
        """As if the files that it has counted had been read along with all those of the task."""
        layout, found = Layout.of(task), dict(self.accumulators)
        self._check(task.variable.name, layout)
        if task.labels and task.labels.dtype.kind == "O" and VALUES + BY_WORDS in found:
            found = {r.removesuffix(BY_WORDS): a for r, a in found.items() if r.endswith(BY_WORDS)}
        for role, each in found.items():
            is_reweighted = role.startswith(VALUES) and layout.weights != self.layout.weights
            if is_reweighted or each.dtype != dtype.newbyteorder("="):
                with naming(task.variable.name):
                    found[role] = each.widened(dtype, layout.weights if is_reweighted else None)
        if layout.joined is None:
            return Account(layout, found, self.masked, self.repeats)
        found = {role: _times(each, self.repeats) for role, each in found.items()}
        return Account(layout, found, self.masked)

    def _check(self, name: str, new: Layout) -> None:
        old = self.layout
        if (old.dims, old.reduced) != (new.dims, new.reduced):
            before, now = (
                ", ".join(each.reduced) or "no dimension of a file" for each in (old, new)
            )
            raise ValueError(
                f"{name}: the state has reduced it over {before}, but with these files the flags "
                f"mean {now}; start a new state, with --dim"
            )
        if old.joined in old.dims and old.joined != new.joined:
            raise ValueError(
                f"{name}: the counted files were joined along {old.joined!r}, and these do not "
                "continue that; start a new state with all the files"
            )
        for before, now in zip(old.epochs, new.epochs, strict=True):
            if before != now:
                raise ValueError(
                    f"{name}: one state has dates in the units {now!r} and another in {before!r}; "
                    "add these files to one state"
                )


def joined(task: Task, accounts: Sequence[Account]) -> Account:
    """Of accounts of different files, which together are the task's."""
    first, *others = (account._adapted(task, element_of(task)) for account in accounts)
    if task.variable.joined is None:
        return dataclasses.replace(first, repeats=sum(each.repeats for each in accounts))
    roles = [role for role in first.accumulators if all(role in o.accumulators for o in others)]
    with naming(task.variable.name):
        sums = {r: sum((o.accumulators[r] for o in others), first.accumulators[r]) for r in roles}
    return Account(first.layout, sums, first.masked.union(*(each.masked for each in others)))


def element_of(task: Task) -> np.dtype:
    """A column of empty cells is counted as bool, which widens to whatever it turns out to be."""
    files, name = holders(task.dataset, task.variable), task.variable.name
    is_empty = all(file.variables[name].skip == "empty" for file in files)
    return np.dtype(bool) if is_empty else task.variable.dtype


def _times(accumulator: Accumulator, count: int) -> Accumulator:
    terms = []
    while count > 1:
        terms += [accumulator] * (count % 2)
        accumulator, count = accumulator + accumulator, count // 2
    return functools.reduce(operator.add, terms, accumulator)

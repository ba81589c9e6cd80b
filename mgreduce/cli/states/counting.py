"""Accounts of the new files' part of each variable, from one computation."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da

from mgreduce.accumulators.accumulator import Accumulator, Update, update_together
from mgreduce.api.inputs import is_masked
from mgreduce.cli import formulas
from mgreduce.cli.connect import Session
from mgreduce.cli.messages import naming
from mgreduce.cli.operands import Operands
from mgreduce.cli.query import Query, Task
from mgreduce.cli.states.accounts import BY_WORDS, VALUES, WEIGHTS, Account, Layout, element_of
from mgreduce.files.chunking import Chunking
from mgreduce.files.companions import broadcastable
from mgreduce.files.model import Variable


class Counting:
    """Each task is counted from a position along its joined dimension: that of the new files."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._updates: list[Update] = []
        self._words: dict[int, Variable] = {}  # By the id of the same labels as numbers.
        self.parts: list[Task] = []

    def account(self, task: Task, start: int, has_twin: bool) -> Account:
        """Empty until `compute`."""
        layout, dim, dims = Layout.of(task), task.variable.joined, task.variable.dims
        weights = task.weights and _rest(task.weights, dim, start)
        part = dataclasses.replace(task, variable=_rest(task.variable, dim, start), weights=weights)
        self.parts.append(part)
        operands = Operands.of(part, self._query.chunks)
        kept = [dim for dim in layout.dims if dim not in layout.reduced]
        axes = (0, *(n for n, dim in enumerate(layout.dims, 1) if dim not in kept))
        lead: Any = None if kept and dims == layout.dims else ...  # The axis for stacked files.
        values = operands.values.astype(element_of(task))[lead]
        found = {}
        for suffix, labels in self._labels(task, has_twin):
            by = None
            if labels:
                array = _rest(labels, dim, start).array(Chunking(self._query.chunks))
                by = broadcastable(array, labels.dims, dims)[lead]
            for role, stats, weights in _roles(task, operands):
                with naming(task.variable.name):
                    found[role + suffix] = accumulator = Accumulator(
                        stats,
                        axis=axes if kept else None,
                        ddof=self._query.ddof,
                        device=self._query.device,
                    )
                factors = None if weights is None else weights[lead]
                self._updates.append(Update(accumulator, values, factors, by))
        read = {VALUES: operands.values, WEIGHTS: operands.weights}
        return Account(layout, found, frozenset(r for r, each in read.items() if is_masked(each)))

    def compute(self, session: Session) -> None:
        update_together(self._updates, session.compute)

    def _labels(self, task: Task, has_twin: bool) -> Iterator[tuple[str, Variable | None]]:
        yield "", task.labels
        if has_twin and task.labels and task.labels.dtype.kind != "O":
            if id(task.labels) not in self._words:
                by = dataclasses.replace(task.by[0], as_text=True)
                self._words[id(task.labels)] = by.labels(task.dataset, task.variable)
            yield BY_WORDS, self._words[id(task.labels)]


def _roles(task: Task, operands: Operands) -> Iterator[tuple[str, Sequence[str], Any]]:
    if operands.weights is None:
        yield VALUES, [*task.stats, "count"], None
    else:
        yield VALUES, task.stats, operands.weights
        yield formulas.USED, ["count"], formulas.present(operands.weights)


def _rest(variable: Variable, dim: str | None, start: int) -> Variable:
    if not start or dim not in variable.dims:
        return variable
    axis = variable.dims.index(dim)
    shape = (*variable.shape[:axis], variable.shape[axis] - start, *variable.shape[axis + 1 :])

    def build(chunking: Chunking) -> da.Array:
        return variable.array(chunking)[(*(slice(None),) * axis, slice(start, None))]

    return dataclasses.replace(variable, shape=shape, build=build)

"""What was asked of a data set, as one task for each variable that it applies to."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mgreduce.files import selection
from mgreduce.files.model import Dataset, Variable
from mgreduce.options import DEFAULT_STATS

# Defaults that mean nothing for a kind of dtype: dates have no sum, and complex numbers no order.
_MEANINGLESS = {"M": ("sum", "std"), "m": ("std",), "c": ("min", "max")}


@dataclasses.dataclass(frozen=True)
class Question:
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    chunks: str | None
    settings: dict[str, Any]  # Passed on to `describe`.


@dataclasses.dataclass(frozen=True)
class Task:
    variable: Variable
    axes: tuple[int, ...]
    stats: tuple[str, ...]

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(self.variable.dims[axis] for axis in self.axes)

    @property
    def needed(self) -> tuple[str, ...]:
        """What to compute: also what the column of missing values and the notes rest on."""
        extremes = ("min", "max") if self.variable.doubts else ()
        return tuple(dict.fromkeys((*self.stats, "count", *extremes)))

    @property
    def length(self) -> int:
        """How many elements go into each output."""
        return math.prod(self.variable.shape[axis] for axis in self.axes)


def plan(question: Question, dataset: Dataset) -> tuple[list[Task], dict[str, list[str]]]:
    """The tasks, and the names of the other variables by why they are skipped."""
    skipped: dict[str, list[str]] = defaultdict(list)
    if question.names:
        wanted = selection.all_named(dataset, question.names)
    else:
        wanted = selection.data_variables(dataset)
        chosen = {variable.name for variable in wanted}
        for name, variable in dataset.variables.items():
            if name not in chosen:
                skipped[str(variable.skip)].append(name)
    _check_dims(question, dataset, wanted)
    tasks, misfits = [], []
    for variable in wanted:
        task = Task(variable, _axes(question, variable), _stats(question, variable))
        if reason := _misfit(question, task):
            skipped[reason].append(variable.name)
            misfits.append(f"{variable.name!r} {_outline(variable)}: {reason}")
        else:
            tasks.append(task)
    if misfits and (question.names or not tasks):
        raise ValueError(f"{dataset.name}: cannot reduce {misfits[0]}")
    return tasks, skipped


def _check_dims(question: Question, dataset: Dataset, variables: Sequence[Variable]) -> None:
    known = dict.fromkeys(dim for variable in variables for dim in variable.dims)
    for dim in question.dims:
        if dim not in known:
            raise ValueError(
                f"{dataset.name}: no dimension {dim!r}; it has {selection.listed(known)}"
            )


def _axes(question: Question, variable: Variable) -> tuple[int, ...]:
    ndim = len(variable.dims)
    if question.axes:
        return tuple(sorted({axis % ndim for axis in question.axes if -ndim <= axis < ndim}))
    return tuple(n for n, dim in enumerate(variable.dims) if dim in (question.dims or [dim]))


def _stats(question: Question, variable: Variable) -> tuple[str, ...]:
    meaningless = _MEANINGLESS.get(variable.dtype.kind, ())
    return tuple(question.stats or [stat for stat in DEFAULT_STATS if stat not in meaningless])


def _misfit(question: Question, task: Task) -> str | None:
    ndim = len(task.variable.dims)
    if question.dims and not task.axes:
        return f"no dimension {', '.join(question.dims)}"
    if beyond := [axis for axis in question.axes if not -ndim <= axis < ndim]:
        return f"no axis {beyond[0]}"
    return None if task.length else "no elements"


def _outline(variable: Variable) -> str:
    sizes = (f"{dim}: {size}" for dim, size in zip(variable.dims, variable.shape, strict=True))
    return f"({', '.join(sizes)})"

"""What was asked of a data set, as one task for each variable that it applies to."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from mgreduce.cli.flags import percent_of
from mgreduce.files import selection
from mgreduce.files.errors import MisfitError
from mgreduce.files.labels import By
from mgreduce.files.model import Dataset, Variable
from mgreduce.files.weights import weights_for
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS


class Binning(NamedTuple):
    bins: int | Sequence[float] | None
    limits: tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class Query:
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    by: By | None
    weights: str | None
    histogram: Binning | None
    ddof: int
    chunks: str | None
    settings: dict[str, Any]  # The device and the strategy.


@dataclasses.dataclass(frozen=True)
class Task:
    dataset: Dataset
    variable: Variable
    axes: tuple[int, ...]
    stats: tuple[str, ...]
    labels: Variable | None
    weights: Variable | None

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(self.variable.dims[axis] for axis in self.axes)

    @property
    def quantiles(self) -> tuple[str, ...]:
        return tuple(stat for stat in self.stats if percent_of(stat) is not None)

    @property
    def needed(self) -> tuple[str, ...]:
        """What to compute besides quantiles."""
        return tuple(dict.fromkeys(stat for stat in self.stats if stat not in self.quantiles))

    @property
    def length(self) -> int:
        """How many elements go into each output, or into all of its groups."""
        return math.prod(self.variable.shape[axis] for axis in self.axes)


def plan(query: Query, dataset: Dataset) -> tuple[list[Task], list[str]]:
    """The tasks, and remarks on what was skipped and on how the files were read."""
    skipped: dict[str, list[str]] = defaultdict(list)
    wanted = _wanted(query, dataset, skipped)
    _check_dims(query, dataset, wanted)
    companions: dict[Any, tuple[Variable | None, Variable | None]] = {}
    tasks, misfits = [], []
    for variable in wanted:
        try:
            if (grid := _grid(dataset, variable)) not in companions:
                companions[grid] = _companions(query, dataset, variable)
            tasks.append(_task(query, dataset, variable, *companions[grid]))
        except MisfitError as reason:
            skipped[str(reason)].append(variable.name)
            misfits.append(f"{variable.name!r} {_outline(variable)}: {reason}")
    if misfits and (query.names or not tasks):
        raise ValueError(f"{dataset.name}: cannot reduce {misfits[0]}")
    remarks = [f"skipped ({why}): {selection.listed(names)}" for why, names in skipped.items()]
    return tasks, [*remarks, *dataset.notes, *_notes(tasks)]


def _wanted(query: Query, dataset: Dataset, skipped: dict[str, list[str]]) -> list[Variable]:
    if query.names:
        return selection.all_named(dataset, query.names)
    roles = {"labels": query.by and query.by.name, "weights": query.weights}
    variables = dict(dataset.variables)
    for role, name in roles.items():
        if found := name and selection.find(dataset, name):
            variables[found.name] = dataclasses.replace(found, skip=role)
    wanted = selection.data_variables(dataclasses.replace(dataset, variables=variables))
    chosen = {variable.name for variable in wanted}
    for name, variable in variables.items():
        if name not in chosen and variable.skip not in roles:
            skipped[str(variable.skip)].append(name)
    return wanted


def _check_dims(query: Query, dataset: Dataset, variables: Sequence[Variable]) -> None:
    known = dict.fromkeys(dim for variable in variables for dim in variable.dims)
    for dim in query.dims:
        if dim not in known:
            raise ValueError(
                f"{dataset.name}: no dimension {dim!r}; it has {selection.listed(known)}"
            )


def _grid(dataset: Dataset, variable: Variable) -> tuple[Any, ...]:
    """A key for the variables that share labels and weights, as a table's columns do."""
    files = tuple(variable.name in file.variables for file in dataset.files)
    group, coordinates = variable.name.rpartition("/")[0], str(variable.attrs.get("coordinates"))
    return variable.dims, variable.shape, variable.joined, files, group, coordinates


def _companions(
    query: Query, dataset: Dataset, variable: Variable
) -> tuple[Variable | None, Variable | None]:
    labels = query.by.labels(dataset, variable) if query.by else None
    if labels and not labels.dims:
        raise MisfitError(f"{labels.name!r} is one value, so it makes no groups")
    weights = None if query.weights is None else weights_for(dataset, variable, query.weights)
    return labels, weights


def _task(
    query: Query,
    dataset: Dataset,
    variable: Variable,
    labels: Variable | None,
    weights: Variable | None,
) -> Task:
    axes = _axes(query, variable) | set(map(variable.dims.index, labels.dims if labels else ()))
    stats = tuple(query.stats or _defaults(variable.dtype, weights is not None))
    task = Task(dataset, variable, tuple(sorted(axes)), stats, labels, weights)
    if not task.length:
        raise MisfitError("no elements")
    if variable.dtype.kind == "c" and (query.histogram or task.quantiles):
        raise MisfitError("complex numbers have no order")
    if variable.dtype.kind in "mM" and (query.histogram or weights):
        raise MisfitError(f"times have no {'histogram' if query.histogram else 'weighted form'}")
    return task


def _defaults(dtype: Any, weighted: bool) -> list[str]:
    """The defaults that mean something: dates have no sum, and complex numbers no order."""
    if dtype.kind == "c":
        lacking = (Kind.EXTREME, Kind.SPREAD) if weighted else (Kind.EXTREME,)
        return [stat for stat in DEFAULT_STATS if STATISTICS[stat].kind not in lacking]
    return [stat for stat in DEFAULT_STATS if dtype.kind not in "mM" or has_statistic(dtype, stat)]


def _axes(query: Query, variable: Variable) -> set[int]:
    ndim = len(variable.dims)
    if beyond := [axis for axis in query.axes if not -ndim <= axis < ndim]:
        raise MisfitError(f"no axis {beyond[0]}")
    if query.axes:
        return {axis % ndim for axis in query.axes}
    axes = {n for n, dim in enumerate(variable.dims) if dim in (query.dims or [dim])}
    if query.dims and not axes:
        raise MisfitError(f"no dimension {', '.join(query.dims)}")
    return axes


def _notes(tasks: list[Task]) -> list[str]:
    read = (each for task in tasks for each in (task.variable, task.labels, task.weights) if each)
    notes = [f"{variable.name}: {note}" for variable in read for note in variable.notes]
    for task in tasks:
        if task.weights:
            counted = "; count is the sum of the weights" * any(
                STATISTICS[stat].weighted_as for stat in task.needed
            )
            notes.append(f"weighted by {task.weights.name}{counted}")
    return list(dict.fromkeys(notes))


def _outline(variable: Variable) -> str:
    sizes = (f"{dim}: {size}" for dim, size in zip(variable.dims, variable.shape, strict=True))
    return f"({', '.join(sizes)})"

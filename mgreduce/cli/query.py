"""What was asked of a data set, as one task for each variable that it applies to."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mgreduce.cli.flags import percent_of
from mgreduce.files import selection
from mgreduce.files.combine import stacked_alone
from mgreduce.files.errors import MisfitError
from mgreduce.files.labels import By
from mgreduce.files.model import Dataset, Options, Variable
from mgreduce.files.weights import weights_for
from mgreduce.operators.dtypes import has_statistic
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS

Skipped = dict[str, list[str]]  # The names of variables, by the reason.
Companions = tuple[tuple[Variable, ...], Variable | None]  # Each key's labels, and weights.


@dataclasses.dataclass(frozen=True)
class Query:
    """The flags of `mgreduce reduce`. Those that `Options` names are gathered in `reading`."""

    files: Sequence[str]
    reading: Options
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    by: Sequence[str]
    date_format: str | None
    weights: str | None
    ddof: int
    histogram: bool
    bins: int | Sequence[float] | None
    limits: tuple[float, float] | None
    as_json: bool
    output: str | None
    overwrite: bool
    state: str | None
    chunks: str | None
    workers: int | None
    security: bool
    scheduler: str | None
    device: str | None
    strategy: str | None

    @classmethod
    def of(cls, flags: dict[str, Any]) -> "Query":
        reading = flags.keys() & {field.name for field in dataclasses.fields(Options)}
        own = {name: value for name, value in flags.items() if name not in reading}
        return cls(**own, reading=Options(**{name: flags[name] for name in reading}))

    @property
    def settings(self) -> dict[str, Any]:
        return {"device": self.device, "strategy": self.strategy}


@dataclasses.dataclass(frozen=True)
class Task:
    dataset: Dataset
    variable: Variable
    axes: tuple[int, ...]
    stats: tuple[str, ...]
    by: Sequence[By]
    keys: tuple[Variable, ...]  # The labels of each. Tasks that have the same share the tuple.
    weights: Variable | None

    @property
    def labels(self) -> Variable | None:
        """Those of the first key, which for a state is the only one."""
        return self.keys[0] if self.keys else None

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(self.variable.dims[axis] for axis in self.axes)

    @property
    def quantiles(self) -> tuple[str, ...]:
        return tuple(stat for stat in self.stats if percent_of(stat) is not None)

    @property
    def needed(self) -> tuple[str, ...]:
        """What to compute besides quantiles."""
        return tuple(stat for stat in self.stats if stat not in self.quantiles)

    @property
    def length(self) -> int:
        """How many elements go into each output, or into all of its groups."""
        return math.prod(self.variable.shape[axis] for axis in self.axes)


def plan(query: Query, dataset: Dataset, date_example: str = "") -> tuple[list[Task], list[str]]:
    """The tasks, and remarks on what was skipped and on how the files were read."""
    by = [By.parsed(text, dataset, query.reading.missing, query.date_format) for text in query.by]
    by = [dataclasses.replace(each, date_example=date_example) for each in by]
    skipped: Skipped = defaultdict(list)
    asked = [*query.dims, *(each.name for each in by)]
    wanted = [stacked_alone(dataset, each, asked) for each in _wanted(query, by, dataset, skipped)]
    _check_dims(query, dataset, wanted)
    companions: dict[Any, Companions] = {}
    tasks, misfits = [], []
    for variable in wanted:
        try:
            if (grid := _grid(dataset, variable)) not in companions:
                companions[grid] = _companions(query, by, dataset, variable)
            keys, weights = companions[grid]
            labelled = (variable.dims.index(dim) for labels in keys for dim in labels.dims)
            axes = tuple(sorted({*_axes(query, variable), *labelled}))
            stats = tuple(query.stats or _defaults(variable.dtype, weights is not None))
            task = Task(dataset, variable, axes, stats, by, keys, weights)
            _check_fit(query, task)
            tasks.append(task)
        except MisfitError as reason:
            skipped[str(reason)].append(variable.name)
            misfits.append(f"{variable.name!r} {_outline(variable)}: {reason}")
    if misfits and (query.names or not tasks):
        raise ValueError(f"{dataset.name}: cannot reduce {misfits[0]}")
    remarks = [f"skipped ({why}): {selection.listed(names)}" for why, names in skipped.items()]
    return tasks, [*remarks, *dataset.notes, *_notes(tasks)]


def _wanted(query: Query, by: Sequence[By], dataset: Dataset, skipped: Skipped) -> list[Variable]:
    if query.names:
        return selection.all_named(dataset, query.names)
    roles: dict[str, list[Any]] = {"labels": [each.name for each in by], "weights": [query.weights]}
    variables = dict(dataset.variables)
    for role, names in roles.items():
        for name in names:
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


def _companions(query: Query, by: Sequence[By], dataset: Dataset, variable: Variable) -> Companions:
    keys = tuple(each.labels(dataset, variable) for each in by)
    if single := [labels.name for labels in keys if not labels.dims]:
        raise MisfitError(f"{single[0]!r} is one value, so it makes no groups")
    weights = None if query.weights is None else weights_for(dataset, variable, query.weights)
    return keys, weights


def _check_fit(query: Query, task: Task) -> None:
    if not task.length:
        raise MisfitError("no elements")
    if task.variable.dtype.kind == "c" and (query.histogram or task.quantiles):
        raise MisfitError("complex numbers have no order")
    if task.variable.dtype.kind in "mM" and (query.histogram or task.weights):
        raise MisfitError(f"times have no {'histogram' if query.histogram else 'weighted form'}")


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
    read = (each for task in tasks for each in (task.variable, *task.keys, task.weights) if each)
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

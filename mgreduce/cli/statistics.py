"""From what was asked of a data set to its results, all computed in one pass."""

import dataclasses
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.api.summary import describe
from mgreduce.cli.connect import Session
from mgreduce.files import selection
from mgreduce.files.chunking import Chunking
from mgreduce.files.model import Dataset, Variable
from mgreduce.files.results import Result, coordinates_of
from mgreduce.options import DEFAULT_STATS

# Defaults that mean nothing for a kind of dtype: dates have no sum, and complex numbers no order.
_MEANINGLESS = {"M": ("sum", "std"), "m": ("std",), "c": ("min", "max")}
_POSITIONS = ("argmin", "argmax")


@dataclasses.dataclass(frozen=True)
class Question:
    names: Sequence[str]
    stats: Sequence[str]
    dims: Sequence[str]
    axes: Sequence[int]
    chunks: str | None
    settings: dict[str, Any]  # Passed on to `describe`.


@dataclasses.dataclass(frozen=True)
class _Task:
    variable: Variable
    axes: tuple[int, ...]
    stats: tuple[str, ...]

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(self.variable.dims[axis] for axis in self.axes)

    @property
    def length(self) -> int:
        """How many elements go into each output."""
        return math.prod(self.variable.shape[axis] for axis in self.axes)


def answer(
    question: Question, dataset: Dataset, session: Session
) -> tuple[list[Result], list[str]]:
    """The results, and remarks on what was skipped and on how the files were read."""
    tasks, skipped = _plan(question, dataset)
    remarks = [f"skipped ({why}): {selection.listed(names)}" for why, names in skipped.items()]
    remarks += dataset.notes
    remarks += [f"{task.variable.name}: {note}" for task in tasks for note in task.variable.notes]
    with warnings.catch_warnings():
        # NumPy's warnings of empty slices say nothing that the column of missing values does not.
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            values = session.compute([_lazy(task, question) for task in tasks], progress=True)
        except OverflowError:
            values = [_alone(task, question, session, remarks) for task in tasks]
    return [_result(dataset, *pair) for pair in zip(tasks, values, strict=True)], remarks


def _plan(question: Question, dataset: Dataset) -> tuple[list[_Task], dict[str, list[str]]]:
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
        task = _Task(variable, _axes(question, variable), _stats(question, variable))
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


def _misfit(question: Question, task: _Task) -> str | None:
    ndim = len(task.variable.dims)
    if question.dims and not task.axes:
        return f"no dimension {', '.join(question.dims)}"
    if beyond := [axis for axis in question.axes if not -ndim <= axis < ndim]:
        return f"no axis {beyond[0]}"
    return None if task.length else "no elements"


def _outline(variable: Variable) -> str:
    sizes = (f"{dim}: {size}" for dim, size in zip(variable.dims, variable.shape, strict=True))
    return f"({', '.join(sizes)})"


def _lazy(task: _Task, question: Question) -> dict[str, Any]:
    is_whole = len(task.axes) == len(task.variable.dims)
    array = task.variable.array(
        Chunking(question.chunks, frozenset(() if is_whole else task.reduced))
    )
    axis = None if is_whole else task.axes
    plain = [stat for stat in (*task.stats, "count") if stat not in _POSITIONS]
    positions = [stat for stat in task.stats if stat in _POSITIONS]
    try:
        values = describe(array, axis, stats=plain, **question.settings)
        if positions:
            values |= describe(_masked(array), axis, stats=positions, **question.settings)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{task.variable.name}: {error}") from error
    return values


def _masked(array: da.Array) -> da.Array:
    """Where all is NaN, as over land, argmax is an error; where all is masked, it is masked."""
    if array.dtype.kind in "biu":
        return array
    return array.map_blocks(_mask_nan, meta=_mask_nan(np.zeros((0,) * array.ndim, array.dtype)))


def _mask_nan(chunk: np.ndarray) -> np.ndarray:
    return np.ma.masked_array(chunk, np.isnan(chunk))


def _alone(task: _Task, question: Question, session: Session, remarks: list[str]) -> dict[str, Any]:
    """Finds whose result overflowed. The sum of a column of ids must not cost the other results."""
    try:
        return session.compute(_lazy(task, question), progress=True)
    except OverflowError as error:
        if question.stats:
            raise OverflowError(f"{task.variable.name}: {error}") from error
    remarks.append(f"{task.variable.name}: its sum is left out, since it does not fit in 64 bits")
    others = dataclasses.replace(task, stats=tuple(s for s in task.stats if s != "sum"))
    return session.compute(_lazy(others, question), progress=True)


def _result(dataset: Dataset, task: _Task, values: dict[str, Any]) -> Result:
    variable = task.variable
    dims = tuple(dim for axis, dim in enumerate(variable.dims) if axis not in task.axes)
    stats = {stat: np.asanyarray(values[stat]) for stat in task.stats if stat in values}
    missing = np.asarray(task.length - np.ma.filled(values["count"], 0))
    coordinates = coordinates_of(dataset, variable, dims)
    return Result(variable, dims, task.reduced, stats, missing, coordinates)

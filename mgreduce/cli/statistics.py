"""Computing what was asked, for all variables in one pass."""

import dataclasses
import warnings
from collections import defaultdict
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.api.summary import describe
from mgreduce.cli.connect import Session
from mgreduce.cli.question import Question, Task, plan
from mgreduce.files import selection
from mgreduce.files.chunking import Chunking
from mgreduce.files.model import Dataset
from mgreduce.files.results import Result, coordinates_of

_POSITIONS = ("argmin", "argmax")


def answer(
    question: Question, dataset: Dataset, session: Session
) -> tuple[list[Result], list[str]]:
    """The results, and remarks on what was skipped and on how the files were read."""
    tasks, skipped = plan(question, dataset)
    remarks = [f"skipped ({why}): {selection.listed(names)}" for why, names in skipped.items()]
    remarks += dataset.notes
    remarks += [f"{task.variable.name}: {note}" for task in tasks for note in task.variable.notes]
    with warnings.catch_warnings():
        # NumPy's warnings of empty slices say nothing that the column of missing values does not.
        warnings.simplefilter("ignore", RuntimeWarning)
        values = _despite_overflow(tasks, question, session, remarks)
    pairs = list(zip(tasks, values, strict=True))
    remarks += dict.fromkeys(
        f"{task.variable.name}: {doubt.note}"
        for task, found in pairs
        for doubt in task.variable.doubts
        if doubt.arises(found["min"], found["max"])
    )
    return [_result(dataset, *pair) for pair in pairs], remarks


def _together(tasks: list[Task], question: Question, session: Session) -> list[dict[str, Any]]:
    """Like columns are reduced as the rows of one array, or a wide table would swamp Dask."""
    arrays = [_array(task, question) for task in tasks]
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, (task, array) in enumerate(zip(tasks, arrays, strict=True)):
        kind = (task.needed, array.dtype, array.chunks, type(array._meta))
        groups[kind if array.ndim == 1 and task.axes else index].append(index)
    lazy = []
    for members in groups.values():
        task, array = tasks[members[0]], arrays[members[0]]
        if len(members) > 1:
            lazy.append(_lazy(task, question, da.stack([arrays[n] for n in members]), (1,)))
        else:
            lazy.append(_lazy(task, question, array, task.axes))
    values = {}
    for members, found in zip(groups.values(), session.compute(lazy, progress=True), strict=True):
        for row, index in enumerate(members):
            values[index] = (
                found if len(members) == 1 else {s: v[row, ...] for s, v in found.items()}
            )
    return [values[index] for index in range(len(tasks))]


def _array(task: Task, question: Question) -> da.Array:
    is_whole = len(task.axes) == len(task.variable.dims)
    return task.variable.array(
        Chunking(question.chunks, frozenset(() if is_whole else task.reduced))
    )


def _lazy(task: Task, question: Question, array: da.Array, axes: tuple[int, ...]) -> dict[str, Any]:
    axis = None if len(axes) == array.ndim else axes
    plain = [stat for stat in task.needed if stat not in _POSITIONS]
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


def _despite_overflow(
    tasks: list[Task], question: Question, session: Session, remarks: list[str]
) -> list[dict[str, Any]]:
    """The sum of a column of ids must not cost the other results. Halving finds whose it is."""
    try:
        return _together(tasks, question, session)
    except OverflowError as error:
        task, middle = tasks[0], len(tasks) // 2
        if not middle and question.stats:
            cause = str(error).partition(";")[0]  # The rest is advice for Python.
            raise OverflowError(
                f"{task.variable.name}: {cause}; leave it out of --stat, or choose another --var"
            ) from error
    if middle:
        halves = (tasks[:middle], tasks[middle:])
        return [v for half in halves for v in _despite_overflow(half, question, session, remarks)]
    remarks.append(f"{task.variable.name}: its sum is left out, since it does not fit in 64 bits")
    others = dataclasses.replace(task, stats=tuple(s for s in task.stats if s != "sum"))
    return _together([others], question, session)


def _result(dataset: Dataset, task: Task, values: dict[str, Any]) -> Result:
    variable = task.variable
    dims = tuple(dim for axis, dim in enumerate(variable.dims) if axis not in task.axes)
    stats = {stat: np.asanyarray(values[stat]) for stat in task.stats if stat in values}
    missing = np.asarray(task.length - np.ma.filled(values["count"], 0))
    coordinates = coordinates_of(dataset, variable, dims)
    return Result(variable, dims, task.reduced, stats, missing, coordinates)

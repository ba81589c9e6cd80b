"""Computing the statistics that were asked for, of all variables together."""

import dataclasses
import warnings
from collections import defaultdict
from typing import Any

import dask
import dask.array as da
import numpy as np

from mgreduce.cli import formulas
from mgreduce.cli.connect import Session
from mgreduce.cli.formulas import USED, Values
from mgreduce.cli.groups import Grouping
from mgreduce.cli.messages import naming
from mgreduce.cli.operands import Operands, gathered_bytes
from mgreduce.cli.query import Query, Task
from mgreduce.files.results import Result, coordinates_of, unused
from mgreduce.files.stackable import Stackable
from mgreduce.operators.statistics import STATISTICS, Kind


def answer(tasks: list[Task], query: Query, session: Session, remarks: list[str]) -> list[Result]:
    """The results. What the user should know of them is added to `remarks`."""
    labels = {id(task.keys): task.keys for task in tasks if task.keys}
    groups = {key: Grouping.of(each, query.chunks, session) for key, each in labels.items()}
    remarks += dict.fromkeys(note for each in groups.values() for note in each.notes)
    work = _Work(query, session, groups)
    with warnings.catch_warnings():
        # NumPy's warnings of empty slices say nothing that the column of missing values does not.
        warnings.simplefilter("ignore", RuntimeWarning)
        pairs = list(zip(tasks, work.despite_overflow(tasks, remarks), strict=True))
    return [result_of(t, values, groups.get(id(t.keys)), t.length) for t, values in pairs]


@dataclasses.dataclass(frozen=True)
class _Work:
    query: Query
    session: Session
    groups: dict[int, Grouping]  # By the id of their keys.

    def despite_overflow(self, tasks: list[Task], remarks: list[str]) -> list[Values]:
        """The values, without a default sum that overflows. Halving finds whose."""
        try:
            return self._together(tasks)
        except OverflowError as error:
            if len(tasks) == 1:
                tasks = [without_sum(tasks[0], self.query, error, remarks)]
        halves = filter(None, (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]))
        return [values for half in halves for values in self.despite_overflow(half, remarks)]

    def _together(self, tasks: list[Task]) -> list[Values]:
        """Compute all, like columns as the rows of one array, or a wide table would swamp Dask."""
        operands: dict[int, Operands] = {}
        alike: dict[Any, list[int]] = defaultdict(list)
        for index, task in enumerate(tasks):
            if isinstance(build := task.variable.build, Stackable):
                form: Any = build.kind
            else:
                operands[index] = self._operands(task)
                array = operands[index].values
                form = (array.dtype, array.chunks, type(array._meta))
            kind = (task.stats, id(task.keys), id(task.weights), form)
            alike[kind if len(task.variable.dims) == 1 and task.axes else index].append(index)
        lazy = []
        for first, *others in alike.values():
            each = operands.get(first) or self._operands(tasks[first])
            if others and first in operands:
                each = each.stacked(da.stack([operands[n].values for n in (first, *others)]))
            elif others:
                builds: Any = [tasks[n].variable.build for n in (first, *others)]
                each = each.stacked(builds[0].stacked(builds[1:]))
            with naming(tasks[first].variable.name):
                lazy.append(self._lazy(tasks[first], each))
        computed = self.session.compute(lazy)
        values = {}
        for members, found in zip(alike.values(), computed, strict=True):
            for row, index in enumerate(members):
                values[index] = {s: v[row, ...] for s, v in found.items()} if members[1:] else found
        return [values[index] for index in range(len(tasks))]

    def _operands(self, task: Task) -> Operands:
        return Operands.of(task, self.query.chunks, self.groups.get(id(task.keys)))

    def _lazy(self, task: Task, operands: Operands) -> Values:
        values = {}
        if task.quantiles:
            with dask.config.set({"array.chunk-size": gathered_bytes(operands, self.query.chunks)}):
                values = formulas.percentiles(operands, task.quantiles, self.query)
        is_several = task.weights or any(STATISTICS[s].kind is Kind.POSITION for s in task.needed)
        if is_several and not self.session.on_gpu_workers:  # whose one thread would do the reading
            operands = formulas.read_once(operands)
        ungrouped = formulas.weighted if task.weights else formulas.plain
        formula = formulas.grouped if task.labels else ungrouped
        return values | formula(operands, task.needed, self.query)


def result_of(task: Task, values: Values, groups: Grouping | None, length: int) -> Result:
    """`length` elements have gone into each output, or into all of its groups."""
    variable, by, members, met = task.variable, list[str](), np.asarray(length), None
    dims = [dim for axis, dim in enumerate(variable.dims) if axis not in task.axes]
    coordinates = coordinates_of(task.dataset, variable, dims)
    stats = {stat: np.asanyarray(values[stat]) for stat in task.stats if stat in values}
    used = np.ma.filled(values[USED], 0).astype(np.int64)
    if groups:
        place, met = task.axes[0], groups.sizes > 0
        members = groups.sizes.reshape(met.shape + (1,) * len(dims[place:]))
        members, used = members * (length // groups.total), groups.spread(used, place, True)
        for stat, each in stats.items():
            is_count = stat in STATISTICS and STATISTICS[stat].never_masked
            stats[stat] = groups.spread(each, place, is_count)
        for named, key in zip(task.by, groups.keys, strict=True):
            by.append(unused(named.dim, {*dims, *coordinates}))
            coordinates[by[-1]] = key.coordinate(by[-1])
        dims[place:place] = by
    parts = stats, np.asarray(members - used), coordinates, tuple(by), task.weights, met
    return Result(variable, tuple(dims), task.reduced, *parts)


def without_sum(task: Task, query: Query, error: OverflowError, remarks: list[str]) -> Task:
    """Leave out a default sum that overflows, as of ids. One that was asked for is an error."""
    name = task.variable.name
    kept = tuple(stat for stat in task.needed if STATISTICS[stat].kind is not Kind.TOTAL)
    if query.stats or kept == task.stats:
        cause = str(error).partition(";")[0]  # The rest is advice for Python.
        advice = "leave it out of --stat, or choose another --var"
        raise OverflowError(f"{name}: {cause}; {advice}") from error
    remarks.append(f"{name}: its sum is left out, since it does not fit in 64 bits")
    return dataclasses.replace(task, stats=kept)

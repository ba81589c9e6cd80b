"""The arrays of a task, with its weights and its groups' codes cut as its values are."""

import dataclasses
import math

import dask.array as da

from mgreduce.cli.groups import Grouping
from mgreduce.cli.query import Task
from mgreduce.files.chunking import Chunking
from mgreduce.files.companions import broadcastable


@dataclasses.dataclass(frozen=True)
class Operands:
    """`weights` and `codes` have the dimensions of `values`, some perhaps of length 1."""

    values: da.Array
    axes: tuple[int, ...]
    weights: da.Array | None
    codes: da.Array | None
    groups: int | None  # How many the codes stand for.

    @classmethod
    def of(cls, task: Task, chunks: str | None, groups: Grouping | None = None) -> "Operands":
        dims, is_whole = task.variable.dims, len(task.axes) == len(task.variable.dims)
        chunking = Chunking(chunks, frozenset(() if is_whole else task.reduced))
        values, weights, codes, count = task.variable.array(chunking), None, None, None
        if task.weights:
            weights = broadcastable(task.weights.array(chunking), task.weights.dims, dims)
        if groups and groups.codes is not None:
            codes, count = broadcastable(groups.codes, groups.dims, dims), groups.count
        return cls(values, task.axes, weights, codes, count)

    def stacked(self, values: da.Array) -> "Operands":
        """For `values`, which add others with the same weights and codes along a new first axis."""
        weights, codes = (None if a is None else a[None] for a in (self.weights, self.codes))
        return Operands(values, tuple(axis + 1 for axis in self.axes), weights, codes, self.groups)


def gathered_bytes(operands: Operands, chunks: str | None) -> int:
    """The chunk size for quantiles: `--chunks`, or more if one output needs it."""
    array, budget = operands.values, Chunking(chunks).nbytes
    needed = int(math.prod(array.shape[axis] for axis in operands.axes) * array.itemsize)
    return max(budget, min(needed, Chunking().nbytes))

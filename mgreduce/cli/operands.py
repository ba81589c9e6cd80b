"""The arrays of a task, with its weights and its groups' codes cut as its values are."""

import dataclasses
import math
import tempfile
from pathlib import Path

import dask.array as da
from dask.utils import format_bytes

from mgreduce.cli.connect import Session
from mgreduce.cli.groups import FoundGroups
from mgreduce.cli.query import Task
from mgreduce.files import disk_rechunk
from mgreduce.files.chunking import Chunking, Storage, plan
from mgreduce.files.companions import broadcastable

_HELD_CHUNKS = 4  # An array of up to this many is cut the other way in memory.
_GROUPED_BYTES = 1 << 30  # Of the values that the groups of one output share.


@dataclasses.dataclass(frozen=True)
class Operands:
    """`weights` and `codes` have the dimensions of `values`, some perhaps of length 1."""

    values: da.Array
    axes: tuple[int, ...]
    weights: da.Array | None
    codes: da.Array | None
    groups: int | None  # How many the codes stand for.

    @classmethod
    def of(cls, task: Task, chunks: str | None, groups: FoundGroups | None = None) -> "Operands":
        dims, is_whole = task.variable.dims, len(task.axes) == len(task.variable.dims)
        chunking = Chunking(chunks, frozenset(() if is_whole else task.reduced))
        values, weights, codes, count = task.variable.array(chunking), None, None, None
        if task.weights:
            weights = broadcastable(task.weights.array(chunking), task.weights.dims, dims)
        if groups:
            codes, count = broadcastable(groups.codes, groups.labels.dims, dims), len(groups.found)
        return cls(values, task.axes, weights, codes, count)

    def stacked(self, values: da.Array) -> "Operands":
        """For `values`, which add others with the same weights and codes along a new first axis."""
        weights, codes = (None if a is None else a[None] for a in (self.weights, self.codes))
        return Operands(values, tuple(axis + 1 for axis in self.axes), weights, codes, self.groups)


def for_quantiles(
    operands: Operands, chunks: str | None, session: Session, folder: str
) -> Operands:
    """With all the values of an output in one chunk, where that is the better way or the only one.

    Otherwise a few passes find them. `folder` is for temporary files, which workers do not need.
    """
    array, axes, budget = operands.values, operands.axes, Chunking(chunks).nbytes
    length = math.prod(array.shape[axis] for axis in axes)
    needed = length * array.itemsize
    if operands.codes is not None and needed > max(budget, _GROUPED_BYTES):
        raise ValueError(
            f"quantiles of groups need all the groups' values in memory, {format_bytes(needed)}; "
            "pass more than that as --chunks, or reduce fewer dimensions with --dim"
        )
    if operands.codes is None and (length == array.size or needed > max(budget, Chunking().nbytes)):
        return operands
    if not array.size or all(array.numblocks[axis] == 1 for axis in axes):
        return operands
    block = tuple(size if axis in axes else 1 for axis, size in enumerate(array.shape))
    steps = plan(Chunking(chunks), ("",) * array.ndim, array.shape, Storage(array.itemsize, block))
    whole = da.core.normalize_chunks(steps, array.shape)
    if session.client is None and array.nbytes > _HELD_CHUNKS * budget:
        own_folder = Path(tempfile.mkdtemp(dir=folder))
        array = disk_rechunk.through_files(array, whole, own_folder, session.compute)
    elif operands.codes is not None or session.client is None:
        array = array.rechunk(whole, method="tasks")
    return dataclasses.replace(operands, values=array)

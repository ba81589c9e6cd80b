"""The arrays of a task, with its weights and its groups' codes cut as its values are."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task as Call
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from mgreduce.cli.question import Task
from mgreduce.files.chunking import Chunking
from mgreduce.files.companions import broadcastable, stretched


@dataclasses.dataclass(frozen=True)
class Operands:
    """`weights` and `codes` have the dimensions of `values`, some perhaps of length 1."""

    values: da.Array
    axes: tuple[int, ...]
    weights: da.Array | None = None
    codes: da.Array | None = None

    @classmethod
    def of(cls, task: Task, chunks: str | None, codes: da.Array | None = None) -> "Operands":
        dims, is_whole = task.variable.dims, len(task.axes) == len(task.variable.dims)
        chunking = Chunking(chunks, frozenset(() if is_whole else task.reduced))
        values, weights = task.variable.array(chunking), None
        if task.weights:
            weights = broadcastable(task.weights.array(chunking), task.weights.dims, dims)
        if task.labels and codes is not None:
            codes = broadcastable(codes, task.labels.dims, dims)
        return cls(values, task.axes, weights, codes).with_values(values)

    def with_values(self, values: da.Array) -> "Operands":
        """For the same values in other chunks."""
        others = (_cut_like(values, other) for other in (self.weights, self.codes))
        return Operands(values, self.axes, *others)

    def stacked(self, values: da.Array) -> "Operands":
        """For `values`, which add others with the same weights and codes along a new first axis."""
        shared = (None if each is None else each[None] for each in (self.weights, self.codes))
        return Operands(values, tuple(axis + 1 for axis in self.axes), *shared)

    def along_one_axis(self) -> "Operands":
        """With the reduced axes merged into the first of them, as groups need."""
        merge = functools.partial(_merged, values=self.values, axes=self.axes)
        others = (None if each is None else merge(each) for each in (self.weights, self.codes))
        return Operands(merge(self.values), self.axes[:1], *others)

    @property
    def has_weight(self) -> da.Array | None:
        """Where the weights are not missing."""
        return None if self.weights is None else _flags(_is_present, self.weights)

    @property
    def carries_weight(self) -> da.Array | None:
        """Where they are not zero either."""
        return None if self.weights is None else _flags(_is_nonzero, self.weights)


def _flags(function: Any, array: da.Array) -> da.Array:
    return array.map_blocks(function, meta=np.zeros((0,) * array.ndim, bool))


def _is_present(chunk: np.ndarray) -> np.ndarray:
    return np.ma.filled(chunk == chunk, False)


def _is_nonzero(chunk: np.ndarray) -> np.ndarray:
    return np.ma.filled((chunk == chunk) & (chunk != 0), False)


def _cut_like(values: da.Array, other: da.Array | None) -> da.Array | None:
    if other is None:
        return None
    chunks = {axis: values.chunks[axis] for axis, size in enumerate(other.shape) if size != 1}
    return other.rechunk(chunks, method="tasks")  # The other method loses masks.


def _merged(array: Any, values: da.Array, axes: tuple[int, ...]) -> da.Array:
    """Chunk by chunk, so that nothing moves: an exact result does not depend on the order."""
    if len(axes) == 1 and array.shape[axes[0]] == values.shape[axes[0]]:
        return array
    own = [(values if axis in axes else array).chunks[axis] for axis in range(array.ndim)]
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    chunks = [own[axis] for axis in kept]
    chunks.insert(axes[0], tuple(map(math.prod, itertools.product(*(own[n] for n in axes)))))
    name = f"merged-axes-{tokenize(array.name, own, axes)}"
    layer: dict[Any, Call] = {}
    for block in np.ndindex(*map(len, own)):
        place = [block[axis] for axis in kept]
        along = np.ravel_multi_index([block[n] for n in axes], [len(own[n]) for n in axes])
        key = (name, *place[: axes[0]], int(along), *place[axes[0] :])
        source = (min(at, count - 1) for at, count in zip(block, array.numblocks, strict=True))
        shape = tuple(sizes[at] for sizes, at in zip(own, block, strict=True))
        layer[key] = Call(key, _merge_axes, TaskRef((array.name, *source)), shape, axes)
    graph = HighLevelGraph.from_collections(name, layer, dependencies=[array])
    return da.Array(graph, name, chunks, meta=array._meta.reshape((0,) * len(chunks)))


def _merge_axes(chunk: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    first, end = axes[0], axes[0] + len(axes)
    together = np.moveaxis(stretched(chunk, shape), axes, range(first, end))
    length = math.prod(together.shape[first:end])
    return together.reshape((*together.shape[:first], length, *together.shape[end:]))

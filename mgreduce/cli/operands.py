"""The arrays of a task, with its weights and its groups' codes cut as its values are."""

import dataclasses
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.cli.query import Task
from mgreduce.files.chunking import Chunking
from mgreduce.files.companions import broadcastable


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

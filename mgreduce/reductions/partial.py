"""The partial result of a reduction: what crosses threads, devices and hosts."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.exact.sums import ExactSums
from mgreduce.reductions.operator import Operator, State

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Partial:
    """States in host memory. Both back ends give the same bytes for the same elements."""

    operators: tuple[Operator, ...]
    states: tuple[State, ...]  # one for each operator, with the outputs in C order
    shape: Shape  # of the outputs
    extent: Shape  # of the reduced axes; positions are C-order indices into this
    seen: int  # elements looked at for each output, the left-out ones included

    @classmethod
    def empty(cls, operators: tuple[Operator, ...], shape: Shape, extent: Shape) -> "Partial":
        count = math.prod(shape)
        states = tuple(each.decode(np.zeros((count, each.words), np.uint64)) for each in operators)
        return cls(operators, states, shape, extent, 0)

    @property
    def counts(self) -> np.ndarray:
        """How many elements each output kept."""
        return self.states[0][0][:, 0].astype(np.int64)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for state in self.states for column in state)

    def __sizeof__(self) -> int:  # what a Dask worker counts against its memory
        return self.nbytes

    def tobytes(self) -> bytes:
        return b"".join(column.tobytes() for state in self.states for column in state)

    def merge(self, other: "Partial") -> "Partial":
        """Join a partial of other elements of the same outputs and extent."""
        if self.shape != other.shape:
            raise ValueError(
                f"chunks that share outputs have shapes {self.shape} and {other.shape}"
            )
        pairs = zip(self.operators, self.states, other.states, strict=True)
        states = tuple(operator.merge(ours, theirs) for operator, ours, theirs in pairs)
        return Partial(self.operators, states, self.shape, self.extent, self.seen + other.seen)

    def placed(self, origin: Shape, extent: Shape) -> "Partial":
        """This partial as a box that starts at `origin` within a greater extent."""
        if extent == self.extent:
            return self

        def move(places: np.ndarray) -> np.ndarray:
            moved, weight = np.zeros_like(places), 1
            for start, size, whole in zip(
                origin[::-1], self.extent[::-1], extent[::-1], strict=True
            ):
                places, within = np.divmod(places, size)
                moved += (within + start) * weight
                weight *= whole
            return moved

        pairs = zip(self.operators, self.states, strict=True)
        states = tuple(operator.reindex(state, move) for operator, state in pairs)
        return Partial(self.operators, states, self.shape, extent, self.seen)

    def take(self, indices: np.ndarray, shape: Shape) -> "Partial":
        """The outputs at these flat indices."""
        states = tuple(tuple(_take(column, indices) for column in state) for state in self.states)
        return replace(self, states=states, shape=shape)


def merge_all(partials: Sequence[Partial]) -> Partial:
    return functools.reduce(Partial.merge, partials)


def merge_grid(grid: Any, depth: int = 0) -> Partial:
    """Merge neighbouring boxes, given as lists nested once for each reduced axis.

    Each partial knows only its own extent, so this works where chunk sizes are unknown.
    """
    if isinstance(grid, Partial):
        return grid
    boxes = [merge_grid(item, depth + 1) for item in grid]
    origin, extent = [0] * len(boxes[0].extent), list(boxes[0].extent)
    extent[depth] = sum(box.extent[depth] for box in boxes)
    placed = []
    for box in boxes:
        placed.append(box.placed(tuple(origin), tuple(extent)))
        origin[depth] += box.extent[depth]
    return merge_all(placed)


def assemble(parts: Sequence[tuple[np.ndarray, Partial]], shape: Shape) -> Partial:
    """One partial from several, each with the flat indices of its outputs. Later ones win."""
    first = parts[0][1]
    states = tuple(
        tuple(_concatenate(columns) for columns in zip(*same_operator, strict=True))
        for same_operator in zip(*(partial.states for _, partial in parts), strict=True)
    )
    sources, start = np.empty(math.prod(shape), np.int64), 0
    for places, _ in parts:
        sources[places] = np.arange(start, start + len(places))
        start += len(places)
    joined = replace(first, states=states, shape=shape)
    return joined if np.array_equal(sources, np.arange(start)) else joined.take(sources, shape)


def _take(column: Any, indices: np.ndarray) -> Any:
    return column.take(indices) if isinstance(column, ExactSums) else column[indices]


def _concatenate(columns: Sequence[Any]) -> Any:
    join = ExactSums.concatenate if isinstance(columns[0], ExactSums) else np.concatenate
    return join(columns)

"""The operators' states for some outputs, as columns in host memory."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.operators.operator import Operator, State
from mgreduce.operators.request import Request

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Partial:
    """What the CPU's loops make of a box, and what a host's table holds."""

    operators: tuple[Operator, ...]
    states: tuple[State, ...]  # one for each operator, with the outputs in C order
    shape: Shape  # of the outputs
    extent: Shape  # of the reduced axes; positions are C-order indices into this

    @classmethod
    def empty(cls, operators: tuple[Operator, ...], shape: Shape, extent: Shape) -> "Partial":
        states = tuple(operator.empty(math.prod(shape)) for operator in operators)
        return cls(operators, states, shape, extent)

    @classmethod
    def decoded(cls, request: Request, words: np.ndarray, limbs: np.ndarray | None) -> "Partial":
        """From a GPU's states as (outputs, words), and their full accumulators if they have any."""
        ends = np.cumsum([operator.words for operator in request.operators])
        pairs = zip(request.operators, np.split(words, ends[:-1], axis=1), strict=True)
        states = tuple(operator.decode(own, limbs) for operator, own in pairs)
        return cls(request.operators, states, (len(words),), ())

    def encoded(self) -> np.ndarray:
        """As a GPU's states, which hold only sums that fit their windows."""
        pairs = zip(self.operators, self.states, strict=True)
        return np.hstack([operator.encode(state) for operator, state in pairs])

    @property
    def counts(self) -> np.ndarray:
        """How many elements each output kept."""
        return self.states[0][0][:, 0].astype(np.int64)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for state in self.states for column in state)

    def merge(self, other: "Partial") -> "Partial":
        """Join a partial of other elements of the same outputs and extent."""
        pairs = zip(self.operators, self.states, other.states, strict=True)
        return replace(self, states=tuple(operator.merge(*both) for operator, *both in pairs))

    def merged_at(self, rows: np.ndarray, other: "Partial") -> "Partial":
        """With the other's outputs merged into these rows, in place: this one is spent."""
        pairs = zip(self.operators, self.states, other.states, strict=True)
        states = [operator.merge_into(ours, rows, theirs) for operator, ours, theirs in pairs]
        return Partial(self.operators, tuple(states), self.shape, self.extent)

    def rows(self, first: int, count: int) -> "Partial":
        """These outputs, in the same memory."""
        if self.shape == (count,):
            return self
        return self._by_column(lambda column: column[first : first + count], (count,))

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
        return Partial(self.operators, states, self.shape, extent)

    def take(self, indices: np.ndarray, shape: Shape) -> "Partial":
        """The outputs at these flat indices."""
        return self._by_column(lambda column: column.take(indices, axis=0), shape)

    def _by_column(self, change: Callable[[Any], Any], shape: Shape) -> "Partial":
        states = tuple(tuple(map(change, state)) for state in self.states)
        return replace(self, states=states, shape=shape)


def merge_all(partials: Iterable[Partial]) -> Partial:
    return functools.reduce(Partial.merge, partials)

"""What a reduction declares. kernels/operator.cuh is the GPU's side of the same contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

# Columns with one row for each output: NumPy arrays or ExactSums.
State = tuple[Any, ...]


class Finishing(NamedTuple):
    """One statistic to be finished, for every output."""

    stat: str
    dtype: np.dtype
    counts: np.ndarray
    ddof: float
    skipna: bool


@dataclass(frozen=True)
class Operator(ABC):
    """A partial state for elements of one dtype, how two merge, and the statistics it gives.

    On a GPU a state is `words` uint64, and all zeros is the state of no elements. Unless a
    subclass says otherwise, those words are its one column here.
    """

    element: np.dtype

    header: ClassVar[str]  # under kernels/operators/
    indexed: ClassVar[bool] = False  # whether it holds positions of elements
    has_atomics: ClassVar[bool] = True  # whether blocks add to a total without all taking a lock

    @property
    @abstractmethod
    def stats(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def cuda_type(self) -> str:
        """The C++ type, in which `Value` stands for the element."""

    @property
    def cuda_source(self) -> str:
        """What defines that type."""
        return f'#include "operators/{self.header}"'

    @property
    @abstractmethod
    def words(self) -> int: ...

    @property
    def accumulators(self) -> int:
        """How many full accumulators a total has for it."""
        return 0

    @property
    def rounds(self) -> bool:
        """Whether the order of merges can change the last bits."""
        return False

    @property
    def may_wrap(self) -> bool:
        """Whether finishing can give the status WRAPPED."""
        return False

    @abstractmethod
    def merge(self, a: State, b: State) -> State:
        """Associative and commutative. Changes neither argument."""

    def merge_into(self, a: State, rows: np.ndarray, b: State) -> State:
        """Merge `b` into these rows of `a`, in place. The result replaces `a`."""
        a[0][rows] = self.merge((a[0][rows],), b)[0]
        return a

    @abstractmethod
    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        """One value for each output, and status flags."""

    def empty(self, count: int) -> State:
        return (np.zeros((count, self.words), np.uint64),)

    def decode(self, words: np.ndarray, limbs: np.ndarray | None = None) -> State:
        """From a GPU's (outputs, words) and, from its totals, their limbs."""
        return (np.array(words, order="C"),)

    def encode(self, state: State) -> np.ndarray:
        return state[0]

    def reindex(self, state: State, move: Callable[[np.ndarray], np.ndarray]) -> State:
        """The state with `move` applied to the positions that it holds."""
        return state

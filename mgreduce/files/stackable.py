"""Columns that can be read together, as the rows of one array."""

import abc
from collections.abc import Hashable, Sequence
from typing import Self

import dask.array as da

from mgreduce.files.chunking import Chunking


class Stackable(abc.ABC):
    """A `Variable.build`. An array for each of 10,000 columns would cost Dask most of a minute."""

    @abc.abstractmethod
    def __call__(self, chunking: Chunking) -> da.Array: ...

    @property
    @abc.abstractmethod
    def kind(self) -> Hashable:
        """Equal for the columns that stack."""

    @abc.abstractmethod
    def stacked(self, others: Sequence[Self]) -> da.Array:
        """This column and the others along a new first axis, in the file's own chunks."""

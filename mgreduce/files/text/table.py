"""A surveyed table's columns as lazy arrays that share one read of each block."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from mgreduce.files.arrow import to_words
from mgreduce.files.chunking import Chunking
from mgreduce.files.decoding import Decoding, decoding_for
from mgreduce.files.errors import reading
from mgreduce.files.model import ROWS, Variable
from mgreduce.files.stackable import Stackable
from mgreduce.files.text import numbers
from mgreduce.files.text.blocks import Block, end_to_end
from mgreduce.files.text.columns import Column


@dataclasses.dataclass(frozen=True)
class Table:
    blocks: Sequence[Block]
    lengths: tuple[int, ...]
    missing: frozenset[str]
    markers: Sequence[str]  # The user's own. Those that are numbers match in any spelling.

    @functools.cached_property
    def cells(self) -> da.Array:
        """One element for each block: its split cells, which all columns share."""
        blocks = np.empty(len(self.blocks), object)
        blocks[:] = self.blocks
        name = f"blocks-{tokenize(self.blocks[0].source, repr(self.blocks))}"
        meta = np.empty(0, object)
        return da.from_array(blocks, chunks=1, name=name).map_blocks(
            _split, dtype=object, meta=meta
        )

    def words(self, index: int, chunking: Chunking) -> da.Array:
        read, meta = functools.partial(_words, index), np.empty(0, object)
        return self.cells.map_blocks(read, chunks=(self.lengths,), dtype=object, meta=meta)


def _words(index: int, holder: np.ndarray) -> np.ndarray:
    return to_words(holder[0][index])


def _split(blocks: np.ndarray) -> np.ndarray:
    holder = np.empty(1, object)
    holder[0] = blocks[0].cells()
    return holder


@dataclasses.dataclass(frozen=True)
class _Parse:
    file: str
    mark: str
    dtype: np.dtype
    masked: bool
    missing: tuple[str, ...]
    decoding: Decoding

    def __call__(self, indices: Sequence[int], shape: Sequence[int], holder: np.ndarray) -> Any:
        with reading(self.file):
            cells = end_to_end([holder.item()[index] for index in indices])
            cells = numbers.blank_missing(cells, frozenset(self.missing))
            values = self.decoding(numbers.to_array(cells, self.mark, self.dtype, self.masked))
        return values.reshape(*shape, len(values) // len(indices))


@dataclasses.dataclass(frozen=True)
class _Numbers(Stackable):
    """Builds the array of a column of numbers."""

    table: Table
    index: int
    mark: str
    dtype: np.dtype
    masked: bool

    @property
    def kind(self) -> Hashable:
        return id(self.table), self.mark, self.dtype, self.masked

    def __call__(self, chunking: Chunking) -> da.Array:
        array = self._array((self.index,), ())
        return array if chunking.is_size else array.rechunk(chunking.lengths((ROWS,)))

    def stacked(self, others: Sequence[Self]) -> da.Array:
        indices = tuple(column.index for column in (self, *others))
        return self._array(indices, (len(indices),))

    def _array(self, indices: Sequence[int], shape: Sequence[int]) -> da.Array:
        """`shape` is that of the axes before the rows."""
        table, mark = self.table, self.mark
        decoding = decoding_for(self.dtype, {}, [m.replace(mark, ".") for m in table.markers])
        file, missing = table.blocks[0].source.name, tuple(sorted(table.missing))
        parse = _Parse(file, mark, self.dtype, self.masked, missing, decoding)
        meta = np.empty((0,) * (len(shape) + 1), self.dtype)
        return table.cells.map_blocks(
            functools.partial(parse, indices, shape),
            chunks=(*((length,) for length in shape), table.lengths),
            new_axis=list(range(len(shape))),
            dtype=self.dtype,
            meta=np.ma.masked_array(meta) if self.masked or decoding.masks else meta,
        )


def variable_of(table: Table, index: int, name: str, units: str, column: Column) -> Variable:
    file = table.blocks[0].source.name
    attrs = {"units": units} if units else {}
    variable = Variable(
        name,
        (ROWS,),
        (sum(table.lengths),),
        attrs=attrs,
        skip=column.skip,
        text=functools.partial(table.words, index),
        is_code=column.is_code,
    )
    if column.dtype is None:
        return dataclasses.replace(variable, problem=_Problem(file, index, name, column))
    build = _Numbers(table, index, column.mark, column.dtype, column.masked)
    return dataclasses.replace(variable, dtype=column.dtype, build=build, notes=column.notes)


@dataclasses.dataclass(frozen=True)
class _Problem:
    """A message that finds its line only when shown: most are about text that nobody wants."""

    file: str
    index: int
    name: str
    column: Column

    def __str__(self) -> str:
        cell = self.column.culprit
        line = f"line {cell.block.line_of(self.index, cell.text)}, " if cell else ""
        return f"{self.file}: {line}column {self.name!r}: {self.column.problem}"

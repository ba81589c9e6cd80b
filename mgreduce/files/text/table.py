"""A surveyed table's columns as lazy arrays, which share one split of each block or read alone."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.tokenize import tokenize

from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.execute.reads import Readable, lazy_array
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
    # Otherwise each reduction splits the blocks for itself, and so holds none for another.
    shares_splits: bool

    @functools.cached_property
    def token(self) -> str:
        return str(tokenize(self.blocks[0].source, repr(self.blocks)))

    @functools.cached_property
    def cells(self) -> da.Array:
        """One element for each block: its split cells, which all columns share."""
        blocks = np.empty(len(self.blocks), object)
        blocks[:] = self.blocks
        name, meta = f"blocks-{self.token}", np.empty(0, object)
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

    def __call__(self, columns: list[pa.Array]) -> np.ndarray:
        """Their values, end to end."""
        with reading(self.file):
            cells = numbers.blank_missing(end_to_end(columns), frozenset(self.missing))
            return self.decoding(numbers.to_array(cells, self.mark, self.dtype, self.masked))

    def shared(self, indices: Sequence[int], shape: Sequence[int], holder: np.ndarray) -> Any:
        values = self([holder.item()[index] for index in indices])
        return values.reshape(*shape, len(values) // len(indices))

    def meta(self, ndim: int) -> np.ndarray:
        meta = np.empty((0,) * ndim, self.dtype)
        return np.ma.masked_array(meta) if self.masked or self.decoding.masks else meta


class _ColumnReader(Readable):
    """Splits every block that has some of the rows which are asked for."""

    def __init__(self, table: Table, index: int, parse: _Parse) -> None:
        self._blocks, self._index, self._parse = table.blocks, index, parse
        self._starts = list(itertools.accumulate(table.lengths, initial=0))
        self.shape, self.dtype = (self._starts[-1],), parse.dtype

    def read(self, key: Any, allocate: Allocate = new_bytes) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        index = next((each for each in key if each is not None), slice(None))
        chosen = range(self.shape[0])[index]
        rows = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        values, within = self._parse.meta(1), slice(None)
        if rows:
            low, high = sorted((rows[0], rows[-1]))
            first, last = (bisect.bisect_right(self._starts, row) - 1 for row in (low, high))
            values = self._parse([b.cells()[self._index] for b in self._blocks[first : last + 1]])
            start = self._starts[first]
            values, within = values[low - start : high + 1 - start], slice(None, None, rows.step)
        own: Any = 0 if isinstance(chosen, int) else within
        return values[(*(None if each is None else own for each in key), ...)]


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
        array = self._array((self.index,), ()) if self.table.shares_splits else self._alone()
        return array if chunking.is_size else array.rechunk(chunking.lengths((ROWS,)))

    def stacked(self, others: Sequence[Self]) -> da.Array:
        indices = tuple(column.index for column in (self, *others))
        return self._array(indices, (len(indices),))

    @property
    def _parse(self) -> _Parse:
        table, mark = self.table, self.mark
        decoding = decoding_for(self.dtype, {}, [m.replace(mark, ".") for m in table.markers])
        file, missing = table.blocks[0].source.name, tuple(sorted(table.missing))
        return _Parse(file, mark, self.dtype, self.masked, missing, decoding)

    def _alone(self) -> da.Array:
        table, parse = self.table, self._parse
        reader = _ColumnReader(table, self.index, parse)
        token = tokenize(table.token, self.index, repr(parse))
        return lazy_array(reader, (table.lengths,), token, parse.meta(1), inline=False)

    def _array(self, indices: Sequence[int], shape: Sequence[int]) -> da.Array:
        """`shape` is that of the axes before the rows."""
        table, parse = self.table, self._parse
        return table.cells.map_blocks(
            functools.partial(parse.shared, indices, shape),
            chunks=(*((length,) for length in shape), table.lengths),
            new_axis=list(range(len(shape))),
            dtype=self.dtype,
            meta=parse.meta(len(shape) + 1),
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

"""Counting what each column holds, under either decimal mark.

A lazy array needs its type in advance, and the last row can change it, so every row is seen.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgreduce.files.errors import FileError
from mgreduce.files.text import numbers
from mgreduce.files.text.blocks import Block, end_to_end

MOST_WORDS = 10  # Distinct words that a tally keeps.
EXACT_FLOATS = 2**53
_SAFE_DIGITS = 15  # Integers this short are exact in every type that a column can take.
_MOST_DIGITS = 40
_BATCH_CELLS = 1 << 15


@dataclasses.dataclass(frozen=True)
class Cell:
    block: Block
    text: str


@dataclasses.dataclass(frozen=True)
class Tally:
    """A column's cells as one decimal mark reads them."""

    numbers: int = 0
    texts: int = 0
    integers: int = 0
    negative: bool = False
    extremes: tuple[int, int] = (0, 0)  # Of the long integers.
    words: frozenset[str] = frozenset()
    first_text: Cell | None = None
    first_grouped: Cell | None = None  # A number in which the other mark separates thousands.
    padded: bool = False  # Whether an integer has a leading zero.

    def __add__(self, later: "Tally") -> "Tally":
        ends = self.extremes + later.extremes
        return Tally(
            self.numbers + later.numbers,
            self.texts + later.texts,
            self.integers + later.integers,
            self.negative or later.negative,
            (min(ends), max(ends)),
            self.words if len(self.words) > MOST_WORDS else self.words | later.words,
            self.first_text or later.first_text,
            self.first_grouped or later.first_grouped,
            self.padded or later.padded,
        )


Tallies = dict[str, Tally]  # By decimal mark.


@dataclasses.dataclass(frozen=True)
class Survey:
    lengths: tuple[int, ...]  # The rows in each block.
    columns: list[Tallies]
    comments: int
    first_comment: int | None  # Its line.


def survey(
    blocks: Sequence[Block],
    missing: frozenset[str],
    marks: Sequence[str],
    compute: Callable[[list[Any]], Sequence[Any]],
) -> Survey:
    jobs = [functools.partial(_survey_block, block, missing, marks) for block in blocks]
    parts: Sequence[Any] = (
        compute([dask.delayed(job)() for job in jobs]) if len(jobs) > 1 else [j() for j in jobs]
    )
    for part in parts:
        if isinstance(part, FileError):
            raise part
    columns = [
        {mark: functools.reduce(operator.add, (each[mark] for each in column)) for mark in marks}
        for column in zip(*(part.columns for part in parts), strict=True)
    ]
    return Survey(
        tuple(length for part in parts for length in part.lengths),
        columns,
        sum(part.comments for part in parts),
        next((part.first_comment for part in parts if part.comments), None),
    )


def _survey_block(
    block: Block, missing: frozenset[str], marks: Sequence[str]
) -> Survey | FileError:
    try:
        columns = block.cells()
    except FileError as error:  # Returned, so that the first in the file is the one reported.
        return error
    rows, tallies = len(columns[0]), []
    step = max(1, _BATCH_CELLS // max(1, rows))
    for start in range(0, len(columns), step):
        batch = columns[start : start + step]
        cells = numbers.blank_missing(end_to_end(batch), missing)
        present = _Columns(cells, np.arange(len(batch) + 1) * rows).where(cells.is_valid())
        by_mark = [_tally(block, present, mark) for mark in marks]
        tallies += [dict(zip(marks, each, strict=True)) for each in zip(*by_mark, strict=True)]
    comments = block.comments()
    return Survey((rows,), tallies, len(comments), min(comments, default=None))


@dataclasses.dataclass(frozen=True)
class _Columns:
    """Cells of several columns in one array, since a call of Arrow costs as much as 1,000 cells."""

    cells: pa.Array
    edges: np.ndarray  # Where each column starts, and where the last ends.

    def where(self, keep: pa.Array) -> "_Columns":
        if keep.true_count == len(keep):
            return self
        kept = np.flatnonzero(keep.to_numpy(zero_copy_only=False))
        return _Columns(self.cells.filter(keep), np.searchsorted(kept, self.edges))

    def matching(self, pattern: str) -> "_Columns":
        return self.where(pc.match_substring_regex(self.cells, pattern))

    def counts(self) -> list[int]:
        return np.diff(self.edges).tolist()

    def each(self, function: Callable[[pa.Array], Any], if_empty: Any) -> list[Any]:
        spans = itertools.pairwise(self.edges.tolist())
        return [function(self.cells[a:b]) if a < b else if_empty for a, b in spans]


def _tally(block: Block, columns: _Columns, mark: str) -> list[Tally]:
    cells = columns.cells
    if mark == "." and numbers.is_plain(cells):
        plain = _Columns(pc.ascii_ltrim(cells, "+"), columns.edges)
        texts = grouped = _Columns(cells[:0], np.zeros_like(columns.edges))
    else:
        is_number = pc.match_substring_regex(cells, numbers.PATTERNS[mark])
        found, texts = columns.where(is_number), columns.where(pc.invert(is_number))
        grouped = found.where(pc.match_substring(found.cells, numbers.other_mark(mark)))
        plain = _Columns(numbers.to_plain(found.cells, mark), found.edges)
    integers = plain.where(numbers.is_integer(plain.cells))
    long = integers.where(pc.greater(pc.binary_length(integers.cells), _SAFE_DIGITS))
    signed = integers.where(pc.starts_with(integers.cells, "-"))
    negative = signed.where(pc.not_equal(pc.ascii_ltrim(signed.cells, "-0"), ""))
    zeros = integers.where(pc.starts_with(integers.cells, "0"))
    padded = zeros.where(pc.not_equal(zeros.cells, "0"))

    def first(some: pa.Array) -> Cell:
        return Cell(block, some[0].as_py())

    return list(
        map(
            Tally,
            plain.counts(),
            texts.counts(),
            integers.counts(),
            map(bool, negative.counts()),
            long.each(_extremes, (0, 0)),
            texts.each(_words, frozenset()),
            texts.each(first, None),
            grouped.each(first, None),
            map(bool, padded.counts()),
        )
    )


def _words(texts: pa.Array) -> frozenset[str]:
    return frozenset(word[:100] for word in texts[:100_000].unique()[: MOST_WORDS + 1].to_pylist())


def _extremes(integers: pa.Array) -> tuple[int, int]:
    try:
        ends = [end or 0 for end in pc.min_max(integers.cast(pa.int64())).as_py().values()]
    except pa.ArrowInvalid:
        too_long = 10**_MOST_DIGITS  # Python refuses to convert thousands of digits.
        ends = [int(n) if len(n) <= _MOST_DIGITS else too_long for n in integers.to_pylist()]
    return min(ends), max(ends)

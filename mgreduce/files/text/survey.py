"""Counting what each column holds, under either decimal mark.

A lazy array needs its type in advance, and the last row can change it, so every row is seen.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import pyarrow as pa
import pyarrow.compute as pc

from mgreduce.files.errors import FileError
from mgreduce.files.text import numbers
from mgreduce.files.text.blocks import Block

MOST_WORDS = 10  # Distinct words that a tally keeps.
EXACT_FLOATS = 2**53
_SAFE_DIGITS = 15  # Integers this short are exact in every type that a column can take.
_MOST_DIGITS = 40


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
        {mark: sum((tallies[mark] for tallies in column), Tally()) for mark in marks}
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
    present = (numbers.blank_missing(column, missing).drop_null() for column in columns)
    tallies = [{mark: _tally(block, cells, mark) for mark in marks} for cells in present]
    comments = block.comments()
    return Survey((len(columns[0]),), tallies, len(comments), min(comments, default=None))


def _tally(block: Block, cells: pa.Array, mark: str) -> Tally:
    if mark == "." and numbers.is_plain(cells):
        return _tally_numbers(pc.ascii_ltrim(cells, "+"))
    is_number = pc.match_substring_regex(cells, numbers.PATTERNS[mark])
    found, texts = cells.filter(is_number), cells.filter(pc.invert(is_number))
    grouped = found.filter(pc.match_substring(found, numbers.other_mark(mark)))
    words = texts[:100_000].unique()[: MOST_WORDS + 1].to_pylist()
    return dataclasses.replace(
        _tally_numbers(numbers.to_plain(found, mark)),
        texts=len(texts),
        words=frozenset(word[:100] for word in words),
        first_text=Cell(block, words[0]) if words else None,
        first_grouped=Cell(block, grouped[0].as_py()) if len(grouped) else None,
    )


def _tally_numbers(plain: pa.Array) -> Tally:
    integers = plain.filter(numbers.is_integer(plain))
    long = integers.filter(pc.greater(pc.binary_length(integers), _SAFE_DIGITS))
    signed = integers.filter(pc.starts_with(integers, "-"))
    negative = bool(pc.any(pc.not_equal(pc.ascii_ltrim(signed, "-0"), "")).as_py())
    zeros = integers.filter(pc.starts_with(integers, "0"))
    padded = bool(pc.any(pc.not_equal(zeros, "0")).as_py())
    return Tally(len(plain), 0, len(integers), negative, _extremes(long), padded=padded)


def _extremes(integers: pa.Array) -> tuple[int, int]:
    try:
        ends = [end or 0 for end in pc.min_max(integers.cast(pa.int64())).as_py().values()]
    except pa.ArrowInvalid:
        too_long = 10**_MOST_DIGITS  # Python refuses to convert thousands of digits.
        ends = [int(n) if len(n) <= _MOST_DIGITS else too_long for n in integers.to_pylist()]
    return min(ends), max(ends)

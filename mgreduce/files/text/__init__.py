"""Delimited text: CSV, TSV and columns that spaces separate."""

import dataclasses
import re

from mgreduce.files.decoding import MISSING_WORDS
from mgreduce.files.errors import FileError, NoRowsError
from mgreduce.files.model import ROWS, Dataset, Options
from mgreduce.files.source import Source
from mgreduce.files.text import extent, numbers
from mgreduce.files.text.blocks import Block, cut
from mgreduce.files.text.columns import decide
from mgreduce.files.text.encoding import LATIN_1, UTF_8, Text
from mgreduce.files.text.header import Cells
from mgreduce.files.text.layout import Layout, find_layout
from mgreduce.files.text.survey import survey
from mgreduce.files.text.table import Table, variable_of

BLOCK_BYTES = 8 << 20  # Its cells take several times this in memory, in every thread.


def read(source: Source, options: Options) -> Dataset:
    _check(source.name, options)
    marks = [options.decimal] if options.decimal else numbers.MARKS
    missing = MISSING_WORDS.union(marker.strip() for marker in options.missing)
    # A row of (12.5) is data, to be refused with its line, and not names or units to pass over.
    number = re.compile(f"{numbers.any_number(marks).pattern}|{numbers.BOOKKEEPING.pattern}")
    layout, whole = _find_table(source, options, Cells(number, missing))
    blocks = list(cut(whole, options.chunk_bytes or BLOCK_BYTES))
    found = survey(blocks, missing, marks, options.compute)
    if not sum(found.lengths):
        raise NoRowsError(f"{source.name}: no rows of data were found in it")
    table = Table(blocks, found.lengths, missing, options.missing, not options.one_variable)
    columns = decide(found.columns, sum(found.lengths), layout.delimiter)
    variables = {
        name: variable_of(table, index, name, units, column)
        for index, (name, units, column) in enumerate(
            zip(layout.names, layout.units, columns, strict=True)
        )
    }
    notes = layout.notes
    if found.comments:
        where = f"{found.comments:,}, from line {found.first_comment}"
        notes += (f"{source.name}: rows that start with # are skipped as comments ({where})",)
    return Dataset(source.name, variables, frozenset([ROWS]), notes)


def _check(file: str, options: Options) -> None:
    if options.decimal not in (None, *numbers.MARKS):
        raise FileError(f"{file}: --decimal must be '.' or ',', not {options.decimal!r}")
    if min(options.skip_rows or 0, options.skip_footer or 0) < 0:
        raise FileError(f"{file}: --skip-rows and --skip-footer cannot be negative")


def _find_table(source: Source, options: Options, cells: Cells) -> tuple[Layout, Block]:
    """The layout, and all the rows of data as one block."""
    text = Text.of(source, options.encoding)
    source, start = text.source, text.start()
    stop = extent.end_of_rows(source, start, options.skip_footer or 0)
    skipped = options.skip_rows or 0
    start, lines = extent.sample(source, start, stop, skipped)
    text.check(b"".join(lines), skipped)
    layout = find_layout(source.name, list(map(text.decode, lines)), skipped, cells, options)
    preamble = b"".join(lines[: layout.data_line - skipped])
    if text.codec == LATIN_1 or (text.codec != UTF_8 and not "".join(layout.names).isascii()):
        page = "Latin-1" if text.codec == LATIN_1 else "Windows-1252"
        note = f"{source.name}: words are read as {page}; if they look wrong, pass --encoding"
        layout = dataclasses.replace(layout, notes=(*layout.notes, note))
    start += len(preamble)
    if options.skip_footer is None:
        extent.refuse_totals(text, start, stop, layout.delimiter)
    shape = (layout.delimiter, len(layout.names), layout.width)
    return layout, Block(text, *shape, start, stop - start, layout.data_line)

"""The two ends of a text file: a sample of its start, and where its rows stop."""

import itertools
import re
from collections.abc import Iterator

from mgreduce.files.errors import FileError
from mgreduce.files.source import Source
from mgreduce.files.text.blocks import too_long
from mgreduce.files.text.encoding import Text
from mgreduce.files.text.numbers import MARKS, any_number
from mgreduce.files.text.rows import MAX_LINE, split

_STEP = 1 << 16
_MOST_LINES = 1000  # In the sample, not counting comments.
_FEWEST_LINES = 20
_ENOUGH_BYTES = 1 << 17
_TRAILING = b" \t\r\n\0\x1a"  # DOS ends a file with Ctrl-Z.
_NUMBER = any_number(MARKS)
_SUMMARY = re.compile(
    r"(((grand|sub)[ -]?)?totals?|summe|gesamt|totale|totaal|итого)( .*)?"
    r"|sum|average|mean|合計|合计",
    re.IGNORECASE,
)


def sample(source: Source, start: int, stop: int, skipped: int) -> tuple[int, list[bytes]]:
    """The first lines after `skipped` others, and their offset."""
    lines: list[bytes] = []
    counted = size = 0
    for number, line in enumerate(_lines(source, start, stop)):
        if number < skipped:
            start += len(line)
            continue
        lines.append(line)
        if not line.startswith(b"#") or len(lines) > 100 * _MOST_LINES:
            counted, size = counted + 1, size + len(line)
        enough = size > MAX_LINE or (size > _ENOUGH_BYTES and counted >= _FEWEST_LINES)
        if enough or counted >= _MOST_LINES:
            break
    if not lines:
        raise FileError(f"{source.name}: no table was found in it")
    return start, lines


def _lines(source: Source, start: int, stop: int) -> Iterator[bytes]:
    number, rest = 1, b""
    while start < stop:
        data = source.read(start, min(max(_STEP, len(rest)), stop - start))
        start += len(data)
        *whole, rest = (rest + data).splitlines(keepends=True)
        yield from whole
        number += len(whole)
        if len(rest) > MAX_LINE:
            raise FileError(f"{source.name}: line {number} has {too_long()}")
    if rest:
        yield rest


def end_of_rows(source: Source, start: int, footer: int) -> int:
    """The offset at which the rows stop: before the last `footer` lines that are not blank."""
    stop = source.size()
    for line in _lines_backwards(source, start, stop):
        if line.strip(_TRAILING):
            if not footer:
                return stop - len(line) + len(line.rstrip(b"\r\n\0\x1a"))
            footer -= 1
        stop -= len(line)
    return start


def refuse_totals(text: Text, start: int, stop: int, delimiter: str) -> None:
    """A spreadsheet's row of totals would pass for data, and double the sum."""
    source = text.source
    lines = itertools.islice(_lines_backwards(source, start, stop), _FEWEST_LINES)
    rows = [next(split([text.decode(line)], delimiter)) for line in lines if line.strip(_TRAILING)]
    labels = [row.filled[0].rstrip(":") if row.filled else "" for row in rows]
    footer = 0
    for count, (row, label) in enumerate(zip(rows, labels, strict=True), 1):
        if not any(map(_NUMBER.fullmatch, row.filled)):
            continue  # Notes may follow the totals.
        if not _SUMMARY.fullmatch(label) or labels.count(label) > 1:
            break
        footer = count
    else:
        return  # No row is left for them to sum up.
    if footer:
        raise FileError(
            f"{source.name}: the row {labels[footer - 1]!r} at its end looks like a summary of the "
            f"others; pass --skip-footer {footer} to leave it out, or --skip-footer 0 if it is data"
        )


def _lines_backwards(source: Source, start: int, stop: int) -> Iterator[bytes]:
    rest = b""
    while start < stop:
        length = min(max(_STEP, len(rest)), stop - start)
        stop -= length
        rest, *whole = (source.read(stop, length) + rest).splitlines(keepends=True)
        yield from reversed(whole)
        if len(rest) > MAX_LINE:
            raise FileError(f"{source.name}: a line near its end has {too_long()}")
    if rest:
        yield rest

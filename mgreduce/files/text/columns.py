"""From a column's tallies to its type, or to the reason why it has none."""

import dataclasses
import re
import shlex
from collections.abc import Sequence

import numpy as np

from mgreduce.files.text.numbers import BOOKKEEPING, PATTERNS, other_mark
from mgreduce.files.text.rows import SPREADSHEET_ERROR
from mgreduce.files.text.survey import EXACT_FLOATS, MOST_WORDS, Cell, Tallies, Tally

_MOST_TEXT = 0.05  # A larger share of varied text makes a column of codes, not of numbers.
_MOST_SHOWN = 40
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%°$€£¥]\w?| [^\W\d]{1,3})")


@dataclasses.dataclass(frozen=True)
class Column:
    mark: str = "."
    dtype: np.dtype | None = None
    masked: bool = False
    skip: str | None = None
    problem: str | None = None
    culprit: Cell | None = None  # The cell that `problem` is about.
    notes: tuple[str, ...] = ()
    is_code: bool = False


def decide(columns: Sequence[Tallies], rows: int, delimiter: str) -> list[Column]:
    proven = {
        mark
        for tallies in columns
        if len(tallies) > 1 and (mark := _own_mark(tallies)) and not _is_text(tallies[mark])
    }
    return [_column(tallies, proven, rows, delimiter) for tallies in columns]


def _own_mark(tallies: Tallies) -> str | None:
    """The decimal mark under which more of a column's cells are numbers."""
    if len({tally.numbers for tally in tallies.values()}) < len(tallies):
        return None
    return max(tallies, key=lambda mark: tallies[mark].numbers)


def _is_text(tally: Tally) -> bool:
    if tally.numbers and not any(map(str.isalnum, "".join(tally.words))):
        return False  # However many they are, dashes and dots mark gaps among numbers.
    varied = len(tally.words) > MOST_WORDS and tally.texts > _MOST_TEXT * tally.numbers
    return tally.texts > tally.numbers or varied


def _column(tallies: Tallies, proven: set[str], rows: int, delimiter: str) -> Column:
    if mark := _own_mark(tallies):
        return _typed(tallies[mark], mark, rows)
    commas, points = tallies["."].first_grouped, tallies[","].first_grouped
    doubtful = commas or points
    if doubtful is None or tallies["."].texts:
        return _typed(tallies["."], ".", rows)
    # Semicolons are the habit of countries that write a thousand as 1.000.
    usual = set() if commas or delimiter == ";" else {"."}
    if len(marks := proven or usual) != 1:
        problem = (
            f"{_shown(doubtful)} may have a decimal mark or a thousands separator; "
            "pass the decimal mark as --decimal '.' or --decimal ','"
        )
        return Column(problem=problem, culprit=doubtful)
    [mark] = marks
    column = _typed(tallies[mark], mark, rows)
    if grouped := tallies[mark].first_grouped:
        note = (
            f"the {other_mark(mark)!r} in {_shown(grouped)} is read as a thousands separator, "
            f"since other columns have the decimal mark {mark!r}; --decimal settles it"
        )
        column = dataclasses.replace(column, notes=(*column.notes, note))
    return column


def _typed(tally: Tally, mark: str, rows: int) -> Column:
    if tally.first_text:
        return _with_text(tally, tally.first_text, mark)
    if not tally.numbers:
        return Column(mark, np.dtype(np.int64), masked=True, skip="empty")
    low, high = tally.extremes
    if tally.integers < tally.numbers:
        rounds = max(-low, high) > EXACT_FLOATS
        note = "it has fractions, so its integers beyond 2**53 are rounded to float64"
        is_code = tally.padded or rounds  # As labels, numbers would merge what differs.
        return Column(mark, np.dtype(np.float64), notes=(note,) * rounds, is_code=is_code)
    for dtype in (np.int64,) if tally.negative else (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return Column(mark, np.dtype(dtype), masked=tally.numbers < rows, is_code=tally.padded)
    reason = "integers that need more than 64 bits"
    return Column(skip=reason, problem=f"{reason}; write them as 1e30 to have them rounded")


def _with_text(tally: Tally, cell: Cell, mark: str) -> Column:
    flag = f"--missing={shlex.quote(cell.text[:_MOST_SHOWN])}"
    # Counting such a cell as missing would drop a value.
    has_value = any(map(str.isnumeric, cell.text)) and not SPREADSHEET_ERROR.fullmatch(cell.text)
    if BOOKKEEPING.fullmatch(cell.text):
        problem = f"{_shown(cell)} may be negative; save such numbers with a minus sign in front"
    elif not tally.numbers and len(tally.words) > 1:
        problem = f"{_shown(cell)} is not a number, nor is any other cell; choose another --var"
    elif re.match(PATTERNS[other_mark(mark)], cell.text):
        problem = (
            f"{_shown(cell)} is not a number with the decimal mark {mark!r}; "
            "mend the cell, or check --decimal"
        )
    elif has_value:
        problem = f"{_shown(cell)} is not a number; write it as one, with no unit or other sign"
    else:
        problem = (
            f"{_shown(cell)} is not a number; pass {flag} to count it as missing, "
            "or leave it out with --var, --header, --skip-rows or --skip-footer"
        )
    if not _is_text(tally) or all(map(BOOKKEEPING.fullmatch, tally.words)):
        skip = None
    elif tally.numbers:
        share = f"{tally.numbers:,} of {tally.numbers + tally.texts:,} cells are numbers"
        fix = f", which {flag} would keep" * (len(tally.words) == 1 and not has_value)
        skip = f"text such as {_shown(cell)}; {share}{fix}"
    elif _AMOUNT.fullmatch(cell.text):
        skip = f"numbers with a symbol or unit, such as {_shown(cell)}"
    else:
        skip = "text"
    return Column(skip=skip, problem=problem, culprit=cell)


def _shown(cell: Cell) -> str:
    return repr(cell.text[:_MOST_SHOWN]) + "..." * (len(cell.text) > _MOST_SHOWN)

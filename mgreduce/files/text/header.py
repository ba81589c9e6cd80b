"""Telling a table's header from the titles above it and the data below it.

A wrong guess must not lose data in silence. So a row with numbers where the table has them is
data, doubtful rows are data too (and then fail with their line), and every skip leaves a note.
"""

import dataclasses
import functools
import itertools
import re

from mgreduce.files.text.labels import Labels, as_labels
from mgreduce.files.text.rows import SPACES, UNSPLIT, Row

_RULE = re.compile(r"[-=_*+:~ ]+|```\w*")
_UNIT = re.compile(
    r"[(\[].*[)\]]|(?=.{1,12}$)(.*[°%µμ‰²³^$€£].*|\w+([/ ]\w+-?\d*)*(/\w+|-\d))|-+"
    r"|[kMGmunchd]?(m|g|s|A|V|W|Wh|Hz|Pa|N|J|K|[lL]|B|bar|mol|Ohm)[23]?"
    r"|[dD]eg ?\w*|[vV]olts?|[CF]|sec|min|h|hr"
    r"|(day|hour|second|minute|year|meter|metre)s?|pp[mb]|psi|rpm|lux|dBm?|lbs?|ft|USD|EUR|GBP"
)
# What stands in for a number: a detection limit, an amount, a spreadsheet's error, a dash.
_STAND_IN = re.compile(r"[<>≤≥~$€£(] ?-?[\d.,]+\)?|[\d.,]+ ?[%*]+|#.+[!?]|\W+|(?i:n\.?d\.?|bdl)")
_ANCHOR_ROWS = 7


@dataclasses.dataclass(frozen=True)
class Cells:
    """What this reading takes for a number and for a missing value."""

    number: re.Pattern[str]
    missing: frozenset[str]

    def is_number(self, cell: str) -> bool:
        return cell not in self.missing and bool(self.number.fullmatch(cell))

    def is_text(self, cell: str) -> bool:
        return cell not in self.missing and not self.number.fullmatch(cell)


@dataclasses.dataclass(frozen=True)
class Body:
    """The rows of a sample that have numbers and the table's width."""

    rows: list[Row]
    width: int
    numeric: list[int]  # The columns that hold mostly numbers.
    digits: int

    @functools.cached_property
    def used(self) -> int:
        """The width without the empty columns at its end."""
        return max(n + 1 for row in self.rows for n, cell in enumerate(row.cells) if cell)


@dataclasses.dataclass(frozen=True)
class Head:
    data_line: int
    names: Row | None = None
    units: Row | None = None
    last_line: int = 0  # Of the header, which may go on below the units.
    labels: Labels | None = None  # If the names are numbers.


def find_body(rows: list[Row], cells: Cells) -> Body | None:
    """Judged from the sample's end, which is the least likely to be preamble."""
    counted = [(row, sum(map(cells.is_number, row.cells))) for row in rows]
    counted = [(row, n) for row, n in counted if n and not row.is_comment(len(row.cells))]
    widths: dict[int, float] = {}
    for row, count in counted[-_ANCHOR_ROWS:]:
        widths[len(row.cells)] = widths.get(len(row.cells), 0) + count / len(row.cells)
    if not widths:
        return None
    width = max(widths, key=widths.__getitem__)
    body = [row for row, _ in counted if len(row.cells) == width]
    numeric, digits = [], 0
    for index, column in enumerate(zip(*(row.cells for row in body), strict=True)):
        numbers = [cell for cell in column if cells.is_number(cell)]
        if numbers and len(numbers) >= sum(map(cells.is_text, column)):
            numeric.append(index)
            digits += sum(map(str.isdigit, "".join(numbers)))
    return Body(body, width, numeric, digits) if numeric else None


class HeadFinder:
    def __init__(self, rows: list[Row], body: Body, cells: Cells, delimiter: str) -> None:
        titles = itertools.takewhile(lambda row: _is_labelled(row) and 0 in body.numeric, rows)
        self._rows = [row for row in rows[len(list(titles)) :] if not _is_rule(row)]
        self._body, self._cells, self._delimiter = body, cells, delimiter
        self._is_loose = delimiter in (SPACES, UNSPLIT)  # Any title may have the table's width.

    def find(self, header: bool | None, has_titles: bool) -> Head:
        rows = [row for row in self._rows if row.filled and not row.is_comment(self._body.width)]
        first = self._first_data(rows) if has_titles else self._first_with_numbers(rows)
        above = self._adjoining(rows[:first]) if has_titles else rows[:first]
        names = self._best_names(above) if has_titles else next(iter(above), None)
        if header is False:
            return Head((names or rows[first]).line)
        labels = None
        if header is None and not (names and self._fits(names)):
            labels = self._labels(rows[first], rows[first + 1 :])
        if labels or (header and names is None):
            return self._head_from(rows[first], rows[first + 1 :], labels)
        if names is not None:
            return self._head_from(names, rows[rows.index(names) + 1 :])
        start = next((row for row in above if self._is_empty_data(row)), rows[first])
        return Head(start.line, self._commented_names(start))

    def _head_from(self, names: Row, below: list[Row], labels: Labels | None = None) -> Head:
        units = below[0] if below and self._is_units(below[0]) else None
        more = list(itertools.takewhile(self._is_words, below[1:])) if units else []
        last = [units or names, *more][-1]
        after = (row.line for row in self._rows if row.line > last.line and row.filled)
        return Head(next(after, self._rows[-1].line + 1), names, units, last.line, labels)

    def _is_words(self, row: Row) -> bool:
        """Data loggers add such rows below the units: Avg, Max, Smp."""
        return (
            not self._has_numbers(row)
            and sum(map(self._cells.is_text, self._numeric_cells(row))) > 1
        )

    def _numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[index] for index in self._body.numeric if index < len(row.cells)]

    def _has_numbers(self, row: Row) -> bool:
        return any(map(self._cells.is_number, self._numeric_cells(row)))

    def _first_with_numbers(self, rows: list[Row]) -> int:
        return next(index for index, row in enumerate(rows) if self._has_numbers(row))

    def _first_data(self, rows: list[Row]) -> int:
        """The first well-formed row, or the ill-formed ones just above it."""
        first = next((n for n, row in enumerate(rows) if self._is_well_formed(row)), None)
        first = self._first_with_numbers(rows) if first is None else first
        if self._labels(rows[first], rows[first + 1 :]):
            return first
        while first and self._has_numbers(rows[first - 1]) and self._adjoins(rows[first - 1]):
            first -= 1
        return first

    def _is_well_formed(self, row: Row) -> bool:
        values = self._numeric_cells(row)
        numbers = sum(map(self._cells.is_number, values))
        if len(row.cells) != self._body.width or numbers <= sum(map(self._cells.is_text, values)):
            return False
        return not self._is_setting(row)

    def _is_setting(self, row: Row) -> bool:
        """As in `Rows,5,,,`, which a spreadsheet pads to the width of the header below."""
        wide = next((other for other in self._rows if len(other.filled) > 2), row)
        is_header = self._fits(wide) and not self._has_numbers(wide) and not self._is_units(wide)
        return row.line < wide.line and is_header and not self._is_loose

    def _adjoins(self, row: Row) -> bool:
        following = next(other for other in self._rows if other.line > row.line)
        return bool(following.filled)

    def _adjoining(self, above: list[Row]) -> list[Row]:
        """The last paragraph above the data, and any rows of missing values after it."""
        start = len(above)
        while start and self._is_empty_data(above[start - 1]):
            start -= 1
        start = max(0, start - 1)
        while start and self._adjoins(above[start - 1]):
            start -= 1
        if not self._is_loose and not any(map(self._fits, above[start:])):
            return above  # A header may lie further up, with stray rows below it.
        return above[start:]

    def _is_empty_data(self, row: Row) -> bool:
        values = self._numeric_cells(row)
        return len(row.cells) == self._body.width and self._cells.missing.issuperset(values)

    def _fits(self, row: Row) -> bool:
        """Allowing for a delimiter that ends only the header, or only the other rows."""
        width, used = self._body.width, self._body.used
        fits = used <= len(row.cells) and not any(row.cells[width:])
        return fits and not self._is_empty_data(row) and len(row.filled) >= min(2, used - 1)

    def _best_names(self, above: list[Row]) -> Row | None:
        fitting = [row for row in above if self._fits(row) and not self._is_setting(row)]
        if not fitting:
            # Names that do not fit are still the header if the delimiter is in them.
            split = [row for row in above if len(row.filled) > 1 and not self._is_empty_data(row)]
            return split[-1] if split and not self._is_loose and split[-1] is above[-1] else None
        fitting = [row for row in fitting if not self._has_numbers(row)] or fitting
        named = [fitting[0], *itertools.takewhile(lambda row: not self._is_units(row), fitting[1:])]
        most = max(len(set(row.filled)) for row in named)
        named = [row for row in named if len(set(row.filled)) == most]
        named = [row for row in named if not self._stands_in(row)] or named
        if len(self._body.numeric) == 1:
            # One word where a number belongs may be a bad first value, with the header above it.
            return next((row for row in named if not self._is_prose(row)), named[-1])
        return named[-1]

    def _stands_in(self, row: Row) -> bool:
        values = [cell for cell in self._numeric_cells(row) if cell not in self._cells.missing]
        return all(map(_STAND_IN.fullmatch, values))

    def _is_prose(self, row: Row) -> bool:
        return row.cells[0].endswith(":") or (len(row.cells) == 1 and " " in row.cells[0])

    def _is_units(self, row: Row) -> bool:
        values = [cell for cell in self._numeric_cells(row) if cell not in self._cells.missing]
        if len(row.cells) != self._body.width or any(map(self._cells.is_number, values)):
            return False
        units = [v for v in values if _UNIT.fullmatch(v) and not re.match(r"-+$|\W?\d", v)]
        return bool(units) and 2 * len(units) >= len([v for v in values if v.strip("-")])

    def _labels(self, row: Row, below: list[Row]) -> Labels | None:
        rest = [other.cells for other in below[:20] if len(other.cells) == len(row.cells)]
        found = as_labels(row.cells, rest, self._cells.is_number)
        return None if found is Labels.DOUBTFUL and self._is_loose else found

    def _commented_names(self, first: Row) -> Row | None:
        """A header as `numpy.savetxt` writes it."""
        above = [row for row in self._rows if row.line < first.line and row.filled]
        if not above or not above[-1].cells[0].startswith("#"):
            return None
        first_name, *names = above[-1].cells
        is_name = first_name == "#" and self._delimiter != SPACES and names
        first_name = first_name if is_name else first_name.lstrip("# ")
        names = [first_name, *names] if first_name or self._delimiter != SPACES else names
        if len(names) != self._body.width or (len(names) == 1 and " " in first_name):
            return None
        return None if any(map(self._cells.is_number, names)) else Row(above[-1].line, names)


def _is_labelled(row: Row) -> bool:
    """As in `Points: 3`, which has the width of a table of two columns."""
    return len(row.filled) == 2 and row.cells[0].endswith(":") and row.filled[1][-1].isdigit()


def _is_rule(row: Row) -> bool:
    """A line drawn under a title or the names. A few dashes may instead mark missing values."""
    return any(len(cell) > 2 for cell in row.cells) and all(map(_RULE.fullmatch, row.filled))

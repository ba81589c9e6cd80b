"""A text file's delimiter, column names and first row of data, from a sample of its start."""

import dataclasses
import itertools
import re

from mgreduce.files.errors import FileError
from mgreduce.files.model import Options
from mgreduce.files.text.header import Body, Cells, Head, HeadFinder, find_body
from mgreduce.files.text.labels import Labels
from mgreduce.files.text.rows import MAX_COLUMNS, SPACES, UNSPLIT, Row, split

# In order of preference, where two explain a file equally well.
_DELIMITERS = ("\t", ";", "|", ",", SPACES, UNSPLIT)
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ZERO_AFTER_COMMA = re.compile(r",0\d")  # As in 1,05: a second column would have 5.
_OTHER_COMMENT = re.compile(r"%+|//+|!+")
_SPACED_NAME = re.compile(r"\S+(?: +[(\[][^)\]]*[)\]])?")


@dataclasses.dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    units: tuple[str, ...]
    width: int  # Cells in a usual row: more than the names if a delimiter ends each.
    data_line: int
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Reading:
    delimiter: str
    rows: list[Row]
    body: Body
    head: Head

    @property
    def is_headed(self) -> bool:
        names = self.head.names
        if names is None or any(names.cells[self.body.width :]):
            return False
        return len(names.cells) >= max(2, self.body.used)


def find_layout(file: str, lines: list[str], first: int, cells: Cells, options: Options) -> Layout:
    """`lines` are the sample, and `first` is the number in the file of its first, from 0."""
    hint = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0])  # Excel's way to name the delimiter.
    if hint:
        lines = ["\n", *lines[1:]]
    lines = _with_hash_comments(lines)
    given = _given_delimiter(file, options.delimiter) or (hint and hint[1])
    tried = [given] if given else [d for d in _DELIMITERS if _may_split(lines, d)]
    readings = [r for d in tried if (r := _read(lines, first, d, cells, options))]
    readings = [r for r in readings if given or r.body.width > 1 or r.delimiter == UNSPLIT]
    if not readings:
        return _without_numbers(file, lines, first, tried, options)
    reading = readings[0] if given else _choose(file, readings, options)
    if not options.decimal:
        _refuse_quoted_rows(file, reading)
    return _layout(file, reading, lines, first)


def _refuse_quoted_rows(file: str, reading: _Reading) -> None:
    """A spreadsheet that opened a CSV as one column saves `"x,y"` and `"1,2"`, which is not 1.2."""
    names, row = reading.head.names, reading.body.rows[0]
    if (
        names
        and reading.body.width == 1
        and re.search(r",\S", names.cells[0])
        and "," in row.cells[0]
    ):
        raise FileError(
            f"{file}: line {row.line + 1}: {row.cells[0]!r} may be a whole row in one cell; "
            "remove the quotes around each row, or pass --decimal ',' if it is one number"
        )


def _with_hash_comments(lines: list[str]) -> list[str]:
    """Other programs start the comments above a table with %, // or !. So may a name: `%RH,T`."""
    comments = list(itertools.takewhile(_OTHER_COMMENT.match, lines))
    if len(comments) == 1 and not re.fullmatch(r"\S+ [^,;|\t]+", comments[0]):
        return lines
    return [_OTHER_COMMENT.sub("# ", line, count=1) for line in comments] + lines[len(comments) :]


def _given_delimiter(file: str, delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise FileError(f"{file}: --delimiter must be one ASCII character, 'tab' or 'space'")
    return delimiter


def _may_split(lines: list[str], delimiter: str) -> bool:
    return delimiter in (SPACES, UNSPLIT) or any(delimiter in line for line in lines)


def _rows(lines: list[str], first: int, delimiter: str) -> list[Row]:
    return [Row(row.line + first, row.cells) for row in split(lines, delimiter)]


def _read(
    lines: list[str], first: int, delimiter: str, cells: Cells, options: Options
) -> _Reading | None:
    rows = _rows(lines, first, delimiter)
    body = find_body(rows, cells)
    if body is None:
        return None
    head = HeadFinder(rows, body, cells, delimiter).find(options.header, options.skip_rows is None)
    return _Reading(delimiter, rows, body, head)


def _choose(file: str, readings: list[_Reading], options: Options) -> _Reading:
    """The reading with a header that fits, and then the one that explains most digits."""
    most = max(len(reading.body.rows) for reading in readings)
    readings = [reading for reading in readings if 2 * len(reading.body.rows) >= most]
    best = max(readings, key=lambda r: (r.is_headed and r.delimiter != SPACES, r.body.digits))
    whole = readings[-1]
    spaced = next((r for r in readings if r.delimiter == SPACES and not r.is_headed), None)
    if best.delimiter == UNSPLIT and spaced:
        _is_one_column(file, whole, spaced, options)  # Raises if that is in doubt.
    if whole.delimiter != UNSPLIT or best.delimiter not in (",", SPACES) or best.is_headed:
        return best
    return whole if _is_one_column(file, whole, best, options) else best


def _is_one_column(file: str, whole: _Reading, parts: _Reading, options: Options) -> bool:
    """Lines such as `1,5` and `1 200` may be one number or two."""
    rows = [row for row in whole.body.rows if parts.delimiter in row.cells[0]]
    title = whole.head.names.cells[0] if whole.head.names else ""
    if len(rows) < len(parts.body.rows) or (options.decimal is None and "," in title):
        return False
    is_name = title and " " not in title
    if parts.delimiter == SPACES:
        signs = [is_name, len(rows) < len(whole.body.rows)]  # One name; lines with no space.
        if all(signs) or (any(signs) and options.decimal):
            return True
        doubtful = rows if any(signs) else []
    elif options.decimal or is_name:
        return True
    elif title or all(_THOUSANDS.fullmatch(row.cells[0]) for row in whole.body.rows):
        doubtful = rows
    else:
        doubtful = [row for row in rows if _ZERO_AFTER_COMMA.search(row.cells[0])]
    if doubtful:
        several = "space" if parts.delimiter == SPACES else "','"
        raise FileError(
            f"{file}: line {doubtful[0].line + 1}: {doubtful[0].cells[0]!r} may be one number or "
            f"several; pass --delimiter {several} for several, or --decimal with the decimal mark, "
            "',' or '.', for one"
        )
    return False


def _without_numbers(
    file: str, lines: list[str], first: int, delimiters: list[str], options: Options
) -> Layout:
    """The sample has no numbers, though later rows may: take its first row for the header."""
    for delimiter in [d for d in delimiters if d != SPACES] or delimiters:
        rows = [r for r in _rows(lines, first, delimiter) if r.filled and not r.is_comment()]
        if rows and (len(rows[0].cells) > 1 or delimiter == delimiters[-1]):
            width = len(rows[0].cells)
            if options.header is False:
                return Layout(delimiter, _unique([""] * width), ("",) * width, width, rows[0].line)
            data_line = rows[1].line if len(rows) > 1 else first + len(lines)
            return Layout(delimiter, _unique(rows[0].cells), ("",) * width, width, data_line)
    raise FileError(f"{file}: no table was found in it")


def _layout(file: str, reading: _Reading, lines: list[str], first: int) -> Layout:
    body, head = reading.body, reading.head
    if body.width > MAX_COLUMNS:
        raise FileError(f"{file}: {body.width:,} columns, and the limit is {MAX_COLUMNS:,}")
    if head.names and head.labels is Labels.DOUBTFUL:
        raise FileError(
            f"{file}: line {head.names.line + 1} may be the columns' names or data; "
            "pass --header or --no-header"
        )
    if head.names is None and reading.delimiter == SPACES:
        head = dataclasses.replace(head, names=_spaced_names(reading, lines, first))
    header = head.names
    if header and _has_row_names(reading, header, lines, first):
        header = Row(header.line, ["", *header.cells])
    names = _names(file, header, body) if header else [""] * body.used
    units = [unit.strip("()[]") for unit in head.units.cells] if head.units else []
    return Layout(
        reading.delimiter,
        _unique(names),
        tuple([*units, *[""] * len(names)][: len(names)]),
        body.width,
        head.data_line,
        tuple(f"{file}: {note}" for note in _notes(reading.rows, head)),
    )


def _spaced_names(reading: _Reading, lines: list[str], first: int) -> Row | None:
    """Names with spaces in them, above columns that spaces separate: `Time (s)  Air speed`."""
    above = [row for row in reading.rows if row.line < reading.head.data_line]
    above = [row for row in above if any(map(str.isalnum, "".join(row.cells)))]
    if not above or above[-1].cells[0].endswith(":"):
        return None
    text = lines[above[-1].line - first].strip().lstrip("# ")
    for names in (re.split(r"\s{2,}|\t", text), _SPACED_NAME.findall(text)):
        if len(names) == reading.body.width:
            return Row(above[-1].line, names)
    # One name too few. Above nothing but numbers, that is more likely a title.
    is_short = len(above[-1].cells) == reading.body.width - 1
    if _has_row_names(reading, above[-1], lines, first) or (
        is_short and 0 not in reading.body.numeric
    ):
        return above[-1]
    return None


def _has_row_names(reading: _Reading, header: Row, lines: list[str], first: int) -> bool:
    """Whether the header leaves out the first column, as R and pandas do for the rows' names.

    R quotes those, and no number. In a printed table they have only spaces above them.
    """
    body = reading.body
    if len(header.cells) != body.used - 1:
        return False
    rows = [row for row in body.rows if row.line > header.line]
    texts = [lines[row.line - first] for row in rows]
    if reading.delimiter == SPACES:
        top = lines[header.line - first].expandtabs()
        ends = (
            text.find(r.cells[0]) + len(r.cells[0]) for r, text in zip(rows, texts, strict=True)
        )
        if all(top[:end].isspace() for end in ends):
            return True
    return (
        all(text.lstrip().startswith('"') for text in texts)
        and any(text.count('"') < 2 * body.used for text in texts)
        and len({row.cells[0] for row in rows}) == len(rows)
    )


def _names(file: str, header: Row, body: Body) -> list[str]:
    names = list(header.cells)
    while len(names) > body.used and not names[-1]:
        names.pop()
    if not body.used <= len(names) <= body.width:
        raise FileError(
            f"{file}: line {header.line + 1} has {len(names)} names, but line "
            f"{body.rows[-1].line + 1} has {body.width} cells; if it is not the header, pass "
            f"--skip-rows {header.line + 1}; otherwise give each column a name, or check "
            "--delimiter and quote the cells that contain it"
        )
    return names


def _unique(names: list[str]) -> tuple[str, ...]:
    taken, unique = set(names), {}
    for position, name in enumerate(names, 1):
        if not name or name in unique:
            name = f"{name}_{position}" if name else f"column{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        unique[name] = position
    return tuple(unique)


def _notes(rows: list[Row], head: Head) -> list[str]:
    notes = []
    top = head.names.line if head.names else head.data_line
    if any(row.filled and not row.is_comment() for row in rows if row.line < top):
        notes.append(f"the table starts on line {top + 1}; the lines above it are skipped")
    if head.names is None:
        notes.append(f"line {top + 1} is read as data; if it is the header, pass --header")
    elif head.labels:
        notes.append(f"line {top + 1} is read as the header; if it is data, pass --no-header")
    if head.units:
        notes.append(f"line {head.units.line + 1} is read as the columns' units")
    if head.units and head.last_line > head.units.line:
        notes.append(f"the header is taken to end on line {head.last_line + 1}")
    return notes

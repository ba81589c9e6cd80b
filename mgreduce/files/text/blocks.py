"""A text file as blocks of whole rows, each of which a task can read and split by itself."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from mgreduce.files.errors import FileError, reading
from mgreduce.files.source import Source
from mgreduce.files.text.encoding import Text, count_lines
from mgreduce.files.text.rows import MAX_LINE, PADDING, SPACES, Row, split


@dataclasses.dataclass(frozen=True)
class Block:
    text: Text
    delimiter: str
    columns: int
    width: int  # Cells in a usual row. Those beyond `columns` must be empty.
    offset: int
    length: int
    line: int  # Of its first row in the file, from 0.

    @property
    def source(self) -> Source:
        return self.text.source

    def cells(self) -> list[pa.Array]:
        """The trimmed text of each column, without empty rows and comments."""
        with reading(self.source.name):
            data = self.source.read(self.offset, self.length)
            columns = self._split_regular(data) or self._split_irregular(data)
            if not all(pc.any(pc.equal(column, "")).as_py() for column in columns):
                return columns
            filled = pc.not_equal(pc.binary_join_element_wise(*columns, ""), "")
            return [column.filter(filled) for column in columns]

    def comments(self) -> list[int]:
        """The lines that `cells` leaves out as comments, counting from 1."""
        data = self.source.read(self.offset, self.length)
        if b"#" not in data or not re.search(rb'[\r\n][ \t"]*#', b"\n" + data):
            return []
        rows = self._split(data)
        return [self.line + row.line + 1 for row in rows if row.is_comment(self.width)]

    def line_of(self, column: int, cell: str) -> int:
        """Where a cell first occurs, counting from 1 as editors do."""
        rows = self._rows(self.source.read(self.offset, self.length))
        return 1 + next((row.line for row in rows if row.cells[column] == cell), self.line)

    def _split_regular(self, data: bytes) -> list[pa.Array] | None:
        """Arrow's parser is many times quicker than Python's, but takes only uniform rows."""
        data = self.text.as_utf8(data)
        if self.delimiter == SPACES:
            data = _single_spaced(data)
        elif b' "' in data and re.search(self._padded_quote, data):
            return None
        try:
            columns = _parse(data, self.delimiter, self.width)
        except pa.ArrowInvalid:
            return None
        has_comments = b"#" in data and pc.any(pc.starts_with(columns[0], "#")).as_py()
        spilled = any(pc.any(pc.not_equal(c, "")).as_py() for c in columns[self.columns :])
        return None if has_comments or spilled else columns[: self.columns]

    @property
    def _padded_quote(self) -> bytes:
        return rb'(?:^|[\r\n%s]) +"' % re.escape(self.delimiter.encode())

    def _split_irregular(self, data: bytes) -> list[pa.Array]:
        tidy = io.StringIO()
        csv.writer(tidy).writerows(row.cells for row in self._rows(data))
        return _parse(tidy.getvalue().encode() or b"\n", ",", self.columns)

    def _split(self, data: bytes) -> Iterator[Row]:
        return split(io.StringIO(self.text.decode(data), newline=""), self.delimiter)

    def _rows(self, data: bytes) -> Iterator[Row]:
        for row in self._split(data):
            if not row.filled or row.is_comment(self.width):
                continue
            if len(row.cells) < self.columns or any(row.cells[self.columns :]):
                raise self._wrong_width(row)
            yield Row(self.line + row.line, row.cells[: self.columns])

    def _wrong_width(self, row: Row) -> FileError:
        return FileError(
            f"{self.source.name}: line {self.line + row.line + 1} has {len(row.cells)} "
            f"cell{'s' * (len(row.cells) != 1)}, but the table has {self.columns} columns; mend "
            "the row, or leave it out with --skip-rows or --skip-footer, or check --delimiter"
        )


def end_to_end(columns: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(columns) if len(columns) > 1 else columns[0]


def _parse(data: bytes, delimiter: str, width: int) -> list[pa.Array]:
    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [pc.utf8_trim(column.combine_chunks(), PADDING) for column in table.columns]


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ").replace(b"\r", b"\n")
    while b"  " in data:
        data = data.replace(b"    ", b" ").replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def cut(whole: Block, size: int) -> Iterator[Block]:
    """Blocks of about `size` bytes. One pass is needed, since a quoted cell may span lines."""
    closed = _closed_quotes(whole.delimiter)
    offset, line, stop = whole.offset, whole.line, whole.offset + whole.length
    wanted = size
    while offset < stop:
        data = whole.source.read(offset, min(wanted, stop - offset))
        is_last = offset + len(data) == stop
        length = _whole_rows(data, is_last, closed)
        if length:
            data = data[:length]
            whole.text.check(data, line)
            yield dataclasses.replace(whole, offset=offset, length=length, line=line)
            offset, line, wanted = offset + length, line + count_lines(data), size
        elif is_last or wanted > MAX_LINE:
            cause = "a quote that is not closed" if b'"' in data else too_long()
            raise FileError(f"{whole.source.name}: line {line + 1} has {cause}")
        else:
            wanted *= 2


def too_long() -> str:
    return f"more than the limit of {MAX_LINE >> 20} MiB"


def _closed_quotes(delimiter: str) -> re.Pattern[bytes]:
    """Matches as far as quotes are closed. One within a cell, as in 5" disk, opens nothing."""
    edge = rb"\r\n" + re.escape(b" \t" if delimiter == SPACES else delimiter.encode())
    opens = rb"(?:(?<![^%s])|(?<=[%s] ))" % (edge, edge)
    on_one_line = rb'"[^"\r\n]*+(?:""[^"\r\n]*+)*+"'
    # Ending a cell is what tells a true pair from two stray quotes with rows between them.
    on_several = rb'"[^"]*+(?:""[^"]*+)*+"(?![^ %s])' % edge
    quoted = rb"%s(?:%s|%s)" % (opens, on_one_line, on_several)
    # Without a last branch that always fails, Python 3.11.2 may end the match in the wrong place.
    return re.compile(rb'(?:[^"]++|%s|(?!%s)"|(?!))*+' % (quoted, opens))


def _whole_rows(data: bytes, is_last: bool, closed: re.Pattern[bytes]) -> int:
    # A final carriage return may be half of a line end.
    end = len(data) if is_last else _after_line_end(data, len(data) - data.endswith(b"\r"))
    while b'"' in data and (match := closed.match(data, 0, end)) and match.end() < end:
        end = _after_line_end(data, match.end())
    return end


def _after_line_end(data: bytes, before: int) -> int:
    return max(data.rfind(b"\n", 0, before), data.rfind(b"\r", 0, before)) + 1

"""Lines to rows of cells with Python's csv module: forgiving, and it knows each row's line."""

import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator

MAX_LINE = 16 << 20
MAX_COLUMNS = 100_000

SPACES = " "  # As a delimiter: any run of spaces and tabs.
UNSPLIT = "\x1f"  # The delimiter of a single column.
PADDING = " \t\u00a0\u202f\ufeff\0"

SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


@dataclasses.dataclass(frozen=True)
class Row:
    line: int  # Where it starts, counting from 0.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def is_comment(self, width: int | None = None) -> bool:
        """A full row that starts with #N/A, #7, #ff0000 or `# of cats` is data."""
        first = self.cells[0] if self.cells else ""
        if not first.startswith("#") or SPREADSHEET_ERROR.fullmatch(first):
            return False
        is_remark = first == "#" or ("# " in first[:3] and not first.lower().startswith("# of "))
        return width == 1 or len(self.cells) != width or is_remark


def split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 0
    for cells in reader:
        yield Row(line, [cell.strip(PADDING) for cell in cells])
        line = reader.line_num

"""Results for people: a table that is styled on a terminal, and plain text in a pipe."""

import itertools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click
from dask.utils import format_bytes
from rich.cells import cell_len

from mgreduce.cli.messages import printable
from mgreduce.files.model import Variable
from mgreduce.files.results import Grid, Result

_TERMINAL_ROWS = 40  # Of each variable.
_MEASURED_ROWS = 10_000  # Widths come from these, so that a longer table need not be held.
GAP = "  "


def speed(variables: Sequence[Variable], seconds: float, place: str) -> str:
    nbytes = sum(math.prod(variable.shape) * variable.dtype.itemsize for variable in variables)
    rate = format_bytes(int(nbytes / seconds))
    return f"{format_bytes(nbytes)} in {seconds:.2f} s ({rate}/s) on {place}"


def files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def show(results: Sequence[Result]) -> None:
    if results:
        _show_table(Grid(results))
    if sys.stdout.isatty() and any(result.listed.sum() > _TERMINAL_ROWS for result in results):
        show_remarks([f"only {_TERMINAL_ROWS} rows of each variable are shown; -o saves them all"])


def show_remarks(remarks: Sequence[str]) -> None:
    for remark in remarks:
        echo(shown(remark), dim=True)


def _show_table(grid: Grid) -> None:
    has_units = any(result.variable.units for result in grid.results)
    rows = _cells(grid, has_units)
    header = [shown(name) for n, name in enumerate(grid.header) if n != 1 or has_units]
    first = list(itertools.islice(rows, _MEASURED_ROWS))
    widths = [max(map(cell_len, column)) for column in zip(header, *first, strict=True)]
    names = 1 + has_units
    echo(aligned(header, widths, names), bold=True)
    for row in itertools.chain(first, rows):
        echo(aligned(row, widths, names))
    echo("")


def _cells(grid: Grid, has_units: bool) -> Iterator[list[str]]:
    for labels, numbers in grid.rows(_TERMINAL_ROWS if sys.stdout.isatty() else None):
        name, units, *place = (shown(label) or "-" for label in labels)
        yield [name, *[units] * has_units, *place, *(number or "-" for number in numbers)]


def aligned(cells: Sequence[str], widths: Sequence[int], names: int) -> str:
    """The first `names` cells are flush left, and the others flush right. None is ever cut."""
    pads = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
    pairs = enumerate(zip(cells, pads, strict=True))
    return GAP.join(cell + pad if n < names else pad + cell for n, (cell, pad) in pairs)


def shown(text: str) -> str:
    """With what the terminal would obey, or its encoding lacks, spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def echo(line: str, **style: Any) -> None:
    click.echo(click.style(line, **style) if style and not os.environ.get("NO_COLOR") else line)

"""Histograms as rows of bars: blocks on a terminal that has them, and plain text elsewhere."""

import math
import shutil
import sys
from collections.abc import Sequence

import numpy as np

from mgreduce.cli.display import GAP, aligned, echo, shown
from mgreduce.files.results import BinCounts, as_text

_EIGHTHS = " ▏▎▍▌▋▊▉█"
_PIPE_WIDTH = 80
_WIDEST_BAR, _NARROWEST_BAR = 80, 10


def show(histograms: Sequence[BinCounts]) -> None:
    for histogram in histograms:
        missing = f", {histogram.missing:,} missing" * bool(histogram.missing)
        echo(shown(histogram.title) + missing, bold=True)
        edges, counts = _edge_labels(histogram.edges), list(map(as_text, histogram.counts))
        rows = [("from", "to", "count"), *zip(edges[:-1], edges[1:], counts, strict=True)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        header, *lines = (aligned(row, widths, 0) for row in rows)
        echo(header, bold=True)
        for line, bar in zip(lines, _bars(histogram.counts, len(header + GAP)), strict=True):
            echo(f"{line}{GAP}{bar}".rstrip())
        echo("")


def _edge_labels(edges: np.ndarray) -> list[str]:
    """In full if they are short, and otherwise to a hundredth of the narrowest bin."""
    widths = np.diff(edges.astype(np.float64) / 2)
    if edges.dtype.kind != "f" or not widths.min() > 0:
        return list(map(as_text, edges))
    decimals, largest = 2 - math.floor(math.log10(2 * float(widths.min()))), np.abs(edges).max()
    if decimals > 8 or float(largest) >= 1e12:
        digits = min(17, decimals + math.floor(math.log10(largest)) + 1)
        return [f"{edge:.{digits}g}" for edge in edges.tolist()]
    decimals = max(decimals, 0)
    if np.array_equal(edges.astype(float).round(decimals + 2), edges):
        decimals += 2
    labels = [f"{edge:z.{decimals}f}" for edge in edges.tolist()]
    while decimals and all(label.endswith("0") for label in labels):
        labels, decimals = [label[:-1].rstrip(".") for label in labels], decimals - 1
    return labels


def _bars(counts: np.ndarray, taken: int) -> list[str]:
    """A bin that is not empty always shows. A negative sum of weights is a row of dashes."""
    is_terminal = sys.stdout.isatty()
    columns = shutil.get_terminal_size().columns if is_terminal else _PIPE_WIDTH
    room = max(_NARROWEST_BAR, min(_WIDEST_BAR, columns - taken))
    heights = np.nan_to_num(counts.astype(np.float64), nan=0, posinf=0, neginf=0)
    lengths = heights / (np.abs(heights).max() or 1) * room
    has_blocks = is_terminal and shown(_EIGHTHS) == _EIGHTHS
    return [_bar(length, has_blocks) for length in lengths.tolist()]


def _bar(length: float, has_blocks: bool) -> str:
    if length <= 0:
        return "-" * math.ceil(-length)
    if not has_blocks:
        return "#" * round(length) or "."
    whole, eighths = divmod(max(1, round(8 * length)), 8)
    return _EIGHTHS[8] * whole + _EIGHTHS[eighths]

"""Edges as the back ends use them: the least element that belongs in each bin.

NumPy compares elements with edges in some common dtype, whose rounding may matter. That is settled
here, once for each edge, so the loops compare only keys: integers in the elements' own order.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cpu.rows import working_dtype
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.edges import Edges, seen_as

_RUN = 1 << 16  # bins to check at a time, which bounds the temporaries
COLUMNS = 64  # outputs that share cache lines, where those lie side by side


class Line(NamedTuple):
    """(x - origin) * scale rounds to the number of x's bin, or of the one before."""

    origin: float
    scale: float


class Bins(NamedTuple):
    """A run of a histogram's bins, of which the first and the last can hold an element."""

    total: int  # how many the whole histogram has
    first: int  # the number of the run's first
    starts: np.ndarray  # the least key of each; an empty one starts where the next does
    last: int  # the greatest key of the last
    line: Line | None  # None unless they are evenly spaced
    are_units: bool = False  # whether each key is a bin by itself; `starts` has only the first

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self.starts))

    def ends(self) -> np.ndarray:
        """The greatest key up to the end of each bin, less `starts[0]`, and unsigned."""
        keys = np.empty_like(self.starts)
        keys[:-1], keys[-1:] = self.starts[1:] - 1, self.last
        return (keys - self.starts[0]).view(f"u{keys.itemsize}")

    def runs(self, size: int) -> list[range]:
        """The numbers of the whole histogram, this many at a time. There is at least one run."""
        return [range(self.total)[at : at + size] for at in range(0, max(self.total, 1), size)]

    def within(self, numbers: range) -> "Bins":
        start, stop = (max(each - self.first, 0) for each in (numbers.start, numbers.stop))
        last = int(self.starts[stop]) - 1 if stop < len(self.starts) else self.last
        return Bins(
            self.total, self.first + start, self.starts[start:stop], last, self.line
        ).trimmed()

    def trimmed(self) -> "Bins":
        """Without the empty bins at either end."""
        starts = self.starts
        if not len(starts) or self.last < int(starts[0]):
            return self._replace(starts=starts[:0])
        outer = np.array([starts[0], self.last], starts.dtype)
        start, stop = starts.searchsorted(outer, "right").tolist()
        return self._replace(first=self.first + start - 1, starts=starts[start - 1 : stop])


# The bins of each coordinate. A piece's labels are the second. Its cells are numbered in C order.
Grid = tuple[Bins, ...]


def cells_of(grid: Grid) -> int:
    return math.prod(bins.total for bins in grid)


def output_boxes(piece: Piece, cells: int, most_elements: int, most_cells: int) -> Iterator[Box]:
    """Runs of whole outputs, each of which has this many cells."""
    least = 1 if piece.reduces_fastest_axis else COLUMNS
    outputs = max(most_elements // max(piece.elements, 1), least)
    return piece.boxes(piece.kept_axes, max(min(outputs, most_cells // max(cells, 1)), 1))


def as_vector(piece: Piece) -> tuple[Piece, tuple[int, int, int]]:
    """Its elements along one axis, and their shape as (rows, outputs, elements of a row).

    They stay in the order of memory, if that has this form. Otherwise they are copied.
    """
    outputs, reduced = math.prod(piece.output_shape), piece.by_stride(piece.axes)
    if piece.reduces_fastest_axis or outputs == 1:
        order, shape = (*piece.kept_axes, *reduced), (1, outputs, piece.elements)
    else:
        order, shape = (*reduced, *piece.kept_axes), (piece.elements, outputs, 1)
    flat = piece.mapped(lambda array: array.transpose(order).reshape(-1))
    return flat._replace(axes=(0,), origin=(0,), extent=flat.shape, labels=piece.labels), shape


def bins_of(element: np.dtype, edges: Edges) -> Bins:
    work, seen = working_dtype(element), seen_as(element)
    if not edges.bins:
        return Bins(0, 0, np.empty(0, work), 0, None)
    if isinstance(edges.values, range):
        return Bins(edges.bins, 0, np.zeros(1, work), edges.bins - 1, None, are_units=True)
    values = edges.values.astype(np.result_type(seen, seen_as(edges.values.dtype)), copy=False)
    with np.errstate(all="ignore"):
        if seen.kind in "mM":
            values, low, high = _in_ticks(values, seen)
        else:
            low, high = (_as_compared(end, seen) for end in (edges.low, edges.high))
        lowest = _least_keys(low, work)
        starts = (
            np.concatenate([lowest, _least_keys(values[1:-1], work)]) if len(lowest) else lowest
        )
        starts = np.maximum.accumulate(starts)
        bins = Bins(edges.bins, 0, starts, _greatest_key(high, work), None).trimmed()
        return bins._replace(line=_line(bins, values, work))


def _in_ticks(times: np.ndarray, element: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges, the lowest and the highest, rounded inwards to the elements' unit."""
    below = times.astype(element)
    above = below.view("i8") + (below < times)
    return above, above[:1], below[-1:].view("i8")


def _as_compared(end: Any, element: np.dtype) -> np.ndarray:
    """An end as NumPy compares it: integers exactly, a Python number in the elements' dtype."""
    given = np.array([end])
    both_whole = element.kind in "iu" and given.dtype.kind in "iu"
    return given if both_whole else given.astype(np.result_type(element, end))


def _float_keys(bits: np.ndarray) -> np.ndarray:
    """From a float's bits to its key, or back."""
    sign = 8 * bits.itemsize - 1
    return bits ^ ((bits >> sign) & ((1 << sign) - 1))


def _least_keys(edges: np.ndarray, work: np.dtype) -> np.ndarray:
    """Of the least element that is not below each edge. Edges above all elements are dropped."""
    if work.kind == "f":
        least = edges.astype(work)
        if edges.dtype != work:
            least = np.where(least < edges, np.nextafter(least, np.inf), least)
        least[least == 0] = -0.0
        return _float_keys(least.view(f"i{work.itemsize}"))
    bottom, top = np.iinfo(work).min, np.iinfo(work).max
    if edges.dtype.kind != "f":
        edges = edges[edges <= top]
        return np.where(edges < bottom, work.type(bottom), edges.astype(work))
    edges = np.ceil(edges, dtype=np.float64)
    edges = edges[edges <= top]
    least = np.where(edges == top, work.type(top), np.maximum(edges, bottom).astype(work))
    if (np.abs(edges) >= 2**53).any():  # Up to 1024 lesser integers round to such an edge.
        for step in (1 << bit for bit in range(10, -1, -1)):
            lesser = np.maximum(least, bottom + step) - step
            least = np.where(lesser >= edges, lesser, least)
    return least


def _greatest_key(edge: np.ndarray, work: np.dtype) -> int:
    """Of the greatest element that is not above the one edge."""
    if edge.dtype.kind != "f":
        return min(edge.item(), np.iinfo(work).max)
    if work.kind == "f" and edge[0] == np.inf:
        return int(_least_keys(edge, work)[0])
    beyond = _least_keys(np.nextafter(edge, np.inf), work)
    return int(beyond[0]) - 1 if len(beyond) else np.iinfo(work).max


def _line(bins: Bins, edges: np.ndarray, work: np.dtype) -> Line | None:
    """The line through the outer edges, if it is right at both ends of every bin."""
    width = (float(edges[-1]) - float(edges[0])) / (len(edges) - 1)
    if not len(bins.starts) or not 0 < width < math.inf:
        return None
    line = Line(float(edges[0]) + width, 1 / width)
    runs = [bins] if len(bins.starts) <= _RUN else map(bins.within, bins.runs(_RUN))
    return line if all(_follows(run, line, work) for run in runs) else None


def _follows(bins: Bins, line: Line, work: np.dtype) -> bool:
    if not bins.numbers:
        return True
    keys = np.array([bins.starts, bins.ends().view(bins.starts.dtype) + bins.starts[0]])
    values = (_float_keys(keys).view(work) if work.kind == "f" else keys).astype(np.float64)
    errors = (values - line.origin) * line.scale - np.arange(bins.first, bins.numbers.stop)
    # The margin allows for a back end's own rounding.
    right = (errors[0] > -1.499) & (errors[1] < 0.499)
    return bool((right | (keys[0] > keys[1])).all())

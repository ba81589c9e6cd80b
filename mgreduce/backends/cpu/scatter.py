"""Groups without a sort: each element goes straight to its label's row.

A row is a tally; then, for each pair of a `pairs.Layout`, a head, a tail and the magnitudes of what
the tail has lost; and then the two ranks. A row that has lost nothing is an exact state.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from mgreduce.backends.cpu import pairs
from mgreduce.backends.cpu.bands import LEAST_SQUARED
from mgreduce.backends.cpu.matrices import LEAST_WIDTH
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.backends.piece import Piece, new_bytes
from mgreduce.exact import lanes
from mgreduce.exact.compiled import borrowing, compiled, fma, inlined
from mgreduce.exact.enclosure import TINY
from mgreduce.exact.lanes import LANES, choose, form_of
from mgreduce.exact.pair import two_sum
from mgreduce.operators.request import Request

BLOCK = 256  # labels that are read at a time, for all outputs
AHEAD = 2 * BLOCK  # elements that are prefetched
SLAB_ELEMENTS = 1 << 22  # for each thread, between which Ctrl-C is seen
LABELS_FOR_A_ROW = 4  # in a slab at least, since finding its keys takes time for each group
OWN_TABLE_BYTES = 8 << 20  # Threads share the rows of a larger table, and each reads every label.

# Above a tally's count: that the row has members even if that is zero, and that one kept is NaN.
_MET, _NAN = 1 << 61, 1 << 62
_ADDED, _IS_NAN, _LEFT_OUT = 0.0, 1.0, 2.0


class Keys(NamedTuple):
    """Integers that stand for labels. Those from `least` have a row each, `span` in all."""

    of: Callable[[np.ndarray], np.ndarray]  # some labels'
    of_groups: np.ndarray | None  # None if each group's key is its place
    least: int
    span: int

    def rows(self, codes: Any) -> np.ndarray:
        """Of the groups at these places, which may be a slice."""
        if self.of_groups is None:
            return np.arange(*codes.indices(self.span)) if isinstance(codes, slice) else codes
        return np.subtract(self.of_groups[codes], self.least, dtype=np.int64, casting="unsafe")


class Sums(NamedTuple):
    """Of some groups, with a column for each of a group's outputs in turn."""

    planes: np.ndarray  # as in `pairs`
    lost: np.ndarray  # by Σx and by Σx², in magnitude; NaN after an infinity
    met: np.ndarray  # for each group


def suits(piece: Piece, request: Request) -> bool:
    """Labels on a slow axis stand for long rows, which are quicker to gather."""
    arrays = piece.data, piece.where, piece.hidden, piece.labels
    return (
        all(each is None or isinstance(each, np.ndarray) for each in arrays)
        and piece.weights is None
        and piece.data.size > 0
        and piece.data.dtype.newbyteorder("=") == request.element
        and pairs.layout_of(request) is not None
        and (piece.reduces_fastest_axis or math.prod(piece.output_shape) < LEAST_WIDTH)
    )


class Scattered:
    """The rows of a piece that `suits`."""

    def __init__(self, piece: Piece, request: Request, keys: Keys, threads: int) -> None:
        self.layout = cast(pairs.Layout, pairs.layout_of(request))
        self._skipna, self._keys = request.skipna, keys
        outputs, threads = math.prod(piece.output_shape), repaid(threads, piece.data.size)
        shape = outputs, keys.span, 1 + 3 * self.layout.pairs + 2 * self.layout.ranked
        tables = threads if 8 * math.prod(shape) <= OWN_TABLE_BYTES else 1
        self._tables = new_bytes(8 * tables * math.prod(shape), np.zeros).view(np.float64)
        self._tables = self._tables.reshape(tables, *shape)
        step = max(threads * SLAB_ELEMENTS // outputs, LABELS_FOR_A_ROW * keys.span)
        for box in piece.boxes(piece.axes, step):
            self._add(piece.cut(box), threads)

    def sums(self, groups: slice) -> Sums:
        rows = self._keys.rows(groups)
        columns = len(rows) * self._tables.shape[1]
        found = Sums(self.layout.zeros(columns), np.zeros((2, columns)), np.empty(len(rows), bool))
        _gather(self._tables, rows, self.layout.pairs, *found)
        return found

    def _add(self, piece: Piece, threads: int) -> None:
        def as_matrix(array: np.ndarray) -> np.ndarray:
            return np.moveaxis(array, piece.axes[0], -1).reshape(-1, piece.elements)

        keys, values, keep = self._keys.of(piece.labels), as_matrix(piece.data), piece.keep()
        keep = None if keep is None else as_matrix(keep)
        sources = tuple(
            (0, 0, 0, 0) if each is None else (each.ctypes.data, *each.strides, form_of(each.dtype))
            for each in (keys[None], values, keep)
        )
        elements, rows = (0, piece.elements), (0, self._keys.span)
        if len(self._tables) == threads:
            shares = [(at, some, rows) for at, some in enumerate(ranges(piece.elements, threads))]
        else:
            shares = [(0, elements, some) for some in ranges(self._keys.span, threads)]

        def add(share: tuple[int, Any, Any]) -> None:
            table = self._tables[share[0]]
            flat, own = table.reshape(-1), (self._keys.least, *share[2])
            how = share[1], own, self.layout.pairs, self._skipna
            scratch = np.empty(2 * BLOCK), np.empty((2, BLOCK), np.uint64)
            _scatter((flat, flat.view(np.uint64)), table.shape, *sources, *how, *scratch)

        in_threads(add, shares, threads)


Source = tuple[int, int, int, int]  # a matrix's address, its two strides and its form

# A whole number that is added to 2**52 shows in its last bits, which is quicker than a conversion.
_SHIFT, _SHIFTED = 2.0**52, np.float64(2.0**52).view(np.uint64)
_ONE, _TWO = np.uint64(1), np.uint64(2)  # Unsigned indices spare the test for negative ones.


@borrowing
def _read_keys(keys: Source, start: int, length: int, rows: Any, width: int, places: Any) -> Any:
    """Where each one's row starts, or zero if not among `rows`. Returns if any are, and if all."""
    (least, first, end), some, others = rows, 0, 0
    for k in range(0, length, LANES):
        here, last = keys[0] + (start + k) * keys[2], min(length - k, LANES) - 1
        lanes.prefetch(here + AHEAD * keys[2])
        row = lanes.load(here, keys[2], last, keys[3]) - least
        ours = (row >= first) & (row < end)
        lanes.write(places, k, 0, (choose(ours, row * width + _SHIFT, 0.0),))
        some, others = some | lanes.as_bits(ours), others | lanes.as_bits(~ours)
    return some != 0, others == 0


@borrowing
def _read_values(
    values: Source, keep: Source, output: int, start: int, length: int, block: Any
) -> bool:
    """With zero for those that are not added, and after them why. Returns whether there are any."""
    odd = 0
    for k in range(0, length, LANES):
        here = values[0] + output * values[1] + (start + k) * values[2]
        last = min(length - k, LANES) - 1
        lanes.prefetch(here + AHEAD * values[2])
        x = lanes.load(here, values[2], last, values[3])
        mark = choose(x == x, _ADDED, _IS_NAN)
        if keep[0]:
            here = keep[0] + output * keep[1] + (start + k) * keep[2]
            mark = choose(lanes.load_truths(here, keep[2], last), mark, _LEFT_OUT)
        lanes.write(block, k, BLOCK, (choose(mark == _ADDED, x, 0.0), mark))
        odd |= lanes.as_bits(mark != _ADDED)
    return odd != 0


@inlined
def _absorb(numbers: np.ndarray, at: Any, term: float, usually_rounds: bool) -> bool:
    """Returns whether the head rounded."""
    numbers[at], error = two_sum(numbers[at], term)
    if usually_rounds or error != 0:
        numbers[at + _ONE], lost = two_sum(numbers[at + _ONE], error)
        numbers[at + _TWO] += abs(lost)
    return error != 0


@borrowing
def _add_terms(numbers: Any, first: Any, places: Any, terms: Any, sums: int, rounds: bool) -> bool:
    """A loop for each sum. Takes and returns whether Σx rounds too often for a branch."""
    rounded = 0
    if sums and rounds:
        for k in range(len(places)):
            rounded += _absorb(numbers, first + places[k] + _ONE, terms[k], np.True_)
    elif sums:
        for k in range(len(places)):
            rounded += _absorb(numbers, first + places[k] + _ONE, terms[k], np.False_)
    for k in range(len(places) if sums > 1 else 0):
        _absorb(numbers, first + places[k] + np.uint64(4), terms[k] * terms[k], np.True_)
    for k in range(len(places) if sums > 2 else 0):
        x, at = terms[k], first + places[k] + np.uint64(7)
        _absorb(numbers, at, fma(x, x, -(x * x)), np.True_)
        if abs(x) < LEAST_SQUARED and x != 0:  # That error may have underflowed.
            numbers[at + _TWO] += TINY
    return 16 * rounded > len(places)


@compiled
def _scatter(
    table: tuple[np.ndarray, np.ndarray],
    shape: tuple[int, int, int],
    keys: Source,
    values: Source,
    keep: Source,
    elements: tuple[int, int],
    rows: tuple[int, int, int],
    sums: int,
    skipna: bool,
    block: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Add those of these elements whose keys have these rows. The table is flat, in two dtypes."""
    (numbers, words), (outputs, span, width) = table, shape
    places, chosen, rounds = indices[0], indices[1], sums > 0
    for start in range(elements[0], elements[1], BLOCK):
        taken = length = min(BLOCK, elements[1] - start)
        any_is_ours, all_are = _read_keys(keys, start, length, rows, width, places)
        if any_is_ours and not all_are:
            taken = 0
            for k in range(length):  # with no branch, which another thread's rows would mislead
                place, to = places[k], np.uint64(taken)
                places[to], chosen[to], taken = place, k, taken + (place != 0)

        for output in range(outputs if any_is_ours else 0):
            any_is_odd = _read_values(values, keep, output, start, length, block)
            for k in range(0 if all_are else taken):
                block[k], block[BLOCK + k] = block[chosen[k]], block[chosen[k] + np.uint64(BLOCK)]
            first = np.uint64(output * span * width) - _SHIFTED
            for k in range(taken):  # So short a loop has many rows on their way to the cache.
                words[first + places[k]] += _ONE
            for k in range(taken if any_is_odd else 0):
                at, mark = first + places[k], block[BLOCK + k]
                is_nan = (mark == _IS_NAN) & (not skipna)
                is_left_out = (mark != _ADDED) & (not is_nan)
                words[at] = words[at] - np.uint64(is_left_out) | np.uint64(_MET | _NAN * is_nan)
            rounds = _add_terms(numbers, first, places[:taken], block, sums, rounds)
            for k in range(taken if width > 1 + 3 * sums else 0):
                at, rank = first + places[k] + np.uint64(width - 2), pairs.rank_of(block[k])
                if block[BLOCK + k] == _ADDED:
                    words[at], words[at + _ONE] = max(words[at], ~rank), max(words[at + _ONE], rank)


@compiled
def _gather(
    tables: np.ndarray,
    rows: np.ndarray,
    sums: int,
    planes: np.ndarray,
    lost: np.ndarray,
    met: np.ndarray,
) -> None:
    """Merge the threads' tables, for these rows."""
    words, ranks, outputs = tables.view(np.int64), planes.view(np.uint64), tables.shape[1]
    for group in range(len(rows)):
        for output in range(outputs):
            row, column, count, flags = rows[group], group * outputs + output, 0, 0
            for own in range(len(tables)):
                theirs, tally = tables[own, output, row], words[own, output, row, 0]
                count, flags = count + (tally & _MET - 1), flags | tally
                for k in range(sums):
                    head, error = two_sum(planes[1 + 2 * k, column], theirs[1 + 3 * k])
                    tail, first = two_sum(planes[2 + 2 * k, column], theirs[2 + 3 * k])
                    tail, second = two_sum(tail, error)
                    planes[1 + 2 * k, column], planes[2 + 2 * k, column] = head, tail
                    lost[min(k, 1), column] += theirs[3 + 3 * k] + abs(first) + abs(second)
                for k in range(1 + 2 * sums, len(planes)):
                    rank = np.uint64(words[own, output, row, k + sums])
                    ranks[k, column] = max(ranks[k, column], rank)
            planes[0, column], met[group] = -count if flags & _NAN else count, flags != 0

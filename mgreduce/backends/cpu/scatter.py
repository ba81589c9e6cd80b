"""Groups without a sort: each element goes straight to its label's row.

A row is a tally; then, for each pair of a `pairs.Layout`, a head, a tail and the magnitudes of what
the tail has lost; and then the two ranks. A row that has lost nothing is an exact state.

An element is read as a double. Its `second`, if any, is its weight or an integer's upper half.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import lanes
from mgreduce.arithmetic.compiled import borrowing, compiled
from mgreduce.arithmetic.lanes import LANES, choose, form_of
from mgreduce.arithmetic.pair import two_sum
from mgreduce.backends.cpu import pairs, scatter_sums
from mgreduce.backends.cpu.matrices import LEAST_WIDTH
from mgreduce.backends.cpu.scatter_terms import (
    BLOCK,
    BLOCK_SIZE,
    MARKS,
    MET,
    NAN,
    ONE,
    SECONDS,
    add_powers,
    add_products,
    add_rests,
)
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.backends.piece import Piece, new_bytes
from mgreduce.operators.request import Request
from mgreduce.operators.weighted import Weighted

AHEAD = 2 * BLOCK  # elements that are prefetched
SLAB_ELEMENTS = 1 << 22  # for each thread, between which Ctrl-C is seen
LABELS_FOR_A_ROW = 4  # in a slab at least, since finding its keys takes time for each group
# Copies of the table take at most this much for each thread, and for each element. If they are too
# few, several threads divide a copy's rows among them, and each reads all of that copy's labels.
OWN_TABLE_BYTES, ELEMENT_BYTES = 32 << 20, 16
SORTED_PART = 1 << 20  # keys whose order is checked at a time

Share = tuple[int, tuple[int, int], tuple[int, int]]  # a table, and ranges of elements and of rows

_ADDED, _IS_NAN, _LEFT_OUT = 0.0, 1.0, 2.0
_UNWEIGHTED = -1  # in place of a `Weighted` level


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
    lost: np.ndarray  # by Σx and Σx², or by each weighted sum, in magnitude; NaN after an infinity
    met: np.ndarray  # for each group


def suits(piece: Piece, request: Request) -> bool:
    """Labels on a slow axis stand for long rows, which are quicker to gather."""
    arrays = piece.data, piece.where, piece.hidden, piece.weights, piece.labels
    return (
        all(each is None or isinstance(each, np.ndarray) for each in arrays)
        and piece.data.size > 0
        and piece.data.dtype.newbyteorder("=") == request.element
        and (request.weight is None or piece.weights.dtype.newbyteorder("=") == request.weight)
        and (piece.reduces_fastest_axis or math.prod(piece.output_shape) < LEAST_WIDTH)
    )


class Scattered:
    """The rows for a piece that `suits`, to which its `slabs` are added."""

    def __init__(
        self, piece: Piece, request: Request, layout: pairs.Layout, keys: Keys, threads: int
    ) -> None:
        self._request, self._layout, self._keys = request, layout, keys
        self._threads = repaid(threads, piece.data.size)
        shape = math.prod(piece.output_shape), keys.span, 1 + 3 * layout.pairs + 2 * layout.ranked
        room = min(self._threads * OWN_TABLE_BYTES, ELEMENT_BYTES * piece.data.size)
        sharers = min(-(-self._threads * 8 * math.prod(shape) // max(room, 1)), self._threads)
        tables = self._threads // sharers
        self._tables = new_bytes(8 * tables * math.prod(shape), np.zeros).view(np.float64)
        self._tables = self._tables.reshape(tables, *shape)

    def slabs(self, piece: Piece) -> Iterator[Piece]:
        _, outputs, span, _ = self._tables.shape
        step = max(self._threads * SLAB_ELEMENTS // outputs, LABELS_FOR_A_ROW * span)
        return map(piece.cut, piece.boxes(piece.axes, step))

    def sums(self, groups: slice) -> Sums:
        rows = self._keys.rows(groups)
        columns = len(rows) * self._tables.shape[1]
        lost = np.zeros((2 if self._request.weight is None else 3, columns))
        found = Sums(self._layout.zeros(columns), lost, np.empty(len(rows), bool))
        _gather(self._tables, rows, self._layout.pairs, *found)
        return found

    def finish_sums(self, groups: slice, *targets: np.ndarray) -> None:
        """Write their results, whether each has members, and whether it is in doubt."""
        is_mean = self._request.outputs[0].statistic.is_average
        rows = np.ascontiguousarray(self._keys.rows(groups), np.int64)
        scatter_sums.finish(self._tables, rows, is_mean, *(each[groups] for each in targets))

    def add(self, piece: Piece) -> None:
        """It has weights only if the request does."""

        def as_matrix(array: np.ndarray | None) -> Any:
            if array is None:
                return None
            return np.moveaxis(array, piece.axes[0], -1).reshape(-1, piece.elements)

        request, element, skipna = self._request, self._request.element, self._request.skipna
        values, seconds, keep = map(as_matrix, (piece.data, piece.weights, piece.keep()))
        needs_halves = element.kind in "biu" and (element.itemsize == 8 or self._layout.ranked)
        if needs_halves and seconds is None:
            values, seconds = _halves(values)
        keys = self._keys.of(piece.labels)[None]
        sources = *map(_source, (keys, values, keep)), None if seconds is None else _source(seconds)
        level = request.operator.level if isinstance(request.operator, Weighted) else _UNWEIGHTED
        sign = np.uint64(0 if element == np.uint64 else 1 << 63)
        is_plain = self._layout[1:] == (1, False) and seconds is None and keep is None
        is_direct = is_plain and scatter_sums.takes(keys, values)

        def add(share: Share) -> None:
            own, elements, (first, end) = share
            table, least = self._tables[own], self._keys.least
            if is_direct:
                scatter_sums.add(table[0, first:end], least + first, keys, values, elements, skipna)
                return
            flat = table.reshape(-1)
            how = elements, (least, first, end), self._layout.pairs, level, sign, skipna
            scratch = np.zeros(BLOCK_SIZE), np.empty((2, BLOCK), np.uint64)
            _scatter((flat, flat.view(np.uint64)), table.shape, *sources, *how, *scratch)

        in_threads(add, self._shares(keys[0]), self._threads)

    def _shares(self, keys: np.ndarray) -> list[Share]:
        """No two of them add to one row of one table."""
        threads, tables, span = self._threads, len(self._tables), self._keys.span
        if tables < threads and _are_sorted(keys, threads):
            starts = [int(keys.searchsorted(keys[at])) for at, _ in ranges(len(keys), threads)]
            return [(0, some, (0, span)) for some in itertools.pairwise([*starts, len(keys)])]
        return [
            (own, elements, rows)
            for own, elements in enumerate(ranges(len(keys), tables))
            for rows in ranges(span, (threads + own) // tables)
        ]


def _are_sorted(keys: np.ndarray, threads: int) -> bool:
    def ascend(some: np.ndarray) -> bool:
        return bool((some[:-1] <= some[1:]).all())

    if not (keys.flags.c_contiguous and keys.dtype.isnative):  # A search would copy them.
        return False
    parts = [keys[at : at + SORTED_PART + 1] for at in range(0, len(keys), SORTED_PART)]
    return ascend(keys[:: len(keys) // 64 + 1]) and all(in_threads(ascend, parts, threads))


Source = tuple[int, int, int, int]  # a matrix's address, its two strides and its form

# A whole number that is added to 2**52 shows in its last bits, which is quicker than a conversion.
_SHIFT, _SHIFTED = 2.0**52, np.float64(2.0**52).view(np.uint64)


def _source(matrix: np.ndarray | None) -> Any:
    if matrix is None:
        return 0, 0, 0, 0
    return matrix.ctypes.data, *matrix.strides, form_of(matrix.dtype)


def _halves(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views that doubles can hold. An integer is the first, plus 2**32 times the second."""
    dtype = integers.dtype
    if dtype.itemsize < 8:
        return integers, np.broadcast_to(0.0, integers.shape)
    both = integers[..., None].view(f"{dtype.byteorder}u4")
    lower = int(dtype.isnative == (sys.byteorder == "big"))
    return both[..., lower], both[..., 1 - lower].view(f"{dtype.byteorder}{dtype.kind}4")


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


@borrowing
def _read_seconds(
    seconds: Source, output: int, start: int, length: int, skipna: bool, block: Any
) -> bool:
    """Adds to what `_read_values` has read. An element that is NaN and kept keeps its weight."""
    odd, last_kept = 0, _ADDED if skipna else _IS_NAN
    for k in range(0, length, LANES):
        here = seconds[0] + output * seconds[1] + (start + k) * seconds[2]
        lanes.prefetch(here + AHEAD * seconds[2])
        second = lanes.load(here, seconds[2], min(length - k, LANES) - 1, seconds[3])
        x, mark = lanes.read(block, k, BLOCK, (second, second))
        mark = choose((mark == _ADDED) & (second != second), _IS_NAN, mark)
        x, second = choose(mark == _ADDED, x, 0.0), choose(mark <= last_kept, second, 0.0)
        lanes.write(block, k, BLOCK, (x, mark, second))
        odd |= lanes.as_bits(mark != _ADDED)
    return odd != 0


@compiled
def _scatter(
    table: tuple[np.ndarray, np.ndarray],
    shape: tuple[int, int, int],
    keys: Source,
    values: Source,
    keep: Source,
    seconds: Source | None,
    elements: tuple[int, int],
    rows: tuple[int, int, int],
    sums: int,
    level: int,
    sign: Any,
    skipna: bool,
    block: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Add those of these elements whose keys have these rows. The table is flat, in two dtypes.

    `sign` turns an integer into its rank. Without `seconds`, Numba compiles nothing for them.
    """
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
            if seconds is not None:
                any_is_odd = _read_seconds(seconds, output, start, length, skipna, block)
                for k in range(0 if all_are else taken):
                    block[SECONDS + k] = block[chosen[k] + np.uint64(SECONDS)]
            for k in range(0 if all_are else taken):
                block[k], block[MARKS + k] = block[chosen[k]], block[chosen[k] + np.uint64(MARKS)]
            first = np.uint64(output * span * width) - _SHIFTED
            for k in range(taken):  # So short a loop has many rows on their way to the cache.
                words[first + places[k]] += ONE
            for k in range(taken if any_is_odd else 0):
                at, mark = first + places[k], block[MARKS + k]
                is_nan = (mark == _IS_NAN) & (not skipna)
                is_left_out = (mark != _ADDED) & (not is_nan)
                words[at] = words[at] - np.uint64(is_left_out) | np.uint64(MET | NAN * is_nan)
            for k in range(taken if width > 1 + 3 * sums else 0):
                if seconds is None:
                    rank = pairs.rank_of(block[k])
                else:
                    whole = (np.int64(block[SECONDS + k]) << 32) + np.int64(block[k])
                    rank = np.uint64(whole) ^ sign
                if block[MARKS + k] == _ADDED:
                    at = first + places[k] + np.uint64(width - 2)
                    words[at], words[at + ONE] = max(words[at], ~rank), max(words[at + ONE], rank)
            some = places[:taken]
            if seconds is not None:
                if level != _UNWEIGHTED:
                    rounds = add_products(numbers, first, some, block, sums, level, rounds)
                    continue
                if sums:
                    add_rests(numbers, first, some, block, sums)
            rounds = add_powers(numbers, first, some, block, sums, rounds)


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
                count, flags = count + (tally & MET - 1), flags | tally
                for k in range(sums):
                    head, error = two_sum(planes[1 + 2 * k, column], theirs[1 + 3 * k])
                    tail, first = two_sum(planes[2 + 2 * k, column], theirs[2 + 3 * k])
                    tail, second = two_sum(tail, error)
                    planes[1 + 2 * k, column], planes[2 + 2 * k, column] = head, tail
                    more = theirs[3 + 3 * k] + abs(first) + abs(second)
                    lost[min(k, len(lost) - 1), column] += more
                for k in range(1 + 2 * sums, len(planes)):
                    rank = np.uint64(words[own, output, row, k + sums])
                    ranks[k, column] = max(ranks[k, column], rank)
            planes[0, column], met[group] = -count if flags & NAN else count, flags != 0

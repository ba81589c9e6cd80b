"""Counting and weighing elements by bin, with a table for each thread."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.formats import FLOAT, TIME, UNSIGNED
from mgreduce.arithmetic.grid import DIGIT
from mgreduce.arithmetic.sums import HAS_MINUS_INFINITY, HAS_NAN, HAS_PLUS_INFINITY
from mgreduce.backends.bins import Bins, Grid, Line, as_vector, cells_of, output_boxes
from mgreduce.backends.cpu.backend import IN_PLACE_BYTES
from mgreduce.backends.cpu.rows import as_rows, is_ready, read_only
from mgreduce.backends.cpu.threads import in_threads, summed_in_threads
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.dtypes import NOT_A_TIME
from mgreduce.operators.histogram import Window
from mgreduce.operators.keys import element_format
from mgreduce.operators.partial import Shape

SCRATCH_BYTES = 256 << 20  # for the tables of all threads
COPIED_ELEMENTS = 1 << 17
BLOCK = 1024
MOST_CELLS = 1 << 16
CACHED_COUNTS = 1 << 17  # of the outputs that a thread takes together

# For the offsets that share `offset >> shift`, the first of `size` bins that hold them all.
Guide = tuple[np.ndarray, int, int]
# Of a box: adds to the counts or, if those are empty, writes each element's cell.
Locate = Callable[[Piece, np.ndarray, np.ndarray], None]

_NO_COUNTS, _NO_CODES = np.empty(0, np.int64), np.empty(0, np.uint32)
_FRACTION, _NOT_FINITE = (1 << 52) - 1, 2047


def count(piece: Piece, grid: Grid, totals: np.ndarray, threads: int) -> None:
    """Add to the counts of each output's cells."""
    locate, cells = _locator(grid, piece.data.size), cells_of(grid)
    totals, limit = totals.reshape(*piece.output_shape, cells), COPIED_ELEMENTS
    if piece.kept_axes:
        limit *= 4  # A box has more steps in Python.
    elif is_ready(piece, indexed=False) and len(grid) == 1:
        share = -(-piece.elements // threads)
        limit = max(limit, min(share, IN_PLACE_BYTES // piece.data.itemsize))
    boxes = list(output_boxes(piece, cells, limit, CACHED_COUNTS))
    outer, inner = (threads, 1) if len(boxes) >= threads else (1, threads)

    def add(box: Piece, table: np.ndarray) -> None:
        flat, shape = as_vector(box)
        if len(table) == len(grid) == 1:
            locate(flat, table[0], _NO_CODES)
        else:
            locate(flat, _NO_COUNTS, codes := np.empty(flat.shape, np.uint32))
            _tally(codes.reshape(shape), table)

    def count_outputs(box: Box) -> None:
        own = totals[tuple(box[axis] for axis in piece.kept_axes)]
        shape = own.size // cells, cells + 1
        for table in _tables(piece.cut(box), max(limit // shape[0], 1), shape, add, inner):
            own += table[:, :-1].reshape(own.shape)

    in_threads(count_outputs, boxes, outer)


def codes_of(vector: Piece, grid: Grid, outputs: int, run: int, threads: int) -> np.ndarray:
    """Each element's place among the cells of all outputs, or else the number of those.

    A `run` of elements belongs to each output in turn.
    """
    locate, codes = _locator(grid, vector.elements), np.empty(vector.shape, np.uint32)
    boxes = list(vector.boxes(vector.axes, COPIED_ELEMENTS))
    in_threads(lambda box: locate(vector.cut(box), _NO_COUNTS, codes[box]), boxes, threads)
    if outputs == 1:
        return codes
    cells, codes = cells_of(grid), codes.reshape(-1, outputs, run)
    starts = np.arange(outputs, dtype=np.uint32)[:, None] * cells
    return np.where(codes < cells, codes + starts, outputs * cells).reshape(-1)


def weigh(piece: Piece, grid: Grid, window: Window, rows: np.ndarray, threads: int) -> None:
    """Add the weights of one output to the rows, of shape (cells, parts, 1 + digits)."""
    locate, kind = _locator(grid, piece.elements), element_format(piece.weights.dtype)[0]

    def add(box: Piece, table: np.ndarray) -> None:
        box, slots = as_vector(box)[0], np.empty(box.elements, np.uint32)
        locate(box, _NO_COUNTS, slots)
        for part, weights in enumerate(_as_words(Piece.of(box.weights, box.axes))):
            _add_weights(slots, weights, kind, window.low, table, part)

    for table in _tables(piece, COPIED_ELEMENTS, (len(rows) + 1, *rows.shape[1:]), add, threads):
        rows[:, :, 0] |= table[:-1, :, 0]
        rows[:, :, 1:] += table[:-1, :, 1:]


def exponent_fields(piece: Piece, threads: int) -> tuple[int, int]:
    """The least and the greatest, as float64, among the parts that are finite and not zero."""

    def of_box(box: Box) -> list[tuple[int, int]]:
        return [_fields(words) for words in _as_words(as_vector(piece.cut(box))[0])]

    found = in_threads(of_box, list(piece.boxes(piece.axes, COPIED_ELEMENTS)), threads)
    return int(np.min(found, axis=(0, 1))[0]), int(np.max(found, axis=(0, 1))[1])


def _tables(
    piece: Piece, limit: int, shape: Shape, add: Callable[[Piece, np.ndarray], None], threads: int
) -> list[np.ndarray]:
    """Call `add` for each box of up to `limit` elements of each output, with its thread's table."""
    size = math.prod(shape)
    threads = min(threads, SCRATCH_BYTES // (8 * size), piece.data.size // size)
    boxes = list(map(piece.cut, piece.boxes(piece.axes, limit)))
    return summed_in_threads(add, boxes, shape, threads)


def _as_words(piece: Piece) -> list[np.ndarray]:
    """Each part's values widened to 64 bits, as int64, so that one loop serves every dtype."""
    parts = as_rows(piece, skipna=False, indexed=True).parts
    with np.errstate(invalid="ignore"):  # a signalling NaN
        wide = [part[0].astype(f"{part.dtype.kind}8", copy=False) for part in parts]
    return [read_only(each.view(np.int64)) for each in wide]


def _guide(ends: np.ndarray, cells: int) -> Guide:
    """Cut the keys into at most this many equal cells, to spare a search its first steps."""
    span = int(ends[-1])
    shift = min((span // cells).bit_length(), 8 * ends.itemsize - 1)
    firsts = ends.searchsorted(np.arange((span >> shift) + 1, dtype=ends.dtype) << shift)
    size = int(np.diff(firsts, append=len(ends) - 1).max()) + 1
    return np.minimum(firsts, len(ends) - size).astype(np.uint32), shift, size


def _locator(grid: Grid, elements: int) -> Locate:
    """For vectors. With two coordinates it only writes cells."""
    cells, first = cells_of(grid), _bin_locator(grid[0], grid[0].total, elements)
    if len(grid) == 1:
        return first
    second = _bin_locator(grid[1], cells, elements)

    def locate(box: Piece, _: np.ndarray, codes: np.ndarray) -> None:
        first(box, _NO_COUNTS, codes)
        second(Piece.of(box.labels, (0,)), _NO_COUNTS, columns := np.empty_like(codes))
        codes *= grid[1].total
        codes += columns
        codes.clip(0, cells, codes)

    return locate


def _bin_locator(bins: Bins, none: int, elements: int) -> Locate:
    """An element that has no bin gets `none`."""
    numbering = bins.first, none, bins.are_units
    ends, line = bins.ends(), bins.line or Line(0.0, 0.0)
    guide = _guide(ends, 1 if bins.line else min(1 + elements // 64, MOST_CELLS))
    base = bins.starts[:1].view(ends.dtype)[0]

    def locate(box: Piece, counts: np.ndarray, slots: np.ndarray) -> None:
        rows = as_rows(box._replace(weights=None), skipna=False, indexed=True)
        values, keep = rows.parts[0], rows.keep
        flip = ends.dtype.type(np.iinfo(ends.dtype).max >> 1 if values.dtype.kind == "f" else 0)
        elements = values[0], values[0].view(ends.dtype), keep[0]
        guides = (*line, 0.5 - bins.first), guide, numbering
        _locate(*elements, flip, base, ends, *guides, counts, slots)

    return locate


@inner
def _guess(values: np.ndarray, line: tuple[float, float, float], bins: int, found: Any) -> None:
    origin, scale, shift = line
    last = float(bins - 1)
    for j in range(len(values)):
        place: Any = (np.float64(values[j]) - origin) * scale + shift
        place = place if place > 0 else 0.0
        found[j] = np.int32(place if place < last else last)


@inner
def _search(offsets: np.ndarray, ends: np.ndarray, guide: Guide, found: Any) -> None:
    """Down to two bins. One halving at a time for the block, so that no load waits for another."""
    firsts, shift, size = guide
    for j in range(len(offsets)):
        found[j] = firsts[np.uint64(min(offsets[j], ends[-1])) >> np.uint64(shift)]
    while size > 2:
        half, before = np.uint32(size // 2), ends[size // 2 - 1 :]
        for j in range(len(offsets)):
            found[j] += half * np.uint32(offsets[j] > before[found[j]])
        size -= size // 2


@compiled
def _locate(
    values: np.ndarray,
    bits: np.ndarray,
    keep: np.ndarray,
    flip: Any,
    base: Any,
    ends: np.ndarray,
    line: tuple[float, float, float],
    guide: Guide,
    numbering: tuple[int, int, bool],
    counts: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Add to `counts` or, if that is empty, write `slots`."""
    same = type(base)  # Numba widens every step to 64 bits, which would halve the SIMD lanes
    space, guesses = np.empty(BLOCK, bits.dtype), np.empty(BLOCK, np.uint32)
    first, outside, span = np.uint32(numbering[0]), np.uint32(numbering[1]), ends[-1]
    for start in range(0, len(values), BLOCK):
        block, wanted = bits[start : start + BLOCK], keep[start : start + BLOCK]
        offsets = space[: len(block)]
        found = guesses if len(counts) else slots[start:]
        for j in range(len(block)):
            offsets[j] = same(block[j] ^ (flip if block[j] > flip else same(0))) - base
        if numbering[2]:
            for j in range(len(block)):
                found[j] = offsets[j] if offsets[j] <= span else outside
        else:
            if line[1]:
                _guess(values[start : start + BLOCK], line, len(ends), found)
            else:
                _search(offsets, ends, guide, found)
            for j in range(len(block)):
                slot = np.uint32(first + found[j] + np.uint32(offsets[j] > ends[found[j]]))
                found[j] = max(slot, np.uint32(outside * np.uint32(offsets[j] > span)))
        for j in range(len(wanted)):
            found[j] = found[j] if wanted[j] else outside
        for j in range(len(block) if len(counts) else 0):
            counts[found[j]] += 1


@compiled
def _tally(codes: np.ndarray, table: np.ndarray) -> None:
    """The codes have the shape that `as_vector` gives."""
    rows, outputs, length = codes.shape
    for row in range(rows if length == 1 else 0):
        for output in range(outputs):
            table[output, codes[row, output, 0]] += 1
    for output in range(outputs if length > 1 else 0):
        for j in range(length):
            table[output, codes[0, output, j]] += 1


@compiled
def _fields(words: np.ndarray) -> tuple[int, int]:
    least, greatest = _NOT_FINITE, 0
    for j in range(len(words)):
        field = words[j] >> 52 & _NOT_FINITE
        least = min(least, field if words[j] << 1 else _NOT_FINITE)
        greatest = max(greatest, field if field != _NOT_FINITE else 0)
    return least, greatest


@inner
def _split_floats(words: np.ndarray, low: int, room: int, split: Any) -> bool:
    """Returns whether any is not finite. Those add nothing."""
    firsts, lowers, uppers = split
    greatest = 0
    for j in range(len(words)):
        field, sign = words[j] >> 52 & _NOT_FINITE, words[j] >> 63
        size = (words[j] & _FRACTION | min(field, 1) << 52) * (field != _NOT_FINITE)
        amount, exponent = (size ^ sign) - sign, max(field, 1) - 1075
        firsts[j] = min(max((exponent >> 5) - low, 0), room)  # a zero may lie outside the window
        lowers[j], uppers[j] = amount << (exponent & 31), amount >> (32 - (exponent & 31))
        greatest = max(greatest, field)
    return greatest == _NOT_FINITE


@inner
def _split_whole(words: np.ndarray, kind: int, split: Any) -> bool:
    """Returns whether any is NaT."""
    firsts, lowers, uppers = split
    mask, missing = DIGIT if kind == UNSIGNED else -1, False
    for j in range(len(words)):
        skipped = (words[j] == NOT_A_TIME) & (kind == TIME)
        firsts[j], lowers[j], uppers[j] = 0, words[j], 0 if skipped else words[j] >> 32 & mask
        missing |= skipped
    return missing


@inner
def _flag(word: int, kind: int) -> int:
    if kind == TIME:
        return HAS_NAN if word == NOT_A_TIME else 0
    if word >> 52 & _NOT_FINITE != _NOT_FINITE:
        return 0
    return HAS_NAN if word & _FRACTION else HAS_MINUS_INFINITY if word < 0 else HAS_PLUS_INFINITY


@compiled
def _add_weights(
    slots: np.ndarray, words: np.ndarray, kind: int, low: int, table: np.ndarray, part: int
) -> None:
    """Weights are split a block at a time, which vectorises, into three digits from `first`."""
    _, parts, width = table.shape
    flat = table.reshape(-1)[part * width :]
    split = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.int64)
    firsts, lowers, uppers = split
    for start in range(0, len(slots), BLOCK):
        block, rows = words[start : start + BLOCK], slots[start : start + BLOCK]
        if kind == FLOAT:
            special = _split_floats(block, low, width - 4, split)
        else:
            special = _split_whole(block, kind, split)
        for j in range(len(block)):
            # Unsigned, to spare the test for negative indices.
            at, upper = np.uint64(rows[j] * (parts * width) + firsts[j]), uppers[j]
            flat[at + np.uint64(1)] += lowers[j]
            flat[at + np.uint64(2)] += upper & DIGIT
            flat[at + np.uint64(3)] += upper >> 32
        for j in range(len(block) if special else 0):
            table[rows[j], part, 0] |= _flag(block[j], kind)

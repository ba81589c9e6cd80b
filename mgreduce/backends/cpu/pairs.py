"""States of many outputs as exact pairs of doubles, with SIMD across the outputs.

The states are planes of float64, with a column for each output, and zeros are an empty state:

- how many elements it has kept, negated if one of those is NaN;
- a head and a tail for each of Σx, Σx² and, for float64, the rounding errors of those squares;
- the bits of the two ranks of `Extremes`, which leave out NaN.

With weights, which only `scatter.py` adds, the pairs are Σwx, Σw and Σwx², up to the request's
level. An exact state has no Σwx², and ends with a pair for the rounding errors of the products.

An output that a pair cannot hold exactly is left as it was, and reported to the caller.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from mgreduce.arithmetic.accumulator import deposit, new_accumulator, store
from mgreduce.arithmetic.compiled import borrowing, compiled, fma
from mgreduce.arithmetic.pair import absorbed
from mgreduce.arithmetic.sums import HAS_NAN, ExactSums
from mgreduce.backends.cpu import bands
from mgreduce.backends.cpu.matrices import Matrix, reading_order
from mgreduce.backends.cpu.rows import read_only
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.extremes import Extremes
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.operator import Operator, State
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request
from mgreduce.operators.specials import Specials
from mgreduce.operators.tally import Count
from mgreduce.operators.weighted import Weighted

TILE = bands.WIDTH  # outputs whose states are worked on together, in the first cache
_SIGN, _ONES = np.uint64(1 << 63), np.uint64(2**64 - 1)


class Layout(NamedTuple):
    """The planes that a request needs."""

    dtype: np.dtype  # float32 or float64, which holds every element of a table exactly
    pairs: int
    ranked: bool

    def zeros(self, outputs: int) -> np.ndarray:
        return np.zeros((1 + 2 * self.pairs + 2 * self.ranked, outputs))


def layout_of(request: Request) -> Layout | None:
    """For a table. None if pairs cannot hold the request's states."""
    element, layout = request.element, scattered_layout_of(request, exact=True)
    if layout is None or request.weight is not None:
        return None
    return None if element.kind in "biu" and (element.itemsize > 4 or layout.ranked) else layout


def scattered_layout_of(request: Request, exact: bool) -> Layout | None:
    """For `scatter.py`, which takes any real numbers. If `exact`, the planes become a state."""
    element, operator, kinds = request.element, request.operator, set(map(type, request.operators))
    if request.skipna:  # Pairs then hold no special value. Otherwise they only flag NaN.
        kinds.discard(Specials)
    if kind_of(element) not in "biuf" or not kinds <= {Count, Extremes, Sums, Moments, Weighted}:
        return None
    if isinstance(operator, Weighted):
        if kind_of(operator.weight) not in "biuf" or (exact and operator.level > 1):
            return None
        return Layout(np.dtype("f8"), operator.level + 1 + exact, False)
    double = element.itemsize >= (4 if element.kind in "biu" else 8)
    pairs = 2 + double if Moments in kinds else int(Sums in kinds)
    return Layout(np.dtype("f8" if double else "f4"), pairs, Extremes in kinds)


def of_matrix(matrix: Matrix, request: Request) -> tuple[Partial, np.ndarray]:
    """The partial of its columns, and those that are left empty in it."""
    layout, (height, width) = cast(Layout, layout_of(request)), matrix.values.shape
    planes, left = layout.zeros(width), np.zeros((1, width), bool)
    rows = reading_order(height) * matrix.pitch, np.array([[0, height, 0]])
    add_rows(planes, layout.pairs, matrix.flat, *rows, (0, width), request.skipna, left)
    return as_partial(planes, layout, request), np.flatnonzero(left)


def as_partial(planes: np.ndarray, layout: Layout, request: Request) -> Partial:
    states = tuple(state_of(planes, layout, operator) for operator in request.operators)
    return Partial(request.operators, states, planes.shape[1:], ())


def state_of(planes: np.ndarray, layout: Layout, operator: Operator) -> State:
    if isinstance(operator, Count):
        return (abs(planes[0]).astype(np.uint64)[:, None],)
    if isinstance(operator, Specials):
        return operator.empty(planes.shape[1])
    has_nan = planes[0] < 0
    if isinstance(operator, Weighted):
        special = np.outer(has_nan, np.array([HAS_NAN, 0, 0], np.uint8))
        return special, *map(_as_limbs, (planes[[1, 2, -2, -1]], planes[3:5]), operator.windows)
    if isinstance(operator, Sums):
        ends = 3, 1 + 2 * layout.pairs
        terms = (planes[start:end] for start, end in zip((1, 3), ends, strict=True))
        special = has_nan.astype(np.uint8) * np.uint8(HAS_NAN)
        return special[:, None], *map(_as_limbs, terms, operator.digits)
    ranks = np.stack(list(planes[-2:].view(np.uint64)), axis=1)
    ranks[has_nan] = _ONES
    return (ranks,)


def _as_limbs(terms: np.ndarray, digits: int) -> ExactSums:
    sums = ExactSums.zeros(terms.shape[1], digits)
    return sums.filled(
        _deposit(read_only(np.ascontiguousarray(terms).view(np.int64)), *sums.arrays)
    )


@compiled
def _deposit(terms: np.ndarray, rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    limbs = new_accumulator()
    for row in range(len(rows)):
        for k in range(len(terms)):
            bits = terms[k, row]
            field = bits >> 52 & 2047
            size = bits & (1 << 52) - 1 | min(field, 1) << 52
            if size:
                deposit(limbs, -size if bits < 0 else size, max(field, 1) - 1075)
        pool = store(limbs, rows, pool, row)
    return pool


@compiled
def add_rows(
    planes: np.ndarray,
    pairs: int,
    flat: np.ndarray,
    offsets: np.ndarray,
    groups: np.ndarray,
    columns: tuple[int, int],
    skip_nan: bool,
    left: np.ndarray,
) -> None:
    """Add these columns of a matrix, whose rows start at `offsets` in `flat`.

    Each of `groups` is its first offset's index, its number of rows, and its first output.
    `left` is (groups, all columns).
    """
    tile, terms = np.empty((len(planes), bands.PITCH)), np.empty((2, bands.PITCH))
    band = np.empty(bands.ROWS * bands.PITCH, flat.dtype)
    band[-1] = np.inf
    for group in range(len(groups)):
        first, height, output = groups[group, 0], groups[group, 1], groups[group, 2]
        for start in range(columns[0], columns[1], TILE):
            width = min(TILE, columns[1] - start)
            _load(tile, planes, output + start, width)
            for row in range(first, first + height, bands.HEIGHT):
                some = offsets[row : min(row + bands.HEIGHT, first + height)]
                starts = bands.starts_of(some, start)
                bands.survey(flat, starts, len(some), width, band)
                _add_band(tile, pairs, band, len(some), width, skip_nan, terms)
                if len(planes) > 1 + 2 * pairs:
                    bands.extremes(flat, starts, width, band)
                    _rank(band, tile[-2, :width], tile[-1, :width], terms)
            _commit(tile, pairs, planes, output + start, left[group, start : start + width])


@compiled
def add_states(
    planes: np.ndarray,
    pairs: int,
    source: np.ndarray,
    runs: np.ndarray,
    columns: tuple[int, int],
    left: np.ndarray,
) -> None:
    """Each of `runs` is its first output in `source` and in `planes`. `left` is (runs, length)."""
    tile = np.empty((len(planes), bands.PITCH))
    ranks, source_ranks = tile.view(np.uint64), source.view(np.uint64)
    for run in range(len(runs)):
        for start in range(columns[0], columns[1], TILE):
            width = min(TILE, columns[1] - start)
            first, output = runs[run, 0] + start, runs[run, 1] + start
            _load(tile, planes, output, width)
            counts, more = tile[0], source[0, first : first + width]
            for c in range(width):
                counts[c] = _tallied(counts[c], more[c])
            for k in range(2 * pairs):
                _absorb(tile, k // 2, source[1 + k, first : first + width])
            for k in range(1 + 2 * pairs, len(planes)):
                ours, theirs = ranks[k], source_ranks[k, first : first + width]
                for c in range(width):
                    ours[c] = max(ours[c], theirs[c])
            _commit(tile, pairs, planes, output, left[run, start : start + width])


@borrowing
def _tallied(a: float, b: float) -> float:
    return -(abs(a) + abs(b)) if (a < 0) | (b < 0) else a + b


@borrowing
def _add_band(
    tile: np.ndarray,
    pairs: int,
    band: np.ndarray,
    height: int,
    width: int,
    skip_nan: bool,
    terms: np.ndarray,
) -> None:
    counts, uppers, lowers = tile[0], terms[0, :width], terms[1, :width]
    for c in range(width):
        kept = np.float64(band[bands.at(bands.KEPT, c)])
        counts[c] = _tallied(counts[c], kept if skip_nan | (kept == height) else -height)

    double, by_rows = band.itemsize == 8, height == 1 or not bands.is_alike(band, width, pairs > 1)
    for pair in range(pairs):
        if by_rows:
            for row in range(height):
                _terms_of_row(band, row, pair, uppers)
                _absorb(tile, pair, uppers)
            continue
        if pair == 1:
            bands.sum_squares(band, uppers, lowers)
        elif not double:
            bands.sum_singles(band, uppers)
        elif pair == 0:
            bands.sum_doubles(band, uppers, lowers)
        else:
            bands.sum_errors(band, uppers, lowers)
        _absorb(tile, pair, uppers)
        if double or pair:
            _absorb(tile, pair, lowers)


@borrowing
def _terms_of_row(band: np.ndarray, row: int, pair: int, terms: np.ndarray) -> None:
    for c in range(len(terms)):
        x = np.float64(band[bands.at(row, c)])
        tiny = (abs(x) < bands.LEAST_SQUARED) & (x != 0)
        error = np.nan if tiny else fma(x, x, -(x * x))
        terms[c] = x if pair == 0 else x * x if pair == 1 else error


@borrowing
def _absorb(tile: np.ndarray, pair: int, terms: np.ndarray) -> None:
    heads, tails = tile[1 + 2 * pair], tile[2 + 2 * pair]
    for c in range(len(terms)):
        heads[c], tails[c] = absorbed((heads[c], tails[c]), terms[c])


@borrowing
def rank_of(x: float) -> Any:
    bits = np.float64(x).view(np.int64)
    return np.uint64(bits) ^ (np.uint64(bits >> 63) | _SIGN)


@borrowing
def _raised(rank: float, key: Any) -> Any:
    return np.uint64(max(np.float64(rank).view(np.uint64), key)).view(np.float64)


@borrowing
def _rank(band: np.ndarray, least: np.ndarray, greatest: np.ndarray, spare: np.ndarray) -> None:
    """A choice, or a maximum in place, would become a masked store, which is slow on some CPUs."""
    lows, highs = spare[0], spare[1]
    for c in range(len(least)):
        present = np.uint64(-np.float64(band[bands.at(bands.KEPT, c)]).view(np.int64) >> 63)
        lows[c] = _raised(least[c], ~rank_of(band[bands.at(bands.LEAST, c)]) & present)
        highs[c] = _raised(greatest[c], rank_of(band[bands.at(bands.GREATEST, c)]) & present)
    for c in range(len(least)):
        least[c], greatest[c] = lows[c], highs[c]


@borrowing
def _load(tile: np.ndarray, planes: np.ndarray, first: int, width: int) -> None:
    for k in range(len(planes)):
        target, source = tile[k], planes[k, first : first + width]
        for c in range(width):
            target[c] = source[c]


@borrowing
def _commit(tile: np.ndarray, pairs: int, planes: np.ndarray, first: int, left: np.ndarray) -> None:
    """Write back the outputs whose pairs are all exact, and mark the others."""
    for k in range(pairs):
        tails, spoiled = tile[2 + 2 * k], 0
        for c in range(left.size):
            spoiled += tails[c] != tails[c]
        for c in range(left.size if spoiled else 0):
            if tails[c] != tails[c]:
                left[c] = True
                for plane in range(len(planes)):
                    tile[plane, c] = planes[plane, first + c]
    for k in range(len(planes)):
        target, source = planes[k, first : first + left.size], tile[k]
        for c in range(left.size):
            target[c] = source[c]

"""Each bin's sum over its width and the total of its histogram's bins, rounded once."""

import functools
from collections.abc import Sequence

import numpy as np

from mgreduce.arithmetic import big
from mgreduce.arithmetic.accumulator import add_stored, new_accumulator, store
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import borrowing, compiled
from mgreduce.arithmetic.formats import Format, format_of
from mgreduce.arithmetic.grid import SUM_DIGITS
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.arithmetic.sums import ExactSums, Stored
from mgreduce.operators.operator import State

# What a sum is, by its flags: NaN is 1, +inf is 2 and -inf is 4.
_NOT_FINITE = np.array([0, np.nan, np.inf, np.nan, -np.inf, np.nan, np.nan, np.nan])


def densities(state: State, edges: Sequence[np.ndarray]) -> np.ndarray:
    """From a state of `Sums` for the cells of each output, and the edges of each coordinate.

    The result is flat, and float64, or complex128 if the state has two parts.
    """
    special, real, *imaginary = state
    widths = functools.reduce(np.multiply.outer, map(rough_widths, edges)).ravel()
    (count, parts), dtype = special.shape, np.dtype("c16" if imaginary else "f8")
    if not count:
        return np.empty(0, dtype)
    outputs = count // len(widths)
    sums = real, (imaginary[0] if imaginary else real)
    totals = tuple(_totals(each, outputs).arrays for each in sums[:parts])
    exact = tuple(each.arrays for each in sums), (totals[0], totals[-1])
    sides = tuple(map(as_two_floats, (*edges, np.empty(0))[:2]))
    bits, signs = np.zeros((count, parts), np.uint64), np.zeros((count + outputs, parts))
    _divide(format_of(dtype), *exact, sides, bits, signs)

    # Where a term is not finite or a divisor is zero, only signs matter, and the rules are NumPy's.
    flags = np.vstack([special, np.bitwise_or.reduce(special.reshape(outputs, -1, parts), axis=1)])
    terms = (signs + _NOT_FINITE[flags]).view(dtype)
    rough = (terms[:count].reshape(outputs, -1) / widths / terms[count:]).ravel()
    regular = np.isfinite(rough) & (rough != 0)
    values = np.where(regular, bits.view(dtype)[:, 0], rough + 0.0)
    flat = values.view(np.float64)
    flat[np.isnan(flat)] = np.nan
    return values


def _totals(sums: ExactSums, outputs: int) -> ExactSums:
    totals = ExactSums.zeros(outputs, SUM_DIGITS)
    return totals.filled(_add_runs(*sums.arrays, totals.rows, totals.pool))


def as_two_floats(edges: np.ndarray) -> np.ndarray:
    """Pairs that add up to the edges, with zeros for infinities."""
    pairs = np.zeros((len(edges), 2))
    if edges.dtype.kind in "iumM":
        whole = edges.astype("u8" if edges.dtype.kind == "u" else "i8")
        pairs[:, 0], pairs[:, 1] = whole >> 32 << 32, whole & 0xFFFFFFFF
    else:
        pairs[:, 0] = np.where(np.isfinite(edges), edges, 0)
    return pairs


def rough_widths(edges: np.ndarray) -> np.ndarray:
    """1 for any width that is positive and finite."""
    infinite = np.isinf(edges[1:]) | np.isinf(edges[:-1])
    apart = edges[1:] > edges[:-1]
    return np.where(infinite, np.where(apart, np.inf, np.nan), apart)


@compiled
def _add_runs(
    source: np.ndarray, source_pool: np.ndarray, rows: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    limbs, cells = new_accumulator(), len(source) // len(rows)
    for output in range(len(rows)):
        for row in range(output * cells, (output + 1) * cells):
            add_stored(limbs, source, source_pool, row)
        pool = store(limbs, rows, pool, output)
    return pool


@borrowing
def _edge(arena: np.ndarray, edges: np.ndarray, at: int) -> Big:
    upper = big.from_float(arena, edges[at, 0])
    return big.add(arena, upper, big.from_float(arena, edges[at, 1])) if edges[at, 1] else upper


@borrowing
def _width(arena: np.ndarray, edges: np.ndarray, at: int) -> Big:
    return big.add(arena, _edge(arena, edges, at + 1), big.negated(_edge(arena, edges, at)))


@borrowing
def _dot(arena: np.ndarray, a: Big, b: Big, c: Big, d: Big) -> Big:
    """a c + b d"""
    return big.add(arena, big.multiply(arena, a, c), big.multiply(arena, b, d))


@compiled
def _divide(
    form: Format,
    sums: tuple[Stored, Stored],
    totals: tuple[Stored, Stored],
    edges: tuple[np.ndarray, np.ndarray],
    bits: np.ndarray,
    signs: np.ndarray,
) -> None:
    """(a + bi) / (c + di) is (a + bi)(c - di) / (c² + d²). The totals' signs follow the sums'."""
    arena, parts, columns = big.new_arena(), bits.shape[1], max(len(edges[1]) - 1, 1)
    cells, empty = (len(edges[0]) - 1) * columns, arena[0]
    for output in range(len(bits) // cells):
        arena[0] = empty
        c = big.from_stored(arena, totals[0][0], totals[0][1], output)
        d = big.from_stored(arena, totals[1][0], totals[1][1], output)
        signs[len(bits) + output, parts - 1], signs[len(bits) + output, 0] = d[3], c[3]
        norm = _dot(arena, c, d, c, d) if parts == 2 else big.negated(c) if c[3] < 0 else c
        start = arena[0]
        for cell in range(cells):
            arena[0], row = start, output * cells + cell
            a = big.from_stored(arena, sums[0][0], sums[0][1], row)
            b = big.from_stored(arena, sums[1][0], sums[1][1], row)
            signs[row, parts - 1], signs[row, 0] = b[3], a[3]
            if not (a[3] or b[3]):
                continue
            bottom = big.multiply(arena, norm, _width(arena, edges[0], cell // columns))
            if len(edges[1]):
                bottom = big.multiply(arena, bottom, _width(arena, edges[1], cell % columns))
            for part in range(parts if bottom[3] > 0 else 0):
                if parts == 1:
                    top = big.negated(a) if c[3] < 0 else a
                else:
                    top = _dot(arena, b, big.negated(a), c, d) if part else _dot(arena, a, b, c, d)
                bits[row, part] = round_ratio(form, arena, top, bottom, np.bool_(False))[0]

"""Each bin's sum over its width and the total of all bins, rounded once."""

import numpy as np

from mgreduce.exact import big
from mgreduce.exact.accumulator import add_stored, new_accumulator, store
from mgreduce.exact.big import Big
from mgreduce.exact.compiled import compiled, inner
from mgreduce.exact.formats import Format, format_of
from mgreduce.exact.grid import SUM_DIGITS
from mgreduce.exact.rounding import round_ratio
from mgreduce.exact.sums import ExactSums, Stored
from mgreduce.operators.operator import State

# What a sum is, by its flags: NaN is 1, +inf is 2 and -inf is 4.
_NOT_FINITE = np.array([0, np.nan, np.inf, np.nan, -np.inf, np.nan, np.nan, np.nan])


def densities(state: State, edges: np.ndarray) -> np.ndarray:
    """From a state of `Sums`. The result is float64, or complex128 if it has two parts."""
    special, real, *imaginary = state
    count, parts = special.shape
    dtype = np.dtype("c16" if imaginary else "f8")
    sums = real, (imaginary[0] if imaginary else ExactSums.zeros(count, SUM_DIGITS))
    bits, signs = np.zeros((count, parts), np.uint64), np.zeros((count + 1, parts))
    exact = tuple(each.arrays for each in sums), tuple(_total(each).arrays for each in sums)
    _divide(format_of(dtype), *exact, _as_two_floats(edges), bits, signs)

    # Where a term is not finite or a divisor is zero, only signs matter, and the rules are NumPy's.
    flags = np.vstack([special, np.bitwise_or.reduce(special, axis=0)])
    terms = (signs + _NOT_FINITE[flags]).view(dtype)[:, 0]
    rough = terms[:-1] / _rough_widths(edges) / terms[-1]
    regular = np.isfinite(rough) & (rough != 0)
    values = np.where(regular, bits.view(dtype)[:, 0], rough + 0.0)
    flat = values.view(np.float64)
    flat[np.isnan(flat)] = np.nan
    return values


def _total(sums: ExactSums) -> ExactSums:
    total = ExactSums.zeros(1, SUM_DIGITS)
    return total.filled(_add_all(*sums.arrays, total.rows, total.pool))


def _as_two_floats(edges: np.ndarray) -> np.ndarray:
    """Pairs that add up to the edges, with zeros for infinities."""
    pairs = np.zeros((len(edges), 2))
    if edges.dtype.kind in "iumM":
        whole = edges.astype("u8" if edges.dtype.kind == "u" else "i8")
        pairs[:, 0], pairs[:, 1] = whole >> 32 << 32, whole & 0xFFFFFFFF
    else:
        pairs[:, 0] = np.where(np.isfinite(edges), edges, 0)
    return pairs


def _rough_widths(edges: np.ndarray) -> np.ndarray:
    """1 for any width that is positive and finite."""
    infinite = np.isinf(edges[1:]) | np.isinf(edges[:-1])
    apart = edges[1:] > edges[:-1]
    return np.where(infinite, np.where(apart, np.inf, np.nan), apart)


@compiled
def _add_all(
    source: np.ndarray, source_pool: np.ndarray, rows: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    limbs = new_accumulator()
    for row in range(len(source)):
        add_stored(limbs, source, source_pool, row)
    return store(limbs, rows, pool, np.int64(0))


@inner
def _edge(arena: np.ndarray, edges: np.ndarray, at: int) -> Big:
    return big.add(arena, big.from_float(arena, edges[at, 0]), big.from_float(arena, edges[at, 1]))


@inner
def _dot(arena: np.ndarray, a: Big, b: Big, c: Big, d: Big) -> Big:
    """a c + b d"""
    return big.add(arena, big.multiply(arena, a, c), big.multiply(arena, b, d))


@compiled
def _divide(
    form: Format,
    sums: tuple[Stored, Stored],
    totals: tuple[Stored, Stored],
    edges: np.ndarray,
    bits: np.ndarray,
    signs: np.ndarray,
) -> None:
    """(a + bi) / (c + di) is (a + bi)(c - di) / (c² + d²). The last row of signs is the total's."""
    arena, parts = big.new_arena(), bits.shape[1]
    c = big.from_stored(arena, totals[0][0], totals[0][1], np.int64(0))
    d = big.from_stored(arena, totals[1][0], totals[1][1], np.int64(0))
    signs[-1, parts - 1], signs[-1, 0] = d[3], c[3]
    norm = _dot(arena, c, d, c, d)
    start = arena[0]
    for row in range(len(bits)):
        arena[0] = start
        a = big.from_stored(arena, sums[0][0], sums[0][1], row)
        b = big.from_stored(arena, sums[1][0], sums[1][1], row)
        signs[row, parts - 1], signs[row, 0] = b[3], a[3]
        width = big.add(arena, _edge(arena, edges, row + 1), big.negated(_edge(arena, edges, row)))
        bottom = big.multiply(arena, norm, width)
        for part in range(parts if bottom[3] > 0 else 0):
            top = _dot(arena, b, big.negated(a), c, d) if part else _dot(arena, a, b, c, d)
            bits[row, part] = round_ratio(form, arena, top, bottom, np.bool_(False))[0]

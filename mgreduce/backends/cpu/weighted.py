"""Each row's exact sums of products.

A product of ordinary float64 is its rounded value plus an error, and these terms are added as any
floats are. Other factors could overflow or underflow, so their exponents are taken out first.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from mgreduce.arithmetic.compiled import compiled, fma
from mgreduce.arithmetic.grid import NEAR, ORDINARY, ORIGIN
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.backends.cpu.moments import row_sums
from mgreduce.backends.cpu.rows import Rows, read_only
from mgreduce.operators.operator import State
from mgreduce.operators.weighted import OF_WEIGHTS, Weighted

# Exponents taken at a time. A multiple of a limb's 32 bits, and a divisor of NEAR.
BAND = 512


def weighted(declared: Weighted, rows: Rows) -> State:
    count, digits = len(rows.keep), declared.windows
    special = np.zeros((count, 3), np.uint8)
    found: list[list[ExactSums]] = [[] for _ in digits]
    values, weights = (
        [np.where(rows.keep, part, 0) for part in parts] if rows.keep.size else parts
        for parts in (rows.parts, rows.weights)
    )
    if declared.level:
        special[:, OF_WEIGHTS], total = row_sums(weights[0], digits[declared.components])
        found[declared.components].append(total)

    for (v, x), (u, w) in itertools.product(enumerate(values), enumerate(weights)):
        component, x = v ^ u, -x if v & u else x
        if x.dtype == w.dtype == np.float32 and declared.level < 2:
            with np.errstate(invalid="ignore"):
                flags, total = row_sums(np.multiply(x, w, dtype=np.float64), digits[0])
            special[:, component] |= flags
            found[component].append(total)
            continue
        of_x, of_w = _pieces(x), _pieces(w)
        ordinary = _is_ordinary(of_x[0]) and _is_ordinary(of_w[0])
        if not ordinary:
            flags, of_x, of_w = _without_special(of_x, of_w)
            special[:, component] |= flags
            ordinary = _is_ordinary(of_x[0]) and _is_ordinary(of_w[0])
        for factors in itertools.product(of_x, of_w):
            for scale, terms in _products(factors, ordinary):
                found[component].append(row_sums(terms, digits[0])[1].shifted(scale // 32))
        for cube in itertools.product(of_x, of_w, of_x) if declared.level == 2 else ():
            for scale, terms in _products(cube, ordinary):
                far = (scale >= NEAR) - (scale < -NEAR)
                at = {0: 2, -1: 3, 1: 4}[far]  # the near, the tiny or the vast sum
                found[at].append(row_sums(terms, digits[at])[1].shifted(scale // 32 - far * ORIGIN))

    totals = (
        functools.reduce(operator.add, sums) if sums else ExactSums.zeros(count, width)
        for sums, width in zip(found, digits, strict=True)
    )
    return (special, *totals)


def _pieces(x: np.ndarray) -> list[np.ndarray]:
    """float64 that add up to x. The first has its sign, and is zero only where it is."""
    if x.dtype.kind == "f" or max(-int(x.min()), int(x.max())) < 2**53:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return [read_only(x.astype(np.float64, copy=False))]
    rest = np.where((x > -(2**53)) & (x < 2**53), 0, x & 2047)
    return [read_only(piece.astype(np.float64)) for piece in (x - rest, rest)]


def _without_special(
    of_x: list[np.ndarray], of_w: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """The flags of products with a factor that is not finite, and zeros in their place."""
    finite = np.isfinite(of_x[0]) & np.isfinite(of_w[0])
    with np.errstate(all="ignore"):
        flags, _ = row_sums(np.where(finite, 0, of_x[0] * of_w[0]), 4)
    of_x, of_w = ([read_only(np.where(finite, p, 0)) for p in pieces] for pieces in (of_x, of_w))
    return flags, of_x, of_w


def _products(factors: Sequence[np.ndarray], ordinary: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Rows of terms, which times 2**scale add up to the rows' sums of products."""
    if ordinary:
        yield 0, _terms(factors)
        return
    fractions, exponents = zip(*map(np.frexp, factors), strict=True)
    bands, within = np.divmod(sum(exponents), BAND)
    first, *others = np.ldexp(fractions[0], within), *map(read_only, fractions[1:])
    for band in np.unique(bands).tolist():
        yield band * BAND, _terms([read_only(np.where(bands == band, first, 0)), *others])


def _terms(factors: Sequence[np.ndarray]) -> np.ndarray:
    terms = factors[0][:, None]
    for factor in factors[1:]:
        terms = read_only(_times(np.ascontiguousarray(terms), factor))
    return terms.reshape(len(terms), -1)


@compiled
def _times(terms: np.ndarray, factor: np.ndarray) -> np.ndarray:
    count, kinds, size = terms.shape
    products = np.empty((count, 2 * kinds, size))
    for row in range(count):
        for kind in range(kinds):
            a, b = terms[row, kind], factor[row]
            rounded, errors = products[row, 2 * kind], products[row, 2 * kind + 1]
            for i in range(size):
                rounded[i] = a[i] * b[i]
                errors[i] = fma(a[i], b[i], -(a[i] * b[i]))
    return products


@compiled
def _is_ordinary(x: np.ndarray) -> bool:
    flat, unusual = x.reshape(-1), 0
    for i in range(flat.size):
        size = abs(flat[i])
        unusual += not ((size < 2.0**ORDINARY) & ((size >= 2.0**-ORDINARY) | (size == 0)))
    return unusual == 0

"""Sum a band of a matrix's rows down its columns, exactly, with SIMD across the columns.

Adding to a pair is dear, so each column of a band is first made into one or two terms, by cheap
steps that cannot round while its magnitudes are alike. docs/exactness.md has the proof.

`survey` copies the band to a flat array of the matrix's dtype, with zeros for NaN. Its rows are a
constant distance apart, and it holds nothing wider, or the compiler would use fewer SIMD lanes.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import borrowing, fma, inner

HEIGHT, WIDTH = 8, 512
PITCH = WIDTH + 16  # keeps the rows out of each other's cache sets
KEPT, GREATEST, LEAST, ROWS = range(HEIGHT, HEIGHT + 4)  # the copy's rows after the elements

LEAST_SQUARED = 2.0**-480  # The rounding error of a lesser square may underflow.
_OFFSET = 4.0 * HEIGHT  # times the greatest term

Starts = tuple[Any, ...]  # of a band's rows in the matrix; a short band repeats its last


@borrowing
def starts_of(offsets: np.ndarray, column: int) -> Starts:
    o, last = offsets, len(offsets) - 1
    first = o[0], o[min(1, last)], o[min(2, last)], o[min(3, last)]
    return (*first, o[min(4, last)], o[min(5, last)], o[min(6, last)], o[min(7, last)], column)


@borrowing
def _element(flat: np.ndarray, starts: Starts, row: int, c: int) -> Any:
    return flat[np.uint64(starts[row] + starts[HEIGHT] + c)]  # unsigned: no test for negatives


@inner
def at(row: int, c: int) -> Any:
    return np.uint64(row * PITCH + c)


@borrowing
def survey(flat: np.ndarray, starts: Starts, height: int, width: int, band: np.ndarray) -> None:
    """Copy the band. For each column, count the numbers and bound the nonzero magnitudes."""
    same, top = flat.dtype.type, band[-1]
    zero = same(0)
    blanks = _blanks(height, zero, same(np.nan))
    for c in range(width):
        kept, high, low = zero, zero, top
        for row in range(HEIGHT):
            x = _element(flat, starts, row, c) + blanks[row]
            kept += same(1) if x == x else zero
            band[at(row, c)] = x if x == x else zero
            size = abs(x)
            high = size if size > high else high
            size = top if size == 0 else size
            low = size if size < low else low
        band[at(KEPT, c)], band[at(GREATEST, c)], band[at(LEAST, c)] = kept, high, low


@inner
def _blanks(height: int, zero: Any, nan: Any) -> Any:
    return (
        zero,
        zero if height > 1 else nan,
        zero if height > 2 else nan,
        zero if height > 3 else nan,
        zero if height > 4 else nan,
        zero if height > 5 else nan,
        zero if height > 6 else nan,
        zero if height > 7 else nan,
    )


@borrowing
def is_alike(band: np.ndarray, width: int, squared: bool) -> bool:
    """Whether the functions below are exact for every column."""
    same, double = band.dtype.type, band.itemsize == 8
    ratio = same(2.0**22 if squared else 2.0**44 if double else 2.0**26)
    floor, alike = same(LEAST_SQUARED if squared and double else 0), True
    for c in range(width):
        low = band[at(LEAST, c)]
        alike &= (band[at(GREATEST, c)] <= low * ratio) & (low >= floor)
    return alike


@borrowing
def sum_singles(band: np.ndarray, sums: np.ndarray) -> None:
    for c in range(len(sums)):
        total = np.float64(band[at(0, c)])
        for row in range(1, HEIGHT):
            total += band[at(row, c)]
        sums[c] = total


@inner
def _split(upper: float, lower: float, term: float) -> tuple[float, float]:
    total = upper + term
    return total, lower + (term - (total - upper))


@borrowing
def sum_doubles(band: np.ndarray, uppers: np.ndarray, lowers: np.ndarray) -> None:
    for c in range(len(uppers)):
        offset = band[at(GREATEST, c)] * _OFFSET
        upper, lower = offset, -0.0
        for row in range(HEIGHT):
            upper, lower = _split(upper, lower, band[at(row, c)])
        uppers[c], lowers[c] = upper - offset, lower


@borrowing
def sum_squares(band: np.ndarray, uppers: np.ndarray, lowers: np.ndarray) -> None:
    for c in range(len(uppers)):
        offset = np.float64(band[at(GREATEST, c)]) ** 2 * _OFFSET
        upper, lower = offset, -0.0
        for row in range(HEIGHT):
            x = np.float64(band[at(row, c)])
            upper, lower = _split(upper, lower, x * x)
        uppers[c], lowers[c] = upper - offset, lower


@borrowing
def sum_errors(band: np.ndarray, uppers: np.ndarray, lowers: np.ndarray) -> None:
    """The rounding errors of the squares."""
    for c in range(len(uppers)):
        offset = band[at(GREATEST, c)] ** 2 * (_OFFSET * 2.0**-53)
        upper, lower = offset, -0.0
        for row in range(HEIGHT):
            x = band[at(row, c)]
            upper, lower = _split(upper, lower, fma(x, x, -(x * x)))
        uppers[c], lowers[c] = upper - offset, lower


@borrowing
def extremes(flat: np.ndarray, starts: Starts, width: int, band: np.ndarray) -> None:
    """In place of the magnitudes, with -0.0 below 0.0. The least is the greater if all are NaN."""
    same = flat.dtype.type
    for c in range(width):
        low, high, low_sign, high_sign = same(np.inf), same(-np.inf), same(1), same(-1)
        for row in range(HEIGHT):
            x = _element(flat, starts, row, c)
            low, high = x if x < low else low, x if x > high else high
            sign = np.copysign(same(1), x) if x == x else x
            low_sign = sign if sign < low_sign else low_sign
            high_sign = sign if sign > high_sign else high_sign
        band[at(LEAST, c)] = np.copysign(low, low_sign)
        band[at(GREATEST, c)] = np.copysign(high, high_sign)

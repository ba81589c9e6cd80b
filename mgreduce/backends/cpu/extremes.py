"""Finding each row's first least and first greatest element."""

import functools
from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.backends.cpu.rows import Rows
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.extremes import Extremes
from mgreduce.operators.operator import State

BLOCK = 2048

# How bits become integers in the values' order, and which of those are not missing. See order_of.
Ordering = tuple[Any, Any, Any, Any, Any]


def extremes(operator: Extremes, rows: Rows) -> State:
    first = rows.parts[0]
    places = np.full((len(first), 2), -1)
    if len(rows.parts) == 2:
        _find_complex(*rows.parts, rows.keep, operator.indexed, places)
    else:
        ordering = ordering_of(first.dtype, kind_of(operator.element) == "m", operator.ties_zeros)
        _find(first.view(ordering[0].dtype), rows.keep, rows.skip_nan, ordering, places)
    outputs = np.arange(len(first))[:, None]
    values = np.empty((len(first), 2, len(rows.parts)), first.dtype)
    for at, part in enumerate(rows.parts):
        values[..., at] = part[outputs, places]
    return operator.from_elements(values, places)


@functools.cache
def ordering_of(dtype: np.dtype, is_time: bool, ties_zeros: bool) -> Ordering:
    signed = np.dtype(f"i{dtype.itemsize}").type
    least, most = int(np.iinfo(signed).min), int(np.iinfo(signed).max)
    if dtype.kind == "f":
        infinity = int(np.array(np.inf, dtype).view(signed))
        fields = (most, -int(ties_zeros), 0, -infinity - 1 + ties_zeros, infinity)
    else:
        fields = (0, 0, least if dtype.kind == "u" else 0, least + is_time, most)
    return tuple(signed(field) for field in fields)  # type: ignore[return-value]


@inner
def order_of(bits: Any, ordering: Ordering) -> Any:
    """Invert a negative float's magnitude, tie -0.0 with 0.0, and shift an unsigned integer."""
    same = type(bits)  # Numba widens every step to 64 bits, which would halve the SIMD lanes
    sign = same(-1) if bits < 0 else same(0)
    return same(same(bits ^ (sign & ordering[0]) ^ ordering[2]) - same(sign & ordering[1]))


@inner
def _span(block: np.ndarray, wanted: np.ndarray, skip: bool, ordering: Ordering) -> tuple[Any, Any]:
    """The least and greatest order; the least is the greater if there is no element."""
    floor, ceiling = ordering[3], ordering[4]
    top = type(floor)(np.iinfo(block.dtype).max)
    bottom = type(floor)(np.iinfo(block.dtype).min)
    low, high = top, bottom
    if wanted.size or skip:
        for i in range(block.size):
            order = order_of(block[i], ordering)
            counts = ((floor <= order) & (order <= ceiling)) | (not skip)
            counts &= wanted.size == 0 or wanted[i]
            low, high = min(low, order if counts else top), max(high, order if counts else bottom)
    else:
        for i in range(block.size):
            order = order_of(block[i], ordering)
            low, high = min(low, order), max(high, order)
    return low, high


@inner
def _first(
    x: np.ndarray,
    wanted: np.ndarray,
    start: int,
    ordering: Ordering,
    low: Any,
    high: Any,
    inside: bool,
) -> int:
    """The first kept element from `start` on whose order is in, or else out of, a range."""
    for i in range(start, x.size):
        if (low <= order_of(x[i], ordering) <= high) == inside and (wanted.size == 0 or wanted[i]):
            return i
    return -1


@compiled
def _find(
    bits: np.ndarray, keep: np.ndarray, skip: bool, ordering: Ordering, places: np.ndarray
) -> None:
    """Only the block that holds an extreme is searched for its place."""
    floor, ceiling = ordering[3], ordering[4]
    for row in range(len(bits)):
        x, wanted = bits[row], keep[row]
        least, greatest, least_block, greatest_block, missing = floor, floor, -1, -1, -1
        for start in range(0, x.size, BLOCK):
            low, high = _span(
                x[start : start + BLOCK], wanted[start : start + BLOCK], skip, ordering
            )
            if low > high:
                continue
            if low < floor or high > ceiling:
                missing = _first(x, wanted, start, ordering, floor, ceiling, np.bool_(False))
                break
            if least_block < 0 or low < least:
                least, least_block = low, start
            if greatest_block < 0 or high > greatest:
                greatest, greatest_block = high, start
        if missing >= 0:
            places[row, 0] = places[row, 1] = missing
        elif least_block >= 0:
            found = np.bool_(True)
            places[row, 0] = _first(x, wanted, least_block, ordering, least, least, found)
            places[row, 1] = _first(x, wanted, greatest_block, ordering, greatest, greatest, found)


@compiled
def _find_complex(
    real: np.ndarray, imaginary: np.ndarray, keep: np.ndarray, indexed: bool, places: np.ndarray
) -> None:
    for row in range(len(real)):
        least = greatest = (0.0, 0.0, 0.0)
        for i in range(real.shape[1]):
            if keep.shape[1] and not keep[row, i]:
                continue
            x, y = np.float64(real[row, i]), np.float64(imaginary[row, i])
            if x != x or y != y:
                places[row, 0] = places[row, 1] = i
                break
            rank = (x, y, 0.0 if indexed else np.copysign(2.0, x) + np.copysign(1.0, y))
            if places[row, 0] < 0 or rank < least:
                least, places[row, 0] = rank, i  # type: ignore[assignment]
            if places[row, 1] < 0 or rank > greatest:
                greatest, places[row, 1] = rank, i  # type: ignore[assignment]

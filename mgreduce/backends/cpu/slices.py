"""A matrix on the host into its Gram matrix, by slices whose products are exact in doubles.

docs/matrices.md derives the bound. A row here is a variable, or one of two parts of its integers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import lanes
from mgreduce.arithmetic.accumulator import deposit_untracked
from mgreduce.arithmetic.compiled import bit_length, bits_of, borrowing, compiled, fma, inlined
from mgreduce.arithmetic.grid import ORIGIN
from mgreduce.arithmetic.lanes import LANES, choose, read, repeated, write
from mgreduce.arithmetic.pair import power_of_two
from mgreduce.arithmetic.sums import HAS_NAN, HAS_PLUS_INFINITY
from mgreduce.backends.ahead import check_wanted
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.threads import in_threads, repaid
from mgreduce.backends.gram import Gram
from mgreduce.backends.piece import new_bytes
from mgreduce.operators.gram import ENTRY_BYTES, LENGTH, LOW, Ranges, stretch

# A slice has whole numbers up to 2**SLICE_BITS, so a block's sum of products is at most 2**53.
BLOCK, SLICE_BITS = 512, 22
MOST_SLICES = 10  # of a row in a block. Beyond that its elements are quicker one by one.
PITCH = BLOCK + LANES  # so that rows do not compete for the same sets of the cache
PANEL = 48  # slices that stay in the L2 cache while the others pass by

BOX_ELEMENTS = 1 << 18
SCRATCH_BYTES = 512 << 20  # of all threads, or as much as the data if that is more
ROW_BYTES = 4 * 8 * PITCH  # of a thread's scratch, for ordinary float64

_ROUNDER = 1.5 * 2.0**52
_FLOAT = np.dtype(np.float64)


class _Scratch(NamedTuple):
    """The last row is the constant's."""

    owners: np.ndarray  # each row's variable
    is_wide: np.ndarray  # whether it needs too many slices in this block
    values: np.ndarray  # of each row, and after those what the slices so far have left of one
    slices: np.ndarray
    labels: np.ndarray  # each slice's variable, and the exponent of its unit
    sums: np.ndarray  # a few lanes
    exponents: np.ndarray  # of each row's elements, where any row is wide

    @classmethod
    def of(cls, owners: np.ndarray) -> "_Scratch":
        """Pages that are never written take no memory."""
        rows, most = len(owners), len(owners) * MOST_SLICES + 4
        values, slices = (new_bytes(8 * PITCH * count).view(_FLOAT) for count in (rows + 1, most))
        labels, exponents = np.empty((most, 2), np.int64), np.empty(PITCH * rows, np.int64)
        return cls(
            owners, np.empty(rows, bool), values, slices, labels, np.empty(6 * LANES), exponents
        )


def grams_of(data: Any, kinds: str, threads: int) -> list[Gram]:
    """Of variables by observations: one for each thread that took part."""
    variables, count = data.shape
    length = max(BOX_ELEMENTS // (variables * BLOCK), 1) * BLOCK
    starts = range(0, count, length)
    room = max(SCRATCH_BYTES, data.nbytes) // (variables * (ENTRY_BYTES * variables + ROW_BYTES))
    threads = min(repaid(threads, data.size * variables), len(starts), max(room, 1))
    parts = [1 if kind == "f" else 2 for kind in kinds or "f" * variables]
    owners = np.repeat(np.arange(variables + 1), [*parts, 1])
    idle = [(Gram(Ranges.empty(variables), None), _Scratch.of(owners)) for _ in range(threads)]

    def add(start: int) -> None:
        check_wanted()
        own, box = idle.pop(), to_host(data[:, start : start + length])
        _add(_as_floats(box, kinds) if kinds else box, *own)
        idle.append(own)

    in_threads(add, starts, threads)
    return [gram for gram, _ in idle]


def _as_floats(box: np.ndarray, kinds: str) -> np.ndarray:
    """An integer is two rows. The second is zero, and costs nothing, if a double holds it."""
    words, rows = box.astype(box.dtype.newbyteorder("="), order="C", copy=False), []
    for kind, row in zip(kinds, words, strict=True):
        row = row.view(f"{kind}8")
        if kind == "f":
            rows.append(row)
        else:
            rest = row & (0 if max(int(row.max()), -int(row.min())) <= 2**53 else 2047)
            rows += row - rest, rest
    return np.array(rows, _FLOAT)


def _add(box: np.ndarray, gram: Gram, scratch: _Scratch) -> None:
    place, done = (box.ctypes.data, *box.strides, lanes.form_of(box.dtype)), 0
    while done < box.shape[1]:
        ranges = Ranges(*map(np.copy, gram.ranges))
        done = _add_blocks(place, done, box.shape[1], scratch, ranges, gram.layout, gram.limbs)
        gram.widen(ranges)


@compiled
def _add_blocks(
    place: Any, start: int, count: int, scratch: Any, ranges: Any, layout: Any, limbs: Any
) -> int:
    """Returns how far it got: it stops, with wider `ranges`, where the layout is outgrown."""
    address, row_stride, stride, form = place
    rows = len(scratch.owners)
    for first in range(start, count, BLOCK):
        size, used, fits, any_wide = min(BLOCK, count - first), np.int64(0), True, False
        for row in range(rows):
            variable, at = scratch.owners[row], address + row * row_stride + first * stride
            top = _load(scratch, row, at, stride, size, form)
            if not math.isfinite(top):
                ranges.special[variable] |= HAS_NAN if math.isnan(top) else HAS_PLUS_INFINITY
                top = 0.0
            used = _slice(scratch, ranges, row, size, top, used)
            low, length = ranges.low[variable], ranges.end[variable] - ranges.low[variable]
            fits &= low == layout[variable, LOW] and length <= layout[variable, LENGTH]
            any_wide |= scratch.is_wide[row]
        if not fits:
            return first
        _multiply_slices(scratch, used, size, layout, limbs)
        if any_wide:
            _multiply_elements(scratch, ranges.special, size, layout, limbs)
    return count


@borrowing
def _load(scratch: Any, row: int, address: int, stride: int, size: int, form: int) -> float:
    """Zeros fill the last lanes. Returns the greatest magnitude, or NaN if there is one."""
    top, nan = repeated(0.0), repeated(0.0)
    for k in range(0, size, LANES):
        x = repeated(1.0)
        if row + 1 < len(scratch.owners):
            x = lanes.load(address + k * stride, stride, min(size - k, LANES) - 1, form)
        if size - k < LANES:
            x = choose(lanes.lane_numbers() < size - k, x, 0.0)
        write(scratch.values, row * PITCH + k, 0, (x,))
        top, nan = choose(abs(x) > top, abs(x), top), choose(x != x, x, nan)
    return math.nan if lanes.as_bits(nan != nan) else _greatest(scratch.sums, top)


@borrowing
def _greatest(space: np.ndarray, x: Any) -> float:
    write(space, 0, 0, (x,))
    top = space[0]
    for lane in range(1, LANES):
        top = max(top, space[lane])
    return top


@borrowing
def _slice(scratch: Any, ranges: Any, row: int, size: int, top: float, first: int) -> int:
    """Write a row's slices from number `first` on, unless it is wide. Returns the next number.

    Each starts at the greatest value that is left, so a gap between magnitudes costs nothing.
    """
    variable, source, rest = scratch.owners[row], row * PITCH, len(scratch.owners) * PITCH
    end = first
    while top:
        fraction, exponent = math.frexp(top)
        exponent = max(exponent - SLICE_BITS - (fraction == 0.5), -1074)
        ranges.low[variable] = min(ranges.low[variable], exponent >> 5)
        ranges.end[variable] = max(ranges.end[variable], (exponent + SLICE_BITS >> 5) + 1)
        half, other = exponent >> 1, exponent - (exponent >> 1)  # 2**-exponent may be no double
        unit, own = power_of_two(half) * power_of_two(other), min(end, first + MOST_SLICES)
        scratch.labels[own, 0], scratch.labels[own, 1] = variable, exponent
        left = repeated(0.0)
        for k in range(0, size, LANES):
            (x,) = read(scratch.values, source + k, 0, (left,))
            digit = fma(x * power_of_two(-half), power_of_two(-other), _ROUNDER) - _ROUNDER
            x = fma(digit, -unit, x)
            write(scratch.slices, own * PITCH + k, 0, (digit,))
            write(scratch.values, rest + k, 0, (x,))
            left = choose(abs(x) > left, abs(x), left)
        top, source, end = _greatest(scratch.sums, left), rest, end + 1
    scratch.is_wide[row] = end - first > MOST_SLICES
    return first if scratch.is_wide[row] else end


@borrowing
def _multiply_slices(scratch: Any, used: int, size: int, layout: Any, limbs: Any) -> None:
    """In tiles of three by two, whose sums fill the registers of AVX2."""
    slices, labels, zero = scratch.slices, scratch.labels, repeated(0.0)
    for k in range(used * PITCH, (used + 2) * PITCH):  # which the last tiles read
        slices[k] = 0.0
    for panel in range(0, used, PANEL):
        for i in range(panel, used, 3):
            for j in range(panel, min(panel + PANEL, i + 3, used), 2):
                ax = ay = bx = by = cx = cy = zero
                for k in range(0, size, LANES):
                    a, b, c = read(slices, i * PITCH + k, PITCH, (zero, zero, zero))
                    x, y = read(slices, j * PITCH + k, PITCH, (zero, zero))
                    ax, bx, cx = fma(a, x, ax), fma(b, x, bx), fma(c, x, cx)
                    ay, by, cy = fma(a, y, ay), fma(b, y, by), fma(c, y, cy)
                write(scratch.sums, 0, LANES, (ax, ay, bx, by, cx, cy))
                for k in range(6):
                    p, q = i + k // 2, j + k % 2
                    if q <= p < used:
                        v, w, total = labels[p, 0], labels[q, 0], _total(scratch.sums, k * LANES)
                        # Two slices of one variable meet twice in its square.
                        amount = np.int64(total) << (v == w and p != q)
                        unit = _origin(layout, v, w) + labels[p, 1] + labels[q, 1]
                        deposit_untracked(limbs, amount, unit)


@inlined
def _total(x: np.ndarray, k: int) -> float:
    return ((x[k] + x[k + 1]) + (x[k + 2] + x[k + 3])) + (
        (x[k + 4] + x[k + 5]) + (x[k + 6] + x[k + 7])
    )


@inlined
def _origin(layout: np.ndarray, v: int, w: int) -> int:
    """The exponent at which `deposit_untracked` reaches the units of the sum for v >= w."""
    start, low, _ = stretch(layout, v, w)
    return 32 * (start - low - ORIGIN)


@borrowing
def _multiply_elements(scratch: Any, special: Any, size: int, layout: Any, limbs: Any) -> None:
    """For each pair with a wide row, as odd whole numbers times powers of two."""
    owners, values, exponents = scratch.owners, scratch.values, scratch.exponents
    for row in range(len(owners)):
        for k in range(row * PITCH, row * PITCH + size):
            bits = np.int64(bits_of(values[k]))
            field = int(bits >> 52 & 2047)
            amount = bits & (1 << 52) - 1 | (field > 0) << 52
            zeros = max(bit_length(amount & -amount) - 1, 0)
            values[k] = math.copysign(amount >> zeros, values[k])
            exponents[k] = max(field, 1) - 1075 + zeros
    for p in range(len(owners)):
        for q in range(p + 1):
            if special[owners[p]] or special[owners[q]]:
                continue
            origin = _origin(layout, owners[p], owners[q])
            for k in range(size if scratch.is_wide[p] or scratch.is_wide[q] else 0):
                x, y = values[p * PITCH + k], values[q * PITCH + k]
                unit = origin + exponents[p * PITCH + k] + exponents[q * PITCH + k]
                high = np.int64(x * y * 2.0**-53)
                if high:
                    deposit_untracked(limbs, high, unit + 53)
                if x * y:  # The rest is under 2**54, so it may be found modulo 2**64.
                    wrapped = np.uint64(np.int64(x)) * np.uint64(np.int64(y))
                    rest = wrapped - (np.uint64(high) << np.uint64(53))
                    deposit_untracked(limbs, np.int64(rest), unit)

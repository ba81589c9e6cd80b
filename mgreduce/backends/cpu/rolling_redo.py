"""The rolling results that were left in doubt, from exact sums, as kernels/rolling/redo.cu does.

One window slides down a line: it adds the elements that enter, and takes back those that leave.
"""

import functools
from typing import Any

import numpy as np

from mgreduce.arithmetic import big, formats
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import borrowing, compiled
from mgreduce.arithmetic.formats import Format, format_of
from mgreduce.arithmetic.grid import DIGIT, LIMBS, ORIGIN
from mgreduce.arithmetic.lanes import float_at
from mgreduce.arithmetic.rounding import round_ratio
from mgreduce.backends.cpu.peel import taken_apart
from mgreduce.backends.cpu.threads import in_threads, ranges
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import Kind, Units
from mgreduce.operators.window import Window

# Rows of a window's limbs. A term is taken back by its own digits, so they never need to carry.
SUM, SQUARES, COUNTS = range(3)
FIRST, END = LIMBS, LIMBS + 1  # after the limbs: the bounds of those in use
COUNT, PLUS_INFINITIES, MINUS_INFINITIES = range(3)


def redo(
    x: np.ndarray,
    rests: np.ndarray | None,
    results: np.ndarray,
    stretches: np.ndarray,
    window: Window,
    request: Request,
    threads: int,
) -> None:
    """Replace the infinite results in these stretches: each a line, a first row and an end."""
    statistic = request.outputs[0].statistic
    source = x.ctypes.data, x.itemsize, 0 if rests is None else rests.ctypes.data
    kinds = statistic.is_average, statistic.kind is Kind.SPREAD, statistic.units is Units.DIFFERENCE
    job = functools.partial(
        _redo,
        *(source, x.shape[1:], tuple(window), kinds, request.ddof),
        *(format_of(results.dtype), results.reshape(-1).view(np.uint16)),
    )
    in_threads(job, [stretches[a:b] for a, b in ranges(len(stretches), threads)], threads)


@borrowing
def _deposit(limbs: Any, row: int, sign: int, size: int, exponent: int) -> None:
    at, shift = ORIGIN + (exponent >> 5), exponent & 31
    upper = size >> (32 - shift)
    limbs[row, at] += sign * ((size & DIGIT) << shift & DIGIT)
    limbs[row, at + 1] += sign * (upper & DIGIT)
    limbs[row, at + 2] += sign * (upper >> 32)
    limbs[row, FIRST], limbs[row, END] = min(limbs[row, FIRST], at), max(limbs[row, END], at + 3)


@borrowing
def _take(limbs: Any, sign: int, x: float, rest: float, squares: bool) -> None:
    """With a sign of -1, take it back. An element with a `rest` is whole, and below 2**64."""
    limbs[COUNTS, COUNT] += sign * (x == x)
    if not np.isfinite(x) or x == 0:
        limbs[COUNTS, PLUS_INFINITIES] += sign * (x > 0)
        limbs[COUNTS, MINUS_INFINITIES] += sign * (x < 0)
        return
    size, exponent = taken_apart(np.float64(x).view(np.int64))
    high, low = size >> 27, size & (1 << 27) - 1  # so that their products fit
    if rest != 0:  # Then the exponent is from 1 to 12.
        whole = (low << exponent) + np.int64(rest if x > 0 else -rest)
        high, low, exponent = (high << exponent) + (whole >> 27), whole & (1 << 27) - 1, 0
    digits = low, high & (1 << 27) - 1, high >> 27
    for i in range(3 if rest != 0 else 2):
        _deposit(limbs, np.int64(SUM), sign if x > 0 else -sign, digits[i], exponent + 27 * i)
        for k in range((i + 1) * squares):
            product = digits[i] * digits[k] * (1 + (k < i))
            _deposit(limbs, np.int64(SQUARES), sign, product, 2 * exponent + 27 * (i + k))


@borrowing
def _total(arena: Any, limbs: Any, row: int) -> Big:
    first = limbs[row, FIRST]
    return big.from_limbs(arena, limbs[row], first, max(limbs[row, END] - first, 0), first - ORIGIN)


@borrowing
def _result(arena: Any, limbs: Any, kinds: Any, ddof: float, form: Format) -> Any:
    (averages, spreads, root), counts = kinds, limbs[COUNTS]
    plus, minus = counts[PLUS_INFINITIES] > 0, counts[MINUS_INFINITIES] > 0
    if plus or minus:
        is_nan = spreads or plus == minus
        return (formats.missing(form) if is_nan else formats.infinite(form, minus))[0]
    arena[0] = 1
    top = _total(arena, limbs, np.int64(SUM))
    bottom = big.from_float(arena, np.float64(counts[COUNT] if averages else 1))
    if spreads:
        whole = big.multiply(arena, bottom, _total(arena, limbs, np.int64(SQUARES)))
        top = big.add(arena, whole, big.negated(big.multiply(arena, top, top)))
        bottom = big.multiply(arena, bottom, big.add(arena, bottom, big.from_float(arena, -ddof)))
    return round_ratio(form, arena, top, bottom, root)[0]


@compiled
def _redo(
    source: tuple[int, int, int],
    shape: tuple[int, int],
    window: tuple[int, int],
    kinds: tuple[bool, bool, bool],
    ddof: float,
    form: Format,
    halves: Any,
    stretches: Any,
) -> None:
    """Results of every width are read and written in `halves` of 16 bits, least first."""
    (data, itemsize, rests), (length, columns), words = source, shape, form[1] // 16
    limbs, arena = np.empty((3, END + 1), np.int64), big.new_arena()
    for row in range(3):
        limbs[row, FIRST], limbs[row, END] = 0, LIMBS
    infinity = np.int64(formats.infinite(form, np.bool_(False))[0]) >> form[1] - 16
    held, first, end = -1, 0, 0
    for at in range(len(stretches)):
        line = stretches[at, 0]
        origin = line // columns * length * columns + line % columns
        for row in range(stretches[at, 1], stretches[at, 2]):
            place = (origin + row * columns) * words
            if halves[place + words - 1] != infinity:
                continue
            low, high = max(row - window[0], 0), min(row + window[1] + 1, length)
            if line != held or low - first >= end - low:
                held, first, end = line, low, low
                for k in range(2):
                    for limb in range(limbs[k, FIRST], limbs[k, END]):
                        limbs[k, limb] = 0
                    limbs[k, FIRST], limbs[k, END] = LIMBS, 0
                limbs[COUNTS, 0] = limbs[COUNTS, 1] = limbs[COUNTS, 2] = 0
            for step in range(first - low, high - end):
                index = origin + (step + (low if step < 0 else end)) * columns
                rest = float_at(rests, index, 8) if rests else 0.0
                _take(limbs, -1 if step < 0 else 1, float_at(data, index, itemsize), rest, kinds[1])
            first, end = low, high
            bits = _result(arena, limbs, kinds, ddof, form)
            for k in range(words):
                halves[place + k] = bits >> np.uint64(16 * k)

"""The terms that a block of elements adds to the rows of `scatter.py`.

A block has planes of `BLOCK` doubles. An element's row starts at `first` plus its entry in
`places`. The terms are found with SIMD, and then each sum has a loop of its own.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import lanes
from mgreduce.arithmetic.compiled import borrowing, fma, inlined
from mgreduce.arithmetic.enclosure import TINY
from mgreduce.arithmetic.lanes import LANES, choose
from mgreduce.arithmetic.lossy_sums import joined, product
from mgreduce.arithmetic.pair import two_sum
from mgreduce.backends.cpu.bands import LEAST_SQUARED

BLOCK = 256  # labels that are read at a time, for all outputs
# Where a block's planes start, after the elements' own. The last three hold a `Sum` for each.
MARKS, SECONDS, _HEADS, _TAILS, _LOST, BLOCK_SIZE = range(BLOCK, 7 * BLOCK, BLOCK)

# Above a tally's count: that the row has members even if that is zero, and that one kept is NaN.
MET, NAN = 1 << 61, 1 << 62

ONE, TWO = np.uint64(1), np.uint64(2)  # Unsigned indices spare the test for negative ones.
_FIRST_SUM, _SECOND_SUM, _THIRD_SUM = np.uint64(1), np.uint64(4), np.uint64(7)


@inlined
def _read(block: np.ndarray, at: int) -> Any:
    return lanes.read(block, at, 0, (lanes.repeated(0.0),))[0]


@inlined
def _absorb(numbers: np.ndarray, at: Any, term: float, usually_rounds: bool) -> bool:
    """Returns whether the head rounded."""
    numbers[at], error = two_sum(numbers[at], term)
    if usually_rounds or error != 0:
        numbers[at + ONE], lost = two_sum(numbers[at + ONE], error)
        numbers[at + TWO] += abs(lost)
    return error != 0


@borrowing
def _add_doubles(numbers: Any, at: Any, places: Any, terms: Any, rounds: bool) -> bool:
    """Takes and returns whether the heads round too often for a branch."""
    rounded = 0
    if rounds:
        for k in range(len(places)):
            rounded += _absorb(numbers, at + places[k], terms[k], np.True_)
    else:
        for k in range(len(places)):
            rounded += _absorb(numbers, at + places[k], terms[k], np.False_)
    return 16 * rounded > len(places)


@borrowing
def _add_sums(numbers: Any, at: Any, places: Any, block: Any) -> None:
    heads, tails, lost = block[_HEADS:], block[_TAILS:], block[_LOST:]
    for k in range(len(places)):
        own = at + places[k]
        before = numbers[own], numbers[own + ONE], numbers[own + TWO]
        after = joined(before, (heads[k], tails[k], lost[k]))
        numbers[own], numbers[own + ONE], numbers[own + TWO] = after


@borrowing
def add_powers(numbers: Any, first: Any, places: Any, block: Any, sums: int, rounds: bool) -> bool:
    """Σx, Σx² and the errors of those squares. Takes and returns whether Σx often rounds."""
    if sums:
        rounds = _add_doubles(numbers, first + _FIRST_SUM, places, block, rounds)
    for k in range(len(places) if sums > 1 else 0):
        _absorb(numbers, first + places[k] + _SECOND_SUM, block[k] * block[k], np.True_)
    for k in range(len(places) if sums > 2 else 0):
        x, at = block[k], first + places[k] + _THIRD_SUM
        _absorb(numbers, at, fma(x, x, -(x * x)), np.True_)
        if abs(x) < LEAST_SQUARED and x != 0:  # That error may have underflowed.
            numbers[at + TWO] += TINY
    return rounds


@borrowing
def add_rests(numbers: Any, first: Any, places: Any, block: Any, sums: int) -> None:
    """Make integers' halves into the nearest doubles, and add what `add_powers` will then lack."""
    any_rest = 0
    for k in range(0, len(places), LANES):
        x, rest = two_sum(_read(block, SECONDS + k) * 2.0**32, _read(block, k))
        lanes.write(block, k, SECONDS, (x, rest))
        any_rest |= lanes.as_bits(rest != 0.0)
    if any_rest:
        _add_doubles(numbers, first + _FIRST_SUM, places, block[SECONDS:], np.bool_(True))
    if any_rest and sums > 1:
        for k in range(0, len(places), LANES):
            x, rest = _read(block, k), _read(block, SECONDS + k)
            head, tail, lost = product(x + x, rest)
            # The tail and the rest's square are whole numbers under 2**23, so this is exact.
            lanes.write(block, _HEADS + k, BLOCK, (head, fma(rest, rest, tail), lost))
        _add_sums(numbers, first + _THIRD_SUM, places, block)


@borrowing
def add_products(
    numbers: Any, first: Any, places: Any, block: Any, sums: int, level: int, rounds: bool
) -> bool:
    """The sums of a `Weighted` level. Takes and returns whether Σw often rounds.

    If the rows have a further sum, the errors of the products go there.
    """
    inexact, keeps_errors = 0, sums > level + 1
    for k in range(0, len(places), LANES):
        head, tail, lost = product(_read(block, k), _read(block, SECONDS + k))
        if keeps_errors:
            tail = choose(lost == 0.0, tail, np.nan)
        lanes.write(block, _HEADS + k, BLOCK, (head, tail, lost))
        inexact |= lanes.as_bits((tail != 0.0) | (lost != 0.0))
    if inexact and not keeps_errors:
        _add_sums(numbers, first + _FIRST_SUM, places, block)
    else:
        _add_doubles(numbers, first + _FIRST_SUM, places, block[_HEADS:], np.bool_(True))
    if inexact and keeps_errors:
        last = first + np.uint64(3 * sums - 2)
        _add_doubles(numbers, last, places, block[_TAILS:], np.bool_(True))
    if level:
        rounds = _add_doubles(numbers, first + _SECOND_SUM, places, block[SECONDS:], rounds)
    if level > 1:
        for k in range(0, len(places), LANES):
            x = _read(block, k)
            head, tail, lost = lanes.read(block, _HEADS + k, BLOCK, (x, x, x))
            head, tail, more = joined(product(head, x), product(tail, x))
            lanes.write(block, _HEADS + k, BLOCK, (head, tail, fma(lost, abs(x) + 1.0, more)))
        _add_sums(numbers, first + _THIRD_SUM, places, block)
    return rounds

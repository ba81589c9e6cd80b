"""The families of sums, spreads and extremes, which also give the three norms."""

from typing import Any

import numpy as np

from mgreduce.arithmetic import enclosure, pair
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.enclosure import TINY
from mgreduce.arithmetic.lanes import Lanes, as_bits, below, choose, lesser, repeated, with_sign
from mgreduce.arithmetic.pair import Pair, two_sum
from mgreduce.backends.cpu.proved.family import (
    ALL,
    ANY,
    LENGTH,
    MEAN,
    NONZERO,
    PAIRED,
    PLAIN,
    POSITION,
    VARIANCE,
    Family,
    State,
)

_U = 2.0**-53


def relative_error(steps: int, blocks: int, paired: bool) -> float:
    """Of a sum, as a part of the sum of its terms' magnitudes. A lane takes `steps` in a block."""
    in_pairs = ((steps + 8) ** 2 + 4 * blocks) * _U**2
    return in_pairs if paired else in_pairs + (steps + 8) * _U


def spread_error(steps: int, blocks: int, paired: bool) -> float:
    """Of n Σd² - (Σd)², as a part of n Σd², with room for the steps that follow."""
    return 4 * relative_error(steps, blocks, paired) + enclosure.SPREAD_SLACK


def exact_ratio(steps: int, digits: int, paired: bool) -> float:
    """No step of a sum rounds while its magnitudes add up to at most this many of the least."""
    return 2.0 ** (52 - digits) / ((steps + 8) * _U if paired else 1)


@inlined
def _no_sum() -> State:
    """A head, a tail, the sum of the magnitudes, and just under the least that is not zero."""
    zero = repeated(0.0)
    return zero, zero, zero, repeated(np.inf)


@inlined
def _add(state: State, x: Lanes, pivot: Lanes, position: Lanes, manner: int, job: Any) -> State:
    head, tail, size, least = state
    if manner == NONZERO:
        x = choose(x != 0.0, 1.0, 0.0)
    if manner == PAIRED:
        head, error = two_sum(head, x)
        tail += error
    else:
        head += x
    under = below(abs(x))
    return head, tail, size + abs(x), choose(under < least, under, least)


@inlined
def _plus(a: Pair, b: Pair, paired: bool) -> Pair:
    return pair.plus(a, b) if paired else (a[0] + b[0], a[1])


@inlined
def _merged_sums(a: State, b: State, paired: bool) -> State:
    """Unless `paired`, the tails are zero."""
    head, tail = _plus((a[0], a[1]), (b[0], b[1]), paired)
    return head, tail, a[2] + b[2], choose(a[3] < b[3], a[3], b[3])


@inlined
def rounded_sum(total: Any, error: Lanes, count: Lanes, is_mean: bool, spacing: Any) -> Lanes:
    """A pair that errs by at most `error`, or its mean. It is NaN where that is in doubt."""
    head, tail = total
    if not as_bits((error != 0.0) | (tail != 0.0) | (count > 2.0**28)):
        # Such a quotient is a narrower format's tie only if the true one is.
        return enclosure.narrowed(head / count if is_mean else head, spacing)
    found = total, repeated(0.0)
    if is_mean:
        found = enclosure.quotient(total, count)
        error = choose(error == 0.0, 0.0, error / count + TINY)
    return enclosure.decided(enclosure.widened(found, error), spacing)


@inlined
def _sum(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    head, tail, size, least = state
    error = choose(size * job.inverse_ratio <= least, 0.0, size * job.error)
    spacing = output.step, output.least_step, output.greatest
    value = rounded_sum((head, tail), error, count, output.what == MEAN, spacing)
    if output.what >= ANY:
        value = choose(value >= choose(output.what == ALL, count, 1.0), 1.0, 0.0)
    return value, size != size


@inlined
def _no_spread() -> State:
    """Of the differences from the pivot: their sum and their squares' as pairs, and their size."""
    zero = repeated(0.0)
    return zero, zero, zero, zero, zero


@inlined
def _add_difference(
    state: State, x: Lanes, pivot: Lanes, position: Lanes, manner: int, job: Any
) -> State:
    head, tail, square_head, square_tail, size = state
    if manner == PLAIN:
        d = x - pivot
        return head + d, tail, fma(d, d, square_head), square_tail, size + abs(d)
    d, rest = two_sum(x, -pivot)
    square = d * d
    head, error = two_sum(head, d)
    square_head, square_error = two_sum(square_head, square)
    square_error += fma(d + d, rest, fma(d, d, -square))
    return head, tail + (error + rest), square_head, square_tail + square_error, size + abs(d)


@inlined
def _merged_spreads(a: State, b: State, paired: bool) -> State:
    head, tail = _plus((a[0], a[1]), (b[0], b[1]), paired)
    square_head, square_tail = _plus((a[2], a[3]), (b[2], b[3]), paired)
    return head, tail, square_head, square_tail, a[4] + b[4]


@inlined
def _spread(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    head, tail, square_head, square_tail, size = state
    root, ddof, slack = output.what != VARIANCE, job.ddof, job.error
    if output.what == LENGTH:  # There was no pivot.
        head, tail, count = repeated(0.0), repeated(0.0), repeated(1.0)
    if job.manner == PAIRED:
        total, squares = two_sum(head, tail), two_sum(square_head, square_tail)
        (high, low), radius = enclosure.spread(total, squares, count, ddof, root, slack)
    else:
        (high, low), radius = enclosure.rough_spread(head, square_head, count, ddof, root, slack)

    # Half the distance between two elements is their `std`, and is often a tie.
    halved = (count == 2.0) & (pivot == pivot) & (radius == radius) & (root & (ddof == 0.0))
    halved &= (tail == 0.0) | (abs(tail) > TINY)
    half = with_sign(0.5, head)
    high, low = choose(halved, head * half, high), choose(halved, tail * half, low)
    spacing = output.step, output.least_step, output.greatest
    radius = choose(halved, 0.0, radius)
    if job.manner == PAIRED:
        value = enclosure.decided(((high, low), radius), spacing)
    else:
        value = enclosure.narrowed(high + radius, spacing)
        value = choose(value == enclosure.narrowed(high - radius, spacing), value, np.nan)
    constant = size == 0.0
    undefined = (count <= ddof) & (constant | ((size < np.inf) & job.skipna))
    return choose(constant, 0.0, value), (size != size) | undefined


@inlined
def _no_extreme() -> State:
    """The least of the elements times `job.sign`, and its position."""
    return repeated(np.inf), repeated(np.inf)


@inlined
def _compare(state: State, x: Lanes, pivot: Lanes, position: Lanes, manner: int, job: Any) -> State:
    least, place = state
    x = x * job.sign
    if job.indexed:
        place = choose(~(x >= least) & (least == least), position, place)
    return lesser(least, x), place


@inlined
def _merged_extremes(a: State, b: State, paired: bool) -> State:
    wins, loses = ~(b[0] >= a[0]) & (a[0] == a[0]), ~(a[0] >= b[0]) & (b[0] == b[0])
    return lesser(a[0], b[0]), choose(wins | (~loses & (b[1] < a[1])), b[1], a[1])


@inlined
def _extreme(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    least, place = state
    least = lesser(least, job.initial * job.sign)
    unheld = (abs(least) == np.inf) & job.of_integers
    if output.what == POSITION:  # An infinity does not beat the start, and so leaves no position.
        return choose(unheld | (place == np.inf), np.nan, place), place != place
    return choose(unheld, np.nan, least * job.sign), least != least


SUMS = Family("sums", 4, _no_sum, _add, _merged_sums, _sum)
SPREADS = Family("spreads", 5, _no_spread, _add_difference, _merged_spreads, _spread)
EXTREMES = Family("extremes", 2, _no_extreme, _compare, _merged_extremes, _extreme)

"""The state of a stretch of elements in each lane, for `rolling.py`. Its first word is the count.

An element that is NaN is left out. docs/rolling.md derives the bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import enclosure, pair
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.enclosure import LOSS_FACTOR, SPREAD_SLACK, TINY, spacing_of
from mgreduce.arithmetic.lanes import Lanes, as_bits, choose, lesser, repeated, with_sign
from mgreduce.arithmetic.pair import two_sum
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import Kind, Statistic, Units

State = tuple[Lanes, ...]

IN_DOUBT = np.inf  # A result that is proved is finite.


class How(NamedTuple):
    second: bool  # whether it is the family's second statistic: the count, the mean or the std
    sign: float  # that makes the extreme the least
    ddof: float
    slack: float
    step: float  # These three are the result's `Spacing`.
    least: float
    greatest: float


class Family(NamedTuple):
    empty: Callable[[], State]
    added: Callable[[State, Lanes, How], State]
    merged: Callable[[State, State], State]
    result: Callable[[State, How], Lanes]  # or IN_DOUBT
    words: int


def family_of(statistic: Statistic) -> Family:
    if statistic.kind is Kind.SPREAD:
        return Family(_no_spread, _spread_added, _spread_merged, _spread, 6)
    if statistic.is_arithmetic:
        return Family(_no_sum, _sum_added, _sum_merged, _sum, 4)
    return Family(_no_extreme, _extreme_added, _extreme_merged, _extreme, 2)


def how_for(request: Request, steps: int) -> How:
    """For states that take up to this many elements and merges, in turn."""
    (output,), slack = request.outputs, SPREAD_SLACK * steps**2
    statistic = output.statistic
    second = statistic.kind in (Kind.COUNT, Kind.MEAN) or statistic.units is Units.DIFFERENCE
    return How(second, float(-statistic.side), request.ddof, slack, *spacing_of(output.dtype))


@inlined
def _decided(found: Any, how: How) -> Lanes:
    value = enclosure.decided(found, (how.step, how.least, how.greatest))
    return choose(value == value, value, IN_DOUBT)


@inlined
def _no_extreme() -> State:
    return repeated(0.0), repeated(np.inf)


@inlined
def _extreme_added(state: State, x: Lanes, how: How) -> State:
    return _extreme_merged(state, (choose(x == x, 1.0, 0.0), choose(x == x, x * how.sign, np.inf)))


@inlined
def _extreme_merged(a: State, b: State) -> State:
    return a[0] + b[0], lesser(a[1], b[1])


@inlined
def _extreme(state: State, how: How) -> Lanes:
    return state[0] if how.second else state[1] * how.sign


@inlined
def _no_sum() -> State:
    """With a head, a tail, and the magnitudes that the tail has lost."""
    return repeated(0.0), repeated(0.0), repeated(0.0), repeated(0.0)


@inlined
def _sum_added(state: State, x: Lanes, how: How) -> State:
    head, error = two_sum(state[1], choose(x == x, x, 0.0))
    tail, lost = two_sum(state[2], error)
    return state[0] + choose(x == x, 1.0, 0.0), head, tail, state[3] + abs(lost)


@inlined
def _sum_merged(a: State, b: State) -> State:
    head, error = two_sum(a[1], b[1])
    tail, lost = two_sum(a[2], b[2])
    tail, more = two_sum(tail, error)
    return a[0] + b[0], head, tail, a[3] + b[3] + abs(lost) + abs(more)


@inlined
def _sum(state: State, how: How) -> Lanes:
    """Where no lane has lost anything, plain divisions nearly always round as the true one."""
    count, head, tail, lost = state
    count = choose(count > 1.0, count, 1.0) if how.second else repeated(1.0)
    value = head / count
    if how.step > 2.0**-52:
        value, sure = enclosure.narrowed(value, (how.step, how.least, how.greatest)), tail == 0.0
    else:
        rest, error = two_sum(fma(-value, count, head), tail)
        value, sure = value + rest / count, (error == 0.0) & (abs(tail) * 2.0**32 <= abs(head))
        sure &= (abs(head) > 2.0**-900) | (head == 0.0)
    if not as_bits(~(sure & (lost == 0.0) & (value == value))):
        return value
    found = enclosure.quotient((head, tail), count)
    return _decided(enclosure.widened(found, LOSS_FACTOR * lost), how)


@inlined
def _no_spread() -> State:
    """With a pivot, and pairs for the sums of the differences from it and of their squares."""
    zero = repeated(0.0)
    return zero, zero, zero, zero, zero, zero


@inlined
def _moved(a: State, count: Lanes, pivot: Lanes) -> Any:
    """The pivot for both states, the other's difference from it, and TINY if that is not zero.

    Squares that take in the last are zero only if all the elements are equal.
    """
    own = choose(a[0] == 0.0, pivot, a[1])
    shift = two_sum(choose(count == 0.0, own, pivot), -own)
    return own, shift, choose(shift[0] == 0.0, 0.0, TINY)


@inlined
def _spread_added(state: State, x: Lanes, how: How) -> State:
    count = choose(x == x, 1.0, 0.0)
    pivot, shift, tiny = _moved(state, count, choose(x == x, x, 0.0))
    total = pair.plus((state[2], state[3]), shift)
    squares = pair.plus((state[4], state[5]), pair.times(shift, shift))
    return state[0] + count, pivot, total[0], total[1], squares[0] + tiny, squares[1]


@inlined
def _spread_merged(a: State, b: State) -> State:
    """Moving the pivot by δ turns a sum S into S + n δ, and adds δ times both to the squares."""
    pivot, shift, tiny = _moved(a, b[0], b[1])
    moved = pair.plus((b[2], b[3]), pair.times(shift, (b[0], repeated(0.0))))
    squares = pair.plus((b[4], b[5]), pair.times(shift, pair.plus(moved, (b[2], b[3]))))
    total, squares = pair.plus((a[2], a[3]), moved), pair.plus((a[4], a[5]), squares)
    return a[0] + b[0], pivot, total[0], total[1], squares[0] + tiny, squares[1]


@inlined
def _spread(state: State, how: How) -> Lanes:
    count, _, high, low, squares, rest = state
    (head, tail), radius = enclosure.spread(
        (high, low), (squares, rest), count, how.ddof, how.second, how.slack
    )
    # The std of two is half their difference, which is exact, and often a tie. Both are within
    # the range in which the radius is a number.
    two = (count == (2.0 if how.second and how.ddof == 0 else -1.0)) & (radius == radius)
    half = with_sign(0.5, high)
    found = choose(two, high * half, head), choose(two, low * half, tail)
    value = choose(squares == 0.0, 0.0, _decided((found, choose(two, 0.0, radius)), how))
    return choose(count > how.ddof, value, np.nan)

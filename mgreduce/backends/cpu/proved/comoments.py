"""The family of two variables: covariance, correlation and trend.

Its state is Σa, Σb, Σab, Σa² and Σb² as pairs, and then Σ|a| and Σ|b|, which tell of NaN and zeros.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import enclosure, pair
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.enclosure import is_ordinary
from mgreduce.arithmetic.lanes import Lanes, choose, repeated, square_root
from mgreduce.arithmetic.pair import Pair, two_sum
from mgreduce.backends.cpu.proved.family import CORRELATION, COVARIANCE, SLOPE, Family, State


@inlined
def _no_comoments() -> State:
    zero = repeated(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def _plus_term(total: Any, x: Lanes) -> Pair:
    head, error = two_sum(total[0], x)
    return head, total[1] + error


@inlined
def _plus_product(total: Any, a: Lanes, b: Lanes) -> Pair:
    head, error = two_sum(total[0], a * b)
    return head, total[1] + (error + fma(a, b, -(a * b)))


@inlined
def _add(state: Any, a: Lanes, pivot: Lanes, b: Lanes, manner: int, job: Any) -> State:
    sums = _plus_term(state[:2], a) + _plus_term(state[2:4], b) + _plus_product(state[4:6], a, b)
    squares = _plus_product(state[6:8], a, a) + _plus_product(state[8:10], b, b)
    return sums + squares + (state[10] + abs(a), state[11] + abs(b))


@inlined
def _merged(p: Any, q: Any, paired: bool) -> State:
    sums = pair.plus(p[:2], q[:2]) + pair.plus(p[2:4], q[2:4]) + pair.plus(p[4:6], q[4:6])
    squares = pair.plus(p[6:8], q[6:8]) + pair.plus(p[8:10], q[8:10])
    return sums + squares + (p[10] + q[10], p[11] + q[11])


@inlined
def _variable(total: Any, squares: Any, size: Lanes, count: Lanes) -> Any:
    """Its sum and its squares', normalised; and √(n Σx²), or NaN if steps may leave the range."""
    whole = squares[0] * count
    scale = choose(is_ordinary(whole) | (size == 0.0), square_root(whole), np.nan)
    return two_sum(total[0], total[1]), two_sum(squares[0], squares[1]), scale


@inlined
def _comoment(p: Pair, q: Pair, r: Pair, s: Pair) -> Pair:
    return pair.minus(pair.times(p, q), pair.times(r, s))


@inlined
def _statistic(state: Any, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    """Each is a ratio. Both of its parts err by `job.error` times a product of scales."""
    if job.swapped:
        state = (
            state[2:4] + state[:2] + state[4:6] + state[8:10] + state[6:8] + (state[11], state[10])
        )
    y, yy, scale_y = _variable(state[:2], state[6:8], state[10], count)
    x, xx, scale_x = _variable(state[2:4], state[8:10], state[11], count)
    zero = repeated(0.0)
    n, xy, undefined = (count, zero), two_sum(state[4], state[5]), count <= job.ddof
    top, top_scale = _comoment(n, xy, y, x), scale_y * scale_x
    bottom, bottom_scale = _comoment(n, xx, x, x), scale_x * scale_x
    if output.what == COVARIANCE:
        bottom = pair.times(two_sum(count, zero - job.ddof), n)
        bottom_scale = bottom[0]
    else:
        undefined = (count <= 1.0) | (state[11] == 0.0)
        if output.what == CORRELATION:
            of_y, undefined = _comoment(n, yy, y, y), undefined | (state[10] == 0.0)
            growth = bottom_scale / abs(bottom[0]) + scale_y * scale_y / abs(of_y[0])
            bottom = pair.root(pair.times(bottom, of_y))
            bottom_scale = bottom[0] * growth
        elif output.what == SLOPE:
            bottom = pair.times(bottom, (zero + job.tick, zero))
            bottom_scale = bottom_scale * job.tick
        else:
            top, top_scale = _comoment(y, xx, x, xy), scale_y * xx[0]
    found = enclosure.ratio((top, top_scale * job.error), (bottom, bottom_scale * job.error))
    value = enclosure.decided(found, (output.step, output.least_step, output.greatest))
    sizes = state[10] + state[11]  # An infinity is left in doubt, for its warning.
    return value, (sizes != sizes) | (undefined & (sizes < np.inf))


COMOMENTS = Family("comoments", 12, _no_comoments, _add, _merged, _statistic, weighs=True)

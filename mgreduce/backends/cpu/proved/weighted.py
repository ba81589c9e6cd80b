"""The families with weights: Σwx; that and Σw; and those and Σwx².

Each sum is a head, a tail, and the magnitudes of what the tail has lost. So one that did not round
has no radius, whatever the digits of its factors. The first plane is NaN once a factor was.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import enclosure
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.enclosure import Enclosure
from mgreduce.arithmetic.lanes import Lanes, choose, repeated
from mgreduce.arithmetic.lossy_sums import joined, product
from mgreduce.arithmetic.pair import two_sum
from mgreduce.backends.cpu.proved.family import (
    MEAN,
    PLAIN,
    ROOT,
    TOTAL,
    VARIANCE,
    Family,
    State,
)


@inlined
def _no_sum() -> State:
    zero = repeated(0.0)
    return zero, zero, zero


@inlined
def _plus_term(total: State, term: Lanes, manner: int) -> State:
    (head, error), tail = two_sum(total[0], term), total[1]
    if manner != PLAIN:
        tail, error = two_sum(tail, error)
    return head, tail, total[2] + abs(error)


@inlined
def _enclosed(total: State, job: Any) -> Enclosure:
    """Its job's `error` is the factor on what was lost."""
    return two_sum(total[0], total[1]), total[2] * job.error


@inlined
def _spacing(output: Any) -> Any:
    return output.step, output.least_step, output.greatest


@inlined
def _total(total: State, job: Any, output: Any) -> Lanes:
    found, error = _enclosed(total, job)
    return enclosure.decided(enclosure.widened((found, repeated(0.0)), error), _spacing(output))


@inlined
def _no_dot() -> State:
    return (repeated(0.0),) + _no_sum()  # noqa: RUF005 (Numba joins tuples only so)


@inlined
def _add_dot(state: State, x: Lanes, pivot: Lanes, w: Lanes, manner: int, job: Any) -> State:
    if manner == PLAIN:  # The product is exact.
        total = _plus_term(state[1:4], x * w, manner)
    else:
        total = joined(state[1:4], product(x, w))
    return choose((x != x) | (w != w), np.nan, state[0]), total[0], total[1], total[2]


@inlined
def _merged_dots(a: State, b: State, paired: bool) -> State:
    total = joined(a[1:4], b[1:4])
    return a[0] + b[0], total[0], total[1], total[2]


@inlined
def _dot(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    return _total(state[1:4], job, output), state[0] != state[0]


@inlined
def _no_average() -> State:
    return _no_dot() + _no_sum()


@inlined
def _add_average(state: State, x: Lanes, pivot: Lanes, w: Lanes, manner: int, job: Any) -> State:
    return _add_dot(state[:4], x, pivot, w, manner, job) + _plus_term(state[4:7], w, manner)


@inlined
def _merged_averages(a: State, b: State, paired: bool) -> State:
    return _merged_dots(a[:4], b[:4], paired) + joined(a[4:7], b[4:7])


@inlined
def _average(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    if output.what == MEAN:
        weight = _enclosed(state[4:7], job)
        found = enclosure.ratio(_enclosed(state[1:4], job), weight)
        # Weights that add up to zero stay in doubt, so that the exact path warns of them.
        is_nan = (state[0] != state[0]) & ~enclosure.is_zero(weight)
        return enclosure.decided(found, _spacing(output)), is_nan
    total = state[1:4] if output.what == TOTAL else state[4:7]
    return _total(total, job, output), (state[0] != state[0]) & (output.what == TOTAL)


@inlined
def _no_scatter() -> State:
    return _no_average() + _no_sum()


@inlined
def _add_scatter(state: State, x: Lanes, pivot: Lanes, w: Lanes, manner: int, job: Any) -> State:
    high, low, lost = product(x, w)
    cubes = joined(joined(state[7:], product(high, x)), product(low, x))
    cubes = cubes[0], cubes[1], fma(lost, abs(x) + 1.0, cubes[2])
    return _add_average(state[:7], x, pivot, w, manner, job) + cubes


@inlined
def _merged_scatters(a: State, b: State, paired: bool) -> State:
    return _merged_averages(a[:7], b[:7], paired) + joined(a[7:], b[7:])


@inlined
def _scatter(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    if output.what != VARIANCE and output.what != ROOT:
        return _average(state[:7], count, pivot, job, output)
    total, weight = _enclosed(state[1:4], job), _enclosed(state[4:7], job)
    cubes = _enclosed(state[7:], job)
    found = enclosure.weighted_spread(total, weight, cubes, job.ddof, output.what == ROOT)
    is_nan = (state[0] != state[0]) | enclosure.is_zero(weight)
    return enclosure.decided(found, _spacing(output)), is_nan


BY_LEVEL = (  # of the `Weighted` operator
    Family("dots", 4, _no_dot, _add_dot, _merged_dots, _dot, weighs=True),
    Family("averages", 7, _no_average, _add_average, _merged_averages, _average, weighs=True),
    Family("scatters", 10, _no_scatter, _add_scatter, _merged_scatters, _scatter, weighs=True),
)

"""Definitions that the tests share, since each costs a compilation."""

import math
import operator
from typing import NamedTuple

import mgreduce as mg


def _scaled_sum(a, b):
    if a[0] < b[0]:
        a, b = b, a
    return a[0], a[1] + b[1] * (1.0 if a[0] == b[0] else math.exp(b[0] - a[0]))


logsumexp = mg.Reduction(
    identity=(-math.inf, 0.0),
    map=lambda x: (x, 1.0),
    combine=_scaled_sum,
    finalize=lambda state: state[0] + math.log(state[1]),
)

total = mg.Reduction(identity=0, combine=operator.add)


class Peak(NamedTuple):
    height: float
    ties: int
    negative: bool


def _higher(a, b):
    height = max(a.height, b.height)
    ties = sum(each.ties for each in (a, b) if each.height == height)
    return Peak(height, ties, a.negative or b.negative)


# How often the greatest value occurs, negated if there is a negative one.
peaks = mg.Reduction(
    identity=Peak(-math.inf, 0, False),
    map=lambda x: (x, 1, x < 0),
    combine=_higher,
    finalize=lambda state: -state.ties if state.negative else state.ties,
)


def true_peaks(values, axis=None, keepdims=False):
    ties = (values == values.max(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return ties * (1 - 2 * (values < 0).any(axis, keepdims=keepdims))

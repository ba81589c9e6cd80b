"""Sums as a head, a tail, and the magnitudes of what the tail has lost; of floats or of lanes."""

from typing import Any

from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.enclosure import TINY
from mgreduce.arithmetic.lanes import choose
from mgreduce.arithmetic.pair import two_sum

Sum = tuple[Any, ...]

_LEAST_PRODUCT = 2.0**-900  # The rounding error of a lesser one may underflow.


@inlined
def product(a: Any, b: Any) -> Sum:
    head = a * b
    underflows = (abs(head) < _LEAST_PRODUCT) & (a != 0.0) & (b != 0.0)
    return head, fma(a, b, -head), choose(underflows, TINY, 0.0)


@inlined
def joined(a: Sum, b: Sum) -> Sum:
    head, error = two_sum(a[0], b[0])
    low, first = two_sum(error, b[1])
    tail, second = two_sum(a[1], low)
    return head, tail, a[2] + (b[2] + abs(first) + abs(second))

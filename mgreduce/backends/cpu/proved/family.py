"""What a family of statistics keeps in its lanes, for `shares.py`, and the results it proves.

Its state is a tuple of lanes. Its `value` is NaN where that is in doubt, and comes with the truths
of where the result is NaN for certain. Whether a lane is in doubt may depend on its neighbours.
docs/exactness.md derives the bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from mgreduce.arithmetic.lanes import Lanes

State = tuple[Lanes, ...]

# What is written of a state.
COUNT, MASK, TOTAL, MEAN, WEIGHT, VARIANCE, ROOT, LENGTH, EXTREME, POSITION, ANY, ALL = range(12)
COVARIANCE, CORRELATION, SLOPE, INTERCEPT = range(12, 16)

# The manners of adding: in doubles, in pairs, or a one for each element that is not zero.
PLAIN, PAIRED, NONZERO = range(3)


class Family(NamedTuple):
    name: str
    planes: int  # the length of a state
    start: Callable[..., Any]
    step: Callable[..., Any]  # takes an element, the pivot, and the element's position or weight
    merged: Callable[..., Any]
    value: Callable[..., Any]
    weighs: bool = False

"""The family of float products. A lane is a pair, its power of two, and a plane that keeps NaN.

The power is -inf after a zero, and NaN, for doubt, after an infinity or a subnormal double.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import enclosure, pair
from mgreduce.arithmetic.compiled import fma, inlined
from mgreduce.arithmetic.lanes import Lanes, choose, exp2, exponent, fraction, repeated, with_sign
from mgreduce.backends.cpu.proved.family import Family, State

_MOST_POWER = 900.0  # within which scaling a pair loses nothing that matters
_VANISHES = -1100.0, -200.0  # below which a double, and any narrower format, rounds to zero


@inlined
def _no_factors() -> State:
    zero = repeated(0.0)
    return repeated(1.0), zero, zero, zero


@inlined
def _multiply(
    state: State, x: Lanes, pivot: Lanes, position: Lanes, manner: int, job: Any
) -> State:
    """A block's fractions, each under 2, cannot overflow."""
    high, low, power, missing = state
    factor, more = fraction(x), exponent(x)
    more = choose(abs(more) < 1023.0, more, choose(x == 0.0, -np.inf, np.nan))
    upper = high * factor
    lower = fma(low, factor, fma(high, factor, -upper))
    return upper, lower, power + more, choose(x != x, np.nan, missing)


@inlined
def _scaled(state: State) -> State:
    """With its pair normalised, and from 1 to 2 in magnitude."""
    high, low = pair.two_sum(state[0], state[1])
    shift = exponent(high)
    return fraction(high), low * exp2(-shift), state[2] + shift, state[3]


@inlined
def _merged(a: State, b: State, paired: bool) -> State:
    a, b = _scaled(a), _scaled(b)
    high, low = pair.times((a[0], a[1]), (b[0], b[1]))
    return high, low, a[2] + b[2], a[3] + b[3]


@inlined
def _product(state: State, count: Lanes, pivot: Lanes, job: Any, output: Any) -> Any:
    high, low, power, missing = _scaled(state)
    is_narrow, fits = output.step > 2.0**-52, abs(power) < _MOST_POWER
    scale = exp2(choose(fits, power, 0.0))
    found = (high * scale, low * scale if is_narrow else repeated(0.0)), choose(fits, 0.0, np.nan)
    value = enclosure.decided(found, (output.step, output.least_step, output.greatest))
    vanishes = power < (_VANISHES[1] if is_narrow else _VANISHES[0])
    return choose(vanishes, with_sign(0.0, high), value), missing != missing


FACTORS = Family("factors", 4, _no_factors, _multiply, _merged, _product)

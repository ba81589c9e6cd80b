"""Where a scan starts: the partial of all that came before, in the forms that its loops take.

A scan is a Request for one of sum, min, max and any. Each output of that reduction is a line.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.arithmetic import big
from mgreduce.arithmetic.big import Big
from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.formats import Format, format_of
from mgreduce.arithmetic.rounding import round_big
from mgreduce.arithmetic.status import UNFIT
from mgreduce.arithmetic.sums import HAS_MINUS_INFINITY, HAS_PLUS_INFINITY, Stored
from mgreduce.operators.dtypes import kind_of, missing_value
from mgreduce.operators.finalize import finalize, report
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request


def rounds(request: Request) -> bool:
    """Whether its results are rounded. If not, the last of them is all that a line must keep."""
    (output,) = request.outputs
    return output.statistic.is_arithmetic and output.dtype.kind in "fc"


def neutral(request: Request) -> np.ndarray:
    """An element that changes no result."""
    side, element = request.outputs[0].statistic.side, request.element
    if not side:
        return np.zeros((), element)
    if request.skipna:
        return missing_value(element)
    sign, kind = -side, kind_of(element)
    if kind in "fc":
        infinity = sign * np.inf
        return np.array(complex(infinity, infinity) if kind == "c" else infinity, element)
    if kind == "m":
        return np.array(sign * np.iinfo(np.int64).max).view(element)
    least, most = (False, True) if kind == "b" else (np.iinfo(element).min, np.iinfo(element).max)
    return np.array(most if side < 0 else least, element)


def last_results(before: Partial, request: Request) -> np.ndarray:
    """For a scan that does not round. Raises OverflowError if one does not fit."""
    (values,), status = finalize(before, replace(request, masked=False), [None])
    report(status & UNFIT, request, 1)
    if request.outputs[0].statistic.side:
        values[before.counts.reshape(values.shape) == 0] = neutral(request)
    return values.ravel()


def estimates(before: Partial) -> np.ndarray:
    """(lines, parts, 3): two floats that nearly make each sum, and a bound on what they leave.

    The first may be NaN or infinite. If the bound is 0 it is then the true sum.
    """
    special, *sums = before.states[1]
    found = np.zeros((*special.shape, 3))
    for part, each in enumerate(sums):
        found[:, part] = _estimates(format_of(np.dtype(float)), each.arrays)
    found[special != 0] = np.nan, 0, 0
    found[special == HAS_PLUS_INFINITY, 0] = np.inf
    found[special == HAS_MINUS_INFINITY, 0] = -np.inf
    return found


@inner
def _nearest(form: Format, arena: np.ndarray, x: Big) -> Any:
    return np.uint64(round_big(form, arena, x)[0]).view(np.float64)


@compiled
def _estimates(form: Format, sums: Stored) -> np.ndarray:
    arena, found = big.new_arena(), np.zeros((len(sums[0]), 3))
    for line in range(len(found)):
        arena[0] = 1
        rest = big.from_stored(arena, sums[0], sums[1], line)
        for k in range(3):
            if rest[1] == 0:
                break
            found[line, k] = term = _nearest(form, arena, rest)
            if np.isinf(term):
                found[line, 2] = np.inf
                break
            rest = big.add(arena, rest, big.from_float(arena, -term))
        found[line, 2] = 2 * abs(found[line, 2])
    return found

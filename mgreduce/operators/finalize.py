"""From a complete partial to values, and from status flags to NumPy's warnings and errors."""

import contextlib
import math
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import status as flag
from mgreduce.operators.dtypes import missing_value
from mgreduce.operators.operator import Finishing
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS, Kind

_NOT_THE_CALLERS = f"{Path(__file__).parent.parent}{os.sep}", contextlib.__file__
_WARNINGS = flag.EMPTY_MEAN | flag.NO_FREEDOM | flag.NO_EXTREME
_EMPTINESS = _WARNINGS | flag.NO_INDEX | flag.NO_VALUE
FLOATING_POINT = flag.OVERFLOWED | flag.INVALID


class Finished(NamedTuple):
    values: list[np.ndarray]  # one for each of the request's outputs
    status: int


def finalize(total: Partial, request: Request, initials: Sequence[Partial | None]) -> Finished:
    """`initials` has, for each statistic, nothing or the partial of one output to add to all."""
    values, status = [], 0
    for output, initial in zip(request.outputs, initials, strict=True):
        (stat, dtype, _), partial = output, total
        if initial is not None:
            repeats = np.zeros(math.prod(total.shape), np.int64)
            partial = total.merge(initial.take(repeats, total.shape))
        counts = partial.counts
        pairs = zip(partial.operators, partial.states, strict=True)
        operator, state = next(pair for pair in pairs if stat in pair[0].stats)
        asked = Finishing(stat, dtype, counts, request.ddof, request.skipna)
        result, flags = operator.finish(state, asked)
        if request.min_count:
            enough = np.flatnonzero(counts >= request.min_count)
            result[counts < request.min_count] = missing_value(dtype)
            if flags:  # The others have no result, so it cannot be too large.
                state = tuple(column[enough] for column in state)
                flags = operator.finish(state, asked._replace(counts=counts[enough]))[1]
        if request.masked:
            result = masked_where_empty(request, counts, output, result)
        values.append(result.reshape(partial.shape))
        status |= flags
    return Finished(values, status)


def masked_where_empty(request: Request, counts: np.ndarray, output: Output, values: Any) -> Any:
    """`counts` are of the elements that each output kept."""
    if output.statistic.never_masked:
        return values
    least = max(request.ddof, 0) if output.statistic.kind is Kind.SPREAD else 0
    return np.ma.MaskedArray(values, counts <= least)


def may_complain(request: Request, kept: int) -> bool:
    """Whether `report` could have something to say, floating-point flags aside.

    Each output has some elements, of which at least `kept` are not left out.
    """
    if request.operator is not None and request.operator.may_wrap:
        return True
    for stat, dtype, _ in request.outputs:
        statistic = STATISTICS[stat]
        if dtype.kind in "iumM" and statistic.is_arithmetic:
            return True
        if statistic.kind is Kind.MEAN and request.weight is not None and not request.quiet:
            return True
        if request.masked or (request.quiet and dtype.kind in "fc"):
            continue
        if (statistic.is_average or statistic.refuses_empty) and kept <= max(request.ddof, 0):
            return True
        if statistic.kind is Kind.SPREAD and request.weight is not None:  # whose total may be small
            return True
    return False


def report(status: int, request: Request, elements: int) -> None:
    """Raise or warn as NumPy would. `elements` is the number in each output."""
    if request.masked:
        status &= ~_EMPTINESS
    if not status:
        return
    stats = ", ".join(output.stat for output in request.outputs)
    if status & flag.WRAPPED:
        raise OverflowError(
            "an integer in the Reduction does not fit 64 bits; use float(x) in its map, "
            "or put np.int64() or np.uint64() around the arithmetic that is meant to wrap"
        )
    if status & flag.UNFIT:
        raise OverflowError(_unfit(request))
    if status & flag.NO_INDEX and elements and request.skipna:
        raise ValueError("All-NaN slice encountered")
    may_be_empty = request.summary or request.outputs[0].initial is not None
    no_elements = status & flag.NO_EXTREME and not elements and not may_be_empty
    if no_elements or status & (flag.NO_INDEX | flag.NO_VALUE):
        raise ValueError(f"there are too few elements for the {stats} of {request.element}")
    if request.quiet:
        status &= ~(_WARNINGS | flag.NO_WEIGHT)
    if status & flag.EMPTY_MEAN:
        warn("Mean of empty slice")
    if status & flag.NO_WEIGHT:
        warn("Weights sum to zero, can't be normalized")
    if status & flag.NO_FREEDOM:
        warn("Degrees of freedom <= 0 for slice" + "." * request.skipna)  # as `np.nanvar` ends it
    if status & flag.NO_EXTREME:
        warn("All-NaN slice encountered")
    if status & flag.OVERFLOWED:
        _signal("over", "overflow", [sys.float_info.max] * 2)
    if status & flag.INVALID:
        _signal("invalid", "invalid value", [math.inf, -math.inf])


def _signal(condition: str, words: str, terms: list[float]) -> None:
    """Do as `np.errstate` says. NumPy does it on adding the terms, but would warn at this line."""
    if np.geterr()[condition] == "warn":  # type: ignore[literal-required]
        warn(f"{words} encountered in reduce")
    else:
        np.add.reduce(terms)


def _unfit(request: Request) -> str:
    suspects = [o for o in request.outputs if o.statistic.is_arithmetic and o.dtype.kind in "iumM"]
    stats, dtype = " or ".join(output.stat for output in suspects), suspects[0].dtype
    if dtype.kind in "mM":
        return f"the {stats} does not fit {dtype}; convert the input to a coarser unit"
    return f"the {stats} does not fit {dtype}; ask for a float result with dtype=float"


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_CALLERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

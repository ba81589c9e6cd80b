"""Statistics of numbers that no one dtype holds, such as 2**60 + 1 and 0.5, in Python's fractions.

The function first runs on the nearest floats. That checks its arguments, and settles the shape, the
warnings, the counts and each result that is not finite. The other results are then made exact.
"""

import math
import statistics
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mgreduce.api.inputs.convert import as_array
from mgreduce.api.inputs.lossless import typed
from mgreduce.operators.statistics import STATISTICS, Kind, Units
from mgreduce.options import STATS

_EXACT: dict[str, Callable[[list[Any]], Any]] = {
    "sum": sum,
    "prod": math.prod,
    "mean": lambda values: Fraction(sum(values), len(values)),
    "median": lambda values: Fraction(
        statistics.median_low(values) + statistics.median_high(values), 2
    ),
    "min": min,
    "max": max,
}
_KNOWN = (*STATS, *_EXACT, "describe")


def no_dtype(role: str) -> TypeError:
    return TypeError(
        f"no one dtype holds all the numbers of `{role}` exactly, and this call needs one; "
        "convert them to the dtype that you want"
    )


def in_fractions(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    name, objects = function.__name__.removeprefix("nan"), arguments["a"]
    dtype = arguments.get("dtype")
    other_options = any(arguments.get(each) is not None for each in ("out", "initial", "mean"))
    if name not in _KNOWN or other_options or np.dtype(dtype) != np.float64:
        raise no_dtype("a")
    floats = objects.astype(np.float64)
    rough = function(**arguments | {"a": floats})

    keep = ~np.ma.getmaskarray(objects) & ~np.isnan(np.asarray(floats))
    keep &= np.ma.filled(as_array(arguments.get("where", True)), False).astype(bool)
    axis, ndim = arguments.get("axis"), objects.ndim
    axes = sorted(normalize_axis_tuple(range(ndim) if axis is None else axis, ndim))
    length = math.prod(objects.shape[each] for each in axes)
    rows, kept = (
        np.moveaxis(np.asarray(each), axes, range(-len(axes), 0)).reshape(-1, length)
        for each in (objects, keep)
    )
    ddof = arguments.get("correction") or arguments.get("ddof", 0)

    def exact(stat: str, results: Any) -> Any:
        record = STATISTICS[stat]
        if record.kind in (Kind.COUNT, Kind.TRUTH):
            return results
        found: Any = np.ma.array(results).astype(object).ravel()
        for at in np.flatnonzero(np.ma.filled(np.isfinite(np.ma.ravel(results)), False)):
            at_nan = record.kind is Kind.POSITION and rows[at, found[at]] != rows[at, found[at]]
            if len(places := np.flatnonzero(kept[at])) and not at_nan:
                value = _statistic(stat, list(map(_rational, rows[at, places])), places, ddof)
                found[at] = _rounded(stat, value) if dtype is None or record.side else float(value)
        values = typed(found.data).reshape(np.shape(results))
        return (np.ma.array(values, mask=found.mask) if np.ma.is_masked(found) else values)[()]

    if isinstance(rough, dict):
        return {stat: exact(stat, results) for stat, results in rough.items()}
    return exact(name, rough)


def _rational(number: Any) -> Any:
    return number if isinstance(number, int) or math.isinf(number) else Fraction(number)


def _statistic(stat: str, values: list[Any], places: np.ndarray, ddof: float) -> Any:
    if stat in _EXACT:
        return _EXACT[stat](values)
    if STATISTICS[stat].kind is Kind.POSITION:
        return int(places[values.index(_EXACT[stat.removeprefix("arg")](values))])
    spread = sum(each * each for each in values) - Fraction(sum(values) ** 2, len(values))
    variance = spread / (len(values) - Fraction(ddof))
    if STATISTICS[stat].units is Units.SQUARE:
        return variance
    # A root of over 64 bits, made odd if it is inexact, rounds as the true root does.
    shift = 64 + variance.denominator.bit_length()
    root = math.isqrt(math.floor(scaled := variance * 4**shift))
    return Fraction(root | (root * root != scaled), 2**shift)


def _rounded(stat: str, value: Any) -> Any:
    if not isinstance(value, int):
        return float(value)
    if not -(2**63) <= value < 2**64:
        raise OverflowError(f"the {stat} does not fit 64 bits; ask for a float with dtype=float")
    return value

"""`valid_range`, `valid_min` and `valid_max`, as limits on the numbers that a file stores."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.files.attributes import numbers_in

RANGE_ATTRS = ("valid_range", "valid_min", "valid_max")
_ADVICE = "pass --no-valid-range to ignore it"


def declared_range(attrs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The lowest and highest valid values as the attributes give them; None for an open end."""
    try:
        both, low, high = (numbers_in(attrs, key) for key in RANGE_ATTRS)
    except ValueError as error:
        raise ValueError(f"{error}; {_ADVICE}") from error
    ends = both or [*(low or [None]), *(high or [None])]
    if len(ends) != 2:
        raise ValueError(f"its valid range is not two numbers; {_ADVICE}")
    first, last = (end if end is not None and math.isfinite(end) else None for end in ends)
    return first, last


def stored_limits(ends: Sequence[Any], stored: np.dtype, scale: Any, offset: Any) -> list[Any]:
    """The lowest and highest valid stored numbers; None where the type holds none beyond."""
    if stored.kind == "c" or scale == 0:
        return [None, None]
    # A negative scale turns the order round, and writers list such a range either way.
    is_flipped = scale is not None and scale < 0
    if None not in ends and ends[0] > ends[1]:
        if not is_flipped:
            raise ValueError(f"its valid range, {ends[0]} to {ends[1]}, is empty; {_ADVICE}")
        ends = ends[::-1]
    factors = [factor for factor in (scale, offset) if factor is not None]
    limits = {-1: None, 1: None}
    for side, end in zip((-1, 1), ends, strict=True):
        if end is None:
            continue
        if _is_unpacked(end, stored, factors):
            outward = -side if is_flipped else side
            limits[outward] = _in_type(_pack(end, side, stored, scale, offset), outward, stored)
        else:
            # A float32 limit of 0.1 also admits the float64 of that spelling.
            spellings = (_exact(end), Fraction(str(end)) if stored.kind == "f" else _exact(end))
            limits[side] = _in_type(max(spellings) if side > 0 else min(spellings), side, stored)
    return list(limits.values())


def _is_unpacked(end: Any, stored: np.dtype, factors: list[Any]) -> bool:
    """Whether a limit has the unpacked type, and not the stored one that CF asks for."""
    if stored.kind != "f" and isinstance(end, float | np.floating):
        return bool(factors)
    types = {factor.dtype.type for factor in factors} - {stored.type}
    return isinstance(end, np.generic) and type(end) in types


def _pack(end: Any, side: int, stored: np.dtype, scale: Any, offset: Any) -> Fraction:
    """Widened by the attributes' own rounding, or 3 * 0.1 would be above a limit of 0.3."""
    floats = [number for number in (end, scale, offset) if isinstance(number, float | np.floating)]
    epsilon = max((_exact(np.finfo(type(number)).eps) for number in floats), default=0)
    end, step, start = _exact(end), _exact(1 if scale is None else scale), _exact(offset or 0)
    slack = epsilon * (abs(end) + abs(start))
    if stored.kind != "f":
        slack = min(slack, abs(step) / 2)
    return (end + side * slack - start) / step


def _exact(number: Any) -> Fraction:
    return Fraction(number.item() if isinstance(number, np.generic) else number)


def _in_type(limit: Fraction, side: int, stored: np.dtype) -> Any:
    if stored.kind == "f":
        is_within = abs(limit) <= _exact(np.finfo(stored).max)
        return stored.type(float(limit)) if is_within else None
    if side > 0:
        return math.floor(limit) if limit < np.iinfo(stored).max else None
    return math.ceil(limit) if limit > np.iinfo(stored).min else None

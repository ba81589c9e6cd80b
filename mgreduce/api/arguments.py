"""Check arguments, raising what NumPy would."""

import math
import operator
from typing import Any

import dask.config
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mgreduce.api.inputs import as_array, is_lazy
from mgreduce.backends.arrays import to_host
from mgreduce.options import DEVICES, STRATEGIES

Axis = int | tuple[int, ...] | None
SplitEvery = int | dict[int, int] | None


def device_and_strategy(device: str | None, strategy: str | None) -> tuple[str, str]:
    if device is None and strategy is None and "mgreduce" not in dask.config.config:
        return "auto", "auto"
    return _choice("device", device, DEVICES), _choice("strategy", strategy, STRATEGIES)


def _choice(name: str, value: str | None, allowed: tuple[str, ...]) -> str:
    source = ""
    if value is None:
        value = dask.config.get(f"mgreduce.{name}", None) or "auto"
        source = f" in Dask's configuration (mgreduce.{name})"
    if value not in allowed:
        raise ValueError(f"unknown {name} {value!r}{source}; choose from {', '.join(allowed)}")
    return value


def reduced_axes(axis: Any, array: Any, *, lenient: bool) -> tuple[int, ...]:
    """In increasing order. With `lenient`, a 0-d array has an axis 0, as it has for a ufunc."""
    if axis is None:
        return tuple(range(array.ndim))
    several = isinstance(axis, tuple) or (isinstance(axis, list) and is_lazy(array))
    given = [_axis_number(each) for each in axis] if several else [_axis_number(axis)]
    if lenient and not several and array.ndim == 0 and given[0] in (0, -1):
        return ()
    axes = sorted({normalize_axis_index(each, array.ndim) for each in given})
    if len(axes) < len(given):
        raise ValueError(f"duplicate value in 'axis': {axis}")
    return tuple(axes)


def _axis_number(axis: Any) -> int:
    if isinstance(axis, bool | np.bool_) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, a tuple of integers or None, not {axis!r}")
    return operator.index(axis)


def where_mask(where: Any, array: Any) -> Any:
    """None to keep everything, or booleans that broadcast to the array's shape."""
    if where is True:
        return None
    mask = as_array(where)
    if mask.dtype != bool:
        if hasattr(where, "dtype"):
            raise TypeError(f"where must hold booleans, not {mask.dtype}; use a comparison")
        mask = mask.astype(bool)
    pairs = zip(mask.shape[::-1], array.shape[::-1], strict=False)
    fits = all(ours in (1, theirs) or math.isnan(ours + theirs) for ours, theirs in pairs)
    if not fits or mask.ndim > array.ndim:
        raise ValueError(f"where of shape {mask.shape} does not broadcast to {array.shape}")
    return mask.compute() if is_lazy(mask) and not is_lazy(array) else mask


def degrees_of_freedom(ddof: Any, correction: Any) -> float:
    if correction is not None:
        if ddof != 0:
            raise ValueError("ddof and correction are the same thing; give only one")
        ddof = correction
    try:
        finite = math.isfinite(ddof)
    except TypeError:
        raise TypeError(f"ddof must be a number, not {ddof!r}") from None
    if not finite:
        raise ValueError(f"ddof must be finite, not {ddof}")
    return float(ddof)


def initial_value(initial: Any, dtype: np.dtype, element: np.dtype) -> Any:
    """As a scalar of the result's dtype, to which NumPy converts it too."""
    if initial is None:
        return None
    value = np.array(to_host(initial), dtype)
    if value.ndim:
        raise ValueError(f"initial must be a single value, not of shape {value.shape}")
    if dtype.kind == "c" and element.kind != "c":
        if value.imag:
            raise TypeError("a complex initial needs complex input; convert the input first")
        return value.real[()]
    return value[()]

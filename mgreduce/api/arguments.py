"""Check arguments, raising what NumPy would."""

import math
import operator
from typing import Any

import dask.config
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mgreduce.api.inputs import as_array, is_lazy
from mgreduce.api.inputs.lossless import filled
from mgreduce.backends.arrays import to_host
from mgreduce.backends.settings import Settings
from mgreduce.options import DEVICES, STRATEGIES

Axis = int | tuple[int, ...] | None
SplitEvery = int | dict[int, int] | None

_DEFAULTS = Settings()


def settings(device: str | None = None, strategy: str | None = None) -> Settings:
    if device is None and strategy is None and "mgreduce" not in dask.config.config:
        return _DEFAULTS
    return Settings(_setting("device", device, DEVICES), _setting("strategy", strategy, STRATEGIES))


def _setting(name: str, value: str | None, allowed: tuple[str, ...]) -> str:
    if value is not None:
        return choice(name, value, allowed)
    value = dask.config.get(f"mgreduce.{name}", None) or "auto"
    return choice(name, value, allowed, f" in Dask's configuration (mgreduce.{name})")


def choice(name: str, value: str, allowed: tuple[str, ...], source: str = "") -> str:
    if value not in allowed:
        raise ValueError(f"unknown {name} {value!r}{source}; choose from {', '.join(allowed)}")
    return value


def reduced_axes(axis: Any, array: Any, *, lenient: bool) -> tuple[int, ...]:
    """The axes in order. With `lenient`, a 0-d array has an axis 0, as it has for a ufunc."""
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


def broadcasts(shape: tuple[Any, ...], to: tuple[Any, ...]) -> bool:
    """Whether `shape` broadcasts to `to`. An unknown size matches any."""
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(a in (1, b) or math.isnan(a + b) for a, b in pairs)


def where_mask(where: Any, array: Any) -> Any:
    """None to keep everything, or booleans that broadcast to the array's shape."""
    if where is True:
        return None
    mask = filled(as_array(where), False)  # A gap is not true.
    if mask.dtype != bool:
        if not isinstance(where, list | tuple | int | None):
            raise TypeError(f"where must hold booleans, not {mask.dtype}; use a comparison")
        mask = mask.astype(bool)
    if not broadcasts(mask.shape, array.shape):
        raise ValueError(f"where of shape {mask.shape} does not broadcast to {array.shape}")
    return mask.compute() if is_lazy(mask) and not is_lazy(array) else mask


def stacked(value: Any) -> Any:
    """A list that holds Dask arrays as one of them, since `as_array` would compute each."""
    if not isinstance(value, list | tuple) or not any(map(is_lazy, value)):
        return value
    import dask.array as da

    return da.stack([each if is_lazy(each) else da.asarray(each) for each in value])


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


def least_count(min_count: Any) -> int:
    if not hasattr(min_count, "__index__"):
        raise TypeError(f"min_count must be an integer or None, not {min_count!r}")
    return max(operator.index(min_count), 0)


def fan_in(split_every: Any, ndim: int) -> SplitEvery:
    """The checked `split_every`. With a fan-in of 1, Dask would leave chunks unmerged."""
    if split_every is None:
        configured = dask.config.get("split_every", None)
        for number in configured.values() if isinstance(configured, dict) else [configured or 2]:
            _fan_in_number(number)
        return None
    if isinstance(split_every, dict):
        return {
            normalize_axis_index(_axis_number(axis), ndim, "split_every"): _fan_in_number(number)
            for axis, number in split_every.items()
        }
    return _fan_in_number(split_every)


def _fan_in_number(number: Any) -> int:
    if not hasattr(number, "__index__"):
        raise TypeError(f"split_every takes an integer, or a dict of them by axis, not {number!r}")
    if number < 2:
        raise ValueError(f"split_every must be at least 2, not {number}")
    return operator.index(number)


def initial_value(initial: Any, dtype: np.dtype, element: np.dtype) -> Any:
    """As a scalar of the result's dtype, to which NumPy converts it too."""
    if initial is None:
        return None
    if is_lazy(initial):
        raise TypeError("initial cannot be a Dask array; compute it first")
    initial = to_host(initial)
    if np.ndim(initial):
        raise ValueError(f"initial must be a single value, not of shape {np.shape(initial)}")
    if dtype.kind in "iu" and hasattr(initial, "item"):
        initial = initial.item()  # a Python number is checked for range; a NumPy one would wrap
    value = np.array(initial, dtype)
    if dtype.kind == "c" and element.kind != "c":
        if value.imag:
            raise TypeError("a complex initial needs complex input; convert the input first")
        return value.real[()]
    return value[()]

"""Telling kinds of value apart, without importing the libraries that make them."""

import datetime
import sys
from typing import Any

import numpy as np

from mgreduce.backends.arrays import is_lazy, on_gpu

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_a(value: Any, module: str, *names: str) -> bool:
    """Whether it is of one of the module's classes. If that is not imported, it cannot be."""
    found = sys.modules.get(module)
    return found is not None and isinstance(value, tuple(getattr(found, name) for name in names))


def has(value: Any, *names: str) -> bool:
    """Ask the type, since a table's columns, or anything of a Delayed, pass for attributes."""
    return all(hasattr(type(value), name) for name in names)


def type_name(value: Any) -> str:
    kind = type(value)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")


def is_masked(array: Any) -> bool:
    return isinstance(array._meta if is_lazy(array) else array, np.ma.MaskedArray)


def holds_gpu_data(array: Any) -> bool:
    return on_gpu(array._meta if is_lazy(array) else array)


def is_xarray(value: Any) -> bool:
    return has(value, "dims", "data")


def is_foreign_gpu_array(value: Any) -> bool:
    if on_gpu(value):
        return False
    if has(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return not has(value, "__dask_graph__") and hasattr(value, "__cuda_array_interface__")


def unboxed(value: Any) -> Any:
    """NumPy's scalar for a time of Python's or pandas'. It has none for one with a time zone."""
    is_time = isinstance(value, datetime.date | datetime.timedelta)
    if not is_time or getattr(value, "tzinfo", None):
        return value
    if hasattr(value, "to_numpy"):  # with its nanoseconds
        return value.to_numpy()
    return np.datetime64(value) if isinstance(value, datetime.date) else np.timedelta64(value)

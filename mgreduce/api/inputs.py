"""From what a caller passes to a NumPy, CuPy or Dask array, without a copy."""

import datetime
import sys
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_lazy(array: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


def as_array(value: Any) -> Any:
    if isinstance(value, np.ndarray) or on_gpu(value) or is_lazy(value):
        return value
    kind = type(value)  # a table's columns, or anything of a Delayed, pass for its attributes
    if hasattr(kind, "dims") and hasattr(kind, "data"):  # xarray, which may hold any of them
        return as_array(value.data)
    if hasattr(kind, "to_dask_array"):
        return value.to_dask_array()
    if hasattr(kind, "resolve_conj"):  # PyTorch exports no tensor that has pending work or a graph
        value = value.detach().resolve_conj().resolve_neg()
    if hasattr(value, "__dlpack_device__"):
        foreign = value.__dlpack_device__()[0] in _DLPACK_CUDA
    else:
        foreign = hasattr(value, "__cuda_array_interface__")
    return runtime.current().from_foreign(value) if foreign else np.asanyarray(value)


def unboxed(value: Any) -> Any:
    """NumPy's scalar for a time of Python's or pandas'. It has none for one with a time zone."""
    is_time = isinstance(value, datetime.date | datetime.timedelta)
    if not is_time or getattr(value, "tzinfo", None):
        return value
    if hasattr(value, "to_numpy"):  # with its nanoseconds
        return value.to_numpy()
    return np.datetime64(value) if isinstance(value, datetime.date) else np.timedelta64(value)


def is_masked(array: Any) -> bool:
    return isinstance(array._meta if is_lazy(array) else array, np.ma.MaskedArray)


def holds_gpu_data(array: Any) -> bool:
    return on_gpu(array._meta if is_lazy(array) else array)

"""Telling the kinds of array apart, and the few operations that must serve them all."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def on_gpu(value: Any) -> bool:
    return hasattr(type(value), "__cuda_array_interface__") and hasattr(value, "get")


def is_lazy(value: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def to_host(value: Any) -> Any:
    """A NumPy copy of a CuPy array. Anything else is returned as it is."""
    if not on_gpu(value):
        return value
    with value.device:  # or CuPy would copy on the stream of another GPU
        return value.get()


def on_host(value: Any) -> Any:
    """The same nested dicts, lists and tuples, with NumPy values in place of CuPy's."""
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if hasattr(type(value), "as_numpy"):  # xarray's objects
        return value.as_numpy()
    return to_host(value)[()] if on_gpu(value) else value


def widened(array: Any, dtype: np.dtype) -> Any:
    """As `astype` to a dtype that holds every value. CuPy's reads a subnormal float32 as zero."""
    if not on_gpu(array) or not array.size:
        return array.astype(dtype)
    if array.dtype.name == "bfloat16":
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    wide = array.astype(dtype)
    for side in {"f": ["real"], "F": ["real", "imag"]}.get(array.dtype.char, ()):
        bits, part = getattr(array, side).view(np.uint32), getattr(wide, side)
        if part.itemsize == 4:
            part.view(np.uint32)[...] = bits
        else:
            subnormal = np.copysign((bits & 0x007FFFFF) * 2.0**-149, part)
            part[...] = np.where((bits & 0x7F800000) == 0, subnormal, part)
    return wide


def sendable(array: Any) -> Any:
    """In place. NumPy fills a narrow masked integer with 999999, and Dask cannot receive that."""
    if np.ma.isMaskedArray(array) and array.dtype.kind in "iu" and array.itemsize < 4:
        array.fill_value = np.array(array.fill_value).astype(array.dtype).item()
    return array


def without_repeats(array: Any) -> Any:
    """A view in which broadcast axes have length 1, so that copying it does not expand them."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    """As `np.broadcast_to`, which drops a mask."""
    if array.shape == shape:
        return array
    if np.ma.isMaskedArray(array):
        return np.ma.MaskedArray(
            *(broadcast(a, shape) for a in (array.data, np.ma.getmaskarray(array)))
        )
    return np.broadcast_to(array, shape)


def concatenated(arrays: Sequence[Any], axis: int) -> Any:
    """As `np.concatenate`, which drops masks. A single array is not copied."""
    if len(arrays) == 1:
        return arrays[0]
    return (np.ma if any(map(np.ma.isMaskedArray, arrays)) else np).concatenate(arrays, axis)


def as_result(values: Any, restored: tuple[int, ...]) -> Any:
    """With these axes put back at length 1. As in NumPy, a 0-d host array becomes a scalar."""
    if restored:
        shape = list(values.shape)
        for axis in restored:
            shape.insert(axis, 1)
        return values.reshape(shape)
    return values if values.ndim or on_gpu(values) else values[()]

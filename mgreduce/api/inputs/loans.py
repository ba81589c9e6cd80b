"""GPU arrays of other libraries, which may free or change them at once, on their own streams."""

import contextlib
import functools
import operator
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from mgreduce.backends.cuda import runtime

_borrowed: ContextVar[list[Any]] = ContextVar("borrowed")


def on_our_stream(value: Any) -> Any:
    """A PyTorch tensor as a CuPy array, if the two libraries share a stream, and otherwise None.

    The stream then orders our work as it does PyTorch's own, so no loan is needed, which would be
    most of a small call.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or not value.is_cuda:
        return None
    gpu, dtype = runtime.current(), _dtypes(torch).get(value.dtype)
    if dtype is None or value.layout != torch.strided or value.is_nested:
        return None
    device, cuda = gpu.device(), gpu.cupy.cuda
    theirs = value.get_device(), torch.cuda.current_stream(device).cuda_stream
    if theirs != (device, gpu.stream()) or value.is_neg() or not value.numel():
        return None
    # Through `__cuda_array_interface__`, this takes as long as the rest of the call.
    shape, strides = tuple(value.shape), [dtype.itemsize * step for step in value.stride()]
    size = sum(map(operator.mul, shape, strides)) - sum(strides) + dtype.itemsize
    memory = cuda.MemoryPointer(cuda.UnownedMemory(value.data_ptr(), size, value, device), 0)
    return gpu.cupy.ndarray(shape, dtype, memory, tuple(strides))


@functools.cache
def _dtypes(torch: Any) -> dict[Any, np.dtype]:
    names = "float16 float32 float64 int8 int16 int32 int64 uint8 bool"
    return {getattr(torch, name): np.dtype(name) for name in names.split()}


def borrow(array: Any) -> Any:
    """It as a CuPy array, with no copy."""
    ours = runtime.current().from_foreign(array)
    _borrowed.get([]).append(ours)
    return ours


@contextlib.contextmanager
def reading_loans() -> Iterator[None]:
    """Keep what is borrowed within, even a temporary array, until the GPU has read it."""
    arrays: list[Any] = []
    outer = _borrowed.set(arrays)
    try:
        yield
    finally:
        _borrowed.reset(outer)
        for array in arrays:
            gpu = runtime.current()
            with gpu.device_of(array):
                gpu.synchronize()

"""GPU arrays of other libraries, which may free or change them at once, on their own streams."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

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
    gpu, floats = runtime.current(), (torch.float32, torch.float64, torch.float16)
    usual = *floats, torch.int64, torch.int32, torch.int16, torch.uint8
    if value.dtype not in usual or value.layout != torch.strided or value.is_nested:
        return None
    theirs = value.get_device(), torch.cuda.current_stream().cuda_stream
    if theirs != (gpu.device(), gpu.stream()):
        return None
    return gpu.cupy.asarray(value.detach().resolve_neg())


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

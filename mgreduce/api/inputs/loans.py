"""GPU arrays of other libraries, which may free or change them at once, on their own streams."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from mgreduce.backends.cuda import runtime

_borrowed: ContextVar[list[Any]] = ContextVar("borrowed")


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
                gpu.cupy.cuda.get_current_stream().synchronize()

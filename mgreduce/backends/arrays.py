"""Telling arrays on a GPU from arrays on the host."""

from typing import Any


def on_gpu(value: Any) -> bool:
    return hasattr(type(value), "__cuda_array_interface__") and hasattr(value, "get")


def to_host(value: Any) -> Any:
    """A NumPy copy of a CuPy array. Anything else is returned as it is."""
    return value.get() if on_gpu(value) else value


def without_repeats(array: Any) -> Any:
    """A view in which broadcast axes have length 1, so that copying it does not expand them."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def as_result(values: Any, restored: tuple[int, ...]) -> Any:
    """With these axes put back at length 1. As in NumPy, a 0-d host array becomes a scalar."""
    if restored:
        shape = list(values.shape)
        for axis in restored:
            shape.insert(axis, 1)
        return values.reshape(shape)
    return values if values.ndim or on_gpu(values) else values[()]

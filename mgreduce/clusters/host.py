"""Bring results to the host, so that a process without a GPU can receive them."""

from typing import Any

from mgreduce.backends.arrays import on_gpu, to_host


def on_host(value: Any) -> Any:
    """The same nested dicts, lists and tuples, with NumPy values in place of CuPy's."""
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if hasattr(type(value), "as_numpy"):  # xarray's objects
        return value.as_numpy()
    return to_host(value)[()] if on_gpu(value) else value

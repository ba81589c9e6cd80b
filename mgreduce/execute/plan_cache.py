"""Repeated calls on arrays of one form skip the checks and the planning.

Those take as long as a GPU needs to read 200 MB, and are most of a call on a small NumPy array.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.backends.arrays import as_result, on_gpu
from mgreduce.backends.cuda.whole import signature

Repeat = Callable[[Any], list[Any]]

_MOST = 256
_known: dict[Any, Repeat] = {}


def key_of(array: Any, arguments: tuple[Any, ...]) -> Any:
    """None if such a call is not remembered. Types count, since `axis=True` is not `axis=1`."""
    if on_gpu(array):
        form = signature(array)
    elif type(array) is np.ndarray and array.ndim:  # all that `Reduce.prepared` assumes of it
        form = array.dtype, array.shape, array.strides, array.flags.aligned
    else:
        return None
    return form, arguments, tuple(map(type, arguments))


def recall(key: Any) -> Repeat | None:
    try:
        return _known.get(key)
    except TypeError:  # an argument that cannot be hashed
        return None


def remember(key: Any, prepared: Repeat, restored: tuple[int, ...]) -> Repeat:
    """`restored` are the axes that `keepdims` keeps."""

    def with_axes(array: Any) -> list[Any]:
        return [as_result(values, restored) for values in prepared(array)]

    if len(_known) >= _MOST:
        _known.clear()
    repeat = with_axes if restored else prepared
    with contextlib.suppress(TypeError):
        _known[key] = repeat
    return repeat

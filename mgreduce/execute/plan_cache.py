"""A call that is repeated on arrays of the same form skips the checks and the planning.

Those take as long as a GPU needs to read 200 MB, and are most of a call on a small NumPy array.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import dask
import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda.whole import signature

Function = TypeVar("Function", bound=Callable[..., Any])
Repeat = Callable[..., Any]  # of a call's arrays

_MOST = 256
_PLAIN = frozenset({type(None), bool, int, str, type})
_ROLES = [{"a", "array"}, {"b", "weights", "where"}]
_known: dict[Any, Repeat] = {}


@dataclass
class Note:
    """A call that is not known yet. `run` fills in how to repeat it, if it can."""

    arrays: list[Any]
    repeat: Repeat | None = None
    values: Any = None


_open: ContextVar[Note | None] = ContextVar("note", default=None)


def remembered(function: Function) -> Function:
    """For a function whose only use of its arrays' values is one call of `run`."""
    names = tuple(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        key, arrays = _key_of(function, args, kwargs)
        if repeat := _known.get(key):
            return repeat(*arrays)
        if key is None:
            return function(*args, **kwargs)
        outer = _open.set(note := Note(arrays))
        try:
            result = function(*args, **kwargs)
        finally:
            _open.reset(outer)
        given = dict(zip(names, args, strict=False)) | kwargs
        roles = [name for name, value in given.items() if any(value is each for each in arrays)]
        if note.repeat and all(map(operator.contains, _ROLES, roles)):
            _remember(key, note.repeat, note.values, result)
        return result

    return cast(Function, call)


def note_for(array: Any, operands: list[Any]) -> Note | None:
    """The call's, if these are its own arrays, or views that start where those do."""
    note = _open.get()
    if note is None or note.arrays[0] is not array or len(note.arrays) != 1 + len(operands):
        return None
    pairs = zip(note.arrays[1:], operands, strict=True)
    same = all(on_gpu(a) and on_gpu(b) and a.data.ptr == b.data.ptr for a, b in pairs)
    return note if same and len(operands) < 2 else None


def _key_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """None if such a call is not remembered; and its arrays.

    Types count, since `axis=True` is not `axis=1`, and so do bits, since -0.0 equals 0.0.
    """
    defaults = dask.config.config.get("mgreduce")
    key, arrays = [function, repr(defaults), len(args), *kwargs], []
    for value in (*args, *kwargs.values()):
        kind = type(value)
        if kind in _PLAIN:
            key += kind, value
        elif kind is np.ndarray and value.ndim:  # all that `Reduce.prepared` assumes of it
            key += value.dtype, value.shape, value.strides, value.flags.aligned
            arrays.append(value)
        elif on_gpu(value):
            key.append(signature(value))
            arrays.append(value)
        elif kind is tuple and _PLAIN.issuperset(kinds := tuple(map(type, value))):
            key += kinds, value
        elif isinstance(value, float | np.number):
            key += kind, np.asarray(value).dtype, np.asarray(value).tobytes()
        elif isinstance(value, np.dtype):
            key += kind, value
        else:
            return None, []
    return tuple(key) if arrays else None, arrays


def _remember(key: Any, repeat: Repeat, values: list[Any], result: Any) -> None:
    """If the function gave the values as they were: one by itself, or all in a container."""
    names = list(result) if type(result) is dict else []
    parts = (
        list(result.values()) if names else result if type(result) in (list, tuple) else [result]
    )
    if len(parts) != len(values) or not all(map(operator.is_, parts, values)):
        return
    pack: Any = operator.itemgetter(0) if result is values[0] else type(result)
    if len(_known) >= _MOST:
        _known.clear()
    if names:
        _known[key] = lambda *arrays: dict(zip(names, repeat(*arrays), strict=True))
    else:
        _known[key] = lambda *arrays: pack(repeat(*arrays))

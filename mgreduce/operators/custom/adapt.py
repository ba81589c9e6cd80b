"""A copy of a user's function in which `math.exp`, `float`, `max` and the like take symbols.

Those cannot be overloaded, so the copy finds stand-ins under their names. Nothing is patched.
"""

import builtins
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from mgreduce.operators.custom.library import RULES
from mgreduce.operators.custom.symbols import Refusal, Symbol


def adapted(value: Any) -> Any:
    """What the copy sees in place of `value`."""
    if isinstance(value, ModuleType):
        return _Module(value)
    if isinstance(value, FunctionType):  # Copied when called, since it may refer to itself.
        return functools.wraps(value)(lambda *args, **options: _copy(value)(*args, **options))
    if isinstance(value, MethodType):
        return MethodType(adapted(value.__func__), value.__self__)
    if isinstance(value, functools.partial):
        return functools.partial(adapted(value.func), *map(adapted, value.args), **value.keywords)
    if isinstance(value, BuiltinFunctionType | type):
        return _stand_in(value) if value in RULES or value.__module__ == "math" else value
    if type(value) in (tuple, list) and any(map(callable, value)):
        return type(value)(map(adapted, value))
    if type(value) is dict and any(map(callable, value.values())):
        return {key: adapted(each) for key, each in value.items()}
    if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
        return adapted(value.py_func)
    return value


def adapted_callable(function: Any) -> Callable[..., Any]:
    """An object that is only called, and so can give way to its method."""
    result = adapted(function)
    if result is function and inspect.isfunction(type(function).__call__):
        return adapted(function.__call__)
    return result


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return adapted(getattr(self.__module, name))


class _StandIn:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *args: Any, **options: Any) -> Any:
        original = self._original
        # These two may be given their symbols in an iterable.
        if original not in (max, min) and Symbol not in map(type, args):
            return original(*args, **options)
        if original not in RULES:
            raise Refusal(f"the function math.{original.__name__} is not supported")
        return RULES[original](*args, **options)

    def __getattr__(self, name: str) -> Any:
        """With a `dtype`, NumPy takes it for the type, as in `np.finfo(float)`."""
        return np.dtype(self._original) if name == "dtype" else getattr(self._original, name)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._original)


_stand_in = functools.cache(_StandIn)  # One of each, so that `type(x) is float` holds.


def _copy(function: FunctionType) -> FunctionType:
    known = function.__globals__
    names = {"__name__", "__package__", *_names(function.__code__)}
    scope = {name: adapted(known[name]) for name in names if name in known}
    scope["__builtins__"] = _BUILTINS
    defaults = tuple(map(adapted, function.__defaults__ or ()))
    cells = tuple(map(_cell, function.__closure__ or ()))
    copy = FunctionType(function.__code__, scope, function.__name__, defaults, cells)
    copy.__kwdefaults__ = {name: adapted(x) for name, x in (function.__kwdefaults__ or {}).items()}
    return copy


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _cell(cell: CellType) -> CellType:
    with contextlib.suppress(ValueError):  # The variable has no value yet.
        return CellType(adapted(cell.cell_contents))
    return cell


_BUILTINS = {
    **vars(builtins),
    **{each.__name__: _stand_in(each) for each in (bool, float, int, max, min)},
    "type": lambda value: adapted(value.__class__),
    "__import__": lambda *args, **options: _Module(builtins.__import__(*args, **options)),
}

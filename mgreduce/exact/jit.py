"""Numba as the whole package uses it: no GIL, no fast math, cached on disk."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import lower_builtin, register_jitable, type_callable

from mgreduce.exact.compiled import bit_length, fma

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class ForgivingCache(FunctionCache):
    """A disk cache that cannot fail a call: what it cannot give is compiled again."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # A new index, so that the code can be saved again.
            return None
        # The index is saved first. If the disk then fills, it names an older file, for other types.
        return found if found and found.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # A full disk, or an index that is still damaged.
            super().save_overload(sig, data)


def dispatcher(function: Callable[..., Any]) -> Any:
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder can be written, as in some containers.
        compiled._cache = ForgivingCache(function)
    return compiled


def register(function: Callable[..., Any], options: dict[str, bool]) -> None:
    """Let compiled code call the function."""
    register_jitable(no_cpython_wrapper=True, **_OPTIONS, **options)(function)


@type_callable(fma)
def _type_fma(_: Any) -> Any:
    return lambda a, b, c: numba.float64(numba.float64, numba.float64, numba.float64)


@lower_builtin(fma, numba.float64, numba.float64, numba.float64)
def _lower_fma(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fma(*args)


@type_callable(bit_length)
def _type_bit_length(_: Any) -> Any:
    return lambda x: numba.int64(numba.int64)


@lower_builtin(bit_length, numba.int64)
def _lower_bit_length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    zeros = builder.ctlz(args[0], context.get_constant(numba.boolean, False))
    return builder.sub(zeros.type(64), zeros)

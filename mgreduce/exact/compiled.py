"""Numba as the whole package uses it: no GIL, no fast math, cached on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic, register_jitable

_PACKAGE = Path(__file__).parent.parent


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for folder in ("exact", "reductions", "backends/cpu"):
        for path in sorted((_PACKAGE / folder).glob("*.py")):
            source = path.read_bytes()
            if folder == "exact" or b"exact.compiled" in source:
                digest.update(source)
    return digest.hexdigest()[:10]


_jit = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def compiled(function: Callable[..., Any]) -> Any:
    """For a function that Python calls."""
    # Numba's cache does not notice a change to a callee in another file, so the name, under which
    # it is stored, covers them all.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return _jit(cache=True)(function)
    except RuntimeError:  # no folder can be written, as in a read-only container
        return _jit()(function)


_jitable = functools.partial(
    register_jitable, error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True
)


def inner(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls. It is built, and cached, as part of that."""
    return _jitable()(function)


def borrowing(function: Callable[..., Any]) -> Any:
    """As `inner`, if it neither makes nor returns an array, and calls nothing that returns one.

    It then counts no references, which is most of the cost of a short function.
    """
    return _jitable(_nrt=False)(function)


def _intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(definition)  # whose own type keeps the typing context as an argument


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    double = numba.float64
    return double(double, double, double), lambda context, builder, sig, args: builder.fma(*args)


@_intrinsic
def bit_length(_: Any, x: Any) -> Any:
    """As int.bit_length, for an int64 that is not negative."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = builder.ctlz(args[0], context.get_constant(numba.boolean, False))
        return builder.sub(zeros.type(64), zeros)

    return numba.int64(numba.int64), generate

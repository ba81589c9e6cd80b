"""NVTX ranges, which show our stages on a profiler's timeline."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A profiler sets this for the process that it starts, since NVTX finds its listener by it.
_LISTENING = bool(os.environ.get("NVTX_INJECTION64_PATH"))


def stage(name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorate a function (not a generator), so that each call is the range "mgreduce: name".

    Unless a profiler listens, the function is returned as it is, so a range costs nothing.
    """

    # Quoted, since building these types takes microseconds, and some calls define a stage.
    def decorate(function: "Callable[P, T]") -> "Callable[P, T]":
        if not _LISTENING:
            return function

        @functools.wraps(function)
        def in_range(*args: P.args, **kwargs: P.kwargs) -> T:
            if (nvtx := _bindings()) is None:
                return function(*args, **kwargs)
            nvtx.RangePush(f"mgreduce: {name}")
            try:
                return function(*args, **kwargs)
            finally:
                nvtx.RangePop()

        return in_range

    return decorate


@functools.cache
def _bindings() -> Any:
    """CuPy's NVTX module, or None. Its wheels have one, which needs no GPU and no context."""
    try:
        from cupy.cuda import nvtx
    except ImportError:
        return None
    return nvtx if nvtx.available else None

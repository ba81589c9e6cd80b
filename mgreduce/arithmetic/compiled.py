"""Mark functions for Numba, which is imported only once one is called. Few GPU calls do."""

import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent.parent
_lock = threading.Lock()
_unregistered: list[tuple[Callable[..., Any], dict[str, bool]]] = []  # with Numba's options


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for folder in ("arithmetic", "operators", "backends/cpu"):
        for path in sorted((_PACKAGE / folder).rglob("*.py")):
            source = path.read_bytes()
            if folder == "arithmetic" or b"mgreduce.arithmetic" in source:
                digest.update(source)
    return digest.hexdigest()[:10]


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        # Numba's cache does not notice a change to a callee in another file, so the name, under
        # which it is stored, covers them all. They are read now: an upgrade may precede the call.
        function.__qualname__ += f"_{_source_digest()}"
        self._function = function
        self.dispatcher: Any = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self.dispatcher is None:
            self._load()
        try:
            return self.dispatcher(*arguments, **named)
        except SystemError as error:
            # Numba calls Python to return an array, and buries what Ctrl-C raises there.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def _load(self) -> None:
        from mgreduce.arithmetic import jit

        with _lock:  # Threads that each made their own would each compile it.
            while _unregistered:
                jit.register(*_unregistered[-1])
                _unregistered.pop()  # only now, so that Ctrl-C cannot lose one
            if self.dispatcher is None:
                self.dispatcher = jit.dispatcher(self._function)


def compiled(function: Callable[..., Any]) -> Any:
    """For a function that Python calls. Compiled code cannot."""
    return _Compiled(function)


def inner(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls. It is built, and cached, as part of that."""
    with _lock:
        _unregistered.append((function, {}))
    return function


def inlined(function: Callable[..., Any]) -> Any:
    """As `inner`, for one on numbers. A loop that still calls a function cannot use SIMD."""
    with _lock:
        _unregistered.append((function, {"forceinline": True, "_nrt": False}))
    return function


def borrowing(function: Callable[..., Any]) -> Any:
    """As `inner`, if it neither makes nor returns an array, and calls nothing that returns one.

    It then counts no references, which is most of the cost of a short function.
    """
    with _lock:
        _unregistered.append((function, {"_nrt": False}))
    return function


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    raise NotImplementedError("only compiled code can call fma")


def bits_of(x: Any) -> Any:
    """A float's, as the unsigned integer of its width."""
    raise NotImplementedError("only compiled code can call bits_of")


def as_input(array: Any) -> Any:
    """The array as a read-only one, so that a function that takes both is compiled only once."""
    raise NotImplementedError("only compiled code can call as_input")


def bit_length(x: Any) -> Any:
    """As int.bit_length, for an int64 that is not negative."""
    raise NotImplementedError("only compiled code can call bit_length")

"""The block in which calls are rerouted, and what happens to each."""

import contextlib
import functools
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from mgreduce.rerouting import patches
from mgreduce.rerouting.report import InexactCall, InexactError, InexactWarning, Report
from mgreduce.rerouting.translator import Translator

# An OverflowError is not among them: the library's own code would wrap the integer in silence.
_REFUSALS = (TypeError, ValueError, LookupError, AttributeError, NotImplementedError)
# The libraries' own are exact too, so they need no report.
_NEVER_ROUNDED = re.compile(r"all|any|count(_nonzero)?|(nan)?(arg|idx)?(max|min|topk)")
_LIBRARIES = {"contextlib", "dask", "flox", "mgreduce", "numpy", "xarray"}


class _Block(NamedTuple):
    report: Report
    strict: bool


# A context is copied to asyncio's tasks and Dask's threads, which may outlast the block. So a block
# counts only while its own thread lists it.
_entered: ContextVar[tuple[_Block, ...]] = ContextVar("mgreduce.exact", default=())


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: dict[int, _Block] = {}


_thread = _Thread()


@contextlib.contextmanager
def exact(strict: bool = False) -> Iterator[Report]:
    """Send xarray's and dask.array's own reductions to mgreduce, in this block and this thread.

    A call that cannot be made exact goes to its library's code. It is listed in the report, and in
    one `InexactWarning` at the end. With `strict`, it raises `InexactError` instead.
    """
    report, is_due = Report(), not _open_blocks()  # An outer block warns for both.
    try:
        with rerouted(report, strict):
            yield report
    except Exception:
        is_due = False  # A warning that is set to raise would take the error's place.
        raise
    finally:
        if report.inexact and is_due:
            warnings.warn(report.inexact_listing(), InexactWarning, stacklevel=3)


@contextlib.contextmanager
def rerouted(report: Report, strict: bool) -> Iterator[None]:
    """The block, without its warning."""
    block, open_here = _Block(report, strict), _thread.open
    with patches.installed(_stand_in), _within((*_open_blocks(), block)):
        open_here[id(block)] = block
        try:
            yield
        finally:
            del open_here[id(block)]


def _open_blocks() -> tuple[_Block, ...]:
    return tuple(block for block in _entered.get() if id(block) in _thread.open)


@contextlib.contextmanager
def _within(blocks: tuple[_Block, ...]) -> Iterator[None]:
    before = _entered.get()
    _entered.set(blocks)
    try:
        yield
    finally:
        _entered.set(before)  # `reset` would fail in a notebook, whose cells differ in context.


def _stand_in(owner: Any, name: str, translator: Translator) -> Callable[..., Any]:
    original, full_name = getattr(owner, name), f"{owner.__name__}.{name}"

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if not (blocks := _open_blocks()):
            return original(*args, **kwargs)
        # Both the translator and the library may read them.
        args, kwargs = tuple(map(_reusable, args)), {k: _reusable(v) for k, v in kwargs.items()}
        with _within(()):
            try:
                result, reason = translator(name, *args, **kwargs), ""
            except _REFUSALS as error:
                reason = str(error) or type(error).__name__
            if reason:  # Outside `except`, so that the library's own error stands alone.
                own = functools.partial(original, *args, **kwargs)
                is_exact = _NEVER_ROUNDED.fullmatch(name)
                return own() if is_exact else _reported(own, full_name, reason, blocks)
        if result is NotImplemented:
            return original(*args, **kwargs)
        for block in blocks:
            block.report.exact[full_name] += 1
        return result

    # A pickle then names the public function, which a worker has too.
    is_module = isinstance(owner, ModuleType)
    stand_in.__module__ = owner.__name__ if is_module else owner.__module__
    stand_in.__qualname__ = name if is_module else f"{owner.__qualname__}.{name}"
    return stand_in


def _reported(own: Callable[[], Any], name: str, reason: str, blocks: tuple[_Block, ...]) -> Any:
    if any(block.strict for block in blocks):
        raise InexactError(f"{name} cannot be made exact: {reason}")
    result = own()  # If the call is wrong, the library says so.
    for block in blocks:
        block.report.inexact[InexactCall(name, reason, *_users_line())] += 1
    return result


def _reusable(argument: Any) -> Any:
    return list(argument) if isinstance(argument, Iterator) else argument


def _users_line() -> tuple[str, int]:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno

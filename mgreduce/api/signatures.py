"""The signatures that public functions share, in NumPy's order. Each returns its arguments."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from numpy.typing import ArrayLike, DTypeLike

from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.inputs.entry import Function, takes_values
from mgreduce.execute.plan_cache import remembered


def renamed(function: Any, name: str, doc: str) -> Any:
    """A copy under a public name, which Python's errors for wrong arguments then give."""
    copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    copy.__qualname__ = function.__qualname__.removesuffix(function.__name__) + name
    copy.__doc__ = doc
    return copy


def public(signature: Function, name: str, doc: str, call: Callable[..., Any]) -> Function:
    """A function of `call`'s module that has this signature, and hands its arguments to `call`."""
    bind = renamed(signature, name, doc)
    bind.__module__ = call.__module__

    @functools.wraps(bind)
    def function(*args: Any, **kwargs: Any) -> Any:
        return call(bind(*args, **kwargs))

    return cast(Function, takes_values(remembered(function)))


def total(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def skipping_total(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    min_count: int | None = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def mean(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def spread(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def extreme(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def position(
    a: Any,
    axis: int | None = None,
    out: Any = None,
    *,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def tally(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def nonzero(
    a: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def quantile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
    internal_method: str = "default",
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def median(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()


def average(
    a: Any,
    axis: Axis = None,
    weights: Any = None,
    returned: bool = False,
    keepdims: bool = False,
    *,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    return locals()

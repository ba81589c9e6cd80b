"""The reductions that NumPy has. `reduce_one` takes each one's arguments by name."""

from typing import Any

from numpy.typing import DTypeLike

from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_one
from mgreduce.api.inputs import takes_values


@takes_values
def sum(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The exact sum, rounded once. An integer sum that does not fit raises OverflowError."""
    return reduce_one("sum", **locals())


@takes_values
def prod(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The product: exact for integers, and within one ulp for floats."""
    return reduce_one("prod", **locals())


@takes_values
def mean(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The exact mean, rounded once. A mean of times rounds to the nearest tick."""
    return reduce_one("mean", **locals())


@takes_values
def var(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The exact variance with divisor `n - ddof`, rounded once."""
    return reduce_one("var", **locals())


@takes_values
def std(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The square root of the exact variance, rounded once."""
    return reduce_one("std", **locals())


@takes_values
def min(
    a: Any,
    axis: Axis = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The least element, with -0.0 below 0.0; NaN if there is one."""
    return reduce_one("min", **locals())


@takes_values
def max(
    a: Any,
    axis: Axis = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The greatest element, with 0.0 above -0.0; NaN if there is one."""
    return reduce_one("max", **locals())


@takes_values
def argmin(
    a: Any,
    axis: int | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The first index in C order of the least element, or of a NaN."""
    return reduce_one("argmin", **locals())


@takes_values
def argmax(
    a: Any,
    axis: int | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The first index in C order of the greatest element, or of a NaN."""
    return reduce_one("argmax", **locals())


@takes_values
def any(
    a: Any,
    axis: Axis = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """Whether any element is nonzero."""
    return reduce_one("any", **locals())


@takes_values
def all(
    a: Any,
    axis: Axis = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """Whether every element is nonzero."""
    return reduce_one("all", **locals())


@takes_values
def count_nonzero(
    a: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """How many elements are nonzero."""
    return reduce_one("count_nonzero", **locals())

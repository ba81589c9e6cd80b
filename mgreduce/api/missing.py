"""The reductions that leave out NaN and NaT. `reduce_one` takes each one's arguments by name."""

from typing import Any

from numpy.typing import DTypeLike

from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_one
from mgreduce.api.inputs import takes_values


@takes_values
def count(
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
    """How many elements are not NaN, NaT or masked."""
    return reduce_one("count", skipna=True, **locals())


@takes_values
def nansum(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    min_count: int | None = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """As `sum`, without missing values; NaN if fewer than `min_count` are left."""
    return reduce_one("sum", skipna=True, **locals())


@takes_values
def nanprod(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    min_count: int | None = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """As `prod`, without missing values; NaN if fewer than `min_count` are left."""
    return reduce_one("prod", skipna=True, **locals())


@takes_values
def nanmean(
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
    """As `mean`, without missing values."""
    return reduce_one("mean", skipna=True, **locals())


@takes_values
def nanvar(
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
    """As `var`, without missing values."""
    return reduce_one("var", skipna=True, **locals())


@takes_values
def nanstd(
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
    """As `std`, without missing values."""
    return reduce_one("std", skipna=True, **locals())


@takes_values
def nanmin(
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
    """As `min`, without missing values."""
    return reduce_one("min", skipna=True, **locals())


@takes_values
def nanmax(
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
    """As `max`, without missing values."""
    return reduce_one("max", skipna=True, **locals())


@takes_values
def nanargmin(
    a: Any,
    axis: int | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """As `argmin`, without missing values."""
    return reduce_one("argmin", skipna=True, **locals())


@takes_values
def nanargmax(
    a: Any,
    axis: int | None = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """As `argmax`, without missing values."""
    return reduce_one("argmax", skipna=True, **locals())

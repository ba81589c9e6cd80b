"""Statistics of two variables: `covariance`, `correlation` and `trend`."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api import arguments
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_by
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked, takes_values
from mgreduce.api.inputs.pairing import check_pairing, is_labelled
from mgreduce.api.scans import cumsum
from mgreduce.api.times import as_coordinate
from mgreduce.api.weights import same_shape
from mgreduce.backends.arrays import broadcast, on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.comoments import BOTH, ELEMENTS, NEITHER, PARTNERS, Comoments
from mgreduce.operators.dtypes import can_be_missing, element_dtype, is_bfloat16, kind_of
from mgreduce.operators.request import Output, Request

_POSITION = np.dtype(np.int64)


@takes_values
@remembered
def covariance(
    a: Any,
    b: Any,
    axis: Axis = None,
    *,
    ddof: float = 0,
    skipna: bool = False,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """Σ(a - mean a)(b - mean b) / (n - ddof), rounded once. `a` and `b` broadcast.

    With `skipna`, a pair counts only if neither is NaN.
    """
    how: dict[str, Any] = {"skipna": skipna, "device": device, "split_every": split_every}
    return of_two(NEITHER, a, b, axis, ddof=ddof, quiet=False, **how)[0]


@takes_values
@remembered
def correlation(
    a: Any,
    b: Any,
    axis: Axis = None,
    *,
    skipna: bool = False,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """Pearson's r, rounded once, or NaN if a variable is constant. `a` and `b` broadcast.

    With `skipna`, a pair counts only if neither is NaN.
    """
    return of_two(BOTH, a, b, axis, skipna=skipna, device=device, split_every=split_every)[0]


def trend(
    y: Any,
    x: Any = None,
    axis: Axis = -1,
    *,
    skipna: bool = False,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> tuple[Any, Any]:
    """The slope and the intercept of the least-squares line, each rounded once.

    `x` lies along `axis`, or broadcasts against `y`, and is 0, 1, 2... by default. For dates, the
    slope is per nanosecond and the intercept is at 1970-01-01. For durations it is per their unit.
    """
    if x is not None and is_labelled(x) and is_labelled(y):
        check_pairing({"y": y, "x": x}, y.shape, axis)
    return fitted_line(y, x, axis, skipna, device, split_every)


@takes_values
def fitted_line(
    a: Any,
    weights: Any,
    axis: Axis,
    skipna: bool,
    device: str | None,
    split_every: SplitEvery,
    dtype: DTypeLike | None = None,
) -> tuple[Any, Any]:
    """x is read as weights are, which may also lie along the axis."""
    x, tick = (None, 1) if weights is None else as_coordinate(as_array(weights))
    is_vector = type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind in "iuf" and x.dtype.isnative
    if is_vector and on_gpu(a) and device != "cpu":  # so that the call can be remembered
        x = runtime.placed(x, like=a)
    how = {"skipna": skipna, "device": device, "split_every": split_every, "dtype": dtype}
    return _line(a, x, axis, tick, **how)


@remembered
def _line(a: Any, b: Any, axis: Axis, tick: int, **how: Any) -> tuple[Any, Any]:
    y = as_array(a)
    axes = arguments.reduced_axes(axis, y, lenient=False) if b is None or b.ndim == 1 else None
    if axes is not None and len(axes) == 1:
        b = _default_x(y, axes[0]) if b is None else _along(b, y, axes[0])
    elif b is None:
        raise ValueError(f"x = 0, 1, 2... lies along one axis, not {len(axes or ())}; give x")
    slope, intercept = of_two(PARTNERS, y, b, axis, tick=tick, **how)
    return slope, intercept


def of_two(
    squared: int,
    a: Any,
    b: Any,
    axis: Axis,
    *,
    skipna: bool,
    ddof: float = 0,
    quiet: bool = True,
    tick: int = 1,
    dtype: DTypeLike | None = None,
    **how: Any,
) -> list[Any]:
    """The statistics for which these squares are needed. A trend's `b` may be None, for positions.

    With `quiet`, too few pairs give no warning. `how` is as for `reduce_by`, without `strategy`.
    """
    ddof, names = arguments.degrees_of_freedom(ddof, None), "yx" if squared == PARTNERS else "ab"
    a, b = as_array(a), None if b is None and squared == PARTNERS else as_array(b)
    common = _result_dtype(
        _real(a.dtype, names[0], times=False),
        _POSITION if b is None else _real(b.dtype, names[1], times=squared == PARTNERS),
    )
    rounded = common if dtype is None else np.dtype(dtype)
    if rounded.kind != "f" or rounded != element_dtype(rounded):
        raise TypeError(f"dtype must be a float, not {rounded}")
    shape = a.shape if b is None else _common_shape(a, b, names)
    if b is not None and _claim(b, shape) > _claim(a, shape):
        a, b, squared = b, a, ELEMENTS if squared == PARTNERS else squared
    masked = is_masked(a) or (is_masked(b) and not holds_gpu_data(a))
    a, where = (a, None) if b is None else _spread(a, b, shape)
    axes = arguments.reduced_axes(axis, a, lenient=False)

    element, partner = element_dtype(a.dtype), _POSITION if b is None else element_dtype(b.dtype)
    operator = Comoments(element, partner, squared, tick, by_position=b is None)
    request = Request(
        element,
        tuple(Output(stat, rounded) for stat in operator.stats),
        bool(skipna) and (can_be_missing(element) or can_be_missing(partner)),
        ddof,
        masked=masked,
        quiet=quiet,
        weight=None if b is None else partner,
        operator=operator,
    )
    return reduce_by(request, a, axes, weights=b, where=where, strategy=None, **how)


def _real(stored: np.dtype, name: str, *, times: bool) -> np.dtype:
    """The dtype of its numbers."""
    kind = kind_of(stored)
    if kind not in "biuf" and not (times and kind == "m"):
        wanted = "real numbers or times" if times else "real numbers"
        raise TypeError(f"{name} must hold {wanted}, not {stored}; convert it")
    dtype = element_dtype(stored)
    return _POSITION if kind == "m" else np.dtype(np.float32) if is_bfloat16(dtype) else dtype


def _result_dtype(first: np.dtype, second: np.dtype) -> np.dtype:
    common = np.result_type(first, second)
    return common if common.kind == "f" else np.dtype(np.float64)


def _common_shape(a: Any, b: Any, names: str) -> tuple[Any, ...]:
    sizes = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    if any(1 not in both and not same_shape(both[:1], both[1:]) for both in sizes):
        raise ValueError(
            f"{names[0]} of shape {a.shape} and {names[1]} of shape {b.shape} do not broadcast; "
            "give the smaller an axis of length 1 for each that it lacks, as with [:, None]"
        )
    if any(1 not in both and math.isnan(both[0]) != math.isnan(both[1]) for both in sizes):
        raise ValueError("one array's length is unknown; call its compute_chunk_sizes() first")
    return tuple(theirs if ours == 1 else ours for ours, theirs in sizes)


def _fills(array: Any, shape: tuple[Any, ...]) -> bool:
    return [size == 1 for size in array.shape] == [size == 1 for size in shape]


def _claim(array: Any, shape: tuple[Any, ...]) -> tuple[bool, ...]:
    """To be the data, whose place and layout the work follows. The other is brought to it."""
    is_dense = is_lazy(array) or 0 not in array.strides
    return _fills(array, shape), is_lazy(array), holds_gpu_data(array), is_dense


def _spread(data: Any, other: Any, shape: tuple[Any, ...]) -> tuple[Any, Any]:
    """A view of the data in this shape, lazy if either is; and None, or which elements count."""
    if is_lazy(other) and not is_lazy(data):
        from mgreduce.execute.align import aligned

        data = aligned(data, _in_shape(other, data, shape), "the array in memory")
    if not is_lazy(data):
        return broadcast(data, shape), None
    if _fills(data, shape) or not is_masked(data):
        return _in_shape(data, other, shape), None
    import dask.array as da  # whose broadcasting drops a mask

    return _in_shape(da.ma.getdata(data), other, shape), ~da.ma.getmaskarray(data)


def _in_shape(array: Any, other: Any, shape: tuple[Any, ...]) -> Any:
    """A Dask array broadcast, with the other's chunks on the axes along which it repeats."""
    if _fills(array, shape):
        return array
    if any(map(math.isnan, shape)):
        raise ValueError("broadcasting needs known sizes here; call compute_chunk_sizes() first")
    import dask.array as da

    array = array.rechunk({axis: 1 for axis, size in enumerate(array.shape) if size == 1})
    chunks = [(size,) for size in shape]
    for each in filter(is_lazy, (other, array)):
        for axis in range(-each.ndim, 0):
            if each.shape[axis] != 1:
                chunks[axis] = each.chunks[axis]
    return da.broadcast_to(array, shape, tuple(chunks))


def _along(x: Any, y: Any, axis: int) -> Any:
    if not same_shape(x.shape, y.shape[axis : axis + 1]):
        raise ValueError(
            f"x has length {x.shape[0]}, but y of shape {y.shape} has {y.shape[axis]} "
            f"along axis {axis}"
        )
    return x[(slice(None), *[None] * (y.ndim - axis - 1))]


def _default_x(y: Any, axis: int) -> Any:
    """None, since elements know their positions; unless those depend on sizes that are unknown."""
    if not math.isnan(y.shape[axis]):
        return None
    return cumsum(y.map_blocks(_ones, meta=np.empty((0,) * y.ndim, _POSITION)), axis) - 1


def _ones(chunk: Any) -> np.ndarray:
    return np.broadcast_to(np.int64(1), chunk.shape)

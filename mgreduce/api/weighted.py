"""Reductions of exact products: `average`, `dot` and `norm`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from mgreduce.api import arguments, signatures
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_all, reduce_by, request_for
from mgreduce.api.inputs import as_array, is_lazy, takes_values
from mgreduce.api.out import check_out, rounding_dtype, store
from mgreduce.api.weights import (
    common_dtype,
    same_shape,
    weighted_dtype,
    weighted_outputs,
    weighted_request,
    weights_for,
)
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import element_dtype
from mgreduce.operators.norms import AbsoluteSums, Largest, Length
from mgreduce.operators.request import Output

_NORMS = {1: AbsoluteSums, 2: Length, math.inf: Largest}


average = signatures.public(
    signatures.average,
    "average",
    """Σwx / Σw, rounded once, or NaN and a warning if Σw is zero. With `returned`, that and Σw.

    `weights` lie along `axis`, or broadcast to `a`.
    """,
    lambda given: weighted_average(**given, skipna=False),
)
nanaverage = signatures.public(
    signatures.average,
    "nanaverage",
    "As `average`, without the elements that are NaN or whose weight is.",
    lambda given: weighted_average(**given, skipna=True),
)


def weighted_average(
    a: Any, axis: Axis, weights: Any, returned: bool, skipna: bool, quiet: bool = False, **how: Any
) -> Any:
    """`average`, or with `skipna` `nanaverage`. `how` is their other arguments."""
    array, axis = as_array(a), tuple(axis) if isinstance(axis, list) else axis
    if weights is None:
        stats = ("mean", "count")[: 1 + bool(returned)]
        mean, *count = reduce_all(stats, array, axis, skipna=skipna, quiet=quiet, **how)
        as_weight = np.float64 if mean.dtype.kind in "mM" else mean.dtype
        return (mean, runtime.cast(count[0], as_weight)) if returned else mean

    axes = arguments.reduced_axes(axis, array, lenient=False)
    given = None if axis is None else normalize_axis_tuple(axis, array.ndim)
    weights = weights_for(weights, array, given)
    dtype = weighted_dtype("mean", array, weights, None)
    outputs = (Output("mean", dtype), Output("weight", dtype))[: 1 + bool(returned)]
    request = weighted_request(outputs, array, weights, skipna, quiet=quiet)
    results = reduce_by(request, array, axes, weights=weights, **how)
    return tuple(results) if returned else results[0]


@takes_values
@remembered
def dot(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The exact dot product of two vectors, rounded once. Neither is conjugated."""
    a, b = as_array(a), as_array(b)
    if a.ndim != 1 or not same_shape(a.shape, b.shape):
        raise ValueError(f"dot takes two vectors of one length, not shapes {a.shape} and {b.shape}")
    if math.isnan(a.size) != math.isnan(b.size):
        raise ValueError("one vector's length is unknown; call its compute_chunk_sizes() first")
    if (is_lazy(b), on_gpu(b)) > (is_lazy(a), on_gpu(a)):  # the first decides the result's kind
        a, b = b, a
    how = {"device": device, "strategy": strategy, "split_every": split_every}
    if out is not None:
        check_out(out, "sum", a, ())
        dtype = rounding_dtype(dtype, out)
    return store(sum_of_products(a, b, (0,), dtype, **how), out, "sum")


def sum_of_products(
    a: Any, b: Any, axes: tuple[int, ...], dtype: DTypeLike | None, **how: Any
) -> Any:
    """With the dtype of `np.dot`, for which a sum of booleans is their `or`."""
    common = common_dtype(a, b)
    wanted = common if dtype is None else np.dtype(dtype)
    logical = wanted.kind == common.kind == "b"
    (total,) = weighted_stats(["sum"], a, b, axes, None if logical else wanted, **how)
    with runtime.device_of(total):
        return total > 0 if logical else total


def weighted_stats(
    stats: Sequence[str],
    array: Any,
    weights: Any,
    axes: tuple[int, ...],
    dtype: DTypeLike | None = None,
    *,
    skipna: bool = False,
    ddof: float = 0.0,
    **how: Any,
) -> list[Any]:
    """In one pass, with no warnings for too few values. `how` is as for `reduce_by`."""
    ddof = arguments.degrees_of_freedom(ddof, None)
    outputs = weighted_outputs(stats, array, weights, dtype)
    request = weighted_request(outputs, array, weights, skipna, ddof=ddof, quiet=True)
    return reduce_by(request, array, axes, weights=weights, **how)


@takes_values
@remembered
def norm(
    a: Any,
    ord: float | str | None = None,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """A vector norm of order 1, 2 or inf, or the Frobenius norm, exact and rounded once."""
    array = as_array(a)
    axes = arguments.reduced_axes(axis, array, lenient=False)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError(f"a norm is over one axis or two, not {len(axes)}; choose them with axis=")
    allowed = (None, *_NORMS) if len(axes) == 1 else (None, "fro", "f")
    if ord not in allowed:
        what = "vectors take 1, 2 or inf" if len(axes) == 1 else "matrices take only 'fro'"
        raise ValueError(f"there is no norm of order {ord!r} here; {what}")
    order = ord if len(axes) == 1 and ord else 2
    how = {"keepdims": keepdims, "device": device, "strategy": strategy, "split_every": split_every}
    return vector_norm(array, order, axes, skipna=False, **how)


def vector_norm(array: Any, order: Any, axes: tuple[int, ...], skipna: bool, **how: Any) -> Any:
    """The norm over any axes. `how` is `keepdims`, `device`, `strategy` and `split_every`."""
    element, common = element_dtype(array.dtype), common_dtype(array)
    if order not in _NORMS:
        raise ValueError(f"there is no norm of order {order!r} here; choose 1, 2 or inf")
    if element.kind == "c" and order != 2:
        raise TypeError(f"{element} has an exact norm only of order 2; take abs() of it first")
    operator = _NORMS[order](element)  # type: ignore[abstract]
    dtype = np.finfo(common).dtype if common.kind in "fc" else np.dtype(np.float64)
    request = request_for(array, Output(operator.stats[0], dtype), skipna, operator=operator)
    return reduce_by(request, array, axes, **how)[0]

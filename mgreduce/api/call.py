"""The one path from every public reduction to a back end or a Dask graph."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.aggregations.contract import Aggregation
from mgreduce.aggregations.reduction import Reduce
from mgreduce.api import arguments, centres
from mgreduce.api.arguments import Axis
from mgreduce.api.casts import as_numpy_casts
from mgreduce.api.inputs import as_array, is_lazy, is_masked
from mgreduce.api.out import check_out, check_storable, reduced_shape, rounding_dtype, store
from mgreduce.execute import run as execute
from mgreduce.operators.dtypes import can_be_missing, element_dtype, result_dtype
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS, Kind

_NONE: Mapping[str, Any] = {}


def reduce_one(
    stat: str,
    a: Any,
    axis: Axis,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    initial: Any = None,
    **options: Any,
) -> Any:
    if isinstance(axis, tuple) and STATISTICS[stat].kind is Kind.POSITION:
        raise TypeError(f"{stat} takes one axis or None, not a tuple")
    array = as_array(a)
    if dtype is not None or out is not None:
        stat, array, dtype = as_numpy_casts(stat, array, dtype, out, options.get("skipna", False))
    outs = {} if out is None else {stat: out}
    initials = {} if initial is None else {stat: initial}
    return reduce_all((stat,), array, axis, dtype, out=outs, initial=initials, **options)[0]


def reduce_all(
    stats: tuple[str, ...],
    array: Any,
    axis: Axis,
    dtype: DTypeLike | None = None,
    *,
    out: Mapping[str, Any] = _NONE,
    initial: Mapping[str, Any] = _NONE,
    keepdims: bool = False,
    device: str | None,
    strategy: str | None,
    split_every: Any,
    where: Any = True,
    skipna: bool = False,
    ddof: float = 0,
    correction: float | None = None,
    min_count: int | None = None,
    summary: bool = False,
    quiet: bool = False,
    masked: bool = False,
    mean: Any = None,
) -> list[Any]:
    """The statistics in one pass. `out` and `initial` are by statistic; `mean` is for a spread.

    With `masked`, outputs that have no elements are masked even if the array is not.
    """
    settings = arguments.settings(device, strategy)
    ddof = arguments.degrees_of_freedom(ddof, correction)
    least = 0 if min_count is None else arguments.least_count(min_count)
    wanted = None if dtype is None else np.dtype(dtype)
    masked = masked or is_masked(array)
    if mean is not None and wanted is None and not out:
        wanted = centres.spread_dtype(array, mean, skipna)
    request = _request(
        stats, array.dtype, wanted, bool(skipna), ddof, least, masked, summary, quiet
    )
    skipna = request.skipna
    axes = arguments.reduced_axes(
        axis, array, lenient=skipna or not STATISTICS[stats[0]].is_average
    )
    where = arguments.where_mask(where, array)
    for stat, target in out.items():
        check_out(target, stat, array, reduced_shape(array, axes, keepdims))
    if out or initial:
        request = _with_out_and_initial(request, wanted, out, initial)
    if not summary:
        _require_elements(request.outputs[0], array, axes, where)
    how = {"keepdims": keepdims, "split_every": split_every, "where": where}
    aggregation = Reduce(request, settings)
    if mean is not None:
        aggregation, how["weights"] = centres.spread_about(mean, aggregation, array, axes)
    results = zip(stats, run(aggregation, array, axes, **how), strict=True)
    return [store(result, out.get(stat), stat) for stat, result in results]


def run(
    aggregation: Aggregation, array: Any, axes: tuple[int, ...], split_every: Any = None, **how: Any
) -> list[Any]:
    """As `execute.run`, with the fan-in checked."""
    if split_every is not None or is_lazy(array):
        split_every = arguments.fan_in(split_every, array.ndim)
    return execute.run(aggregation, array, axes, split_every=split_every, **how)


def reduce_by(
    request: Request,
    array: Any,
    axes: tuple[int, ...],
    *,
    device: str | None,
    strategy: str | None,
    **how: Any,
) -> list[Any]:
    """`how` is the options of `run`."""
    return run(Reduce(request, arguments.settings(device, strategy)), array, axes, **how)


def request_for(array: Any, output: Output, skipna: bool, **options: Any) -> Request:
    element = element_dtype(array.dtype)
    skipna = bool(skipna) and can_be_missing(element)
    return Request(element, (output,), skipna, masked=is_masked(array), **options)


@functools.lru_cache(maxsize=1024)
def _request(
    stats: tuple[str, ...],
    stored: np.dtype,
    wanted: np.dtype | None,
    skipna: bool,
    ddof: float,
    min_count: int,
    masked: bool,
    summary: bool,
    quiet: bool,
) -> Request:
    """The request, cached with what back ends derive from it: a GPU reads 3 MB in 1 us."""
    element = element_dtype(stored)
    outputs = tuple(_output(stat, element, wanted, None, min_count) for stat in stats)
    skipna = skipna and can_be_missing(element)
    return Request(element, outputs, skipna, ddof, min_count, masked, summary, quiet)


def _with_out_and_initial(
    request: Request, wanted: np.dtype | None, out: Mapping[str, Any], initial: Mapping[str, Any]
) -> Request:
    outputs = []
    for stat, _, _ in request.outputs:
        dtype = rounding_dtype(wanted, out.get(stat))
        outputs.append(_output(stat, request.element, dtype, initial.get(stat), request.min_count))
        if stat in out:
            check_storable(outputs[-1], out[stat])
    return replace(request, outputs=tuple(outputs))


def _output(
    stat: str, element: np.dtype, wanted: DTypeLike | None, initial: Any, min_count: int
) -> Output:
    if min_count and wanted is None and not can_be_missing(element):
        wanted = np.float64  # as in xarray, to have a NaN to give
    dtype = result_dtype(stat, element, wanted)
    if min_count and not can_be_missing(dtype):
        raise TypeError(f"min_count needs a result that can be NaN, not {dtype}; use a float dtype")
    if STATISTICS[stat].keeps_complex and element.kind == "c" and dtype.kind != "c":
        raise TypeError(f"the {stat} of {element} cannot have dtype {dtype}; use a complex dtype")
    return Output(stat, dtype, arguments.initial_value(initial, dtype, element))


def _require_elements(output: Output, array: Any, axes: tuple[int, ...], where: Any) -> None:
    if not output.statistic.refuses_empty or output.initial is not None:
        return
    advice = "" if output.statistic.kind is Kind.POSITION else "; give initial="
    if 0 in array.shape and any(array.shape[axis] == 0 for axis in axes):
        raise ValueError(f"a zero-size array has no {output.stat}{advice}")
    if where is not None:
        raise ValueError(f"with where=, an output may have no {output.stat}{advice}")

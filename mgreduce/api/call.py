"""The one path from every public reduction to a back end or a Dask graph."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api import arguments
from mgreduce.api.arguments import Axis
from mgreduce.api.inputs import as_array, is_lazy, is_masked
from mgreduce.api.out import check_out, rounding_dtype, store
from mgreduce.backends import dispatch
from mgreduce.backends.arrays import as_result
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.piece import Piece
from mgreduce.reductions.dtypes import can_be_missing, element_dtype, result_dtype
from mgreduce.reductions.finalize import warn
from mgreduce.reductions.request import Output, Request

_NO_IDENTITY = ("min", "max", "argmin", "argmax")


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
    if stat.startswith("arg") and isinstance(axis, tuple):
        raise TypeError(f"{stat} takes one axis or None, not a tuple")
    array = as_array(a)
    if dtype is not None and stat in ("sum", "prod") and np.dtype(dtype) == bool:
        stat, dtype = "any" if stat == "sum" else "all", None  # as NumPy adds and multiplies bools
    if array.dtype.kind == "c" and _drops_imaginary(stat, dtype, out):
        warn(
            "Casting complex values to real discards the imaginary part",
            np.exceptions.ComplexWarning,
        )
        array = array.real
    outs = {} if out is None else {stat: out}
    initials = {} if initial is None else {stat: initial}
    return reduce_all((stat,), array, axis, dtype, out=outs, initial=initials, **options)[0]


def reduce_all(
    stats: tuple[str, ...],
    array: Any,
    axis: Axis,
    dtype: DTypeLike | None,
    *,
    out: Mapping[str, Any],
    initial: Mapping[str, Any],
    keepdims: bool,
    device: str | None,
    strategy: str | None,
    split_every: Any,
    where: Any = True,
    skipna: bool = False,
    ddof: float = 0,
    correction: float | None = None,
    min_count: int | None = None,
    summary: bool = False,
) -> list[Any]:
    """The statistics in one pass. `out` and `initial` are by statistic."""
    device, strategy = arguments.device_and_strategy(device, strategy)
    ddof = arguments.degrees_of_freedom(ddof, correction)
    least = max(operator.index(min_count or 0), 0)
    wanted = None if dtype is None else np.dtype(dtype)
    request = _request(
        stats, array.dtype, wanted, bool(skipna), ddof, least, is_masked(array), summary
    )
    skipna = request.skipna
    axes = arguments.reduced_axes(
        axis, array, lenient=skipna or stats[0] not in ("mean", "var", "std")
    )
    where = arguments.where_mask(where, array)
    for stat, target in out.items():
        shape = (
            1 if at in axes else size
            for at, size in enumerate(array.shape)
            if keepdims or at not in axes
        )
        check_out(target, stat, array, tuple(shape))
    if out or initial:
        outputs = (
            _output(
                stat,
                request.element,
                rounding_dtype(dtype, out.get(stat)),
                initial.get(stat),
                least,
            )
            for stat in stats
        )
        request = replace(request, outputs=tuple(outputs))
    if not summary:
        _require_elements(request.outputs[0], array, axes, where)

    if is_lazy(array):
        from mgreduce.graph.plan import reduce_lazily

        how = {"keepdims": bool(keepdims), "split_every": split_every}
        results = reduce_lazily(array, axes, where, request, Settings(device, strategy), **how)
    else:
        settings = Settings(device, strategy, core_count())
        values = dispatch.reduce(Piece.of(array, axes, where), request, settings)
        results = [as_result(value, axes if keepdims else ()) for value in values]
    return [
        store(result, out[stat]) if stat in out else result
        for stat, result in zip(stats, results, strict=True)
    ]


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
) -> Request:
    """Cached, with all that the back ends derive from it: a GPU reads 3 MB in a microsecond."""
    element = element_dtype(stored)
    outputs = tuple(_output(stat, element, wanted, None, min_count) for stat in stats)
    skipna = skipna and can_be_missing(element)
    return Request(element, outputs, skipna, ddof, min_count, masked, summary)


def _output(
    stat: str, element: np.dtype, wanted: DTypeLike | None, initial: Any, min_count: int
) -> Output:
    if min_count and wanted is None and not can_be_missing(element):
        wanted = np.float64  # as in xarray, to have a NaN to give
    dtype = result_dtype(stat, element, wanted)
    if min_count and not can_be_missing(dtype):
        raise TypeError(f"min_count needs a result that can be NaN, not {dtype}; use a float dtype")
    if stat in ("sum", "mean", "prod") and element.kind == "c" and dtype.kind != "c":
        raise TypeError(f"the {stat} of {element} cannot have dtype {dtype}; use a complex dtype")
    return Output(stat, dtype, arguments.initial_value(initial, dtype, element))


def _drops_imaginary(stat: str, dtype: DTypeLike | None, out: Any) -> bool:
    wanted = rounding_dtype(dtype, out if hasattr(out, "dtype") else None)
    return stat in ("sum", "mean", "prod") and wanted is not None and np.dtype(wanted).kind == "f"


def _require_elements(output: Output, array: Any, axes: tuple[int, ...], where: Any) -> None:
    if output.stat not in _NO_IDENTITY or output.initial is not None:
        return
    advice = "" if output.stat.startswith("arg") else "; give initial="
    if 0 in array.shape and any(array.shape[axis] == 0 for axis in axes):
        raise ValueError(f"a zero-size array has no {output.stat}{advice}")
    if where is not None:
        raise ValueError(f"with where=, an output may have no {output.stat}{advice}")

"""Exact quantiles, percentiles and medians."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mgreduce.aggregations.quantiles import Select
from mgreduce.aggregations.weighted_quantiles import WeightedSelect
from mgreduce.api import arguments, signatures
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked
from mgreduce.api.inputs.entry import Function
from mgreduce.api.inputs.lossless import with_nan
from mgreduce.api.out import check_out, check_storable, reduced_shape, rounding_dtype, store
from mgreduce.api.weights import same_shape, weights_for
from mgreduce.backends.arrays import to_host
from mgreduce.operators.dtypes import can_be_missing, element_dtype, kind_of, result_dtype
from mgreduce.operators.quantiles import NO_ELEMENTS, Quantiles
from mgreduce.operators.ranks import METHODS
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS


def _quantiles(name: str, signature: Function, doc: str) -> Function:
    stat = name.removeprefix("nan")

    def call(given: dict[str, Any]) -> Any:
        # The input is never changed, and nothing is approximated.
        del given["overwrite_input"]
        approximation = given.pop("internal_method", "default")
        arguments.choice("internal_method", approximation, ("default", "dask", "tdigest"))
        return find_quantiles(stat, skipna=stat != name, **given)

    return signatures.public(signature, name, doc, call)


quantile = _quantiles(
    "quantile",
    signatures.quantile,
    """The quantiles `q`, from 0 to 1, by any of NumPy's methods. The axes of `q` come first.

    The neighbours are those of the whole array, however it is chunked. The point between them is
    exact, and rounded once. `weights` are for method "inverted_cdf", and are summed exactly.
    """,
)
percentile = _quantiles("percentile", signatures.quantile, "As `quantile`, with `q` from 0 to 100.")
median = _quantiles(
    "median",
    signatures.median,
    "The middle element, or the exact mean of the middle two, rounded once.",
)
nanquantile = _quantiles("nanquantile", signatures.quantile, "As `quantile`, without NaN and NaT.")
nanpercentile = _quantiles(
    "nanpercentile", signatures.quantile, "As `percentile`, without NaN and NaT."
)
nanmedian = _quantiles("nanmedian", signatures.median, "As `median`, without NaN and NaT.")


def find_quantiles(
    stat: str,
    a: Any,
    q: Any = 0.5,
    axis: Axis = None,
    *,
    out: Any = None,
    method: str = "linear",
    skipna: bool = False,
    quiet: bool = False,
    keepdims: bool = False,
    weights: Any = None,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """`stat` is "quantile", "percentile", or "median" with a `q` of 0.5.

    With `quiet`, outputs that have no elements pass without a warning.
    """
    array = as_array(a)
    settings = arguments.settings(device, "auto")
    q, lazy_q = _known_and_lazy(stat, arguments.stacked(q), array)
    quantiles = declared(stat, array, q, method, skipna, quiet)
    given: Any = tuple(axis) if isinstance(axis, list) else axis
    axes = arguments.reduced_axes(given, array, lenient=False)
    if quantiles.needs_elements and any(array.shape[each] == 0 for each in axes):
        raise IndexError(NO_ELEMENTS)
    request, kind = quantiles.request, Select
    if out is not None:
        check_out(out, stat, array, quantiles.q.shape + reduced_shape(array, axes, keepdims))
        check_storable(request.outputs[0], out)
        request = replace(request, outputs=(Output(stat, _dtype_for(out, quantiles)),))
    if weights is not None:
        weights, kind = _weights(weights, array, given, method), WeightedSelect
        masked = request.masked or (is_masked(weights) and not holds_gpu_data(array))
        request = replace(request, weight=element_dtype(weights.dtype), masked=masked)
    select = kind(request, settings, quantiles.q, quantiles.method)
    how = {"weights": weights, "given": lazy_q, "keepdims": keepdims, "split_every": split_every}
    return store(run(select, array, axes, **how)[0], out, stat)


def _known_and_lazy(stat: str, q: Any, array: Any) -> tuple[Any, list[Any] | None]:
    """`q`; or, to plan with, zeros of its form, and the lazy fractions that will replace them."""
    if not is_lazy(q):
        return q, None
    if not is_lazy(array):
        return q.compute(), None
    if math.isnan(q.size):
        raise ValueError("q has an unknown size; call its compute_chunk_sizes()")
    whole, meta = q.rechunk(-1), np.empty((0,) * q.ndim)
    fractions = whole.map_blocks(functools.partial(_lazy_fractions, stat), meta=meta)
    return np.zeros(q.shape, q.dtype), [fractions]


def _lazy_fractions(stat: str, q: Any) -> np.ndarray:
    return _as_floats(_fractions(stat, q))


def _dtype_for(out: Any, quantiles: Quantiles) -> np.dtype:
    """The dtype to round to. An element that is only picked keeps its own, until it is stored."""
    own = quantiles.dtype
    wanted: Any = rounding_dtype(None, out)
    if own.kind in "mM" and wanted != own:
        raise TypeError(f"out has dtype {wanted}, but times keep their unit: {own}")
    is_rounded = own.kind == "f" and quantiles.method.interpolates
    return element_dtype(np.finfo(wanted).dtype) if is_rounded else own


def _weights(weights: Any, array: Any, axis: Any, method: str) -> Any:
    """In NumPy's shapes, or else with all of the array's axes, some of them of length 1."""
    if method != "inverted_cdf":
        raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
    weights, axes = (
        as_array(weights),
        None if axis is None else normalize_axis_tuple(axis, array.ndim),
    )
    if kind_of(weights.dtype) not in "biuf":
        raise TypeError(f"weights must be real numbers, not {weights.dtype}")
    if weights.ndim != array.ndim:
        problem = f"weights of shape {weights.shape} do not fit an array of shape {array.shape}"
        if axes is None:
            raise TypeError(f"{problem}; give the axis along which they lie")
        if not same_shape(weights.shape, [array.shape[each] for each in axes]):
            raise ValueError(f"{problem} along axis {', '.join(map(str, axes))}")
    return weights_for(weights, array, axes)


def nanpercentiles(
    array: Any, percents: Sequence[Any], axes: tuple[int, ...], device: str | None
) -> Any:
    wanted, settings = each_percentile(array, percents), arguments.settings(device, "auto")
    return run(Select(wanted.request, settings, wanted.q, wanted.method), array, axes)[0]


def each_percentile(array: Any, percents: Sequence[Any]) -> Quantiles:
    """As `nanpercentile` for each in turn, but quiet. An array of them would widen float32."""
    element = element_dtype(array.dtype)
    output = Output("percentile", element if element.kind in "fmM" else np.dtype(np.float64))
    request = Request(element, (output,), True, masked=is_masked(array), quiet=True)
    return Quantiles(request, np.array(percents) / 100, METHODS["linear"])


def declared(stat: str, array: Any, q: Any, method: str, skipna: bool, quiet: bool) -> Quantiles:
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"a {stat} needs real numbers, not {element}; take .real or abs() first")
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    fractions = _fractions(stat, q)
    dtype = _result_dtype(stat, element, method, fractions.dtype, weak=type(q) in (int, float))
    if skipna and 0 in array.shape and not can_be_missing(dtype):
        dtype = np.dtype(np.float64)
    request = Request(element, (Output(stat, dtype),), skipna, masked=is_masked(array), quiet=quiet)
    return Quantiles(request, _as_floats(fractions), METHODS[method])


def _as_floats(fractions: np.ndarray) -> np.ndarray:
    return fractions if fractions.dtype.kind == "f" else fractions.astype(np.float64)


def _fractions(stat: str, q: Any) -> np.ndarray:
    """A copy of `q` on the host, from 0 to 1."""
    given = as_array(q)
    if is_lazy(given):
        raise TypeError("q cannot be a Dask array here; compute it first")
    given = np.asarray(with_nan(to_host(given)))
    if given.dtype.kind not in "biuf" or given.itemsize > 8:
        raise TypeError(f"q must hold integers, or float16 to float64, not {given.dtype}")
    if given.ndim > 2:
        raise ValueError(f"q may have up to 2 dimensions, not {given.ndim}")
    top = STATISTICS[stat].q_limit
    fractions = np.array(given / top if top > 1 else given, order="C")
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError(f"{stat.capitalize()}s must be in the range [0, {top}]")
    return fractions.astype(fractions.dtype.newbyteorder("="))


def _result_dtype(stat: str, element: np.dtype, method: str, q: np.dtype, weak: bool) -> np.dtype:
    """NumPy's. A `weak` q is a Python number, whose type does not count."""
    own, whole = result_dtype("min", element), q.kind != "f"
    if not METHODS[method].interpolates or (whole and method == "linear") or own.kind in "mM":
        return own
    if own.kind == "b" and not STATISTICS[stat].is_average:
        raise TypeError(
            f"method {method!r} cannot interpolate booleans; "
            "convert them to numbers, or use a method such as 'lower'"
        )
    if weak:
        return np.result_type(own, 0.0)
    # With an alpha of 0, NumPy's weights are integers if q is.
    return np.result_type(own, np.result_type(q, 0.0 if METHODS[method].alpha else 0))

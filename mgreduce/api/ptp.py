"""The range of values, from peak to peak."""

from typing import Any

import numpy as np

from mgreduce.aggregations.ptp import PeakToPeak, require_elements
from mgreduce.api import arguments
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import run
from mgreduce.api.histogram import ordered_dtype
from mgreduce.api.inputs import as_array, is_masked, takes_values
from mgreduce.api.out import check_out, reduced_shape, rounding_dtype, store
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import can_be_missing, result_dtype
from mgreduce.operators.request import Output, Request


@takes_values
@remembered
def ptp(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """The greatest element less the least, from one pass, rounded once. Times give timedeltas.

    A difference of signed integers that does not fit their dtype, or that of `out`, is an
    `OverflowError`.
    """
    return peak_to_peak(a, axis, out=out, keepdims=keepdims, device=device, split_every=split_every)


def peak_to_peak(
    a: Any,
    axis: Axis = None,
    *,
    skipna: bool = False,
    out: Any = None,
    keepdims: bool = False,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """With `skipna`, NaN and NaT are left out, and are the result only where all are such."""
    settings, array = arguments.settings(device, strategy), as_array(a)
    element, axes = ordered_dtype(array), arguments.reduced_axes(axis, array, lenient=True)
    for each in axes:
        require_elements(array.shape[each])
    own = result_dtype("max", element)
    dtype = np.dtype(own.str.replace("M", "m"))
    if out is not None:
        check_out(out, "ptp", array, reduced_shape(array, axes, keepdims))
        dtype = _for_out(dtype, out)
    skipna = bool(skipna) and can_be_missing(element)
    outputs = Output("max", own), Output("min", own)
    request = Request(element, outputs, skipna, masked=is_masked(array), quiet=True)
    how = {"keepdims": keepdims, "split_every": split_every}
    (result,) = run(PeakToPeak(request, settings, dtype), array, axes, **how)
    return store(result, out, "ptp")


def _for_out(own: np.dtype, out: Any) -> np.dtype:
    """The dtype to round to."""
    wanted = np.dtype(rounding_dtype(None, out))
    holders = {"b": "biuf", "f": "f", "m": "m"}.get(own.kind, "iuf")
    if wanted.kind not in holders or wanted.itemsize > 8 or (own.kind == "m" and wanted != own):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold a ptp of dtype {own}")
    return wanted

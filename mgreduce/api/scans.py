"""Running sums and extremes: along one axis or, with `axis=None`, over all elements in C order."""

from typing import Any

from numpy.typing import DTypeLike

from mgreduce.aggregations.scan import Scan
from mgreduce.api import arguments
from mgreduce.api.call import request_for
from mgreduce.api.casts import as_numpy_casts
from mgreduce.api.inputs import as_array, takes_values
from mgreduce.api.out import check_out, check_storable, rounding_dtype, store
from mgreduce.execute.run import run
from mgreduce.operators.dtypes import element_dtype, result_dtype
from mgreduce.operators.request import Output


@takes_values
def cumsum(
    a: Any,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    method: str = "sequential",
    *,
    device: str | None = None,
) -> Any:
    """Each exact sum so far, rounded once. An integer that does not fit raises OverflowError.

    `method` is dask.array's. Exact sums are the same in any order, so it changes nothing.
    """
    return accumulate("sum", **locals())


@takes_values
def nancumsum(
    a: Any,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    method: str = "sequential",
    *,
    device: str | None = None,
) -> Any:
    """As `cumsum`, with NaN and NaT counted as zero."""
    return accumulate("sum", **locals(), skipna=True)


@takes_values
def cummin(a: Any, axis: int | None = None, *, out: Any = None, device: str | None = None) -> Any:
    """The least element so far, with -0.0 below 0.0. From the first NaN or NaT on, it is that."""
    return accumulate("min", **locals())


@takes_values
def cummax(a: Any, axis: int | None = None, *, out: Any = None, device: str | None = None) -> Any:
    """The greatest element so far, as `cummin` is the least."""
    return accumulate("max", **locals())


def accumulate(
    stat: str,
    a: Any,
    axis: int | None,
    dtype: DTypeLike | None = None,
    *,
    out: Any = None,
    method: str = "sequential",
    skipna: bool = False,
    device: str | None = None,
) -> Any:
    """The running "sum", "min" or "max". With `skipna`, an extreme of no values yet is NaN."""
    if axis is not None and not hasattr(axis, "__index__"):
        raise TypeError(f"a scan takes one axis, as an integer, or None, not {axis!r}")
    arguments.choice("method", method, ("sequential", "blelloch"))
    settings, array, name = arguments.settings(device), as_array(a), f"cum{stat}"
    axes = arguments.reduced_axes(axis, array, lenient=True)
    if out is not None:
        check_out(out, name, array, (array.size,) if len(axes) == array.ndim else array.shape)
    if dtype is not None or out is not None:
        stat, array, dtype = as_numpy_casts(stat, array, dtype, out, skipna)
    wanted = rounding_dtype(dtype, out)
    output = Output(stat, result_dtype(stat, element_dtype(array.dtype), wanted))
    if out is not None:
        check_storable(output, out)
    request = request_for(array, output, skipna)
    return store(run(Scan(request, settings), array, axes)[0], out, name)

"""NumPy's `out=`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api.inputs import is_lazy
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import runtime
from mgreduce.operators.request import Output
from mgreduce.operators.statistics import Kind

# For each kind of result, the kinds of `out` that may hold it.
_HOLDERS = {"b": "biufc", "i": "iufc", "u": "iufc", "f": "fc", "c": "fc", "m": "m", "M": "M"}


def reduced_shape(array: Any, axes: tuple[int, ...], keepdims: bool) -> tuple[Any, ...]:
    sizes = enumerate(array.shape)
    return tuple(1 if at in axes else size for at, size in sizes if keepdims or at not in axes)


def check_out(out: Any, stat: str, array: Any, shape: tuple[Any, ...]) -> None:
    """`shape` is the result's."""
    if is_lazy(array) != is_lazy(out) or not (
        is_lazy(out) or on_gpu(out) or isinstance(out, np.ndarray)
    ):
        wanted = "a Dask array, as the input is" if is_lazy(array) else "a NumPy or CuPy array"
        raise TypeError(f"out must be {wanted}, not {type(out).__name__}")
    if out.shape != shape and not is_lazy(out):
        raise ValueError(f"out has shape {out.shape}, but the {stat} has shape {shape}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")


def check_storable(output: Output, out: Any) -> None:
    stat, dtype, _ = output
    holders = "iu" if output.statistic.kind is Kind.POSITION else _HOLDERS[dtype.kind]
    if out.dtype.kind not in holders:
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold a {stat} of dtype {dtype}")


def rounding_dtype(dtype: DTypeLike | None, out: Any) -> DTypeLike | None:
    """The dtype to round to, so that storing in `out` neither rounds again nor wraps."""
    if out is None or (dtype is not None and np.can_cast(dtype, out.dtype)):
        return dtype
    return out.dtype if out.dtype.isnative else out.dtype.newbyteorder()


def store(result: Any, out: Any, stat: str) -> Any:
    """The result, in `out` if there is one."""
    if out is None:
        return result
    if is_lazy(out):
        from dask.array.core import handle_out

        if result.dtype != out.dtype:
            meta = result._meta.astype(out.dtype)
            result = result.map_blocks(_converted, out.dtype, stat, meta=meta)
        return handle_out(out, result)
    if np.ma.is_masked(result) and not isinstance(out, np.ma.MaskedArray):
        raise ValueError(f"the {stat} is masked in places, so out must be a masked array")
    if result is not np.ma.masked:
        result = _converted(result, out.dtype, stat)
    with runtime.device_of(out):
        out[...] = runtime.placed(result, like=out)
    return out


def _converted(values: Any, dtype: np.dtype, stat: str) -> Any:
    if values.dtype == dtype:
        return values
    if dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        limits, host = np.iinfo(dtype), to_host(values)
        if np.any((host < limits.min) | (host > limits.max)):
            raise OverflowError(f"the {stat} does not fit out's dtype, {dtype}; use a wider one")
    return runtime.cast(values, dtype)

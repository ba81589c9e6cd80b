"""NumPy's `out=`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api.inputs import is_lazy
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import runtime


def check_out(out: Any, stat: str, array: Any, shape: tuple[int, ...]) -> None:
    if is_lazy(array) != is_lazy(out) or not (
        is_lazy(out) or on_gpu(out) or isinstance(out, np.ndarray)
    ):
        wanted = "a Dask array, as the input is" if is_lazy(array) else "a NumPy or CuPy array"
        raise TypeError(f"out must be {wanted}, not {type(out).__name__}")
    if out.shape != shape and not is_lazy(out):
        raise ValueError(f"out has shape {out.shape}, but the {stat} has shape {shape}")
    if stat in ("argmin", "argmax") and not np.can_cast(out.dtype, np.intp):
        raise TypeError(f"out for {stat} must hold integers, not {out.dtype}")


def rounding_dtype(dtype: DTypeLike | None, out: Any) -> DTypeLike | None:
    """The dtype to round to, so that storing in `out` neither rounds again nor wraps."""
    if out is None or (dtype is not None and np.can_cast(dtype, out.dtype)):
        return dtype
    return out.dtype if out.dtype.isnative else out.dtype.newbyteorder()


def store(result: Any, out: Any) -> Any:
    if is_lazy(out):
        from dask.array.core import handle_out

        return handle_out(out, result.astype(out.dtype))
    if on_gpu(out):
        gpu = runtime.current()
        with gpu.device_of(out):
            out[...] = gpu.upload(result)
    else:
        out[...] = to_host(result)
    return out

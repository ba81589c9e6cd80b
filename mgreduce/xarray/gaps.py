"""Variables that hold pandas' arrays, whose missing integers xarray itself would make floats."""

from typing import Any, TypeVar

import numpy as np
import xarray as xr

from mgreduce.api.inputs import as_array, is_lazy, is_masked
from mgreduce.api.inputs.lossless import EVERY_INTEGER, holds, with_nan
from mgreduce.backends.cuda import runtime

Holder = TypeVar("Holder", xr.DataArray, xr.Dataset)


def with_numpy_dtypes(labelled: Holder) -> Holder:
    """With pandas' numbers and times as NumPy's. Missing integers and booleans are masked."""
    if isinstance(labelled, xr.Dataset):
        found = {
            name: _converted(array.variable)
            for name, array in labelled.data_vars.items()
            if _is_of_pandas(array.dtype)
        }
        return labelled.assign(found) if found else labelled
    if not _is_of_pandas(labelled.dtype):
        return labelled
    return xr.DataArray(
        _converted(labelled.variable), labelled.coords, name=labelled.name, attrs=labelled.attrs
    )


def _is_of_pandas(dtype: Any) -> bool:
    return not isinstance(dtype, np.dtype) and dtype.kind in "biufcmM"


def _converted(variable: xr.Variable) -> xr.Variable:
    return holding(variable.dims, as_array(variable.data), variable.attrs)


def holding(dims: Any, data: Any, attrs: Any = None) -> xr.Variable:
    """A variable that keeps its data's mask."""
    return xr.Variable(dims, data, attrs, fastpath=is_masked(data))


def for_skipna(data: Any, skipna: bool | None) -> Any:
    """The data as an array, in which a gap is NaN unless it is to be skipped."""
    array = as_array(data)
    return array if skipna is None or skipna else _without_mask(array)


def weights_for_skipna(weights: xr.DataArray, skipna: bool | None) -> xr.DataArray:
    """For calls that leave out a value only by a weight of zero."""
    weights = with_numpy_dtypes(weights)
    if weights.dtype.kind != "f" or not (skipna is None or skipna):
        return weights
    with runtime.device_of(weights.data):
        return weights.fillna(0)


def result(dims: Any, values: Any) -> xr.Variable:
    """An output of only gaps is NaN, and the others keep every digit."""
    lazy_integers = is_lazy(values) and values.dtype.kind in "iu"
    return xr.Variable(dims, _without_mask(values) if lazy_integers else with_nan(values))


def _without_mask(array: Any) -> Any:
    if not is_masked(array):
        return array
    if is_lazy(array):
        return array.map_blocks(_without_mask, meta=np.empty((0,) * array.ndim))
    if not holds(np.dtype(np.float64), array):
        raise ValueError("a gap needs NaN here, and no float holds the integers; fill the gaps")
    return np.ma.filled(array.astype(np.float64), np.nan)


def as_floats(data: Any) -> Any:
    """Numbers in a dtype that has NaN, with which xarray pads windows."""
    data = _without_mask(as_array(data))
    if data.dtype.kind not in "biu":
        return data
    if is_lazy(data):
        return data.map_blocks(as_floats, meta=data._meta.astype(np.float64))
    with runtime.device_of(data):
        floats = data.astype(np.float64)
        if data.itemsize == 8 and (abs(floats) >= EVERY_INTEGER).any():
            raise ValueError("these windows are padded with NaN, and no float holds the integers")
    return floats

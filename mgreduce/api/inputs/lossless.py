"""Arrays of a dtype that holds every value exactly, and of objects where none does."""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgreduce.api.inputs.kinds import is_lazy, is_masked
from mgreduce.operators.dtypes import can_be_missing, missing_value

EVERY_INTEGER = 2**53  # float64 holds all up to here


def typed(objects: np.ndarray) -> np.ndarray:
    """Objects in a number dtype, if they are all numbers and one holds them."""
    numeric = int | float | np.number | np.bool_ | complex
    if not objects.size or not all(issubclass(k, numeric) for k in set(map(type, objects.flat))):
        return objects
    items = [each.item() if isinstance(each, np.generic) else each for each in objects.flat]
    kinds, whole = set(map(type, items)), [each for each in items if isinstance(each, int)]
    least, greatest = min(whole, default=0), max(whole, default=0)
    dtype: Any = object
    if least < -(2**63) or greatest >= 2**64 or np.timedelta64 in map(type, objects.flat):
        return objects
    if kinds == {bool}:
        dtype = bool
    elif len(whole) == len(items):
        dtype = np.int64 if greatest < 2**63 else np.uint64 if least >= 0 else object
    elif all(float(each) == each for each in whole):
        dtype = None
    return np.array(items, dtype).reshape(objects.shape)


def are_real_numbers(objects: np.ndarray) -> bool:
    """Whether an array of objects holds only fractions, decimals and integers of up to 64 bits."""
    present = np.ma.compressed(objects)
    kinds = set(map(type, present))
    return (
        all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds)
        and not kinds & {np.timedelta64, np.longdouble}
        and all(-(2**63) <= each < 2**64 for each in present if isinstance(each, int))
    )


def joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """As `np.concatenate`, but with every digit and every mask."""
    dtype = _common_dtype(arrays)
    masked = any(map(np.ma.isMaskedArray, arrays))
    parts = [
        as_objects(each) if dtype.kind == "O" else each.astype(dtype, copy=False) for each in arrays
    ]
    return (np.ma.concatenate if masked else np.concatenate)(parts, axis)


def _common_dtype(arrays: Sequence[np.ndarray]) -> np.dtype:
    dtypes = {each.dtype for each in arrays}
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) == 1:
        return dtypes.pop()
    if len(kinds) > 1 and not kinds <= set("biufc"):
        return np.dtype(object)
    choices = [np.result_type(*dtypes)]
    if kinds <= set("biu") and choices[0].kind == "f":  # uint64 beside a signed integer
        choices = [np.dtype(np.int64), np.dtype(np.uint64)]
    held = (dtype for dtype in choices if all(holds(dtype, each) for each in arrays))
    return next(held, np.dtype(object))


def holds(dtype: np.dtype, array: np.ndarray) -> bool:
    values = np.ma.compressed(array)
    if values.dtype == dtype or values.dtype.kind not in "iumM" or not values.size:
        return True
    if dtype.kind in "mM":  # A finer unit has a shorter range.
        return np.array_equal(values.astype(dtype).astype(values.dtype), values, equal_nan=True)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min <= int(values.min()) <= int(values.max()) <= np.iinfo(dtype).max
    floats = values.astype(np.float64)
    in_range = float(floats.max()) <= np.iinfo(values.dtype).max
    return in_range and np.array_equal(floats.astype(values.dtype), values)


def as_objects(array: np.ndarray) -> np.ndarray:
    """Times stay NumPy's, since `astype` would turn nanoseconds into integers."""
    if array.dtype.kind not in "mM":
        return array.astype(object)
    objects = np.fromiter(np.asarray(array).flat, object).reshape(array.shape)
    return np.ma.MaskedArray(objects, array.mask) if np.ma.isMaskedArray(array) else objects


def with_gaps(present: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The values spread around the gaps, which are NaN or NaT, or else masked."""
    if not gaps.any():
        return present
    values = np.zeros(gaps.shape + present.shape[1:], present.dtype)
    values[~gaps] = present
    if not can_be_missing(values.dtype):
        return np.ma.MaskedArray(values, np.broadcast_to(gaps, values.T.shape).T.copy())
    values[gaps] = missing_value(values.dtype)
    return values


def filled(array: Any, value: Any) -> Any:
    """With this value in place of a mask, lazily for a Dask array."""
    if not is_masked(array):
        return array
    if is_lazy(array):
        return array.map_blocks(np.ma.filled, value, meta=np.asarray(array._meta, array.dtype))
    return array.filled(value)


def unmasked(values: Any) -> Any:
    """Without a mask that hides nothing, or that NaN can stand for."""
    if not np.ma.isMaskedArray(values):
        return values
    if not np.ma.is_masked(values):
        return values.data[()]
    if not can_be_missing(values.dtype):
        return values
    return np.where(values.mask, missing_value(values.dtype), values.data)[()]


def with_nan(values: Any) -> Any:
    """With NaN in place of a mask. Integers become float64, or objects if that would round."""
    values = unmasked(values)
    if not np.ma.isMaskedArray(values):
        return values
    dtype = np.dtype(np.float64)
    fits = values.dtype.kind in "biu" and holds(dtype, values)
    return np.ma.filled(values.astype(dtype if fits else object), np.nan)

"""One value as a NumPy, CuPy or Dask array, without a copy where it is one in all but name."""

import array as stdlib_array
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mgreduce.api.inputs import columns
from mgreduce.api.inputs.kinds import has, is_foreign_gpu_array, is_lazy, is_xarray, type_name
from mgreduce.api.inputs.loans import borrow
from mgreduce.api.inputs.lossless import EVERY_INTEGER, joined, typed
from mgreduce.api.inputs.pairing import check_pairing, is_labelled
from mgreduce.api.inputs.stored import in_chunks, is_stored
from mgreduce.backends.arrays import on_gpu, to_host

_SCALARS = int, float, complex, str, bytes, np.generic, type(None)
_BUFFERS = memoryview, bytearray, stdlib_array.array
_PROTOCOLS = "__array__", "__array_interface__", "__array_struct__"


def as_array(value: Any) -> Any:
    """Its dtype is object if no other holds all its values. A type not known here is refused."""
    if type(value) is np.ndarray or on_gpu(value):
        return value
    found = as_array_or_frame(value)
    return found.as_array() if isinstance(found, columns.Frame) else found


def as_array_or_frame(value: Any) -> Any:
    if is_lazy(value):
        return _with_known_chunks(value)
    if isinstance(value, np.ndarray) and (hasattr(value, "unit") or hasattr(value, "units")):
        raise _refusal(value)
    if isinstance(value, np.ndarray) or on_gpu(value):
        return value
    if isinstance(value, _SCALARS + _BUFFERS):
        return np.asarray(value)
    if isinstance(value, range) and max(abs(value.start), abs(value.stop), abs(value.step)) < 2**62:
        return np.arange(len(value)) * value.step + value.start
    if isinstance(value, Sequence):
        return _from_sequence(value)
    if is_xarray(value):  # which may hold any of them
        return as_array(value.data)
    if type_name(value) == "xarray.PandasExtensionArray":  # the `data` of older versions
        return as_array(value.array)
    if has(value, "to_dask_array"):
        return _from_dask_frame(value)
    if columns.is_tabular(value):
        return columns.read_tabular(value)
    if is_stored(value):
        return in_chunks(value)
    if has(value, "resolve_conj"):  # PyTorch exports no tensor that has pending work or a graph
        value = value.detach().resolve_conj().resolve_neg()
    if is_foreign_gpu_array(value):
        return borrow(value)
    if not _is_dense(value):
        raise _refusal(value)
    return np.asanyarray(value)


def _is_dense(value: Any) -> bool:
    """One that overrides NumPy's functions means more than its values, as units or sparsity."""
    if isinstance(value, Mapping) or has(value, "__dask_graph__"):
        return False
    plain = has(value, "__dlpack__") or not has(value, "__array_function__")
    return plain and any(hasattr(value, name) for name in _PROTOCOLS)


def _refusal(value: Any, within: str = "") -> TypeError:
    advice = "convert it to a NumPy, CuPy or Dask array, a column or a list"
    if has(value, "units") or isinstance(value, np.ndarray):
        advice = "its units would be lost, so pass its magnitude"
    elif has(value, "todense"):
        advice = "make it dense with todense()"
    elif has(value, "collect"):
        advice = "call its collect() first"
    return TypeError(f"cannot take {within}type {type_name(value)}; {advice}")


def _with_known_chunks(array: Any) -> Any:
    chunk = array._meta
    if type(chunk) is np.ndarray or on_gpu(chunk) or isinstance(chunk, _SCALARS):
        return array
    if has(chunk, "units") or not _is_dense(chunk):
        raise _refusal(chunk, "a Dask array with chunks of ")
    return array


def _from_dask_frame(value: Any) -> Any:
    dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
    if len(dtypes) > 1 or any(not isinstance(x, np.dtype) and x.kind in "biufM" for x in dtypes):
        raise TypeError(
            f"cannot take a lazy {type_name(value)} with columns of "
            f"{', '.join(sorted(map(str, dtypes)))}; compute it, or give it one NumPy dtype"
        )
    return value.to_dask_array()


def _from_sequence(sequence: Sequence[Any]) -> np.ndarray:
    leaves, kinds = sequence, set(map(type, sequence))
    while kinds and kinds <= {list, tuple}:
        leaves = list(itertools.chain.from_iterable(leaves))
        kinds = set(map(type, leaves))
    if np.datetime64 in kinds or np.timedelta64 in kinds or any(map(_is_container, kinds)):
        items = [_item(each) for each in sequence]
        if len(shapes := {each.shape for each in items}) > 1:
            raise ValueError(f"a list's items must have one shape, not {sorted(shapes)}")
        for each in sequence if is_labelled(sequence[0]) else ():
            check_pairing({"the first item": sequence[0], "another": each}, items[0].shape, None)
        return joined([each[None] for each in items], 0)
    values = np.asarray(sequence)
    whole = [issubclass(kind, int | np.integer) for kind in kinds]
    if values.dtype.kind in "fc" and any(whole):
        may_round = all(whole) or (abs(values.real) >= EVERY_INTEGER).any()
        return typed(np.array(sequence, object)) if may_round else values
    if values.dtype.kind in "SU" and not all(issubclass(kind, str | bytes) for kind in kinds):
        return np.array(sequence, object)  # or NaN would become "nan", and 1 "1"
    return values


def _is_container(kind: type) -> bool:
    names = "__array__", "__arrow_c_stream__", "as_py"
    is_array = issubclass(kind, Sequence) or any(hasattr(kind, name) for name in names)
    return is_array and not issubclass(kind, _SCALARS)


def _item(value: Any) -> np.ndarray:
    if value is np.ma.masked:  # It is a float, which would decide the dtype.
        return np.ma.MaskedArray(False, True)
    array: Any = as_array(value) if _is_container(type(value)) else np.asarray(value)
    return np.asanyarray(to_host(array.compute() if is_lazy(array) else array))

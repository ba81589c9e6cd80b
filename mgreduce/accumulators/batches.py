"""What a caller passes as a batch, as arrays for the engine."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.accumulators.form import NO_MEANINGS, Arrays, Form, Meanings
from mgreduce.api.inputs import as_array, is_lazy, is_masked
from mgreduce.api.inputs.columns import is_tabular
from mgreduce.api.inputs.kinds import is_xarray
from mgreduce.api.inputs.loans import on_our_stream
from mgreduce.api.inputs.pairing import check_pairing, labelled_axes
from mgreduce.api.inputs.stored import loaded
from mgreduce.api.labels import as_labels
from mgreduce.api.weights import same_shape, weights_for
from mgreduce.backends.arrays import on_gpu, widened, without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.operators.dtypes import element_dtype, is_bfloat16
from mgreduce.operators.partial import Shape

_SINGLE = np.dtype(np.float32)


class Batch(NamedTuple):
    array: Any
    axes: Shape
    weights: Any  # These two broadcast against the array.
    labels: Any
    form: Form  # the accumulator's, with what this batch tells

    @property
    def elements(self) -> float:
        """Of each output. NaN if a Dask array does not know."""
        return math.prod(self.array.shape[axis] for axis in self.axes)


def batch_of(form: Form, given: Any, weights: Any, by: Any) -> Batch:
    """Raises unless it suits the form."""
    dims = given.dims if is_xarray(given) else None
    array = _numbers(given.data if dims is not None else given)
    axes = form.axes_of(array.ndim, dims)
    shape = tuple([size for axis, size in enumerate(array.shape) if axis not in axes])
    if math.isnan(sum(shape)):
        raise ValueError("the batch's size on a kept axis is unknown; call compute_chunk_sizes()")
    if weights is not None or by is not None:
        weights, by = _by_dimension(weights, given, "weights"), _by_dimension(by, given, "by")
        check_pairing({"the batch": given, "weights": weights, "by": by}, array.shape, axes)
    if weights is not None:
        weights = weights_for(_numbers(weights if is_lazy(array) else loaded(weights)), array, axes)
        if on_gpu(array) and type(weights) is np.ndarray:
            weights = without_repeats(weights).copy()  # Pinned memory would be read later.
    labels = None if by is None else _labels(by, array, axes)
    dtypes = element_dtype(array.dtype), None if weights is None else element_dtype(weights.dtype)
    arrays = Arrays(*dtypes, axes if shape else None, shape, by is not None)
    form = form.with_batch(arrays, _meanings(given, array, axes))
    if not axes:  # The groups need an axis to stand for.
        array, axes = array[None], (0,)
    return Batch(array, axes, weights, labels, form)


def _numbers(given: Any) -> Any:
    """bfloat16 counts as float32, so that its state opens where that dtype is not installed."""
    if type(given) is np.ndarray or on_gpu(given):
        array = given
    elif (array := on_our_stream(given)) is None:
        array = as_array(given)
    if not is_bfloat16(array.dtype):
        return array
    if is_lazy(array):
        return array.map_blocks(widened, _SINGLE, meta=array._meta.astype(_SINGLE))
    with runtime.device_of(array):
        return widened(array, _SINGLE)


def _by_dimension(operand: Any, batch: Any, role: str) -> Any:
    """A DataArray beside another gets its dimensions, in their order."""
    if not (is_xarray(operand) and is_xarray(batch)):
        return operand
    if others := [dim for dim in operand.dims if dim not in batch.dims]:
        raise ValueError(f"{role} has the dimension {others[0]!r}, which the batch lacks")
    lacking = [dim for dim in batch.dims if dim not in operand.dims]
    bare = operand.reset_coords(drop=True)
    return bare.expand_dims(lacking).transpose(*batch.dims)


def _labels(by: Any, array: Any, axes: Shape) -> Any:
    labels = as_labels(by) if (own := on_our_stream(by)) is None else own
    if labels.dtype.kind in "cV":
        raise TypeError(f"labels cannot have dtype {labels.dtype}; use numbers, times or text")
    if is_lazy(labels) and not is_lazy(array):
        labels = labels.compute()
    lengths = tuple(array.shape[axis] for axis in axes)
    if not labels.ndim or same_shape(labels.shape, lengths):
        index = [
            slice(None) if labels.ndim and axis in axes else None for axis in range(array.ndim)
        ]
        return labels[(*index, ...)]
    if labels.ndim == array.ndim and all(
        size == 1 or (axis in axes and same_shape([size], [array.shape[axis]]))
        for axis, size in enumerate(labels.shape)
    ):
        return labels
    raise ValueError(
        f"by has shape {labels.shape}; give one label, one for each of the {lengths} positions "
        "on the reduced axes, or an array with the batch's axes that varies only along those"
    )


def _meanings(given: Any, array: Any, axes: Shape) -> Meanings:
    if given is array and not is_masked(array):
        return NO_MEANINGS
    kept = [each for axis, each in enumerate(labelled_axes(given)) if axis not in axes]
    units = given.attrs.get("units") if is_xarray(given) else None
    return Meanings(
        None if units is None else str(units),
        tuple(None if each.name is None else str(each.name) for each in kept),
        tuple(None if each.labels is None else _checksum(each.labels) for each in kept),
        is_masked(array) and not is_tabular(given),
    )


def _checksum(labels: Any) -> str:
    """Of their text, which is the same for equal values of unlike dtypes."""
    values = np.asarray(labels)
    if values.dtype.kind == "f":  # Files store one grid in either width.
        narrow = [float(each) for each in values.astype(_SINGLE) + 0]
        values = np.array(
            [int(a) if a % 1 == 0 else b for a, b in zip(values.tolist(), narrow, strict=True)],
            object,
        )
    elif values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    elif values.dtype.kind == "m":
        values = values.astype("m8[ns]")
    text = "\n".join(map(str, values.tolist()))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

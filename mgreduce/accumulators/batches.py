"""What a caller passes as a batch, as arrays for the engine."""

import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.accumulators import labels as stored_labels
from mgreduce.accumulators.form import NO_MEANINGS, Arrays, Form, Meanings
from mgreduce.api import arguments
from mgreduce.api.inputs import as_array, is_lazy, is_masked, unboxed
from mgreduce.api.inputs.columns import is_tabular
from mgreduce.api.inputs.kinds import is_xarray
from mgreduce.api.inputs.loans import on_our_stream
from mgreduce.api.inputs.pairing import check_pairing, labelled_axes
from mgreduce.api.inputs.stored import can_wait, is_stored, loaded
from mgreduce.api.labels import as_labels
from mgreduce.backends.arrays import on_gpu, widened, without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.operators.dtypes import element_dtype, is_bfloat16
from mgreduce.operators.partial import Shape

_SINGLE = np.dtype(np.float32)
_PYTHON = bool, int, float, list, tuple, range


class Batch(NamedTuple):
    array: Any
    axes: Shape
    weights: Any  # These two have the array's axes, and broadcast against it.
    labels: Any
    form: Form  # the accumulator's, with what this batch tells

    @property
    def elements(self) -> float:
        """Of each output. NaN if a Dask array does not know."""
        return math.prod(self.array.shape[axis] for axis in self.axes)


def batch_of(form: Form, given: Any, weights: Any, by: Any) -> Batch:
    """Raises unless it suits the form."""
    known, dims = form.arrays, None
    if is_xarray(given):
        given = given.transpose(*(dims := form.order_of(given.dims)))
        weights, by = _by_dimension(weights, given, "weights"), _by_dimension(by, given, "by")
    array = _numbers(given if dims is None else given.data, known and known.element)
    along = form.axes_of(array.ndim, dims)
    axes = tuple(sorted(along))
    shape = tuple([size for axis, size in enumerate(array.shape) if axis not in axes])
    if math.isnan(sum(shape)):
        raise ValueError("the batch's size on a kept axis is unknown; call compute_chunk_sizes()")
    check_pairing({"the batch": given, "weights": weights, "by": by}, array.shape, along)
    if weights is not None:
        stays = is_stored(given) or (is_lazy(array) and can_wait(weights))
        weights = _numbers(weights if stays else loaded(weights), known and known.weight)
        weights = _placed(weights, array, along, "weights")
        if on_gpu(array) and type(weights) is np.ndarray:
            weights = without_repeats(weights).copy()  # Pinned memory would be read later.
    labels = None if by is None else _labels(by, array, along)
    dtypes = element_dtype(array.dtype), None if weights is None else element_dtype(weights.dtype)
    arrays = Arrays(*dtypes, axes if shape else None, shape, by is not None)
    form = form.with_batch(arrays, _meanings(given, array, axes))
    if not axes:  # The groups need an axis to stand for.
        array, weights, labels = (a if a is None else a[None] for a in (array, weights, labels))
    return Batch(array, axes or (0,), weights, labels, form)


def _numbers(given: Any, known: np.dtype | None) -> Any:
    """Python's numbers have no dtype of their own, and take the known one if it holds them.

    bfloat16 counts as float32, so that its state opens where that dtype is not installed.
    """
    if type(given) is np.ndarray or on_gpu(given):
        array = given
    elif (array := on_our_stream(given)) is None:
        array = as_array(given)
    if type(given) in _PYTHON and known is not None and {array.dtype.kind, known.kind} <= {*"biuf"}:
        with np.errstate(all="ignore"):
            cast = array.astype(known)
        same = (cast.astype(object) == array.astype(object)) | ((cast != cast) & (array != array))
        return cast if np.all(same) else array
    if not is_bfloat16(array.dtype):
        return array
    if is_lazy(array):
        return array.map_blocks(widened, _SINGLE, meta=array._meta.astype(_SINGLE))
    with runtime.device_of(array):
        return widened(array, _SINGLE)


def _by_dimension(operand: Any, batch: Any, role: str) -> Any:
    """Beside a DataArray, another gets its dimensions, and text names a coordinate."""
    if isinstance(operand, str):
        try:
            operand = batch[operand]
        except (KeyError, AttributeError):
            raise ValueError(
                f"the batch has no {operand!r} to take as {role}; choose from "
                f"{tuple(batch.coords)}, or put a single label in a list"
            ) from None
    if not is_xarray(operand):
        return operand
    if others := [dim for dim in operand.dims if dim not in batch.dims]:
        raise ValueError(f"{role} has the dimension {others[0]!r}, which the batch lacks")
    lacking = [dim for dim in batch.dims if dim not in operand.dims]
    return operand.reset_coords(drop=True).expand_dims(lacking).transpose(*batch.dims)


def _placed(operand: Any, array: Any, along: Shape, role: str) -> Any:
    """With the array's axes. Its rank alone says where it lies, since batches differ in length."""
    if is_lazy(operand) and not is_lazy(array):
        operand = operand.compute()
    given, axes = operand.shape, range(array.ndim)
    if operand.ndim == len(along) < array.ndim:
        index = [slice(None) if axis in along else None for axis in axes]
        operand = operand.transpose(np.argsort(along).tolist())[(*index, ...)]
    elif operand.size == 1 and operand.ndim > array.ndim:
        operand = operand.reshape(())
    if not arguments.broadcasts(operand.shape, array.shape):
        raise ValueError(
            f"{role} has shape {given}, which does not fit a batch of {array.shape}; with as many "
            f"axes as are reduced, it lies along {along}, and otherwise it must broadcast"
        )
    return operand[(*(None for _ in axes[operand.ndim :]), ...)]


def _labels(by: Any, array: Any, along: Shape) -> Any:
    if (labels := on_our_stream(by)) is None:
        labels = as_labels(unboxed(by))
    if labels.dtype.kind in "cV":
        raise TypeError(f"labels cannot have dtype {labels.dtype}; use numbers, times or text")
    labels = _placed(labels, array, along, "by")
    if kept := [axis for axis, size in enumerate(labels.shape) if size != 1 and axis not in along]:
        raise ValueError(f"by varies along axis {kept[0]}, which is not reduced")
    return labels


def _meanings(given: Any, array: Any, axes: Shape) -> Meanings:
    if given is array and not is_masked(array):
        return NO_MEANINGS
    kept = [each for axis, each in enumerate(labelled_axes(given)) if axis not in axes]
    units = given.attrs.get("units") if is_xarray(given) else None
    return Meanings(
        None if units is None else str(units),
        tuple(None if each.name is None else str(each.name) for each in kept),
        tuple(None if a.labels is None else stored_labels.of_axis(a.labels) for a in kept),
        is_masked(array) and not is_tabular(given),
    )

"""Cut `where`, weights or labels into the array's chunks.

Dask's own alignment would rechunk the array as well, and loses blocks beside empty chunks.
"""

import functools
import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from mgreduce.backends.arrays import without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.execute.mapped import from_mapped, map_behind


def aligned(other: Any, array: Any, name: str) -> Any:
    """A Dask array that has, on each of its axes, the array's chunks or one chunk of length 1."""
    lazy = dask.is_dask_collection(other)
    if not lazy:
        other = (_without_masked_repeats if np.ma.isMaskedArray(other) else without_repeats)(other)
    own = other.chunks if lazy else [(size,) for size in other.shape]
    pairs = zip(own, array.chunks[array.ndim - other.ndim :], strict=True)
    chunks = tuple(_along_axis(ours, theirs, name) for ours, theirs in pairs)
    if lazy:
        changed = {axis: new for axis, new in enumerate(chunks) if new is not own[axis]}
        return _checked_against(rechunked(other, changed), array, name)
    if map_behind(other) is not None:
        return from_mapped(other, chunks)
    other = runtime.here(other)  # Dask copies it
    # Under Dask's own name, it could pass for an array that was persisted from the same values.
    name = f"mgreduce-{name}-{tokenize(other, chunks)}"
    return da.from_array(other, chunks, name=name, asarray=False)


def rechunked(array: Any, changed: dict[int, Any]) -> Any:
    """Dask's `rechunk` does nothing to an array whose axes are all empty."""
    if not changed:
        return array
    if any(array.shape):
        return array.rechunk(changed, method="tasks")  # The other method loses masks.
    chunks = tuple(changed.get(axis, sizes) for axis, sizes in enumerate(array.chunks))
    return da.from_array(array._meta, chunks, asarray=False)


def _along_axis(ours: tuple[Any, ...], theirs: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    if ours in ((1,), theirs):
        return ours
    if sum(ours) == 1:
        return (1,)
    unknown = math.isnan(sum(ours)), math.isnan(sum(theirs))
    if not any(unknown):
        return theirs
    if all(unknown) and len(ours) == len(theirs):
        return ours
    raise ValueError(
        f"{name} has chunks {ours} on an axis where the array has {theirs}; "
        "call compute_chunk_sizes() on whichever has unknown sizes"
    )


def _without_masked_repeats(masked: np.ma.MaskedArray) -> np.ma.MaskedArray:
    mask = np.broadcast_to(masked.mask, masked.shape)
    shape = np.broadcast_shapes(without_repeats(masked.data).shape, without_repeats(mask).shape)
    box: Any = (*map(slice, shape), ...)
    return np.ma.MaskedArray(masked.data[box], mask[box])


def _checked_against(other: Any, array: Any, name: str) -> Any:
    """Or a chunk of unknown size that turns out to have one element would be broadcast."""
    axes = tuple(axis - other.ndim for axis, size in enumerate(other.shape) if math.isnan(size))
    if not axes:
        return other
    every = tuple(range(array.ndim))
    return da.blockwise(
        functools.partial(_same_sizes, name, axes),
        every,
        *(array, every, other, every[array.ndim - other.ndim :]),
        token="mgreduce-paired",
        align_arrays=False,
        meta=other._meta.reshape((0,) * array.ndim),
    )


def _same_sizes(name: str, axes: tuple[int, ...], chunk: Any, other: Any) -> Any:
    if any(chunk.shape[axis] != other.shape[axis] for axis in axes):
        raise ValueError(
            f"{name} has a chunk of shape {other.shape} where the array's has {chunk.shape}; "
            "select both with one mask, or call compute_chunk_sizes() on both"
        )
    return other

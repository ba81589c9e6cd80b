"""Cut `where`, weights or labels into the array's chunks.

Dask's own alignment would rechunk the array as well, and loses blocks beside empty chunks.
"""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from mgreduce.backends.arrays import without_repeats


def aligned(other: Any, array: Any, name: str) -> Any:
    """A Dask array that has, on each of its axes, the array's chunks or one chunk of length 1."""
    lazy = dask.is_dask_collection(other)
    if not lazy and not np.ma.isMaskedArray(other):
        other = without_repeats(other)
    own = other.chunks if lazy else [(size,) for size in other.shape]
    pairs = zip(own, array.chunks[array.ndim - other.ndim :], strict=True)
    chunks = tuple(_along_axis(ours, theirs, name) for ours, theirs in pairs)
    if lazy:
        changed = {axis: new for axis, new in enumerate(chunks) if new is not own[axis]}
        return other.rechunk(changed) if changed else other
    if isinstance(other, np.memmap):
        return da.from_array(_Mapped(other), chunks, meta=np.zeros((0,) * other.ndim, other.dtype))
    return da.from_array(other, chunks, asarray=False)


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


class _Mapped:
    """A memory-mapped file without the `copy` method, which `da.from_array` would call."""

    def __init__(self, mapped: np.memmap) -> None:
        self.mapped = mapped
        self.shape, self.dtype, self.ndim = mapped.shape, mapped.dtype, mapped.ndim

    def __getitem__(self, box: Any) -> np.ndarray:
        return self.mapped[box]

    def __dask_tokenize__(self) -> str:
        return tokenize(self.mapped)

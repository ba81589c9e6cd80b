"""A memory-mapped file as a Dask array, with none of its values in the graph."""

import contextlib
import mmap
import os
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.tokenize import tokenize

_HASHED_AT_ONCE = 1 << 18


def map_behind(array: Any) -> np.memmap | None:
    """The map of which a plain array is a view, if it is one."""
    if np.ma.isMaskedArray(array):
        return None
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def from_mapped(view: np.ndarray, chunks: Any) -> Any:
    """`da.from_array` would copy all of it, and then send the copy to a cluster."""
    meta = np.zeros((0,) * view.ndim, view.dtype)
    return da.from_array(_Mapped(view, _digest(view)), chunks, meta=meta)


class _Place(NamedTuple):
    """Where a view lies in its file."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def view(self) -> np.ndarray:
        pages = np.memmap(self.path, mode="r")
        return np.ndarray(self.shape, self.dtype, pages, self.offset, self.strides)


class _Mapped:
    """Has no `copy` method for Dask to call, and is pickled as its place if it has one."""

    def __init__(self, source: np.ndarray | _Place, digest: str) -> None:
        self._source, self._digest = source, digest
        self.shape, self.dtype, self.ndim = source.shape, source.dtype, len(source.shape)

    def __getitem__(self, box: Any) -> np.ndarray:
        if not isinstance(self._source, _Place):
            return self._source[box]
        try:
            return self._source.view()[box]
        except FileNotFoundError:
            raise FileNotFoundError(
                f"a worker cannot see the memory-mapped file {self._source.path!r}; "
                "share it at that path, or pass np.array() of it to send its values"
            ) from None

    def __dask_tokenize__(self) -> str:
        return self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        place = self._source if isinstance(self._source, _Place) else _place_of(self._source)
        with contextlib.suppress(OSError, TypeError, ValueError):  # The file is gone, or shorter.
            # It has other values if it was replaced, or if the map is copy-on-write.
            if place and (place is self._source or _digest(place.view()) == self._digest):
                return _Mapped, (place, self._digest)
        return _Mapped, (np.asarray(self._source), self._digest)


def _place_of(view: np.ndarray) -> _Place | None:
    whole = map_behind(view)
    if whole is None or whole.filename is None:
        return None
    offset = whole.offset + view.ctypes.data - whole.ctypes.data
    return _Place(os.fspath(whole.filename), offset, view.shape, view.strides, view.dtype)


def _digest(view: np.ndarray) -> str:
    """Dask's own token leaves out the dtype, and copies a view that is not contiguous."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    runs = np.nditer(view, flags, order="C", buffersize=_HASHED_AT_ONCE)
    return tokenize(view.dtype, view.shape, [tokenize(run) for run in runs])

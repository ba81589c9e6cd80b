"""Memory for a read: the array that it returns, and room for what only passes through."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from mgreduce.backends.piece import Allocate, new_bytes

_MOST_KEPT = 1 << 24  # Bytes, by each thread for each use.


def new_array(shape: Sequence[int], dtype: np.dtype, allocate: Allocate) -> np.ndarray:
    """An empty array in C order. Python objects cannot lie in memory from `allocate`."""
    if dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, allocate(math.prod(shape) * dtype.itemsize))


def moved(values: np.ndarray, allocate: Allocate) -> np.ndarray:
    """For values that could not be read in place: a copy, if the caller has memory of its own."""
    if allocate is new_bytes or values.dtype.hasobject:
        return values
    copy = new_array(values.shape, values.dtype, allocate)
    copy[...] = values
    return copy


def bytes_of(array: np.ndarray) -> np.ndarray:
    """A flat view of an array in C order."""
    return np.ndarray(array.nbytes, np.uint8, array)


class Scratch(threading.local):
    """Gives a thread the same memory each time, which is valid until that thread asks again.

    Dask's workers set malloc to return large blocks at once, so new ones would fault on every page.
    """

    _kept = np.empty(0, np.uint8)

    def __call__(self, nbytes: int) -> np.ndarray:
        if nbytes > _MOST_KEPT:
            return new_bytes(nbytes)
        if nbytes > len(self._kept):
            self._kept = new_bytes(min(2 * nbytes, _MOST_KEPT))
        return self._kept[:nbytes]


fetched = Scratch()  # Bytes as the file has them.
decoded = Scratch()  # A block on its way to a box in which it does not lie together.

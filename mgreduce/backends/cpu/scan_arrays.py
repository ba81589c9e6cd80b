"""Arrays in the one form that a scan's loops are compiled for, copied only if they are not."""

import contextlib
from collections.abc import Iterator

import numpy as np

from mgreduce.backends.cpu.rows import read_only


def ready(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return read_only(np.require(array, dtype, ("C", "A")))


@contextlib.contextmanager
def filled(results: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    """An array to write to, whose values end up in `results`."""
    if results.dtype == dtype and results.flags.c_contiguous:
        yield results
        return
    scratch = np.empty(results.shape, dtype)
    yield scratch
    with np.errstate(under="ignore"):
        results[...] = scratch

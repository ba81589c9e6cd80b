"""Ways to see what a graph does."""

import threading

import dask
import dask.array as da
import numpy as np


def no_computing():
    def refuse(*_, **__):
        raise AssertionError("building the graph computed something")

    return dask.config.set(scheduler=refuse)


class Counted:
    """An array that counts how often its chunks are read."""

    def __init__(self, values):
        self.values, self.reads, self.lock = values, 0, threading.Lock()
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, box):
        with self.lock:
            self.reads += 1
        return self.values[box]

    def chunked(self, chunks):
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=False, meta=meta)


def lazily(values, chunks):
    """With exactly these chunks, empty ones too."""
    return da.from_array(values, chunks, asarray=False)


def with_unknown_sizes(array, axes):
    chunks = [(np.nan,) * len(c) if at in axes else c for at, c in enumerate(array.chunks)]
    return da.Array(array.dask, array.name, tuple(chunks), meta=array._meta)


def chunking(cases, shape, empties=True):
    """Random uneven chunks."""

    def along(size):
        cuts = [cases.random.randint(0, size) for _ in range(cases.pick([0, 1, 2, 3]))]
        sizes = np.diff(sorted([0, *cuts, size])).tolist()
        return tuple(sizes if empties else [each for each in sizes if each] or [0])

    return tuple(along(size) for size in shape)


def fan_in(cases, ndim):
    by_axis = {axis - cases.pick([0, ndim]): cases.pick([2, 3]) for axis in range(ndim)}
    return cases.pick([None, 2, 3, 9, by_axis, {}])

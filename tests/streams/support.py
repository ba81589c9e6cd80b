import threading

import numpy as np

from mgreduce.backends.piece import new_bytes
from mgreduce.execute.reads import Readable, lazy_array

_FILES = {}


class Spy(Readable):
    """Stands for a file in this process, and notes each read. `before` is called with its key."""

    def __init__(self, values, before=lambda key: None):
        self.shape, self.dtype, self.number = values.shape, values.dtype, len(_FILES)
        _FILES[self.number] = values, before, []

    @property
    def reads(self):
        return _FILES[self.number][2]

    def read(self, key, allocate=new_bytes):
        values, before, reads = _FILES[self.number]
        before(key)
        reads.append(values[key].size)
        found = np.ndarray(values[key].shape, values.dtype, allocate(values[key].nbytes))
        found[...] = values[key]
        return found

    def array(self, chunks):
        meta = np.zeros((0,) * self.ndim, self.dtype)
        return lazy_array(self, chunks, str(self.number), meta, inline=True)


def readers():
    return [each for each in threading.enumerate() if each.name.startswith("mgreduce-reader")]


def saved(folder, values, name="a.npy"):
    np.save(folder / name, values)
    return folder / name

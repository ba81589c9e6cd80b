"""Arrays in files, whose reads a batch makes for itself.

Two reductions of one file then each read it, and neither holds its chunks for the other.
"""

import abc
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import getter_nofancy
from dask.array.optimization import fuse_slice
from dask.task_spec import Task

from mgreduce.backends.cuda.streaming import Unpack
from mgreduce.backends.piece import Allocate, new_bytes

PREFIX = "mgreduce-read-"


class Readable(abc.ABC):
    """What `lazy_array` reads from. It is pickled with each task, and threads share it."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abc.abstractmethod
    def read(self, key: Any, allocate: Allocate = new_bytes) -> np.ndarray:
        """What integers, slices and None select: in memory from `allocate`, if it can."""

    def packed(self) -> "tuple[Readable, Unpack] | None":
        """The numbers as they are stored, and what makes values and a mask of them on a GPU."""
        return None

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.read(key)


@dataclass(frozen=True)
class Unread:
    """A chunk that has not been read yet. Slicing it may spare reading the rest."""

    readable: Readable
    key: Any

    def read(self, allocate: Allocate = new_bytes) -> np.ndarray:
        return self.readable.read(self.key, allocate)

    def __getitem__(self, index: Any) -> "Unread | np.ndarray":
        index = index if isinstance(index, tuple) else (index,)
        if all(isinstance(each, int | slice | None) for each in index):
            try:
                return Unread(self.readable, fuse_slice(self.key, index))
            except NotImplementedError:  # as for a negative step
                pass
        return self.read()[index]


class Recycler:
    """An `Allocate` that gives its memory out again once every view of it has been dropped.

    Page faults in new memory take longer than the reading, and threads queue for them.
    """

    def __init__(self) -> None:
        self._memory = new_bytes(0)
        self._lent: Callable[[], Any] = lambda: None

    def __call__(self, size: int) -> np.ndarray:
        if self._lent() is not None or size > len(self._memory):
            self._memory = new_bytes(size)
        lent = np.frombuffer(self._memory.data, np.uint8, size)  # the base of all its views
        self._lent = weakref.ref(lent)
        return lent


def lazy_array(readable: Readable, chunks: Any, token: str, meta: Any, inline: bool) -> da.Array:
    """With `inline` each task has the reader. Otherwise it is sent once to each worker."""
    how = {"asarray": False, "fancy": False, "meta": meta, "inline_array": inline}
    return da.from_array(readable, chunks, name=PREFIX + token, **how)


def is_read(key: Any) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith(PREFIX)


def as_unread(key: Any, node: Any) -> Task | None:
    """In place of the task of a `lazy_array`, whose arguments are the reader and the slices."""
    return Task(key, Unread, *node.args) if getattr(node, "func", None) is getter_nofancy else None


def size_of(node: Any) -> int:
    """The elements that the task of a `lazy_array` reads, or 0 for anything else."""
    is_task = getattr(node, "func", None) is getter_nofancy
    return math.prod(side.stop - side.start for side in node.args[1]()) if is_task else 0


def reads_files(array: Any) -> bool:
    """Whether a Dask array is made from reads that have not been persisted."""
    graph = array.__dask_graph__()
    layers = getattr(graph, "layers", {PREFIX: graph})
    nodes = (layer for name, layer in layers.items() if name.startswith(PREFIX))
    return any(isinstance(layer[key], Task) for layer in nodes for key in _first_read(layer))


def _first_read(layer: Any) -> Iterator[Any]:
    yield from next(([key] for key in layer if is_read(key)), ())

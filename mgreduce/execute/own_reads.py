"""Tasks that each make one chunk of an array, and do its reading themselves, as a batch does.

Dask's own tasks would read all of `x` in `x - mean` while the mean was still being found.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.execute.batches import Batcher
from mgreduce.execute.graph import Graph
from mgreduce.execute.orders import Batch
from mgreduce.execute.pieces import as_declared
from mgreduce.execute.reads import is_read, reads_files
from mgreduce.execute.steps import Maker, Steps


def comes_from_files(array: Any) -> bool:
    """Also through a scan or a reduction, whose batches keep their reads out of the graph."""
    if reads_files(array):
        return True
    layers = getattr(array.__dask_graph__(), "layers", {})
    ours = (layer for name, layer in layers.items() if name.startswith("mgreduce-"))
    arguments = (a for layer in ours for node in layer.values() for a in getattr(node, "args", ()))
    return any(isinstance(each, Batch) and any(map(is_read, each.steps)) for each in arguments)


class OwnReads:
    """`graph` is the array's, with a token that also covers the `purpose`."""

    def __init__(self, array: Any, declared: np.dtype, *purpose: Any) -> None:
        self.graph, self._declared = Graph([array]), declared
        self._batcher = Batcher(self.graph, [array], None, False)
        self._inputs = [*{key: None for chunk in self._batcher.chunks for key in chunk.inputs}]
        self.graph.token = tokenize(array.name, declared, repr(self._inputs), purpose)

    def tasks(self, after: Sequence[TaskRef] = ()) -> list[Task]:
        """In C order. What they cannot make themselves waits for `after`, and for any mean."""
        repeated, earlier = self.graph.repeats(self._inputs)
        names, batcher = self.graph.again(repeated, [*earlier, *after]), self._batcher
        tasks = []
        for chunk in batcher.chunks:
            steps, inputs = batcher.steps([chunk]), tuple(chunk.inputs)
            make = functools.partial(_made, steps, inputs, chunk.keys[0], self._declared)
            tasks.append(Task(None, make, *(batcher.reference(names.get(k, k)) for k in inputs)))
        return tasks


def _made(steps: Steps, inputs: Sequence[Any], key: Any, declared: np.dtype, *values: Any) -> Any:
    make = Maker(steps, dict(zip(inputs, values, strict=True)), [key])
    return as_declared(make(key), declared)

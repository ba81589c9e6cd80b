"""Groups that take a few members from each chunk, as the days of the year do from yearly chunks.

Each chunk's state would be larger than the chunk. On Dask's threads, where no chunk has to move,
a slab of the outputs takes its part of every chunk instead, and needs no state.
"""

import itertools
from typing import Any

import numpy as np
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.aggregations.contract import Aggregation
from mgreduce.backends.arrays import concatenated
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Box
from mgreduce.execute import rechunk
from mgreduce.execute.graph import Graph
from mgreduce.execute.pieces import as_declared
from mgreduce.operators.partial import Shape

SLAB_BYTES = 32 << 20
LEAST_OUTPUTS = 64  # of a slab, or its rows are too short to copy and to add quickly
# Merging holds at least this many states, so lazy chunks that take no more room may all be held.
HELD_STATES = 4


def repays(aggregation: Aggregation, array: Any, axes: Shape, labels: Any) -> bool:
    is_known = type(labels) is np.ndarray and labels.dtype.kind in "iu" and array.size > 0
    if aggregation.prefers_whole or not is_known or len(axes) != 1:
        return False
    sizes, groups = array.chunks[axes[0]], aggregation.rows_each
    outputs = rechunk.outputs_of(array, axes)
    if outputs < LEAST_OUTPUTS or outputs * groups < rechunk.MANY_OUTPUTS:
        return False
    line_bytes, ends = sum(sizes) * array.dtype.itemsize, np.cumsum(sizes)[:-1]
    if labels.size != sum(sizes) or line_bytes * LEAST_OUTPUTS > SLAB_BYTES:
        return False
    rows = sum(len(np.unique(own)) for own in np.split(labels.ravel(), ends))
    if rows < 2 * groups or rows * aggregation.row_bytes < line_bytes:
        return False
    is_small = line_bytes <= HELD_STATES * groups * aggregation.row_bytes
    return is_small or Graph([array]).held_bytes >= array.nbytes


def in_slabs(aggregation: Aggregation, array: Any, axis: int) -> Any:
    """With one chunk along the axis. `rechunk` would make a task for each part of each chunk."""
    most = SLAB_BYTES // (array.shape[axis] * array.dtype.itemsize)
    new = rechunk.cut(array, (axis,), most) | {axis: (array.shape[axis],)}
    chunks = tuple(new.get(at, sizes) for at, sizes in enumerate(array.chunks))
    graph, element = Graph([array]), aggregation.request.element
    graph.token = tokenize(array.name, chunks)
    keys = np.fromiter(flatten(array.__dask_keys__()), object).reshape(array.numblocks)
    keys = np.moveaxis(keys, axis, -1)
    lines = {
        block: graph.add("mgreduce-line", Task(None, _listed, element, *map(TaskRef, keys[block])))
        for block in np.ndindex(keys.shape[:-1])
    }
    parts = [_parts(*pair) for pair in zip(array.chunks, chunks, strict=True)]
    parts[axis] = [(0, slice(None))]
    tasks = []
    for slab in itertools.product(*parts):
        block, box = zip(*slab, strict=True)
        tasks.append(Task(None, _joined, lines[block[:axis] + block[axis + 1 :]], box, axis))
    return graph.array(f"mgreduce-slab-{graph.token}", tasks, chunks, array._meta)


def _parts(sizes: Shape, finer: Shape) -> list[tuple[int, slice]]:
    """For each finer chunk, the number of the one in which it lies, and where."""
    starts, found = np.cumsum([0, *sizes[:-1]]), []
    for start, end in itertools.pairwise(itertools.accumulate(finer, initial=0)):
        at = int(starts.searchsorted(start, "right")) - 1
        found.append((at, slice(start - int(starts[at]), end - int(starts[at]))))
    return found


def _listed(declared: np.dtype, *chunks: Any) -> list[Any]:
    return [runtime.here(as_declared(chunk, declared)) for chunk in chunks]


def _joined(chunks: list[Any], box: Box, axis: int) -> Any:
    return concatenated([chunk[box] for chunk in chunks], axis)

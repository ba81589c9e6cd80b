"""Choose how a Dask array is reduced."""

import math
from typing import Any

import dask
import dask.array as da

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.graph import tree
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import Shape
from mgreduce.reductions.request import Request

# Partials are small and tasks are dear, so merge more at a time than Dask's default of 4.
FAN_IN = 16


def reduce_lazily(
    array: Any,
    axes: Shape,
    where: Any,
    request: Request,
    settings: Settings,
    *,
    keepdims: bool,
    split_every: Any,
) -> list[Any]:
    """A lazy Dask array for each statistic. `where` is None, or broadcasts against the array."""
    elements = math.prod(array.shape[axis] for axis in axes)
    tasks = Tasks(request, axes, settings, elements, on_gpu(array._meta))
    if where is not None and not dask.is_dask_collection(where):
        pairs = zip(where.shape[::-1], array.chunks[::-1], strict=False)
        chunks = tuple(chunks if size == sum(chunks) else (size,) for size, chunks in pairs)
        where = da.from_array(where, chunks=chunks[::-1], asarray=False)
    fan_in = split_every or dask.config.get("split_every", FAN_IN)
    return tree.results(tree.reduce_by_tree(array, where, tasks, fan_in), array, tasks, keepdims)

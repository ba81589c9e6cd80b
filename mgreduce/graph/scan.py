"""Scan a Dask array. Each chunk starts from the partial of those before it, not from their scans.

Those partials come from a Fenwick tree. So there are at most four tasks for a chunk, the graph's
depth grows with the logarithm of their number, and no task needs a later chunk than its own.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.scan import merged, scan
from mgreduce.graph import thin
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import Partial, Shape
from mgreduce.reductions.request import Request


def scan_lazily(array: Any, axes: Shape, request: Request, settings: Settings) -> Any:
    """Along one axis, in the array's chunks; or flat, if `axes` are all of them."""
    tasks = Tasks(request, axes, settings, math.nan, on_gpu(array._meta))
    flat = len(axes) == array.ndim
    source = _in_stretches(array, tasks) if flat else thin.thickened(array, tasks)
    token = tokenize(source.name, tasks)
    name = f"mgreduce-scan-{token}"

    blocks = list(itertools.product(*map(range, source.numblocks)))
    shapes = list(itertools.product(*source.chunks))
    chunks = [TaskRef(key) for key in flatten(source.__dask_keys__())]
    numbers = np.arange(len(blocks)).reshape(source.numblocks)
    if not flat:
        numbers = np.moveaxis(numbers, axes[0], -1).reshape(-1, source.numblocks[axes[0]])
    nodes: dict[Any, Task] = {}
    for line in [numbers.ravel().tolist()] if flat else numbers.tolist():
        carries = _add_carries(nodes, token, tasks, line, chunks)
        for number, carry in zip(line, carries, strict=True):
            key = (name, number) if flat else (name, *blocks[number])
            nodes[key] = Task(key, _scan, tasks, chunks[number], shapes[number], carry)

    sizes = (tuple(map(math.prod, shapes)),) if flat else source.chunks
    result = _collection(nodes, name, sizes, source, _meta(array._meta, len(sizes), tasks))
    return result if flat or source is array else result.rechunk(array.chunks, method="tasks")


def _add_carries(
    nodes: dict[Any, Task], token: str, tasks: Tasks, line: Sequence[int], chunks: Sequence[TaskRef]
) -> list[TaskRef | None]:
    """For each of these chunks in turn, the partial of those before it."""

    def add(stage: str, at: int, function: Any, *arguments: Any) -> TaskRef:
        key = (f"mgreduce-{stage}-{token}", line[at])
        nodes[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def merge(stage: str, at: int, parts: list[Any]) -> TaskRef:
        parts = [part for part in parts if part is not None]
        return add(stage, at, _merge, *parts) if parts[1:] else parts[0]

    # spans[n] is of the chunks that end with the nth, as many as the lowest bit of n counts.
    spans: list[TaskRef | None] = [None]
    carries: list[TaskRef | None] = [None]
    for count in range(1, len(line)):
        own = add("part", count - 1, Tasks.partial, tasks, chunks[line[count - 1]])
        lowest = count & -count
        shorter = [spans[count - (1 << bit)] for bit in range(lowest.bit_length() - 1)]
        spans.append(merge("span", count - 1, [own, *shorter]))
        carries.append(merge("carry", count, [carries[count - lowest], spans[count]]))
    return carries


def _in_stretches(array: Any, tasks: Tasks) -> Any:
    """Rechunked if need be, so that each chunk is a stretch of the C order, of about its size."""
    cut = [axis for axis, count in enumerate(array.numblocks) if count > 1]
    if not cut or all(set(sizes) <= {0, 1} for sizes in array.chunks[: cut[-1]]):
        return array
    if math.isnan(math.prod(array.shape[1:])):
        raise ValueError(
            f"a flat scan cannot put chunks {array.chunks} in C order; "
            "call compute_chunk_sizes() first, or give an axis"
        )
    chunks: dict[int, Shape] = {axis: (array.shape[axis],) for axis in range(1, array.ndim)}
    if array.size > 0:
        room = math.prod(map(max, array.chunks))
        for axis in reversed(range(array.ndim)):
            size = array.shape[axis]
            chunks[axis] = _split(array.chunks[axis], room) if room < size else (size,)
            room = max(room // size, 1)
    # Joining would cast a chunk of the wrong dtype in silence.
    checked = array.map_blocks(functools.partial(thin._declared, tasks), meta=array._meta)
    return checked.rechunk(chunks, method="tasks")


def _split(sizes: Shape, most: int) -> Shape:
    """Within the present chunks, unless those are shorter."""
    if max(sizes) < most:
        sizes = (sum(sizes),)
    return tuple(min(most, size - start) for size in sizes for start in range(0, size, most))


def _collection(nodes: dict[Any, Task], name: str, chunks: Any, source: Any, meta: Any) -> Any:
    if not da.array_expr_enabled():
        graph = HighLevelGraph.from_collections(name, nodes, dependencies=[source])
        return da.Array(graph, name, chunks, meta=meta)
    from dask.array._array_expr._collection import from_graph

    keys = [key for key in nodes if key[0] == name]
    return from_graph({**source.__dask_graph__(), **nodes}, meta, chunks, keys, "mgreduce-scan")


def _meta(like: Any, ndim: int, tasks: Tasks) -> Any:
    dtype, shape = tasks.request.outputs[0].dtype, (0,) * ndim
    if tasks.like_gpu:
        return np.zeros_like(like, dtype=dtype, shape=shape)
    return (np.ma if tasks.request.masked else np).zeros(shape, dtype)


def _merge(*partials: Partial) -> Partial | None:
    return merged(partials)


def _scan(tasks: Tasks, chunk: Any, declared: Shape, before: Partial | None) -> Any:
    tasks.check_version()
    shape = np.shape(chunk)
    pairs = zip(shape, declared, strict=False)
    if len(shape) != len(declared) or any(a != b and not math.isnan(b) for a, b in pairs):
        raise RuntimeError(
            f"the scan met a chunk of shape {shape} where the array has {declared}; "
            "its chunks do not have the sizes that it declares"
        )
    piece = tasks.piece(chunk)
    if before is not None and before.shape != piece.output_shape:
        raise ValueError(
            f"chunks that share lines have shapes {before.shape} and {piece.output_shape}"
        )
    results = scan(piece, before, tasks.request, tasks.settings)
    return results if piece.kept_axes else results.reshape(-1)

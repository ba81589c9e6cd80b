"""Scan a Dask array. Each chunk starts from the partial of those before it, not from their scans.

Those partials are merged along a chain. With a tree, Dask runs ahead and holds a share of all the
chunks in memory.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.scan import merged, scan
from mgreduce.graph import thin
from mgreduce.graph.frames import from_tasks
from mgreduce.graph.plan import ready_client
from mgreduce.graph.tasks import Tasks
from mgreduce.graph.tree import result_meta
from mgreduce.reductions.partial import Partial, Shape
from mgreduce.reductions.request import Request

# Small partials are merged this many at a time, which shortens the chain. A scan merges the rest.
STRIDE = 8
SMALL_PARTIAL_BYTES = 64 << 10


def scan_lazily(array: Any, axes: Shape, request: Request, settings: Settings) -> Any:
    """Along one axis, in the array's chunks; or flat, if `axes` are all of them."""
    ready_client()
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
    stride = STRIDE if thin.partial_bytes(source, tasks) <= SMALL_PARTIAL_BYTES else 1
    for line in [numbers.ravel().tolist()] if flat else numbers.tolist():
        carries = _add_carries(nodes, token, tasks, line, chunks, stride)
        for number, carry in zip(line, carries, strict=True):
            key = (name, number) if flat else (name, *blocks[number])
            nodes[key] = Task(key, _scan, tasks, chunks[number], shapes[number], *carry)

    sizes = (tuple(map(math.prod, shapes)),) if flat else source.chunks
    meta = result_meta(array._meta, len(sizes), request.outputs[0], tasks)
    result = from_tasks(nodes, name, sizes, meta, source)
    return result if flat or source is array else result.rechunk(array.chunks, method="tasks")


def _add_carries(
    nodes: dict[Any, Task],
    token: str,
    tasks: Tasks,
    line: Sequence[int],
    chunks: Sequence[TaskRef],
    stride: int,
) -> list[list[TaskRef]]:
    """For each of these chunks in turn, partials that together are of those before it."""

    def add(stage: str, number: int, function: Any, *arguments: Any) -> TaskRef:
        key = (f"mgreduce-{stage}-{token}", number)
        nodes[key] = Task(key, function, *arguments)
        return TaskRef(key)

    carries: list[list[TaskRef]] = [[]]
    for number in line[:-1]:
        carry = [*carries[-1], add("part", number, Tasks.partial, tasks, chunks[number])]
        if len(carry) > stride:
            carry = [add("carry", number, _merge, *carry)]
        carries.append(carry)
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
    return tasks.checked(array).rechunk(chunks, method="tasks")


def _split(sizes: Shape, most: int) -> Shape:
    """Within the present chunks, unless those are shorter."""
    if max(sizes) < most:
        sizes = (sum(sizes),)
    return tuple(min(most, size - start) for size in sizes for start in range(0, size, most))


def _merge(*partials: Partial) -> Partial | None:
    return merged(partials)


def _scan(tasks: Tasks, chunk: Any, declared: Shape, *carry: Partial | None) -> Any:
    tasks.check_version()
    shape = np.shape(chunk)
    pairs = zip(shape, declared, strict=False)
    if len(shape) != len(declared) or any(a != b and not math.isnan(b) for a, b in pairs):
        raise RuntimeError(
            f"the scan met a chunk of shape {shape} where the array has {declared}; "
            "its chunks do not have the sizes that it declares"
        )
    piece, before = tasks.piece(chunk), merged(carry)
    if before is not None and before.shape != piece.output_shape:
        raise ValueError(
            f"chunks that share lines have shapes {before.shape} and {piece.output_shape}"
        )
    results = scan(piece, before, tasks.request, tasks.settings)
    return results if piece.kept_axes else results.reshape(-1)

"""The plan for persisted arrays: each worker reduces the chunks it holds, in one task or a few.

Dask spends about a millisecond on a task, in which a GPU reads gigabytes. A batch depends on its
chunks in the ordinary way, and Dask runs a task where its inputs are. So if they have moved or been
lost since the plan was made, it is slower but not wrong.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef
from distributed import Client, Future

from mgreduce.backends.nvtx import stage
from mgreduce.graph import thin
from mgreduce.graph.batch import reduce_batch
from mgreduce.graph.frames import frame_meta, from_tasks
from mgreduce.graph.placement import BATCH, GATHER, Placement, locate, own_futures
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.custom.operator import Custom
from mgreduce.reductions.partial import Shape, merge_all

# A worker's chunks are shared among its threads only if each thread gets this much.
LEAST_BYTES_FOR_A_THREAD = 8 << 20

# Partials below this size all go straight to the last task; larger ones merge on each worker first.
SMALL_PARTIAL_BYTES = 1 << 20

# For each block of outputs and each worker, the batches, as lists of chunk numbers in C order.
Layout = dict[Shape, list[list[list[int]]]]


class _Unfused(Task):
    """Fusion would rename the task, and the scheduler knows it by its name."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def reduce_in_batches(client: Client, array: Any, tasks: Tasks, fan_in: int) -> Any:
    """A frame as `tree.reduce_by_tree` gives, or None where batches would not help."""
    together = math.prod(array.numblocks[axis] for axis in tasks.axes)
    if together == 1 or math.isnan(array.size) or _depends_on_order(tasks):
        return None
    futures = own_futures(array, client)
    placement = futures and locate(client, futures)
    if not futures or not placement:
        return None
    layout = lay_out(array.numblocks, tasks, placement)
    if sum(len(batches) for workers in layout.values() for batches in workers) == len(futures):
        return None

    chunks = tuple((1,) if axis in tasks.axes else sizes for axis, sizes in enumerate(array.chunks))
    partial_bytes = thin.partial_bytes(array, tasks)
    fan_in = max(2, min(fan_in, placement.batch_bytes // partial_bytes))
    small = partial_bytes <= SMALL_PARTIAL_BYTES
    token = tokenize(array.name, tasks, repr(layout), fan_in)
    graph = _Graph(token, array, futures, tasks, fan_in)
    for block, workers in layout.items():
        graph.add_block(block, workers, merge_locally=not small)
    return from_tasks(graph.nodes, graph.name, chunks, frame_meta(array.ndim))


def _depends_on_order(tasks: Tasks) -> bool:
    """A float product is not exact, and its last bit should not depend on where the chunks are."""
    request = tasks.request
    if isinstance(request.operator, Custom):
        return request.operator.rounds
    return request.element.kind not in "biu" and any(o.stat == "prod" for o in request.outputs)


def lay_out(numblocks: Shape, tasks: Tasks, placement: Placement) -> Layout:
    """Group the chunks that share their outputs and their worker."""
    blocks = np.indices(numblocks).reshape(len(numblocks), -1).T
    blocks[:, list(tasks.axes)] = 0
    held: dict[Shape, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (block, owner) in enumerate(zip(blocks.tolist(), placement.owners, strict=True)):
        held[tuple(block)][owner].append(number)
    split = len(held) == 1 and not tasks.like_gpu  # Other blocks would keep the threads busy.
    return {
        block: [
            list(_batches(numbers, owner, placement, split)) for owner, numbers in owners.items()
        ]
        for block, owners in held.items()
    }


def _batches(
    numbers: list[int], owner: str | None, placement: Placement, for_threads: bool
) -> Iterator[list[int]]:
    if owner is None:  # Nobody knows yet where these will be.
        yield from ([number] for number in numbers)
        return
    enough = math.inf
    if for_threads:
        total = sum(placement.sizes[number] for number in numbers)
        enough = max(total / placement.threads[owner], LEAST_BYTES_FOR_A_THREAD)
    batch: list[int] = []
    taken = 0
    for number in numbers:
        size = placement.sizes[number]
        if batch and (taken >= enough or taken + size > placement.batch_bytes):
            yield batch
            batch, taken = [], 0
        batch.append(number)
        taken += size
    yield batch


class _Graph:
    """The tasks of one plan."""

    def __init__(
        self, token: str, array: Any, futures: Sequence[Future], tasks: Tasks, fan_in: int
    ) -> None:
        self.name = f"{GATHER}-{token}"
        self.nodes: dict[Any, Task] = {}
        self._token, self._futures, self._tasks, self._fan_in = token, futures, tasks, fan_in
        self._extent = tuple(array.shape[axis] for axis in tasks.axes)
        self._boxes = _boxes(array.chunks, tasks.axes)

    def add_block(self, block: Shape, workers: list[list[list[int]]], merge_locally: bool) -> None:
        partials: list[TaskRef] = []
        for batches in workers:
            own = [self._batch(numbers) for numbers in batches]
            partials += self._merged(own, 1) if merge_locally else own
        key = (self.name, *block)
        self.nodes[key] = _Unfused(key, _finish, self._tasks, *self._merged(partials, self._fan_in))

    def _batch(self, numbers: list[int]) -> TaskRef:
        chunks = [self._futures[number] for number in numbers]
        place = self._extent, self._boxes[numbers]
        return self._add(BATCH, reduce_batch, self._tasks, *place, *chunks)

    def _merged(self, partials: list[TaskRef], at_most: int) -> list[TaskRef]:
        while len(partials) > at_most:
            starts = range(0, len(partials), self._fan_in)
            groups = [partials[start : start + self._fan_in] for start in starts]
            partials = [self._add(GATHER, _merge, *few) if few[1:] else few[0] for few in groups]
        return partials

    def _add(self, prefix: str, function: Any, *args: Any) -> TaskRef:
        key = (f"{prefix}-{self._token}0", len(self.nodes))  # The 0 sets it apart from `name`.
        self.nodes[key] = _Unfused(key, function, *args)
        return TaskRef(key)


def _boxes(chunks: tuple[Shape, ...], axes: Shape) -> np.ndarray:
    """For each chunk in C order, its origin and its shape on the reduced axes."""
    blocks = np.indices([len(sizes) for sizes in chunks]).reshape(len(chunks), -1)
    origins = [np.cumsum((0, *chunks[axis]))[blocks[axis]] for axis in axes]
    shapes = [np.array(chunks[axis])[blocks[axis]] for axis in axes]
    return np.array([origins, shapes]).transpose(2, 0, 1)


@stage("merge")
def _merge(*partials: Any) -> Any:
    return merge_all(partials)


@stage("merge")
def _finish(tasks: Tasks, *partials: Any) -> Any:
    return tasks.finish(merge_all(partials))

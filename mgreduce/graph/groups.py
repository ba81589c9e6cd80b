"""A statistic by groups of a Dask array: a partial for each chunk, merged along the axis."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.tokenize import tokenize

from mgreduce.backends import groups
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.groups import Grouping, GroupPartial
from mgreduce.backends.piece import Piece
from mgreduce.graph import thin, tree
from mgreduce.graph.align import aligned
from mgreduce.graph.plan import fitting_fan_in, ready_client
from mgreduce.graph.tasks import Tasks


@dataclass(frozen=True)
class GroupTasks:
    tasks: Tasks
    grouping: Grouping

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return self.tasks.__dask_tokenize__(), tokenize(*self.grouping[1:])

    def partial(self, chunk: Any, labels: Any, weights: Any) -> GroupPartial:
        return groups.partial(*self._inputs(chunk, labels, weights))

    def finish(self, total: GroupPartial) -> list[Any]:
        self.tasks.check_seen(total.partial.seen)
        return groups.finish(total, self.grouping, like_gpu=self.tasks.like_gpu)

    def at_once(self, chunk: Any, labels: Any, weights: Any) -> list[Any]:
        inputs = self._inputs(chunk, labels, weights)
        self.tasks.check_seen(inputs[0].elements)
        return groups.reduce(*inputs)

    def _inputs(self, chunk: Any, labels: Any, weights: Any) -> tuple[Piece, Any, Grouping, Any]:
        self.tasks.check_version()
        piece, labels = self.tasks.piece(chunk, None, weights), labels.reshape(-1)
        if self.tasks.elements == 1:  # The one label also goes to the axis's empty chunks.
            labels = labels[: piece.elements]
        if len(labels) != piece.elements:
            raise ValueError(f"a chunk of {piece.elements} elements has {len(labels)} labels")
        return piece, labels, self.grouping, self.tasks.settings


def group_lazily(
    array: Any, labels: Any, weights: Any, grouping: Grouping, settings: Settings, split_every: Any
) -> list[Any]:
    request, axis, count = grouping[:3]
    ready_client()
    tasks = Tasks(request, (axis,), settings, array.shape[axis], on_gpu(array._meta))
    own = GroupTasks(tasks, grouping)
    array = thin.thickened(array, tasks, count)
    labels = labels[(slice(None), *(None,) * (array.ndim - axis - 1))]
    operands = (
        aligned(labels, array, "by"),
        None if weights is None else aligned(weights, array, "weights"),
    )

    if array.numblocks[axis] == 1:
        at_once = functools.partial(GroupTasks.at_once, own)
        frame = tree.for_each_chunk(at_once, "mgreduce-groups", array, operands, (axis,))
    else:
        part, finish = (functools.partial(f, own) for f in (GroupTasks.partial, GroupTasks.finish))
        partials = tree.for_each_chunk(part, "mgreduce-groups-partial", array, operands, (axis,))
        fan_in = split_every or fitting_fan_in(thin.partial_bytes(array, tasks) * max(count, 1))
        frame = tree.merged(partials, "mgreduce-groups-merge", (axis,), _merge, finish, fan_in)

    every = tuple(range(array.ndim))
    return [
        da.blockwise(
            operator.itemgetter(at),
            every,
            frame,
            every,
            token=f"mgreduce-groups-{output.stat}",
            adjust_chunks={axis: count},
            meta=tree.result_meta(
                array._meta, array.ndim, output._replace(dtype=fill.dtype), tasks
            ),
        )
        for at, (output, fill) in enumerate(zip(request.outputs, grouping.fills, strict=True))
    ]


def _merge(partials: Any) -> GroupPartial:
    return functools.reduce(GroupPartial.merge, partials)

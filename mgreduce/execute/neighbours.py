"""The graph of an aggregation that gives each element a result from those around it.

Along the axis, chunks are grouped into stretches at least as long as its `reach`. A stretch then
needs only an edge of the one on each side, so the graph and the work grow as the chunks do.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from mgreduce.aggregations.contract import Aggregation
from mgreduce.backends.arrays import concatenated, on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.execute.graph import Graph, Repeatable
from mgreduce.execute.orders import Call
from mgreduce.execute.pieces import as_declared
from mgreduce.execute.placement import locate, ready_client
from mgreduce.execute.plan import meta_of
from mgreduce.execute.task_context import has_worker_to_itself


def with_neighbours(aggregation: Aggregation, array: Any, axis: int) -> Any:
    """The one result, in the array's chunks."""
    (result,), (before, after) = aggregation.results, aggregation.reach or (0, 0)
    form = array.ndim, (axis,), (), array.shape[axis], on_gpu(array._meta), False
    graph, sizes = Graph([array]), array.chunks[axis]
    client = ready_client() if graph.futures else None
    placement = client and locate(client, [], on_gpu(array._meta))
    # With more workers, a batch would fetch whole chunks for their edges.
    is_alone = bool(placement and sum(placement.threads.values()) == 1)
    step, cores = (Repeatable, placement.cores) if placement and is_alone else (Task, 1)
    call = Call(aggregation, *form, thick_bytes=0, cores=cores, prefers_gpu=False, last_threads=1)
    graph.token = tokenize(array.name, array.chunks, call, is_alone)
    stretches = _stretches(sizes, max(before, after))
    lengths = [sum(sizes[at] for at in stretch) for stretch in stretches]

    def edges(chunks: list[list[TaskRef]], lengths: list[float], count: int) -> list[Any]:
        """For each stretch, the last `count` elements of the earlier ones, or the first -`count`.

        An edge takes in the one before it unless its own stretch is known to be long enough.
        """
        found: list[Any] = [None]
        for own, length in zip(chunks[:-1], lengths, strict=False):
            further = [] if length >= abs(count) or found[-1] is None else found[-1:]
            task = step(None, _edge, call, count, *(further + own if count > 0 else own + further))
            found.append(graph.add("mgreduce-edge", task) if count else None)
        return found

    keys = np.fromiter(flatten(array.__dask_keys__()), object).reshape(array.numblocks)
    last = np.empty(array.numblocks, object)
    keys, targets = np.moveaxis(keys, axis, -1), np.moveaxis(last, axis, -1)
    for line in np.ndindex(keys.shape[:-1]):
        chunks = [[TaskRef(keys[line][at]) for at in stretch] for stretch in stretches]
        earlier = edges(chunks, lengths, before)
        later = edges(chunks[::-1], lengths[::-1], -after)[::-1]
        for stretch, own, *sides in zip(stretches, chunks, earlier, later, strict=True):
            arguments = call, [sizes[at] for at in stretch], *sides, *own
            if len(stretch) == 1:
                targets[line][stretch[0]] = step(None, _results, *arguments)
                continue
            whole = graph.add("mgreduce-stretch", Task(None, _results, *arguments))
            starts = itertools.accumulate((sizes[at] for at in stretch), initial=0)
            for at, (start, end) in zip(stretch, itertools.pairwise(starts), strict=True):
                targets[line][at] = Task(None, _copied, whole, axis, slice(start, end))
    name, meta = f"mgreduce-{result.name}-{graph.token}", meta_of(result, array.chunks, array)
    return graph.array(name, list(last.flat), array.chunks, meta)


def _stretches(sizes: Sequence[float], least: int) -> list[list[int]]:
    """The numbers of the chunks in each. One of unknown size is a stretch by itself."""
    stretches: list[list[int]] = []
    length = math.inf
    for at, size in enumerate(sizes):
        if length >= least or math.isnan(length + size):
            stretches.append([])
            length = 0
        stretches[-1].append(at)
        length += size
    return stretches


def _joined(call: Call, chunks: Sequence[Any]) -> Any:
    """On the current GPU, if they are on any, since that is where Dask will work on the result."""
    call.check_version()
    chunks = [runtime.here(as_declared(each, call.aggregation.request.element)) for each in chunks]
    return concatenated(chunks, call.axes[0])


def _copied(array: Any, axis: int, part: slice) -> Any:
    """A view would keep all of the array in memory."""
    return runtime.here(array[(*(slice(None),) * axis, part)]).copy()


def _edge(call: Call, count: int, *chunks: Any) -> Any:
    part, axis = slice(-count, None) if count > 0 else slice(-count), call.axes[0]
    index = (*(slice(None),) * axis, part)
    return _copied(_joined(call, [each[index] for each in chunks]), axis, part)


def _results(call: Call, sizes: list[float], earlier: Any, later: Any, *chunks: Any) -> Any:
    (axis,), found = call.axes, [np.shape(each)[call.axes[0]] for each in chunks]
    if found != sizes and not math.isnan(sum(sizes)):
        raise RuntimeError(
            f"chunks have sizes {found} along axis {axis} where the array has {sizes}; "
            "its chunks do not have the sizes that it declares"
        )
    data = _joined(call, [each for each in (earlier, *chunks, later) if each is not None])
    aggregation = call.aggregation
    if has_worker_to_itself():
        settings = aggregation.settings._replace(threads=call.cores)
        aggregation = replace(aggregation, settings=settings)
    with runtime.device_of(data):
        (values,) = aggregation.whole(Piece.of(data, call.axes))
    start = 0 if earlier is None else earlier.shape[axis]
    return values[(*(slice(None),) * axis, slice(start, start + sum(found)))]

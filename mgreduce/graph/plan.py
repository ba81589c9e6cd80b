"""Choose how a Dask array is reduced."""

import math
import sys
from typing import Any

import dask

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.dispatch import Settings
from mgreduce.graph import thin, tree
from mgreduce.graph.align import aligned
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import Shape
from mgreduce.reductions.request import Request

# Partials are small and tasks are dear, so merge more at a time than Dask's default of 4.
FAN_IN = 16

# A merge holds all of its inputs, so it takes fewer of them where they are large.
MERGED_BYTES = 128 << 20


def reduce_lazily(
    array: Any,
    axes: Shape,
    where: Any,
    weights: Any,
    request: Request,
    settings: Settings,
    *,
    keepdims: bool,
    split_every: Any,
) -> list[Any]:
    """A lazy Dask array for each statistic. `where` and `weights` are None, or broadcast."""
    elements = math.prod(array.shape[axis] for axis in axes)
    tasks = Tasks(request, axes, settings, elements, on_gpu(array._meta))
    if 0 in array.shape:
        where = None
    fan_in = split_every or fitting_fan_in(thin.partial_bytes(array, tasks))
    frame = None
    client = ready_client()
    if client and where is None and weights is None:  # Their chunks may be on other workers.
        from mgreduce.graph.batched import reduce_in_batches

        frame = reduce_in_batches(client, array, tasks, as_number(fan_in))
    if frame is None:
        thick = thin.thickened(array, tasks)
        named = {"where": where, "weights": weights}.items()
        operands = [None if each is None else aligned(each, thick, name) for name, each in named]
        frame = tree.reduce_by_tree(thick, operands, tasks, fan_in)
    return tree.results(frame, array, tasks, keepdims)


def fitting_fan_in(partial_bytes: int) -> Any:
    """The default of `split_every`."""
    fitting = max(2, min(FAN_IN, MERGED_BYTES // partial_bytes))
    return dask.config.get("split_every", None) or fitting


def ready_client() -> Any:
    """The current client, if there is one, after checking that its workers can do our tasks."""
    if client := _current_client():
        from mgreduce.clusters.workers import require_workers

        require_workers(client)
    return client


def _current_client() -> Any:
    """The client that `compute` would use, if there is one and it can be asked from here."""
    distributed = sys.modules.get("distributed")
    chosen = dask.config.get("scheduler", None)
    if distributed is None:
        return None
    if isinstance(chosen, distributed.Client):
        client = chosen
    elif chosen in (None, "distributed", "dask.distributed"):
        try:
            client = distributed.Client.current()
        except ValueError:
            return None
    else:
        return None
    return client if client.status == "running" and not client.asynchronous else None


def as_number(split_every: Any) -> int:
    """Dask also takes a fan-in for each axis."""
    return math.prod(split_every.values()) if isinstance(split_every, dict) else split_every

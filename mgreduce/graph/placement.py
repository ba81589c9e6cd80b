"""Find out whether an array is persisted, and which worker holds each of its chunks."""

import math
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
from dask.core import flatten
from distributed import Client, Future, stealing

from mgreduce.clusters.workers import ask

# Dask loads all of a task's inputs at once, even spilled ones. Spilling begins at 0.6 of a
# worker's memory, and the worker pauses at 0.8.
SHARE_OF_MEMORY = 0.2
MOST_BYTES = 16 << 30

# The prefixes of the batched plan's tasks.
BATCH, GATHER = "mgreduce-batch", "mgreduce-gather"


class Placement(NamedTuple):
    """Where the chunks were a moment ago. Lists follow the order of the futures."""

    owners: list[str | None]  # None for a chunk that is not in memory yet
    sizes: list[int]
    threads: dict[str, int]
    batch_bytes: int  # the most that a task may take, on whichever worker it ends up


_budgets: weakref.WeakKeyDictionary[Client, dict[str, int]] = weakref.WeakKeyDictionary()


def own_futures(array: Any, client: Client) -> list[Future] | None:
    """The chunks in C order, if each is itself a future of this client.

    `futures_of` will not do: for `x * 2` it gives the chunks of `x`.
    """
    if da.array_expr_enabled():
        graph = array.__dask_graph__() if type(array.expr).__name__ == "FromGraph" else None
    else:
        layer = array.dask.layers.get(array.name)
        graph = layer if layer is not None and layer.is_materialized() else None
    if graph is None:
        return None
    chunks = [graph.get(key) for key in flatten(array.__dask_keys__())]
    ours = all(isinstance(chunk, Future) and chunk.client is client for chunk in chunks)
    return chunks if ours else None


def locate(client: Client, futures: Sequence[Future]) -> Placement | None:
    """None while the cluster has no workers, or one that does not answer."""
    owners, sizes, threads = client.run_on_scheduler(_owners, [future.key for future in futures])
    known = _budgets.get(client, {})
    if threads.keys() - known.keys():
        known = {name: size for name, size in ask(client, _budget).items() if isinstance(size, int)}
        _budgets[client] = known
    if not threads or threads.keys() - known.keys():
        return None
    return Placement(owners, sizes, threads, min(known[name] for name in threads))


def _owners(keys: list[Any], dask_scheduler: Any) -> tuple[list, list[int], dict[str, int]]:
    """Runs on the scheduler. Of a chunk's replicas, the one on the least loaded worker counts."""
    # Dask would hand a waiting batch to an idle worker, chunks and all, as it has no way to know
    # that moving a chunk takes longer than reducing it. It leaves these prefixes where they are.
    stealing.fast_tasks.update((BATCH, GATHER))

    owners, sizes = [], []
    load: Counter[str | None] = Counter()
    for key in keys:
        task = dask_scheduler.tasks.get(key)
        holders = [worker.address for worker in task.who_has or ()] if task else []
        owner = min(sorted(holders), key=load.__getitem__, default=None)
        load[owner] += 1
        owners.append(owner)
        sizes.append(task.get_nbytes() if holders else 0)
    return owners, sizes, {name: w.nthreads for name, w in dask_scheduler.workers.items()}


def _budget(dask_worker: Any) -> int:
    """Runs on a worker: the bytes of input that each of its threads may have in hand."""
    on_host = dask_worker.memory_manager.memory_limit
    on_gpu = getattr(getattr(dask_worker.data, "device_buffer", None), "n", None)  # dask-cuda's
    limit = min(on_host or math.inf, on_gpu or math.inf)
    return int(min(MOST_BYTES, SHARE_OF_MEMORY * limit / dask_worker.state.nthreads))

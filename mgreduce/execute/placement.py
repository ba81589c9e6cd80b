"""Ask a cluster which worker holds each persisted chunk, and how much a task may take."""

import math
import os
import socket
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
from dask.system import CPU_COUNT

from mgreduce.backends.cuda.probe import is_gpu_worker

# Dask loads all of a task's inputs at once, even spilled ones. Spilling from the host begins at 0.6
# of a worker's memory, and the worker pauses at 0.8. A GPU spills to make room for each in turn,
# so a chunk that comes from the disk pushes another onto the host: that share holds for both kinds.
SHARE_OF_HOST = 0.2
SHARE_OF_GPU = 0.4

# The prefixes of the tasks that stay with their inputs.
BATCH, GATHER = "mgreduce-batch", "mgreduce-gather"


class Placement(NamedTuple):
    """Where the chunks were a moment ago."""

    owners: dict[Any, str]  # by key, for those that are in memory
    sizes: dict[Any, int]
    threads: dict[str, int]
    batch_bytes: int  # the most that a task may take, on whichever worker it ends up
    cores: int  # that a task has on a GPU worker, or 1 if there is none


class _Budget(NamedTuple):
    """One worker's."""

    bytes_each: tuple[int, int]  # of host chunks, and of GPU chunks, that a thread may take
    cores: int  # that it may run on, or 0 unless it is a GPU worker
    site: Any  # the same for workers that share those cores


_budgets: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def ready_client() -> Any:
    """The client that `compute` would use, if there is one and it can be asked from here.

    Raises unless its workers can do our tasks.
    """
    distributed, client = sys.modules.get("distributed"), dask.config.get("scheduler", None)
    if distributed is None:
        return None
    if client in (None, "distributed", "dask.distributed"):
        try:
            client = distributed.Client.current()
        except ValueError:
            return None
    if (
        not isinstance(client, distributed.Client)
        or client.status != "running"
        or client.asynchronous
    ):
        return None
    from mgreduce.clusters.workers import require_workers
    from mgreduce.execute.spilling import prepare

    require_workers(client)
    prepare(client)
    return client


def locate(client: Any, keys: Sequence[Any], resident: bool) -> Placement | None:
    """None while the cluster has no workers, or one that does not answer."""
    from mgreduce.clusters.workers import ask

    owners, sizes, threads = client.run_on_scheduler(_owners, keys)
    known = _budgets.get(client, {})
    if threads.keys() - known.keys():
        known = {name: b for name, b in ask(client, _budget).items() if isinstance(b, tuple)}
        _budgets[client] = known
    if not threads or threads.keys() - known.keys():
        return None
    held = [(key, owner) for key, owner in zip(keys, owners, strict=True) if owner]
    budget = min(known[name].bytes_each[resident] for name in threads)
    sharing = Counter(known[name].site for name in threads for _ in range(threads[name]))
    shares = (b.cores // sharing[b.site] for b in map(known.__getitem__, threads) if b.cores)
    cores = max(min(shares, default=1), 1)
    return Placement(dict(held), dict(zip(keys, sizes, strict=True)), threads, budget, cores)


def _owners(keys: list[Any], dask_scheduler: Any) -> tuple[list, list[int], dict[str, int]]:
    """Runs on the scheduler. Of a chunk's replicas, the one on the least loaded worker counts."""
    from distributed import stealing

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


def _budget(dask_worker: Any) -> _Budget:
    """Runs on a worker. dask-cuda ties each of its own to the cores that are near its GPU."""
    on_host = SHARE_OF_HOST * (dask_worker.memory_manager.memory_limit or math.inf)
    on_gpu = getattr(getattr(dask_worker.data, "device_buffer", None), "n", None)  # dask-cuda's
    limits = on_host, min(on_host, SHARE_OF_GPU * (on_gpu or math.inf))
    host, gpu = (int(min(limit, sys.maxsize) / dask_worker.state.nthreads) for limit in limits)
    near = frozenset(os.sched_getaffinity(0)) if is_gpu_worker(dask_worker) else frozenset()
    return _Budget((host, gpu), min(len(near), CPU_COUNT), (socket.gethostname(), near))

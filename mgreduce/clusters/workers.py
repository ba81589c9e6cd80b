"""Ask a cluster's workers what they are, and refuse those that cannot do the work."""

import os
import pkgutil
import platform
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from dask.utils import parse_timedelta
from distributed import Client
from distributed.metrics import time
from distributed.scheduler import heartbeat_interval

from mgreduce import __version__
from mgreduce.backends.cuda import probe

# Asked through the standard library, so that a process without mgreduce can answer.
VERSION_QUERY = (pkgutil.resolve_name, "mgreduce:__version__")

GRACE_SECONDS = 30  # For a worker's answer, once it has been reached.

SPILL_AT = 0.8  # Of a GPU's memory: dask-cuda's default.

_approved: weakref.WeakSet[Client] = weakref.WeakSet()


@dataclass(frozen=True)
class Worker:
    """What one worker has."""

    gpu: str | None
    gpu_id: str | None  # The UUID of its GPU or MIG slice.
    gpu_problem: str | None
    threads: int
    memory_limit: int | None
    versions: dict[str, str]
    is_gpu_worker: bool = False  # Whether it sends files to its GPU unasked.


def versions() -> dict[str, str]:
    """The versions that should agree across a cluster."""
    return {
        "mgreduce": __version__,
        "Python": platform.python_version(),
        "Dask": dask.__version__,
        "NumPy": np.__version__,
    }


def survey(client: Client) -> dict[str, Worker]:
    """Every worker that can run mgreduce, by address."""
    answers = ask(client, _describe)
    return {address: found for address, found in answers.items() if isinstance(found, Worker)}


def gpus_in_use(workers: dict[str, Worker], device: str) -> list[Worker]:
    """Those that reduce files on their GPU."""
    asked = [worker for worker in workers.values() if worker.gpu and device != "cpu"]
    return [worker for worker in asked if device == "cuda" or worker.is_gpu_worker]


def summarize(workers: dict[str, Worker], device: str = "cuda") -> str:
    """Such as "cpu, 2 workers" or "cuda (NVIDIA H100), 1 worker"."""
    gpus = gpus_in_use(workers, device)
    parts = []
    if gpus:
        names = ", ".join(sorted({str(worker.gpu) for worker in gpus}))
        distinct = len({worker.gpu_id for worker in gpus})
        sharing = f" sharing {_count(distinct, 'GPU')}" if distinct < len(gpus) else ""
        parts.append(f"cuda ({names}), {_count(len(gpus), 'worker')}{sharing}")
    if len(workers) > len(gpus) or not gpus:
        parts.append(f"cpu, {_count(len(workers) - len(gpus), 'worker')}")
    return " + ".join(parts)


def mismatches(worker: Worker) -> str:
    """Where a worker's Python or Dask is not this client's; graphs may then fail to unpickle."""
    return ", ".join(
        f"{name} ({worker.versions[name]}, not {ours})"
        for name, ours in versions().items()
        if name in ("Python", "Dask")
        if worker.versions[name].split(".")[:2] != ours.split(".")[:2]
    )


def installation_problems(client: Client) -> list[str]:
    """A line for each process that lacks mgreduce, has another version, or cannot be reached."""
    answers = {f"worker {address}": found for address, found in ask(client, *VERSION_QUERY).items()}
    try:
        # The scheduler needs it too, to unpickle the graph.
        answers["the scheduler"] = client.run_on_scheduler(*VERSION_QUERY)
    except (ImportError, AttributeError) as error:
        answers["the scheduler"] = error
    return [_explain(who, found) for who, found in answers.items() if found != __version__]


def require_workers(client: Client) -> None:
    """Raise unless the whole cluster has this mgreduce. A client that passed is not asked again."""
    if client not in _approved:
        _raise_first(RuntimeError, installation_problems(client))
        if client.nthreads():
            _approved.add(client)


def require_gpus(workers: dict[str, Worker]) -> None:
    problems = [
        f"device 'cuda' cannot be used on worker {address}: {worker.gpu_problem}"
        for address, worker in workers.items()
        if not worker.gpu
    ]
    _raise_first(RuntimeError, problems)


def require_paths(client: Client, paths: Sequence[str]) -> None:
    """Raise unless every worker sees these local files or folders as this process does."""
    paths = [os.path.abspath(path) for path in paths if os.path.exists(path)]
    expected = _sizes(paths)
    problems = [
        f"worker {address} {'cannot see' if size is None else 'has a different file at'} {path}; "
        "put the data on a file system that every worker mounts at that path, or give a URL"
        for address, sizes in (ask(client, _sizes, paths) if paths else {}).items()
        if isinstance(sizes, list)
        for path, size, ours in zip(paths, sizes, expected, strict=True)
        if size != ours
    ]
    _raise_first(FileNotFoundError, problems)


def ask(client: Client, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """Each worker's result of the call, or its exception, in order of address."""
    # Longer than the scheduler tries to connect, so that it can name a worker it cannot reach.
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")) + GRACE_SECONDS
    try:
        answers = client.run(function, *args, on_error="return", callback_timeout=seconds)
    except TimeoutError:
        silent = client.sync(
            client.run_on_scheduler, silent_workers, seconds / 2, callback_timeout=GRACE_SECONDS
        )
        _raise_first(TimeoutError, list(map(frozen_message, silent)))
        raise TimeoutError(
            f"a worker did not answer in {seconds:g} s; look in the scheduler's log, and restart it"
        ) from None
    return dict(sorted(answers.items()))


def silent_workers(seconds: float, dask_scheduler: Any) -> dict[str, bool]:
    """The workers with no heartbeat for this long, and whether any task waits for each."""
    workers = dask_scheduler.workers
    since = time() - max(seconds, 4 * heartbeat_interval(len(workers)))
    return {
        address: bool(worker.processing) or any(task.waiters for task in worker.has_what)
        for address, worker in workers.items()
        if worker.last_seen < since
    }


def frozen_message(worker: str) -> str:
    return f"worker {worker} has stopped answering; resume, restart or stop it, and run again"


def _describe(dask_worker: Any) -> Worker:
    return Worker(
        gpu=probe.device_name(),
        gpu_id=probe.device_uuid(),  # dask-cuda puts each worker's own GPU first.
        gpu_problem=probe.gpu_problem(),
        threads=dask_worker.state.nthreads,
        memory_limit=dask_worker.memory_manager.memory_limit,
        versions=versions(),
        is_gpu_worker=probe.is_gpu_worker(dask_worker),
    )


def _sizes(paths: Sequence[str]) -> list[int | None]:
    """None for what cannot be read. A folder's size depends on the file system, so it is 0."""
    readable = [path for path in paths if os.access(path, os.R_OK)]
    sizes = {path: 0 if os.path.isdir(path) else os.stat(path).st_size for path in readable}
    return list(map(sizes.get, paths))


def _explain(who: str, found: object) -> str:
    fix = f"install mgreduce {__version__} there, from the same checkout or wheel, and restart it"
    if isinstance(found, str):
        return f"{who} has mgreduce {found}, and this client has {__version__}; {fix}"
    if isinstance(found, OSError):
        return f"the scheduler cannot reach {who}; it is frozen or cut off, so restart or stop it"
    return f"{who} cannot import mgreduce ({found}); {fix}"


def _raise_first(kind: type[Exception], problems: Sequence[str]) -> None:
    if problems:
        others = f" (and {len(problems) - 1} more like it)" if len(problems) > 1 else ""
        raise kind(problems[0] + others)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

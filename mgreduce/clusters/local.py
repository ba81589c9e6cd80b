"""Start a cluster on this machine, which only its owner can use."""

import contextlib
import logging
import multiprocessing
import operator
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from typing import Any

import dask
from distributed import Client, LocalCluster, Security

from mgreduce.backends.cuda import probe
from mgreduce.clusters.credentials import stored
from mgreduce.clusters.private_http import PrivateHTTP
from mgreduce.options import DEVICES

# Whoever reaches a scheduler can run code on it, and Dask's dashboard would listen everywhere.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

# Dask would wait for ever for workers that failed to restart, or that are paused for memory.
NO_WORKERS_TIMEOUT = "60s"
# Dask would close for good a worker whose restart takes 15 s, or that dies twice in that time.
KEEP_RESTARTING = {"distributed.deploy.lost-worker-timeout": "1h"}

GUARD = 'a script must start its cluster under `if __name__ == "__main__":`'


class CPUCluster(LocalCluster, PrivateHTTP):
    """Worker processes that share this machine's cores."""


@contextlib.contextmanager
def cluster(
    workers: int | None = None, *, device: str | None = None, security: bool = True
) -> Iterator[Client]:
    """Run a Dask cluster on this machine for the length of a `with` block, and yield its client.

    Parameters
    ----------
    workers
        The number of worker processes. By default one for each GPU, or where there is none,
        enough CPU workers to use every core. Workers beyond the number of GPUs share them.
    device
        "cuda" for GPU workers, "cpu" for CPU workers, "auto" for GPU workers if there is a GPU.
        By default Dask's setting `mgreduce.device`, else "auto".
    security
        Whether to admit only you, by a TLS key that is made for this cluster and removed with it.
        `mg.credentials` finds the key. Without it, every user of this machine can run code as you.

    The scheduler, the workers and the dashboard listen on loopback only.
    """
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    if not isinstance(security, bool):
        raise TypeError(f"security must be True or False, not {security!r}")
    on_gpus = uses_gpus(device)
    _refuse_unguarded_script()
    with dask.config.set(KEEP_RESTARTING), contextlib.ExitStack() as stack:
        # If Ctrl-C comes during the start, the pool waits for it and the stack then undoes it.
        with ThreadPoolExecutor(1, initializer=_shield_children_from_terminal) as pool:
            starting = pool.submit(
                lambda: stack.enter_context(_running(workers, on_gpus, security))
            )
            try:
                local = starting.result()
            except RuntimeError as error:
                cause = error.__cause__ or error
                raise RuntimeError(f"the cluster failed to start ({cause}); {GUARD}") from error
        # Through the scheduler, a large result would be encrypted and copied twice.
        yield stack.enter_context(Client(local, direct_to_workers=True))


def uses_gpus(device: str | None) -> bool:
    """Whether a local cluster for this device has GPU workers."""
    device = device or dask.config.get("mgreduce.device", None) or "auto"
    if device not in DEVICES:
        raise ValueError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    if device == "cuda" and not probe.gpu_available():
        raise RuntimeError(f"device 'cuda' cannot be used: {probe.gpu_problem()}")
    return device != "cpu" and probe.gpu_available()


@contextlib.contextmanager
def _running(workers: int | None, on_gpus: bool, secure: bool) -> Iterator[LocalCluster]:
    security = Security.temporary() if secure else None
    if parent := dask.config.get("temporary-directory", None):
        os.makedirs(parent, exist_ok=True)
    # Dask imports from its scratch folder, whose usual place another user may have made first.
    with (
        tempfile.TemporaryDirectory(prefix="mgreduce-", dir=parent) as scratch,
        _start(workers, on_gpus, security, scratch) as local,
        stored(local.scheduler_address, security) if security else contextlib.nullcontext(),
    ):
        yield local


def _start(
    workers: int | None, on_gpus: bool, security: Security | None, scratch: str
) -> LocalCluster:
    options: dict[str, Any] = {
        **LOOPBACK,
        "security": security,
        "local_directory": scratch,
        "scheduler_kwargs": {"local_directory": scratch},
        "silence_logs": logging.CRITICAL,  # A task's error reaches the caller; a log repeats it.
    }
    key = "distributed.scheduler.no-workers-timeout"
    with dask.config.set({key: dask.config.get(key) or NO_WORKERS_TIMEOUT}):
        if not on_gpus:
            return CPUCluster(n_workers=workers, **options)
        try:
            from mgreduce.clusters.gpu_cluster import GPUCluster
        except ImportError as error:
            raise ImportError(
                f"GPU workers need dask-cuda, which failed to load ({error}); "
                "run 'mgreduce doctor' for the fix, or use device 'cpu'"
            ) from error
        return GPUCluster(workers or probe.device_count(), probe.device_count(), **options)


def _shield_children_from_terminal() -> None:
    """Block SIGINT and SIGHUP in this thread, and so in the threads and processes that it starts.

    A terminal sends them to the workers too. They would die noisily, lose their data and be
    restarted; instead the client cancels the work and closes them.
    """
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
        resource_tracker.ensure_running()  # Starting it later would unblock SIGINT.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _refuse_unguarded_script() -> None:
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(f"a worker ran mg.cluster() as it imported your script; {GUARD}")

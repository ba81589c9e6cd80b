"""Where a command's work runs: on threads, on a local cluster, or on a running one."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from distributed import Client

QUIET_SECONDS = 1.0  # Shorter work shows no progress bar.


@dataclass(frozen=True)
class Session:
    """A place to compute. `client` is None for Dask's local threads."""

    description: str
    client: "Client | None" = None
    on_gpu_workers: bool = False

    def compute(self, collection: Any, *, progress: bool = True) -> Any:
        """The NumPy values of any nested dicts and lists of Dask objects. Ctrl-C cancels."""
        from mgreduce.clusters.run import run_on_cluster, run_on_threads

        shown = progress and sys.stderr.isatty()
        with _progress_bar() if shown else contextlib.nullcontext() as on_progress:
            if self.client is None:
                return run_on_threads(collection, on_progress)
            return run_on_cluster(self.client, collection, on_progress)


@contextlib.contextmanager
def connect(
    workers: int | None,
    scheduler: str | None,
    device: str | None,
    paths: Sequence[str] = (),
    security: bool = True,
) -> Iterator[Session]:
    """A session on `scheduler`, or on a new cluster of `workers`, or with neither on threads.

    `paths` are the local files that the work will read, which every worker must see.
    A new cluster has GPU workers only for device "cuda".
    """
    import dask

    if workers is not None and scheduler is not None:
        raise click.UsageError("give --workers or --scheduler, not both.")
    device = device or dask.config.get("mgreduce.device", None) or "auto"
    on_gpus = device == "cuda"
    if scheduler is not None:
        with quiet_client(scheduler) as client:
            yield _checked_session(client, device, paths)
    elif workers is not None:
        from mgreduce.clusters.local import cluster
        from mgreduce.clusters.workers import survey

        with cluster(workers, device="cuda" if on_gpus else "cpu", security=security) as client:
            yield _session(client, survey(client), device)
    else:
        yield Session(_describe_threads(on_gpus))


@contextlib.contextmanager
def quiet_client(scheduler: str) -> Iterator["Client"]:
    """A client of a running scheduler, without the log lines that repeat our own errors."""
    from distributed.utils import silence_logging_cmgr

    from mgreduce.clusters.remote import attach

    # Tornado has no handler, so its warnings about TLS would go straight to standard error.
    logging.getLogger("tornado").addHandler(logging.NullHandler())
    with silence_logging_cmgr(logging.CRITICAL), attach(scheduler) as client:
        yield client


def _checked_session(client: "Client", device: str, paths: Sequence[str]) -> Session:
    from mgreduce.clusters import workers
    from mgreduce.clusters.remote import wait_for_a_worker

    wait_for_a_worker(client)
    workers.require_workers(client)
    workers.require_paths(client, paths)
    found = workers.survey(client)
    if device == "cuda":
        workers.require_gpus(found)
    return _session(client, found, device)


def _session(client: "Client", found: dict[str, Any], device: str) -> Session:
    from mgreduce.clusters.workers import gpus_in_use, summarize

    return Session(summarize(found, device), client, bool(gpus_in_use(found, device)))


def _describe_threads(on_gpus: bool) -> str:
    from dask.system import CPU_COUNT

    from mgreduce.backends.cuda import probe

    if not on_gpus:
        return f"cpu, {CPU_COUNT} thread{'s' if CPU_COUNT > 1 else ''}"
    if not probe.gpu_available():
        raise RuntimeError(f"device 'cuda' cannot be used: {probe.gpu_problem()}")
    return f"cuda ({probe.device_name()})"


@contextlib.contextmanager
def _progress_bar() -> Iterator[Any]:
    """Yields a function of (tasks done, tasks in all)."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Reducing")
    shown_from = time.monotonic() + QUIET_SECONDS

    def update(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if time.monotonic() >= shown_from:
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()

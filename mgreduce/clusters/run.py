"""Compute to the end, reporting progress, with one clear line for what goes wrong on a cluster."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from dask.callbacks import Callback

from mgreduce.backends.arrays import on_host

if TYPE_CHECKING:  # Imported late: it takes half a second, and threads do without it.
    from distributed import Client, Future

# Called with the number of tasks done, and of tasks in all.
OnProgress = Callable[[int, int], None]

POLL_SECONDS = 0.25


def run_on_threads(collection: Any, on_progress: OnProgress | None = None) -> Any:
    def after_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        if on_progress is not None:
            stages = [len(state[stage]) for stage in ("finished", "running", "ready", "waiting")]
            on_progress(stages[0], sum(stages))

    # By name, Dask would import distributed to look for a client.
    with Callback(posttask=after_task):
        return on_host(dask.compute(collection, scheduler=dask.threaded.get)[0])


def run_on_cluster(client: "Client", collection: Any, on_progress: OnProgress | None = None) -> Any:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    from mgreduce.clusters.submit import submit_collection
    from mgreduce.clusters.workers import installation_problems

    future = submit_collection(client, collection)
    try:
        if on_progress is not None:
            _follow(future, on_progress)
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise
    except FutureCancelledError as error:
        cause = error.msg or "its input was lost with a worker, or another client cancelled it"
        raise ConnectionError(f"the work was cancelled: {cause}") from error
    except KilledWorker as error:
        # A worker that joined late without mgreduce dies as it unpickles a task.
        if problems := installation_problems(client):
            raise RuntimeError(problems[0]) from error
        raise RuntimeError(
            f"{error.allowed_failures + 1} workers died on the same task, the last of them "
            f"{error.last_worker.address}; they probably ran out of memory, so use smaller chunks"
        ) from error


def _follow(future: "Future", on_progress: OnProgress) -> None:
    """Report progress until the future is done. Its failure is left for `result` to raise."""
    from distributed.diagnostics.progressbar import ProgressBar

    latest: list[tuple[int, int]] = []

    class Feed(ProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            latest[:] = [(all - remaining, all)]

        async def listen_while_connected(self) -> None:
            with contextlib.suppress(OSError):
                await self.listen()

    feed = Feed([future], future.client.scheduler.address, interval=POLL_SECONDS)
    future.client.loop.add_callback(feed.listen_while_connected)
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=POLL_SECONDS)
        for done, total in latest[:]:
            on_progress(done, total)

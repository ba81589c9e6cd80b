"""What a running task knows of where it runs, and of whether it is still wanted.

Dask never interrupts a task, and one that reads a file may take minutes.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from dask.callbacks import Callback

from mgreduce.backends.ahead import UNWANTED, Cancelled
from mgreduce.backends.cuda.probe import is_gpu_worker


def current_worker() -> Any:
    """The cluster's worker whose task this thread is running, if there is one."""
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker()
    return None


def has_worker_to_itself() -> bool:
    """Whether this is a GPU worker's one task thread, and not a helper of it."""
    worker = current_worker()
    return is_gpu_worker(worker) and threading.get_ident() in worker.active_threads


@contextlib.contextmanager
def while_wanted(worker: Any) -> Iterator[None]:
    """Within this, `check_wanted` ends a worker's task that was cancelled."""
    if worker is None:
        yield
        return
    task = worker.state.tasks.get(worker.get_current_task())

    def is_unwanted() -> bool:
        return getattr(task, "state", None) == "cancelled" or worker.status.name == "closing"

    token = UNWANTED.set((is_unwanted,))
    try:
        yield
    except Cancelled:  # It may be wanted again by now, so it must not seem to have failed.
        raise sys.modules["distributed"].Reschedule from None
    finally:
        UNWANTED.reset(token)


def end_with_local_computations() -> None:
    """From now on, `check_wanted` ends tasks on Dask's threads once their `compute` has raised."""
    Callback.active.add((_start, None, None, None, _finish))


class _Ended(threading.Event):
    __call__ = threading.Event.is_set


def _start(*_: Any) -> None:
    UNWANTED.set((*UNWANTED.get(), _Ended()))  # Dask's threads inherit it.


def _finish(*_: Any) -> None:
    *outer, ended = UNWANTED.get()
    assert isinstance(ended, _Ended)
    ended.set()
    UNWANTED.set(tuple(outer))

"""Run cases in a child process, which is replaced when one fails.

A fault in a kernel spoils the CUDA context for good, and a case may also hang, or be killed for
memory. None of that may cost the other cases their rows.
"""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import NamedTuple

import psutil
from rich.console import Console

from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import tuning, whole
from mgreduce.bench.options import MIB, BenchOptions
from mgreduce.bench.results import Suite

PATIENCE_SECONDS = {"cuda": 60, "cpu": 600}  # for one case
MOST_COMPILERS = 8

_SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


class IsolatedCase(NamedTuple):
    case: str
    measure: Callable[[BenchOptions], Suite]  # must pickle
    patience: float | None = None  # in seconds, if not the usual


def run_jobs(jobs: Sequence[IsolatedCase], options: BenchOptions) -> Suite:
    suite = Suite()
    # The status line shows only on a terminal.
    with Console(stderr=True).status("") as status, contextlib.closing(_Child()) as child:
        for number, job in enumerate(jobs, 1):
            status.update(f"{number} of {len(jobs)}: {job.case}")
            with suite.attempt(job.case):
                suite.absorb(child.run(job, options))
    return suite


def compile_ahead(jobs: Sequence[IsolatedCase], options: BenchOptions) -> None:
    """Fill CuPy's disk cache, several kernels at a time, by doing the jobs on a little data.

    What fails here will fail again, and be reported, when it is measured.
    """
    processes = min(core_count() // 2, MOST_COMPILERS)
    if not options.on_gpu or processes < 2:
        return
    small = options._replace(size=MIB, quick=True)
    deadline = time.monotonic() + PATIENCE_SECONDS["cuda"]
    with _SPAWN.Pool(processes, _start_compiler) as pool:  # whose end stops its processes
        for started in [pool.apply_async(job.measure, (small,)) for job in jobs]:
            started.wait(max(deadline - time.monotonic(), 0))


class _Child:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def run(self, job: IsolatedCase, options: BenchOptions) -> Suite:
        if self._pool is None:
            pool = ProcessPoolExecutor(1, _SPAWN, _follow_parent)
            self._process, self._pool = psutil.Process(pool.submit(os.getpid).result()), pool
        future = self._pool.submit(job.measure, options)
        patience = job.patience or PATIENCE_SECONDS[options.device]
        try:
            if not wait([future], patience).done:
                raise TimeoutError(f"it did not finish in {patience} s")
            return future.result()
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        if self._pool is not None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._pool.shutdown()
            self._pool = None


def _start_compiler() -> None:
    """A little data then needs the kernels that much data does."""
    _follow_parent()
    tuning.LEAST_FITTED = whole.LONG_BYTES = 0


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def end_with_it() -> None:
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_it, daemon=True).start()

"""Whether `mgreduce reduce` starts this host's GPUs unasked."""

import contextlib
import importlib.util
import math
from collections.abc import Sequence

import dask
from dask.system import CPU_COUNT

from mgreduce.backends.cuda import probe
from mgreduce.cli.connect import Session, connect
from mgreduce.cli.query import Query, Task
from mgreduce.files.stackable import Stackable

# Measured with 16 cores and an H200; see docs/cli.md.
START_SECONDS = 4  # Of a cluster of GPU workers, with its imports and its end.
# Bytes for which GPUs spare a core one second: of plain statistics to one output, of weighted
# ones, and of any other.
PLAIN_BYTES, WEIGHTED_BYTES, OTHER_BYTES = 1e9, 0.03e9, 0.3e9


def on_every_gpu(
    tasks: Sequence[Task],
    query: Query,
    stack: contextlib.ExitStack,
    remarks: list[str],
    share: float = 1,
) -> Session | None:
    """A worker for each GPU, for as long as the stack lasts, if the job repays starting them.

    The tasks are this `share` of the job.
    """
    device = query.device or dask.config.get("mgreduce.device", None)
    seconds = sum(_cpu_seconds(task, query) for task in tasks) / share
    if device == "cpu" or seconds < START_SECONDS:
        return None
    if not probe.gpu_available() or not importlib.util.find_spec("dask_cuda"):
        return None
    try:
        return stack.enter_context(connect(probe.device_count(), None, "cuda", (), query.security))
    except (RuntimeError, ImportError) as error:  # As where another program has them to itself.
        remarks.append(f"no GPU workers were used: {error.__cause__ or error}")
        return None


def _cpu_seconds(task: Task, query: Query) -> float:
    """What GPUs would save. The cores read the files in either case."""
    variable = task.variable
    if isinstance(variable.build, Stackable):  # Text, whose parsing is nearly all of the work.
        return 0
    is_whole = len(task.axes) == len(variable.dims)
    is_plain = is_whole and not (task.quantiles or task.labels or query.histogram)
    each = WEIGHTED_BYTES if task.weights else PLAIN_BYTES if is_plain else OTHER_BYTES
    return math.prod(variable.shape) * variable.dtype.itemsize / CPU_COUNT / each

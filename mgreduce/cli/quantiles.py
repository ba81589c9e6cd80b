"""The medians and percentiles of a task, all from the same passes."""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.array as da
from dask.utils import format_bytes

from mgreduce.api.quantiles import nanpercentiles
from mgreduce.cli.connect import Session
from mgreduce.cli.flags import percent_of
from mgreduce.cli.operands import Operands
from mgreduce.cli.query import Query
from mgreduce.files import disk_rechunk
from mgreduce.files.chunking import Chunking

_HELD_CHUNKS = 4  # An array of up to this many is cut the other way in memory.
_GROUPED_BYTES = 1 << 30  # Of the values that the groups of one output share.


def arranged(operands: Operands, query: Query, session: Session, folder: str) -> Operands:
    """With all the values of an output in one chunk, where that is the better way or the only one.

    Otherwise a few passes find them. `folder` is for temporary files, which workers do not need.
    """
    array, axes, budget = operands.values, operands.axes, Chunking(query.chunks).nbytes
    length = math.prod(array.shape[axis] for axis in axes)
    needed = length * array.itemsize
    if operands.codes is not None and needed > max(budget, _GROUPED_BYTES):
        raise ValueError(
            f"quantiles of groups need all the groups' values in memory, {format_bytes(needed)}; "
            "pass more than that as --chunks, or reduce fewer dimensions with --dim"
        )
    if operands.codes is None and (length == array.size or needed > max(budget, Chunking().nbytes)):
        return operands
    if not array.size or all(array.numblocks[axis] == 1 for axis in axes):
        return operands
    chunks = _whole_along(array, axes, budget // needed)
    if session.client is None and array.nbytes > _HELD_CHUNKS * budget:
        compute = functools.partial(session.compute, progress=True)
        array = disk_rechunk.through_files(
            array, chunks, Path(tempfile.mkdtemp(dir=folder)), compute
        )
    elif operands.codes is not None or session.client is None:
        array = array.rechunk(chunks, method="tasks")
    return operands.with_values(array)


def lazily(
    operands: Operands, stats: Sequence[str], query: Query, groups: int | None
) -> dict[str, Any]:
    """The operands are `arranged`. With `groups`, there is a result for each."""
    percents, device = list(map(percent_of, stats)), query.settings["device"]
    found = nanpercentiles(operands.values, percents, operands.axes, device, operands.codes, groups)
    return {stat: found[at] for at, stat in enumerate(stats)}


def _whole_along(array: da.Array, axes: tuple[int, ...], outputs: int) -> tuple[Any, ...]:
    """Chunks of up to this many outputs."""
    steps = list(array.shape)
    for axis in reversed(range(array.ndim)):
        if axis not in axes:
            steps[axis] = max(1, min(steps[axis], outputs))
            outputs //= steps[axis]
    return da.core.normalize_chunks(tuple(steps), array.shape)

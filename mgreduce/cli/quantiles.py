"""The medians and percentiles of a task, all from the same passes."""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.utils import format_bytes

from mgreduce.api import arguments
from mgreduce.backends import quantiles as backend
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.labels import members_of
from mgreduce.backends.piece import Piece
from mgreduce.cli.connect import Session
from mgreduce.cli.flags import percent_of
from mgreduce.cli.operands import Operands
from mgreduce.cli.question import Question
from mgreduce.files import regroup
from mgreduce.files.chunking import Chunking
from mgreduce.graph.quantiles import quantiles_lazily
from mgreduce.reductions.dtypes import element_dtype
from mgreduce.reductions.quantiles import Quantiles
from mgreduce.reductions.ranks import METHODS
from mgreduce.reductions.request import Output, Request

_HELD_CHUNKS = 4  # An array of up to this many is cut the other way in memory.
_GROUPED_BYTES = 1 << 30  # Of the values that the groups of one output share.


def arranged(operands: Operands, question: Question, session: Session, folder: str) -> Operands:
    """With all the values of an output in one chunk, where that is the better way or the only one.

    Otherwise a few passes find them. `folder` is for temporary files, which workers do not need.
    """
    array, axes, budget = operands.values, operands.axes, Chunking(question.chunks).nbytes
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
        array = regroup.through_files(array, chunks, Path(tempfile.mkdtemp(dir=folder)), compute)
    elif operands.codes is not None or session.client is None:
        array = array.rechunk(chunks, method="tasks")
    return operands.with_values(array)


def lazily(
    operands: Operands, stats: Sequence[str], question: Question, groups: int | None
) -> dict[str, Any]:
    """With `groups`, the operands are `arranged`, and have one reduced axis."""
    array, declared = operands.values, _declared(operands.values, stats)
    settings = Settings(*arguments.device_and_strategy(question.settings["device"], "auto"))
    if groups is None:
        found = quantiles_lazily(array, operands.axes, declared, settings, False, None)
    else:
        (axis,), meta = operands.axes, (np.ma if declared.request.masked else np).zeros
        found = da.map_blocks(
            functools.partial(_of_groups, declared, settings, axis, groups),
            array,
            operands.codes,
            new_axis=0,
            chunks=((len(stats),), *array.chunks[:axis], (groups,), *array.chunks[axis + 1 :]),
            meta=meta((0,) * (array.ndim + 1), declared.dtype),
        )
    return {stat: found[at] for at, stat in enumerate(stats)}


def _declared(array: da.Array, stats: Sequence[str]) -> Quantiles:
    """Each as `mg.nanpercentile` gives it alone: for a list, that would widen float32."""
    element = element_dtype(array.dtype)
    dtype = element if element.kind in "fmM" else np.dtype(np.float64)
    masked = np.ma.isMaskedArray(array._meta)
    request = Request(element, (Output("percentile", dtype),), True, masked=masked, quiet=True)
    return Quantiles(request, np.array(list(map(percent_of, stats))) / 100, METHODS["linear"])


def _whole_along(array: da.Array, axes: tuple[int, ...], outputs: int) -> tuple[Any, ...]:
    """Chunks of up to this many outputs."""
    steps = list(array.shape)
    for axis in reversed(range(array.ndim)):
        if axis not in axes:
            steps[axis] = max(1, min(steps[axis], outputs))
            outputs //= steps[axis]
    return da.core.normalize_chunks(tuple(steps), array.shape)


def _of_groups(
    declared: Quantiles, settings: Settings, axis: int, count: int, chunk: Any, codes: np.ndarray
) -> np.ndarray:
    """Groups of one size are selected from together, so a million small ones take few calls."""
    members, sizes = members_of(codes.ravel(), count)
    starts, before = np.cumsum(sizes) - sizes, (slice(None),) * (axis + 1)
    shape = (len(declared.q), *chunk.shape[:axis], count, *chunk.shape[axis + 1 :])
    found = (np.ma if declared.request.masked else np).zeros(shape, declared.dtype)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        values = chunk.take(members[starts[alike, None] + np.arange(size)], axis)
        found[(*before, alike)] = backend.reduce(Piece.of(values, (axis + 1,)), declared, settings)
    return found

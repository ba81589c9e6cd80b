"""The reference plan, for any Dask array: a partial for each chunk, merged by `da.reduction`.

Until the last step the arrays here are only frames for the graph: their blocks are partials, or
tuples of finished values.
"""

import functools
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.backends.arrays import as_result
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import merge_grid
from mgreduce.reductions.request import NEVER_MASKED, Output


def reduce_by_tree(array: Any, where: Any, tasks: Tasks, split_every: Any) -> Any:
    """A frame with one block of finished values along the reduced axes, which it keeps."""
    if all(array.numblocks[axis] == 1 for axis in tasks.axes):
        return _for_each_chunk(Tasks.at_once, "mgreduce-chunk", array, where, tasks)
    partials = _for_each_chunk(Tasks.partial, "mgreduce-partial", array, where, tasks)
    return da.reduction(
        partials,
        _unchanged,
        functools.partial(_merge_and_finish, tasks),
        combine=_merge,
        axis=tasks.axes,
        keepdims=True,
        dtype=float,
        split_every=split_every,
        concatenate=False,
        name="mgreduce-merge",
        meta=frame_meta(array.ndim),
    )


def results(frame: Any, like: Any, tasks: Tasks, keepdims: bool) -> list[Any]:
    """A Dask array for each statistic, with chunks of the same type as `like` has."""
    dropped = () if keepdims else tasks.axes
    kept = tuple(axis for axis in range(frame.ndim) if axis not in dropped)
    return [
        da.blockwise(
            functools.partial(_pick, at, tasks.axes if keepdims else ()),
            kept,
            frame,
            tuple(range(frame.ndim)),
            token=f"mgreduce-{output.stat}",
            concatenate=False,
            meta=_meta(like._meta, len(kept), output, tasks),
        )
        for at, output in enumerate(tasks.request.outputs)
    ]


def frame_meta(ndim: int) -> np.ndarray:
    return np.zeros((0,) * ndim)  # with no axes it has a value, which goes into task names


def _for_each_chunk(method: Any, name: str, array: Any, where: Any, tasks: Tasks) -> Any:
    axes = tuple(range(array.ndim))
    operands = (
        [array, axes] if where is None else [array, axes, where, axes[array.ndim - where.ndim :]]
    )
    return da.blockwise(
        functools.partial(method, tasks),
        axes,
        *operands,
        token=name,
        adjust_chunks=dict.fromkeys(tasks.axes, 1),
        align_arrays=False,
        meta=frame_meta(array.ndim),
    )


def _unchanged(partial: Any, **_: Any) -> Any:
    return partial


def _merge(grid: Any, computing_meta: bool = False, **_: Any) -> Any:
    return grid if computing_meta else merge_grid(grid)


def _merge_and_finish(tasks: Tasks, grid: Any, computing_meta: bool = False, **_: Any) -> Any:
    return grid if computing_meta else tasks.finish(merge_grid(grid))


def _pick(at: int, restored: tuple[int, ...], block: Any) -> Any:
    while isinstance(block, list):  # one level for each dropped axis
        block = block[0]
    return as_result(block[at], restored)


def _meta(like: Any, ndim: int, output: Output, tasks: Tasks) -> Any:
    if tasks.like_gpu:
        return np.zeros_like(like, dtype=output.dtype, shape=(0,) * ndim)
    meta = np.zeros((0,) * ndim, output.dtype)
    return np.ma.asarray(meta) if tasks.request.masked and output.stat not in NEVER_MASKED else meta

"""The reference plan, for any Dask array: a partial for each chunk, merged by `da.reduction`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from mgreduce.backends.arrays import as_result
from mgreduce.backends.nvtx import stage
from mgreduce.graph.frames import blocks_in, frame_meta
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import Shape, merge_grid
from mgreduce.reductions.request import NEVER_MASKED, Output


def reduce_by_tree(array: Any, operands: Sequence[Any], tasks: Tasks, split_every: Any) -> Any:
    """A frame with one block of finished values along the reduced axes, which it keeps."""
    if all(array.numblocks[axis] == 1 for axis in tasks.axes):
        at_once = functools.partial(Tasks.at_once, tasks)
        return for_each_chunk(at_once, "mgreduce-chunk", array, operands, tasks.axes)
    part, finish = (functools.partial(method, tasks) for method in (Tasks.partial, Tasks.finish))
    partials = for_each_chunk(part, "mgreduce-partial", array, operands, tasks.axes)
    return merged(partials, "mgreduce-merge", tasks.axes, merge_grid, finish, split_every)


def for_each_chunk(
    function: Callable[..., Any], name: str, array: Any, operands: Sequence[Any], axes: Shape
) -> Any:
    """A frame of `function(chunk, *blocks)`, with blocks of length 1 along these axes.

    An operand is None, or a Dask array that is `aligned` with the array or has no axes.
    """
    every = tuple(range(array.ndim))
    indices = [None if each is None else every[array.ndim - each.ndim :] for each in operands]
    return da.blockwise(
        function,
        every,
        array,
        every,
        *itertools.chain(*zip(operands, indices, strict=True)),
        token=name,
        adjust_chunks=dict.fromkeys(axes, 1),
        align_arrays=False,
        meta=frame_meta(array.ndim),
    )


def merged(
    partials: Any,
    name: str,
    axes: Shape,
    merge: Callable[[Any], Any],
    finish: Callable[[Any], Any],
    split_every: Any,
) -> Any:
    """A frame with one block along these axes. `merge` takes lists nested once for each of them."""
    return da.reduction(
        partials,
        unchanged,
        functools.partial(_merge, merge, finish),
        combine=functools.partial(_merge, merge, unchanged),
        axis=axes,
        keepdims=True,
        dtype=float,
        split_every=split_every,
        concatenate=False,
        name=name,
        meta=frame_meta(partials.ndim),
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
            meta=result_meta(like._meta, len(kept), output, tasks),
        )
        for at, output in enumerate(tasks.request.outputs)
    ]


def unchanged(partial: Any, **_: Any) -> Any:
    return partial


@stage("merge")
def _merge(merge: Any, then: Any, grid: Any, computing_meta: bool = False, **_: Any) -> Any:
    return grid if computing_meta else then(merge(grid))


def _pick(at: int, restored: tuple[int, ...], block: Any) -> Any:
    return as_result(next(blocks_in(block))[at], restored)


def result_meta(like: Any, ndim: int, output: Output, tasks: Tasks) -> Any:
    if tasks.like_gpu:
        return np.zeros_like(like, dtype=output.dtype, shape=(0,) * ndim)
    meta = np.zeros((0,) * ndim, output.dtype)
    return np.ma.asarray(meta) if tasks.request.masked and output.stat not in NEVER_MASKED else meta

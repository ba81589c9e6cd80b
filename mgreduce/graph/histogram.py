"""The graph of a histogram: one task for the bins, totals for each chunk, and a merge tree."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.bins import Bins, bins_of
from mgreduce.backends.cuda import runtime
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.histogram import totals
from mgreduce.exact.grid import SUM_DIGITS
from mgreduce.graph import tree
from mgreduce.graph.align import aligned
from mgreduce.graph.frames import blocks_in, frame_meta
from mgreduce.graph.passes import Passes
from mgreduce.graph.plan import fitting_fan_in, ready_client
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.dtypes import parts_of
from mgreduce.reductions.edges import Edges, Recipe
from mgreduce.reductions.histogram import Totals, counts_dtype
from mgreduce.reductions.request import Request


@dataclass(frozen=True)
class Binning:
    """The one block of a frame with no axes."""

    edges: Edges
    bins: Bins


def histogram_lazily(
    array: Any, weights: Any, recipe: Recipe, request: Request, settings: Settings, density: bool
) -> tuple[Any, Any]:
    ready_client()
    axes = tuple(range(array.ndim))
    tasks = Tasks(request, axes, settings, array.size, on_gpu(array._meta))
    if weights is not None:
        empty = np.zeros((), weights.dtype)
        weights = aligned(empty if 0 in array.shape else weights, array, "weights")
    binning = _binning(recipe, request.element)
    if any(map(dask.is_dask_collection, recipe.inputs)):
        partials = _second_pass(array, weights, binning, tasks)
    else:
        recipe.make(*recipe.inputs)  # raises now what the task would raise later
        of_chunk = functools.partial(_of_chunk, tasks)
        partials = tree.for_each_chunk(of_chunk, "mgreduce-bins", array, [binning, weights], axes)
    checked, fan_in = functools.partial(_checked, tasks), _fan_in(recipe, request)
    total = tree.merged(partials, "mgreduce-merge", axes, _merge, checked, fan_in)

    def result(name: str, make: Callable[..., Any], size: int, dtype: Any, *frames: Any) -> Any:
        like = array._meta if tasks.like_gpu else np.zeros(0)
        return da.blockwise(
            functools.partial(_delivered, make, tasks.like_gpu),
            (array.ndim,),
            *(each for frame in frames for each in (frame, tuple(range(frame.ndim)))),
            token=f"mgreduce-{name}",
            new_axes={array.ndim: size},
            concatenate=False,
            meta=np.zeros_like(like, dtype=dtype, shape=(0,)),
        )

    finish, bins = functools.partial(_finish, density, tasks.like_gpu), max(recipe.size - 1, 0)
    dtype = counts_dtype(request.weight, density)
    counts = result("histogram", finish, bins, dtype, total, binning)
    return counts, result("edges", _edges, recipe.size, recipe.dtype, binning)


def _binning(recipe: Recipe, element: np.dtype) -> Any:
    pairs = []
    for each in recipe.inputs:
        if isinstance(each, np.ndarray):
            each = da.from_array(each, chunks=-1)
        lazy = dask.is_dask_collection(each)
        if lazy and each.numblocks not in ((), (1,)):
            each = each.rechunk(-1)
        pairs += [each, tuple(range(each.ndim)) if lazy else None]
    make = functools.partial(_make_binning, recipe.make, element)
    options = {"token": "mgreduce-binning", "concatenate": False, "meta": frame_meta(0)}
    return da.blockwise(make, (), *pairs, **options)


class _Inputs:
    """Stands for one array, with the chunks of several and also the tasks of an earlier one."""

    def __init__(self, arrays: list[Any], earlier: Any) -> None:
        self._arrays, self._all = arrays, [*arrays, earlier]
        self.name = tokenize([array.name for array in self._all])

    def __dask_keys__(self) -> list[Any]:
        return [array.__dask_keys__() for array in self._arrays]

    def __dask_layers__(self) -> list[str]:
        return [array.name for array in self._all]

    def __dask_graph__(self) -> Any:
        graphs = [array.__dask_graph__() for array in self._all]
        if da.array_expr_enabled():
            return {key: node for graph in graphs for key, node in graph.items()}
        return HighLevelGraph.merge(*graphs)


def _second_pass(array: Any, weights: Any, binning: Any, tasks: Tasks) -> Any:
    """A frame of totals, from chunks that are made anew once the bins are known."""
    arrays = [array] if weights is None else [array, weights]
    inputs, bins = _Inputs(arrays, binning), TaskRef(*flatten(binning.__dask_keys__()))
    passes = Passes(inputs, tokenize(inputs.name, tasks))
    chunks, grids = iter(passes.chunks(after=[bins])), []
    for each in arrays:
        grid = np.fromiter(chunks, object, math.prod(each.numblocks)).reshape(each.numblocks)
        grids.append(np.broadcast_to(grid, array.numblocks))
    for block in np.ndindex(array.numblocks):
        chunk, *its_weights = (grid[block] for grid in grids)
        passes.add_result(block, _of_chunk, tasks, chunk, bins, *its_weights)
    return passes.frame(tuple((1,) * count for count in array.numblocks))


def _fan_in(recipe: Recipe, request: Request) -> Any:
    each = 8 if request.weight is None else 4 * (1 + SUM_DIGITS) * parts_of(request.weight)
    return fitting_fan_in(each * max(recipe.size, 1))


def _make_binning(make: Callable[..., Edges], element: np.dtype, *inputs: Any) -> Binning:
    edges = make(*map(to_host, blocks_in(list(inputs))))
    return Binning(edges, bins_of(element, edges))


def _of_chunk(tasks: Tasks, chunk: Any, binning: Binning, weights: Any = None) -> Totals:
    tasks.check_version()
    return totals(tasks.piece(chunk, None, weights), tasks.request, binning.bins, tasks.settings)


def _merge(grid: Any) -> Totals:
    return functools.reduce(Totals.merge, blocks_in(grid))


def _checked(tasks: Tasks, total: Totals) -> Totals:
    tasks.check_seen(total.seen)
    return total


def _finish(density: bool, quiet: bool, total: Totals, binning: Binning) -> np.ndarray:
    if total.weight is None and binning.edges.spanned not in (None, total.state[0].sum()):
        raise RuntimeError(
            "the array's values changed between finding their range and counting them; "
            "persist it first, or give a range"
        )
    return total.finish(binning.edges.values, density=density, quiet=quiet)


def _edges(binning: Binning) -> np.ndarray:
    return binning.edges.values


def _delivered(make: Callable[..., np.ndarray], like_gpu: bool, *blocks: Any) -> Any:
    values = make(*blocks_in(list(blocks)))
    return runtime.current().upload(values) if like_gpu else values

"""Launching kernels/one_output.cu: the three ways from blocks' totals to one."""

import functools
from typing import NamedTuple

import numpy as np

from mgreduce.arithmetic.grid import LIMBS
from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import Geometry, Layout, layout_of
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK, TILE, WARP
from mgreduce.backends.cuda.views import View
from mgreduce.backends.nvtx import stage
from mgreduce.operators.operator import Operator
from mgreduce.operators.request import Request


class Launch(NamedTuple):
    layout: Layout
    blocks: int
    steps_each: int  # or 0 to stride
    fan_in: int  # totals that one block merges, or 0 to add them with atomics


@functools.lru_cache(maxsize=512)
def _launch(
    operators: tuple[Operator, ...], geometry: Geometry, strategy: str, resident: int
) -> Launch:
    layout = layout_of(geometry, BLOCK, True)
    steps = -(-layout.tiles // BLOCK)
    if strategy == "auto":
        strategy = tuning.choose_strategy(operators, layout.tiles * TILE * geometry.itemsize)
    if strategy == "recursive":
        steps_each = -(-steps // tuning.MOST_PARTIALS)
        return Launch(layout, -(-steps // steps_each), steps_each, tuning.FAN_IN)
    if strategy == "atomic" and (steps_each := tuning.atomic_stretch(operators, steps, resident)):
        return Launch(layout, -(-steps // steps_each), steps_each, 0)
    blocks = min(steps, resident)
    return Launch(layout, blocks, 0, 0 if strategy == "atomic" else blocks)


def total_words(request: Request) -> int:
    """The size of a `struct Total` of kernels/total.cuh, with its lock and its limbs."""
    return request.words + 1 + request.accumulators * LIMBS


def add(gpu: Runtime, view: View, request: Request, strategy: str, total: int) -> None:
    """Add to the total at that address."""
    reduce, resident = _kernel(gpu, "reduce_one", request, view)
    layout, blocks, steps_each, fan_in = _launch(
        request.operators, view.geometry, strategy, resident
    )
    source = view.input(layout, request.skipna), layout.struct, steps_each
    if not fan_in:
        reduce((blocks,), (BLOCK,), (*source, 1, total))
        return
    totals = gpu.allocate(8 * total_words(request) * blocks)
    reduce((blocks,), (BLOCK,), (*source, 0, totals.address))
    _merge(gpu, view, request, totals.address, blocks, fan_in, total)


def finish(
    gpu: Runtime, view: View, request: Request, total: int, outputs: np.ndarray, status: int
) -> None:
    """Round the total, without waiting. `status` is the address of its flags."""
    launch = _kernel(gpu, "finish_one", request, view).launch
    launch((len(request.outputs),), (WARP,), (total, outputs, status))


@stage("merge")
def _merge(
    gpu: Runtime, view: View, request: Request, totals: int, count: int, fan_in: int, total: int
) -> None:
    """Launch on the totals until one is left, which joins `total`."""
    left, merge = -(-count // fan_in), _kernel(gpu, "merge_one", request, view).launch
    grid = left, 1 + -(-request.accumulators * LIMBS // WARP)
    if left == 1:
        merge(grid, (BLOCK,), (totals, count, 1, total))
        return
    merged = gpu.allocate(8 * total_words(request) * left)
    merge(grid, (BLOCK,), (totals, count, 0, merged.address))
    _merge(gpu, view, request, merged.address, left, fan_in, total)


def _kernel(gpu: Runtime, name: str, request: Request, view: View) -> Kernel:
    return kernel(gpu, name, kernel_source, "one_output.cu", request.operators, view.variant)

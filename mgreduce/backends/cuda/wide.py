"""Launching kernels/wide.cu: the three ways from blocks' partials to one."""

import functools
from typing import NamedTuple

import numpy as np

from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import Geometry, Layout, layout_of
from mgreduce.backends.cuda.runtime import Buffer, Inbox, Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK, TILE, WARP
from mgreduce.backends.cuda.views import View
from mgreduce.backends.nvtx import stage
from mgreduce.exact.grid import LIMBS
from mgreduce.reductions.operator import Operator
from mgreduce.reductions.request import Request

# Outputs in one launch, which bounds scratch memory as MOST_PARTIALS does.
MOST_OUTPUTS = 1024


class Launch(NamedTuple):
    layout: Layout
    blocks: int  # for each output
    steps_each: int  # or 0 to stride
    fan_in: int  # partials that one block merges, or 0 to add them with atomics


@functools.lru_cache(maxsize=512)
def _launch(
    operators: tuple[Operator, ...], geometry: Geometry, strategy: str, outputs: int, resident: int
) -> Launch:
    layout = layout_of(geometry, BLOCK, True)
    steps = -(-layout.tiles // BLOCK)
    if strategy == "auto":
        strategy = tuning.choose_strategy(operators, layout.tiles * TILE * geometry.itemsize)
    if strategy == "recursive":
        steps_each = -(-steps // (tuning.MOST_PARTIALS // outputs))
        return Launch(layout, -(-steps // steps_each), steps_each, tuning.FAN_IN)
    resident = -(-resident // outputs)
    if strategy == "atomic" and (steps_each := tuning.atomic_stretch(operators, steps, resident)):
        return Launch(layout, -(-steps // steps_each), steps_each, 0)
    blocks = min(steps, resident)
    return Launch(layout, blocks, 0, 0 if strategy == "atomic" else blocks)


def total_words(request: Request) -> int:
    """The size of a `struct Partial` of kernels/total.cuh, with its lock and its limbs."""
    return request.words + 1 + request.accumulators * LIMBS


def count_first_step(gpu: Runtime, view: View, request: Request) -> Inbox:
    """Start on a few thousand of the only output's elements. The inbox gets how many were kept."""
    inbox, layout = gpu.inbox(8 * total_words(request)), layout_of(view.geometry, BLOCK, True)
    arguments = view.input(layout, request.skipna), layout.struct, 0, 1, 0, inbox.address
    _kernel(gpu, "reduce_wide", request, view).launch((1, 1), (BLOCK,), arguments)
    inbox.close()
    return inbox


def _kernel(gpu: Runtime, name: str, request: Request, view: View) -> Kernel:
    return kernel(gpu, name, kernel_source, "wide.cu", request.operators, view.variant)


class Totals:
    """A full accumulator on the GPU for the only output, or for each chosen one."""

    def __init__(
        self, gpu: Runtime, request: Request, strategy: str, chosen: int = 0, count: int = 1
    ) -> None:
        """`chosen` is the address of `count` outputs' C-order indices."""
        self._gpu, self._request, self._strategy = gpu, request, strategy
        self._chosen, self._count = chosen, count
        self._limbs = request.accumulators * LIMBS
        self._words = total_words(request)
        size = 8 * (count * self._words + 1)
        self._totals = gpu.allocate(size, zeroed=size)
        self._status = self._totals.address + size - 8

    def add(self, view: View) -> None:
        request, count = self._request, self._count
        reduce, resident = _kernel(self._gpu, "reduce_wide", request, view)
        layout, blocks, steps_each, fan_in = _launch(
            request.operators, view.geometry, self._strategy, count, resident
        )
        partials = self._scratch(blocks) if fan_in else self._totals
        source = view.input(layout, request.skipna), layout.struct, self._chosen
        arguments = (*source, steps_each, 0 if fan_in else 1, partials.address)
        reduce((blocks, count), (BLOCK,), arguments)
        if fan_in:
            merge = _kernel(self._gpu, "merge_wide", request, view)
            self._merge(merge, partials, blocks, fan_in)

    def finish(self, view: View, outputs: np.ndarray) -> None:
        """Round the only output, without waiting."""
        finish = _kernel(self._gpu, "finish_wide", self._request, view).launch
        finish(
            (len(self._request.outputs),), (WARP,), (self._totals.address, outputs, self._status)
        )

    def status(self) -> int:
        return int(self._gpu.read(self._status, 1)[0])

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The states as (outputs, words), and the limbs as (outputs, accumulators, LIMBS)."""
        rows = self._gpu.read(self._totals.address, self._count * self._words)
        rows = rows.reshape(self._count, self._words)
        limbs = rows[:, self._request.words + 1 :].view(np.int64)
        return rows[:, : self._request.words], limbs.reshape(
            self._count, self._limbs // LIMBS, LIMBS
        )

    def _scratch(self, partials: int) -> Buffer:
        return self._gpu.allocate(8 * self._words * self._count * partials)

    @stage("merge")
    def _merge(self, merge: Kernel, partials: Buffer, count: int, fan_in: int) -> None:
        """Launch on the partials until one is left for each output, which joins its total."""
        left = -(-count // fan_in)
        merged = self._totals if left == 1 else self._scratch(left)
        grid = left, self._count, 1 + -(-self._limbs // WARP)
        merge.launch(grid, (BLOCK,), (partials.address, count, int(left == 1), merged.address))
        if left > 1:
            self._merge(merge, merged, left, fan_in)

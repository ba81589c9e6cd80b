"""Launching kernels/wide.cu: the three ways from blocks' partials to one."""

import numpy as np

from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.layout import layout_of
from mgreduce.backends.cuda.program import Program, program
from mgreduce.backends.cuda.runtime import Buffer, Runtime
from mgreduce.backends.cuda.tuning import BLOCK, WARP
from mgreduce.backends.cuda.views import View
from mgreduce.exact.grid import LIMBS
from mgreduce.reductions.request import Request

# Outputs in one launch, which bounds scratch memory as MOST_PARTIALS does.
MOST_OUTPUTS = 1024


class Totals:
    """A full accumulator on the GPU for the only output, or for each chosen one."""

    def __init__(
        self, gpu: Runtime, request: Request, strategy: str, chosen: int = 0, count: int = 1
    ) -> None:
        """`chosen` is the address of `count` outputs' C-order indices."""
        self._gpu, self._request, self._strategy = gpu, request, strategy
        self._chosen, self._count = chosen, count
        self._operators = request.operators
        self._state_words = sum([operator.words for operator in self._operators])
        self._limbs = self._operators[-1].accumulators * LIMBS
        self._words = self._state_words + 1 + self._limbs  # as `struct Partial`, with its lock
        self._totals = gpu.allocate(8 * (count * self._words + 1), zeroed=True)
        self._status = self._totals.address + 8 * count * self._words

    def add(self, view: View) -> None:
        self._kernels = kernels = program(self._gpu, "wide", self._operators, view.misaligned)
        layout = layout_of(view.geometry, BLOCK, True)
        steps = -(-layout.tiles // BLOCK)
        strategy = self._strategy
        if strategy == "auto":
            strategy = tuning.choose_strategy(self._operators, steps)

        if strategy == "recursive":
            steps_each = -(-steps // (tuning.MOST_PARTIALS // self._count))
            blocks = -(-steps // steps_each)
        else:
            steps_each, blocks = 0, min(steps, -(-kernels.resident_blocks // self._count))
        atomic = strategy == "atomic"
        partials = self._totals if atomic else self._scratch(blocks)
        source = view.input(layout, self._request.skipna), layout.struct, self._chosen
        arguments = (*source, steps_each, int(atomic), partials.address)
        kernels.reduce((blocks, self._count), (BLOCK,), arguments)
        if not atomic:
            self._merge(kernels, partials, blocks, tuning.FAN_IN if steps_each else blocks)

    def finish(self, outputs: np.ndarray, status: int = 0) -> None:
        """Round into the outputs, without waiting. Flags go to the address `status`, if given."""
        arguments = self._totals.address, self._chosen, outputs, status or self._status
        self._kernels.finish((self._count,), (WARP,), arguments)

    def status(self) -> int:
        return int(self._gpu.read(self._status, 1)[0])

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The states as (outputs, words), and the limbs as (outputs, accumulators, LIMBS)."""
        rows = self._gpu.read(self._totals.address, self._count * self._words)
        rows = rows.reshape(self._count, self._words)
        limbs = rows[:, self._state_words + 1 :].view(np.int64)
        return rows[:, : self._state_words], limbs.reshape(self._count, self._limbs // LIMBS, LIMBS)

    def _scratch(self, partials: int) -> Buffer:
        return self._gpu.allocate(8 * self._words * self._count * partials)

    def _merge(self, kernels: Program, partials: Buffer, count: int, fan_in: int) -> None:
        """Launch on the partials until one is left for each output, which joins its total."""
        left = -(-count // fan_in)
        merged = self._totals if left == 1 else self._scratch(left)
        grid = left, self._count, 1 + -(-self._limbs // WARP)
        kernels.merge(grid, (BLOCK,), (partials.address, count, int(left == 1), merged.address))
        if left > 1:
            self._merge(kernels, merged, left, fan_in)

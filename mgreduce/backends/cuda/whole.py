"""An array on a GPU straight to finished values, with no table in between.

Real numbers have their rounding proved. Otherwise one output gets a full accumulator, and many get
a window each. Outputs that stay in doubt, or outgrow their windows, are done again.
"""

import functools
import math
from typing import Any

from mgreduce.backends.cpu.backend import initial_partials
from mgreduce.backends.cuda import (
    estimates,
    many_outputs,
    one_output,
    proved,
    reports,
    runtime,
    tuning,
)
from mgreduce.backends.cuda.layout import PACK_BYTES
from mgreduce.backends.cuda.outputs import Results, by_value, stored_dtypes
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.backends.cuda.views import Addresses, View, view_of
from mgreduce.backends.piece import Groups, Piece
from mgreduce.operators.comoments import Comoments
from mgreduce.operators.finalize import may_complain
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Request

# From this size a kernel outlasts the host's work on a call, so not waiting is worth a launch more.
LONG_BYTES = 1 << 29


def prepare(piece: Piece, request: Request, strategy: str) -> "Exact":
    """For a piece that is on a GPU and not empty, or any arrays with the same `signature`s."""
    proves = estimates.takes(request) and (strategy == "auto" or math.prod(piece.output_shape) > 1)
    return (Proved if proves else Exact)(piece, request, strategy)


class Exact:
    """Called with the data, and with one of its `where`, its weights and its groups.

    Any that is not given is the piece's, which must still exist. It returns the values and the
    status flags, and waits for the GPU only where it must, or that is quicker.
    """

    def __init__(self, piece: Piece, request: Request, strategy: str) -> None:
        self._gpu = gpu = runtime.current()
        self._request, self._strategy = request, strategy
        self._device = gpu.device(piece.data)
        self._shape, self._order, steps = _in_memory_order(piece)
        self._view = view = view_of(gpu, piece, request, steps)._replace(piece=None)
        certain = not request.skipna and piece.where is None and piece.groups is None
        self._complains = may_complain(request, piece.elements if certain else 0)
        is_long = piece.elements * view.outputs * request.element.itemsize >= LONG_BYTES
        # Having waited, it need not compile and launch the redo in vain. That of two variables
        # takes ten times as long to compile as their proof.
        is_worth_it = not is_long or isinstance(request.operator, Comoments)
        self._waits = self._complains or (request.accumulators > 0 and is_worth_it)
        every, most = range(view.outputs), many_outputs.MOST_REPORTED
        self._runs = [every[start : start + most] for start in every[::most]]

    def __call__(self, data: Any, operand: Any = None) -> tuple[list[Any], int]:
        gpu, view = self._gpu, self._view
        mask, weights, groups, members = view.mask, view.weights, view.groups, view.members
        if type(operand) is Groups:
            groups, members = gpu.address(operand.bounds), gpu.address(operand.members)
        elif operand is not None:
            mask, weights = (gpu.address(operand), weights) if mask else (0, gpu.address(operand))
        with gpu.on_device(self._device):
            values, flags = self._reduce((gpu.address(data), mask, weights, groups, members))
        return [each.transpose(self._order) for each in values] if self._order else values, flags

    @functools.cached_property
    def _initials(self) -> list[Partial | None]:
        return initial_partials(self._request)

    def _reduce(self, addresses: Addresses) -> tuple[list[Any], int]:
        gpu, request, flags, view = self._gpu, self._request, 0, self._view.at(addresses)
        if view.outputs == 1:
            return self._one(view)
        results = Results(gpu, request, self._shape, self._initials)
        for some in self._runs:
            report = reports.new(gpu, len(some))
            many_outputs.finish(gpu, view, request, some, report.address, results.struct)
            flags |= self._redo(view, some, report.address, results, in_windows=False)
        return results.values, flags

    def _one(self, view: View) -> tuple[list[Any], int]:
        gpu, request, size = self._gpu, self._request, 8 * one_output.total_words(self._request)
        total = gpu.allocate(size + 8, zeroed=size + 8)  # with the status after it
        # First, so that the GPU is busy while the host does the rest.
        one_output.add(gpu, view, request, self._strategy, total.address)
        results, status = Results(gpu, request, self._shape, self._initials), total.address + size
        one_output.finish(gpu, view, request, total.address, results.struct, status)
        return results.values, int(gpu.read(status, 1)[0]) if self._complains else 0

    def _redo(
        self, view: View, some: range, report: int, results: Results, *, in_windows: bool
    ) -> int:
        """Of the outputs that were lost. Returns the status, if the call waits."""
        gpu, request, waits = self._gpu, self._request, self._waits
        most_lost = len(some) if request.accumulators else 0
        status, lost = reports.read(gpu, report) if waits else (0, most_lost)
        if in_windows and lost > tuning.MOST_LISTED:
            many_outputs.finish_doubts(gpu, view, request, some, report, results.struct)
        if lost:
            many_outputs.finish_lost(gpu, view, request, some, report, results.struct)
        return reports.read(gpu, report)[0] if lost and waits else status


class Proved(Exact):
    def __init__(self, piece: Piece, request: Request, strategy: str) -> None:
        super().__init__(piece, request, strategy)
        gpu, view, self._dtypes = self._gpu, self._view, stored_dtypes(request)
        self._fixed = view.first_index, estimates.initial_bits(request)
        form = gpu, self._device, view.geometry, view.variant, request
        with gpu.on_device(self._device):
            self._launches = [(some, proved.launches(*form, some)) for some in self._runs]

    def _reduce(self, addresses: Addresses) -> tuple[list[Any], int]:
        gpu, request, waits, flags = self._gpu, self._request, self._waits, 0
        data, mask, weights, groups, members = addresses
        values = [gpu.empty(self._shape, dtype) for dtype in self._dtypes]
        for some, (steps, shifts, scratch, form) in self._launches:
            report = reports.take(gpu, self._device, len(some))
            shares = gpu.allocate(scratch) if scratch else None
            starts = data + shifts[0], mask + shifts[1], weights + shifts[2], groups, members
            ends = report.address, report.alarm if waits else 0, shares.address if shares else 0
            places = by_value(form.pack(*starts, *self._fixed, *ends, *map(gpu.address, values)))
            for launch, grid, plan in steps:
                launch(grid, (BLOCK,), (plan, places))
            if report.is_touched() if waits else request.accumulators:
                view = self._view.at(addresses)
                # An extreme, which is never redone, took its `initial` as one more element.
                results = Results(gpu, request, self._shape, [None] * len(values), values)
                flags |= self._redo(view, some, report.address, results, in_windows=True)
                report.clear(len(some))
            reports.keep(report)
        return values, flags


def _in_memory_order(piece: Piece) -> tuple[Shape, Shape, Shape | None]:
    """Results lie as the input does, so that writes coalesce as reads do.

    Returns their shape in memory; and, unless that is their own, its transpose and their steps.
    """
    kept = piece.kept_axes
    order = tuple(piece.by_stride(kept))
    long_axes = [axis for axis in order if piece.data.shape[axis] > 1]
    if piece.groups or long_axes == sorted(long_axes):
        return piece.output_shape, (), None
    shape, back = tuple(piece.data.shape[axis] for axis in order), tuple(map(order.index, kept))
    return shape, back, tuple(math.prod(shape[at + 1 :]) for at in back)


def signature(data: Any) -> tuple[Any, ...]:
    """All that `prepare` assumes of an array on a GPU."""
    gpu = runtime.current()
    place = data.device.id, gpu.address(data) % PACK_BYTES
    return gpu, data.dtype, data.shape, data.strides, place

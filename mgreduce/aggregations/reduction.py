"""Plain, weighted and custom reductions: a request's operators, with a row for each output."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.backends.arrays import as_result, on_gpu, without_repeats
from mgreduce.backends.cpu import backend as cpu
from mgreduce.backends.cpu import proved
from mgreduce.backends.cpu.table import HostTable, takes_thin
from mgreduce.backends.cpu.threads import core_count
from mgreduce.backends.cuda import runtime, tuning, whole
from mgreduce.backends.cuda.table import GpuTable
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.extremes import ArgExtremes, Extremes
from mgreduce.operators.finalize import FLOATING_POINT, Finished, finalize, report
from mgreduce.operators.moments import Sums
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import Kind
from mgreduce.operators.tally import Count, Nonzero

# Of host data that goes through a GPU, for one table.
STREAMED_OUTPUTS = 1 << 20
PREPARED_BYTES = 16 << 20  # From here planning is cheap beside the work, which a GPU may take.

_LIGHT = {Count}, *({Count, each} for each in (Nonzero, Sums, Extremes, ArgExtremes))


class Reduce(Aggregation):
    """A state's notes are, for positions, the extent and each axis's pieces as start: length."""

    masks_late = True

    @property
    def indexed(self) -> bool:
        return self.request.indexed

    @property
    def rounds(self) -> bool:
        return any(each.rounds for each in self.request.operators)

    @property
    def takes_thin(self) -> bool:
        return takes_thin(self.request)

    @property
    def is_light(self) -> bool:
        return set(map(type, self.request.operators)) in _LIGHT

    def is_read_in_place(self, piece: Piece) -> bool:
        return proved.takes(piece, self.request)

    def start(self, shape: Shape, device: Device) -> State:
        return State(shape, new_table(self.request, math.prod(shape), device), {})

    def add(self, state: State, piece: Piece) -> None:
        state.store.add(without_weightless(piece, self.request), self.settings)
        if self.indexed:
            for place in zip(range(len(piece.axes)), piece.extent, piece.origin, strict=True):
                state.notes[place] = max(state.notes.get(place, 0), piece.reduced_shape[place[0]])

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store, threads=self.settings.threads)
        state.notes |= {at: max(size, state.notes.get(at, 0)) for at, size in other.notes.items()}

    def finish(self, state: State, resident: bool) -> Values:
        values = finished_table(state, self.request, resident, self.settings.threads)
        pairs = zip(self.request.outputs, values, strict=True)
        values = [
            _without_gaps(v, state) if o.statistic.kind is Kind.POSITION else v for o, v in pairs
        ]
        return [each.reshape(state.shape) for each in values]

    @stage("reduce")
    def whole(self, piece: Piece) -> Values:
        """In scratch memory that does not grow with the outputs."""
        request, resident = self.request, on_gpu(piece.data)
        if resident and (prepared := self.prepared(piece)):
            return prepared(piece.data)
        if not self.settings.uses_gpu(piece.data) and proved.takes(piece, request):
            with contextlib.suppress(proved.ManyDoubtsError):
                found = proved.Plan(piece, request)(piece, self.settings.threads)
                return delivered(found, request, piece.elements, resident)
        return self._by_boxes(piece, self.settings.threads)

    def _by_boxes(self, piece: Piece, threads: int) -> Values:
        request, resident = self.request, on_gpu(piece.data)
        initials, shape = cpu.initial_partials(request), piece.output_shape
        values = [np.empty(shape, each.dtype) for each in self.results]
        values = [
            np.ma.MaskedArray(a, False) if result.masked and not resident else a
            for a, result in zip(values, self.results, strict=True)
        ]

        def write(box: Box, finished: Finished) -> int:
            for target, found in zip(values, finished.values, strict=True):
                target[box or ...] = found.reshape(target[box or ...].shape)
            return finished.status

        def on_cpu(box: Box, part: Partial) -> int:
            return write(box, finalize(part, request, initials))

        def through_gpu(box: Box) -> int:
            with runtime.on_device(self.settings.device_for(piece.data)):
                table = GpuTable(request, math.prod((cut := piece.cut(box)).output_shape))
                table.add(cut, self.settings)
                table.settle()
                found = table.finish(request, initials, False)
            return write(tuple(box[axis] for axis in piece.kept_axes), found)

        if self.settings.uses_gpu(piece.data):
            flags = list(map(through_gpu, piece.boxes(piece.kept_axes, STREAMED_OUTPUTS)))
        else:
            flags = cpu.by_output_boxes(piece, request, threads, on_cpu)
        found = Finished(values, functools.reduce(operator.or_, flags))
        return delivered(found, request, piece.elements, resident)

    @stage("plan")
    def prepared(self, piece: Piece) -> Callable[..., Values] | None:
        """For work that is all on a GPU, or that is small and on the CPU."""
        request, elements, resident = self.request, piece.elements, on_gpu(piece.data)
        if self.settings.uses_gpu(piece.data) != resident or not piece.data.size:
            return None
        if not resident and proved.takes(piece, request):
            is_small = piece.is_plain and piece.nbytes < PREPARED_BYTES
            return self._prepared_proof(piece) if is_small else None
        if elements > tuning.MOST_ELEMENTS if resident else not cpu.is_small(piece, request):
            return None
        if resident:
            launch = whole.prepare(piece, request, self.settings.strategy)
        else:
            partial_of, initials = cpu.prepare(piece, request), cpu.initial_partials(request)

        @stage("launch")
        def reduce_on_gpu(data: Any, operand: Any = None) -> Values:
            values, status = launch(data, operand)
            if status:
                report(status & ~FLOATING_POINT, request, elements)
            return values

        @stage("reduce")
        def reduce_small(data: np.ndarray) -> Values:
            values, status = finalize(partial_of(data), request, initials)
            if status:
                report(status, request, elements)
            return [as_result(each.copy(), ()) for each in values]  # results own their memory

        return reduce_on_gpu if resident else reduce_small

    def _prepared_proof(self, piece: Piece) -> Callable[[Any], Values]:
        plan, elements = proved.Plan(piece, self.request), piece.elements
        form = piece[1:]  # without the data, as a small view may keep a large array alive

        @stage("reduce")
        def reduce_small(data: np.ndarray) -> Values:
            given, threads = Piece(data, *form), core_count()
            try:
                values = delivered(plan(given, threads), self.request, elements, False)
            except proved.ManyDoubtsError:
                values = self._by_boxes(given, threads)
            return [as_result(each, ()) for each in values]

        return reduce_small


def new_table(request: Request, rows: int, device: Device) -> Any:
    return HostTable(request, rows) if device is None else GpuTable(request, rows)


def finished_table(state: State, request: Request, resident: bool, threads: int = 1) -> Values:
    """Flat values, rounded where the state's table is."""
    table = state.store.on(state.store.device)
    found = table.finish(request, cpu.initial_partials(request), resident, threads)
    return delivered(found, request, state.seen, resident)


def delivered(found: Finished, request: Request, elements: int, resident: bool) -> Values:
    """The values, after any warning or error."""
    # CuPy has no floating-point warnings, and looking for them would make every call wait.
    report(found.status & ~FLOATING_POINT if resident else found.status, request, elements)
    return list(map(runtime.current().upload, found.values)) if resident else found.values


def without_weightless(piece: Piece, request: Request) -> Piece:
    """For the extremes, weights only say which elements count. Other pieces stay as they are."""
    if piece.weights is None or request.weight is not None:
        return piece
    weights = without_repeats(piece.weights)
    keep = _nonzero(weights)
    if request.skipna:
        keep &= weights == weights
    if piece.where is not None:
        keep = keep & without_repeats(piece.where)
    return piece._replace(where=np.broadcast_to(keep, piece.shape), weights=None)


def _nonzero(array: Any) -> Any:
    if array.dtype.kind == "c":
        return _nonzero(array.real) | _nonzero(array.imag)
    if on_gpu(array) and kind_of(array.dtype) == "f":  # CuPy would compare a subnormal as zero
        return array.view(f"u{array.itemsize}") << 1 != 0
    return array != 0


def _without_gaps(positions: Any, state: State) -> Any:
    """Positions among the elements that were met.

    Chunks of unknown size are placed far apart, since where each one ends is learnt only from it.
    """
    extents = dict(sorted({place[:2] for place in state.notes}, reverse=True))
    if math.prod(extents.values()) == state.seen or not state.seen:
        return positions
    found, step = positions * 0, 1
    for axis, extent in extents.items():
        spans = sorted((start, size) for (at, _, start), size in state.notes.items() if at == axis)
        starts, sizes = np.array(spans).T
        gaps = runtime.placed(starts - (np.cumsum(sizes) - sizes), like=positions)
        positions, along = positions // extent, positions % extent
        chunk = np.searchsorted(runtime.placed(starts, like=along), along, "right") - 1
        found, step = found + (along - gaps[chunk]) * step, step * int(sizes.sum())
    return found

"""A table that takes a caller's arrays without waiting, though they may be changed at once.

Only the host can make room for an output that outgrows its windows, and it learns of one late. So
a table of few rows has that room from the start. Any other has the GPU copy a piece that will be
needed again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu, without_repeats
from mgreduce.backends.cuda import many_outputs, one_output, reports
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.table import UNSETTLED_BYTES, GpuTable, Unsettled
from mgreduce.backends.cuda.tuning import BLOCK, MOST_ELEMENTS
from mgreduce.backends.cuda.views import View, view_of
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.request import Request

FEW_ROWS = 1024  # Each then has a total of 1 to 5 KiB.


class RunningTable(GpuTable):
    def __init__(self, request: Request, rows: int) -> None:
        super().__init__(request, rows)
        self._has_room = rows == 1 or (0 < rows <= FEW_ROWS and request.accumulators > 0)
        if self._has_room:
            self.claim_all()
        self._bus: Any = None
        self._events: list[Any] = []  # one for each of the unsettled
        self._stream = self._gpu.cupy.cuda.get_current_stream()

    def copied(self) -> "RunningTable":
        """For the current stream. This one is not changed afterwards."""
        twin, stream = object.__new__(RunningTable), self._gpu.cupy.cuda.get_current_stream()
        vars(twin).update(vars(self))  # `copy.copy` would go through the host, as a pickle does.
        if moves := stream.ptr != self._stream.ptr:
            self._stream.synchronize()
        twin._totals, twin._stream = self._totals.copy(), stream
        if moves or not (self._has_room and self.rows == 1):  # An only row uses its total alone.
            twin._states = self._states.copy()
        if moves or not self._has_room:
            twin._tickets, twin._claims = self._tickets.copy(), self._claims.copy()
        twin._unsettled, twin._events = [*self._unsettled], [*self._events]
        if moves:  # Memory goes back to the stream that it came from, which knows nothing of this.
            twin.settle()
        return twin

    def add(self, piece: Piece, settings: Settings, slots: np.ndarray | None = None) -> None:
        if not on_gpu(piece.data):
            super().add(piece, settings, slots)
            self.settle()
            return
        if self.request.accumulators and not self._has_room:
            self._forget_what_is_done()
            piece = piece.mapped(_dense)._replace(groups=piece.groups)
        super().add(piece, settings, slots)

    def prepared(self, piece: Piece, strategy: str) -> "Add | None":
        """`add` for this table and its copies, and other data of the form that this piece has."""
        gpu, request, elements = self._gpu, self.request, piece.elements
        if not (on_gpu(piece.data) and piece.data.size and elements <= MOST_ELEMENTS):
            return None
        if not self._has_room and _dense(piece.data) is not piece.data:
            return None
        steps = None if self.rows == 1 else piece.row_steps()
        form, rest = view_of(gpu, piece, request, steps)._replace(piece=None), piece[1:]

        def add(table: RunningTable, data: Any) -> None:
            table.count(elements)
            view = form.at((gpu.address(data), 0, 0, 0, 0))
            if table.rows == 1:
                one_output.add(gpu, view, request, strategy, gpu.address(table._totals))
                return
            table._forget_what_is_done()
            report = many_outputs.add_to_table(gpu, view, request, table.struct())
            if request.accumulators:
                table._keep(Unsettled(Piece(data, *rest), 0, steps, report, []), view)

        return add

    def settle(self) -> None:
        super().settle()
        self._events = []

    def _keep(self, added: Unsettled, view: View) -> None:
        gpu, piece = self._gpu, added.piece
        if not on_gpu(piece.data):
            super()._keep(added, view)
        elif self._has_room:
            table = self.struct(added.first, *added.slots)
            many_outputs.redo_into_table(gpu, view, self.request, table, added.report)
        else:
            spare = piece.mapped(lambda array: self._spare(array, added.report.address))
            self._unsettled.append(added._replace(piece=spare._replace(groups=piece.groups)))
            self._events.append(self._stream.record())

    def _spare(self, array: Any, report: int) -> Any:
        """An array laid out alike, which has its values if the report has a lost output."""
        gpu, is_plain = self._gpu, array.flags.c_contiguous  # Views take longer than the launch.
        source, back = (array, []) if is_plain else _in_memory_order(array)
        spare = gpu.empty(source.shape, source.dtype)
        launch, blocks = kernel(gpu, "copy_if_lost", spare_source)
        ends = gpu.address(source), gpu.address(spare)
        launch((blocks,), (BLOCK,), (report, *ends, source.nbytes))
        return spare if is_plain else np.broadcast_to(spare.transpose(back), array.shape)

    def _forget_what_is_done(self) -> None:
        """It waits for the oldest only if the copies take much room, and others are queued."""
        while self._events:
            held = sum(each.piece.nbytes for each in self._unsettled)
            if not self._events[0].done and (held <= UNSETTLED_BYTES or len(self._events) < 2):
                return
            self._events[0].synchronize()
            self._bus = self._bus or self._gpu.bus()
            with self._bus:
                _, lost = reports.read(self._gpu, self._unsettled[0].report.address)
            if lost:
                self.settle()
            else:
                del self._events[0], self._unsettled[0]


Add = Callable[[RunningTable, Any], None]


def spare_source() -> str:
    return source_of(np.dtype(np.uint8), Variant(False, False, None), '#include "spare.cu"')


def _in_memory_order(array: Any) -> tuple[Any, list[int]]:
    """A view without repeats, and the transpose that undoes its order."""
    own = without_repeats(array)
    order = sorted(range(own.ndim), key=lambda axis: -own.strides[axis])
    return own.transpose(order), np.argsort(order).tolist()


def _dense(array: Any) -> Any:
    """Itself, or a copy if there are gaps between its elements."""
    ordered, back = _in_memory_order(array)
    if ordered.flags.c_contiguous:
        return array
    return np.broadcast_to(ordered.copy().transpose(back), array.shape)

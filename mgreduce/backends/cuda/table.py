"""The states of many outputs on a GPU, where they are added to, merged and rounded.

kernels/table.cuh has the layout. The host does nothing for each output.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.table import HostTable
from mgreduce.backends.cuda import many_outputs, one_output, reports, runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.outputs import Results, by_value
from mgreduce.backends.cuda.runtime import Buffer
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.cuda.tuning import BLOCK, MOST_ELEMENTS, WARP
from mgreduce.backends.cuda.views import Rows, View, view_of, views
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device, Settings
from mgreduce.operators.finalize import Finished, masked_where_empty
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request

# Pieces are kept until the host has learnt whether any output outgrew its windows. Waiting for that
# idles the GPU, so it is done once for this many bytes.
UNSETTLED_BYTES = 1 << 29

_WORD = np.dtype(np.uint64)


class PackedTable(NamedTuple):
    """A GPU's table on its way elsewhere: the same words, on the host or on another GPU."""

    request: Request
    states: Any
    tickets: Any
    totals: Any

    @property
    def rows(self) -> int:
        return len(self.states)

    @property
    def device(self) -> Device:
        return runtime.current().device() if runtime.available() else None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self[1:])

    def on(self, device: Device) -> Any:
        if device is not None:
            return GpuTable(self.request, self.rows, self)
        table, words = HostTable(self.request, self.rows), self.request.words
        table.add_partial(np.arange(self.rows), Partial.decoded(self.request, self.states, None))
        rows = np.flatnonzero(self.tickets)
        totals = self.totals[self.tickets[rows] - 1]
        limbs = totals[:, words + 1 :].view(np.int64)
        table.add_partial(rows, Partial.decoded(self.request, totals[:, :words], limbs))
        return table


class Unsettled(NamedTuple):
    """A piece that was added, but for any outputs that its report calls lost."""

    piece: Piece
    first: int
    steps: Rows
    report: Buffer
    slots: list[Any]


class GpuTable:
    """A row for each output. Its GPU must be the current one while it is used.

    Only a host's table has a use for `threads`.
    """

    def __init__(self, request: Request, rows: int, packed: PackedTable | None = None) -> None:
        self._gpu = gpu = runtime.current()
        self.request, self.rows, self.device = request, rows, gpu.device()
        self._unsettled: list[Unsettled] = []
        self._bytes = self._elements = 0  # added since it was last settled
        if packed is None:
            self._states = gpu.zeros((rows, request.words), _WORD)
            self._tickets = gpu.zeros((rows,), np.dtype(np.uint32))
            self._totals = gpu.empty((0, one_output.total_words(request)), _WORD)
        else:
            self._states, self._tickets, self._totals = map(gpu.upload, packed[1:])
        self._claims = gpu.zeros((2,), np.dtype(np.uint32))
        self._claimed = len(self._totals)
        if self._claimed:
            self._claims[0] = self._claimed

    @property
    def nbytes(self) -> int:
        return self._states.nbytes + self._tickets.nbytes + self._totals.nbytes

    def grow(self, rows: int) -> None:
        """Add empty rows, to have this many."""
        self.rows = rows
        self._states, self._tickets = (self._room(a, rows) for a in (self._states, self._tickets))

    def add(self, piece: Piece, settings: Settings, slots: np.ndarray | None = None) -> None:
        """Add each output to its row: in C order, or with `slots` as each group's first row."""
        if not piece.data.size:
            return
        if piece.elements > MOST_ELEMENTS:
            for box in piece.boxes(piece.axes, MOST_ELEMENTS):
                self.add(piece.cut(box), settings, slots)
            return
        self.count(piece.elements)
        if self.rows == 1 and slots is None:
            self._add_to_only_row(piece, settings)
            return
        gpu, request, steps = self._gpu, self.request, piece.row_steps(slots)
        every_axis = tuple(range(piece.data.ndim))
        for box, slab in slabs(gpu, piece, request, every_axis, settings.threads):
            sides = list(zip(steps, (box[axis] for axis in piece.kept_axes), strict=True))
            first = sum(step * (side.start or 0) for step, side in sides if step)
            own = [gpu.upload(slots[side]) for step, side in sides if step is None]  # type: ignore[index]
            view = view_of(gpu, slab, request, steps)
            report = many_outputs.add_to_table(gpu, view, request, self.struct(first, *own))
            if request.accumulators:
                self._keep(Unsettled(piece.cut(box), first, steps, report, own), view)

    def count(self, elements: int) -> None:
        """Before so many more are added to each row, since limbs must carry in time."""
        if self._elements + elements > MOST_ELEMENTS:
            self.settle()
        self._elements += elements

    def claim_all(self) -> None:
        """Give each row of a new table its total."""
        self._claimed, self._totals = self.rows, self._room(self._totals, self.rows)
        self._tickets[...] = self._gpu.cupy.arange(self.rows) + 1
        self._claims[0] = self.rows

    def merge(
        self, other: Any, slots: np.ndarray | None = None, first: int = 0, threads: int = 1
    ) -> None:
        """Add a settled table's rows: all of ours from its `first`, or each group's to its slot."""
        other, count = other.on(self.device), self.rows if slots is None else other.rows
        own = [] if slots is None else [self._gpu.upload(slots)]
        rows_each = count // max(1 if slots is None else len(slots), 1)
        self.add_rows(
            "table.cu", "merge_rows", count, other.struct(first), count, rows_each, slots=own
        )

    def add_rows(self, file: str, name: str, count: int, *arguments: Any, slots: Any = ()) -> None:
        """Run a kernel that calls `add_to_row` with a thread for each of `count` rows."""
        for claiming in (1, 0) if count else ():
            self.launch(file, name, count, self.struct(0, *slots), *arguments, claiming)
            if claiming:
                self._make_room()
        self._carry()

    def settle(self) -> None:
        """Wait for the GPU, and complete what was added. Only then may the table be read."""
        gpu, request = self._gpu, self.request
        if self._make_room():
            for piece, first, steps, report, slots in self._unsettled:
                for _, slab in slabs(gpu, piece, request, (), 1):
                    view, table = view_of(gpu, slab, request, steps), self.struct(first, *slots)
                    many_outputs.redo_into_table(gpu, view, request, table, report)
            gpu.clear(gpu.address(self._claims) + 4, 4)
        self._carry()
        self._unsettled, self._bytes, self._elements = [], 0, 0

    def on(self, device: Device) -> Any:
        """Itself or a copy. That GPU, if it is one, must be current."""
        if device == self.device:
            return self
        return self._packed(to_host if device is None else self._gpu.upload).on(device)

    def finish(
        self, request: Request, initials: Sequence[Partial | None], resident: bool, threads: int = 1
    ) -> Finished:
        """Flat values, on the GPU if `resident`. `request` has the table's operators."""
        gpu, rows, masks = self._gpu, self.rows, request.masked and not resident
        results = Results(gpu, request, (rows,), initials)
        counts = gpu.empty((rows * masks,), np.dtype(np.int64))
        report, table = reports.new(gpu, rows), self.struct()
        if rows:
            where = report.address, gpu.address(counts) if masks else 0
            self.launch("table.cu", "finish_rows", rows, table, rows, *where, results.struct)
            lost, resident_blocks = self._kernel("table.cu", "finish_lost_rows")
            grid = (min(rows, resident_blocks * BLOCK // WARP),)
            lost(grid, (WARP,), (table, rows, report.address, results.struct))
        status, values = reports.read(gpu, report.address)[0], results.values
        if not resident:
            values = [
                to_host(a).view(o.dtype) for a, o in zip(values, request.outputs, strict=True)
            ]
        if masks:
            mask = functools.partial(masked_where_empty, request, to_host(counts))
            values = list(map(mask, request.outputs, values))
        return Finished(values, status)

    def struct(self, first: int = 0, slots: Any = None) -> np.ndarray:
        """`struct Table`, from this row on."""
        arrays = self._states, self._tickets, self._totals, self._claims, slots
        states, tickets, *rest = (0 if a is None else self._gpu.address(a) for a in arrays)
        starts = states + 8 * self.request.words * first, tickets + 4 * first
        return by_value(struct.pack("5Q", *starts, *rest))

    def launch(self, file: str, name: str, threads: int, *arguments: Any) -> None:
        self._kernel(file, name).launch((-(-threads // BLOCK),), (BLOCK,), arguments)

    def _kernel(self, file: str, name: str) -> Any:
        variant = Variant(False, False, self.request.weight)
        return kernel(self._gpu, name, kernel_source, file, self.request.operators, variant)

    def _keep(self, added: Unsettled, view: View) -> None:
        self._unsettled.append(added)
        self._bytes += added.piece.nbytes
        if self._bytes >= UNSETTLED_BYTES:
            self.settle()

    def _add_to_only_row(self, piece: Piece, settings: Settings) -> None:
        """All blocks share it, so it has a total from the start."""
        if not self._claimed:
            self.claim_all()
        gpu, request = self._gpu, self.request
        for view in views(gpu, piece, request, settings.threads):
            one_output.add(gpu, view, request, settings.strategy, gpu.address(self._totals))

    def _make_room(self) -> bool:
        """Wait for the GPU, and give a total to each claim. Returns whether any has been made."""
        words = self._gpu.read(self._gpu.address(self._claims), 1)
        self._claimed, any_lost = words.view(np.uint32).tolist()
        self._totals = self._room(self._totals, self._claimed)
        return bool(any_lost)

    def _carry(self) -> None:
        if self._claimed and self.request.accumulators:
            carry = self._kernel("table.cu", "carry_totals").launch
            carry((self._claimed,), (WARP,), (self._gpu.address(self._totals),))

    def _room(self, array: Any, rows: int) -> Any:
        if rows <= len(array):
            return array
        grown = self._gpu.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
        if len(array):
            grown[: len(array)] = array
        return grown

    def _packed(self, move: Any) -> PackedTable:
        used = self._states[: self.rows], self._tickets[: self.rows], self._totals[: self._claimed]
        return PackedTable(self.request, *map(move, used))

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedTable, tuple(self._packed(to_host))

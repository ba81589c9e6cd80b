"""Launching kernels/scatter.cu: statistics by integer labels, with no sort."""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import estimates, runtime
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import Variant, forward_layout_of
from mgreduce.backends.cuda.members import packed_keys
from mgreduce.backends.cuda.outputs import Results, by_value
from mgreduce.backends.cuda.runtime import Buffer
from mgreduce.backends.cuda.source import stored_type
from mgreduce.backends.cuda.table import GpuTable
from mgreduce.backends.cuda.tuning import BLOCK, MOST_IN_A_BLOCK, WARP, power_below
from mgreduce.backends.cuda.views import view_of
from mgreduce.backends.piece import Piece
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import Kind

# As `enum Mark`.
UNMET, SETTLED, IN_DOUBT = range(3)

MOST_OUTPUTS = 8  # for each label. One sort serves more.
NEIGHBOURS = 8  # that a thread takes at a time
SHARED_BYTES = 48 << 10
LEAST_IN_A_BLOCK = 1 << 13  # repays clearing its own rows
SMALL_BYTES = 1 << 26
SUMMARY_BYTES = 256  # so that the rows after it are aligned


class Scattered(NamedTuple):
    values: list[Any]  # with the keys in place of the reduced axis
    marks: Any  # (outputs, keys)
    status: int
    any_unmet: bool
    any_in_doubt: bool


class Row(NamedTuple):
    """The words of kernels/proved/rows.cuh."""

    counted: int
    keys: int
    totals: int
    halved: int

    @classmethod
    def of(cls, request: Request, counts: bool) -> "Row":
        statistics = [output.statistic for output in request.outputs]
        counted = int(counts or any(each.kind is not Kind.TOTAL for each in statistics))
        keys, terms = len({each.side for each in statistics} - {0}), estimates.terms_of(request)
        totals = terms.bit_count()
        is_plain = terms == estimates.VALUES and request.weight is None
        rarely_rounds = not terms or (is_plain and request.element.itemsize <= 4)
        return cls(counted, keys, totals, int(not rarely_rounds))

    @property
    def busy(self) -> int:
        return self.counted + self.keys + (1 + self.halved) * self.totals

    @property
    def words(self) -> int:
        return self.busy + 2 * self.totals + 1

    @property
    def slots(self) -> int:
        """Rows that a block has, each with its owner."""
        return SHARED_BYTES // (8 * (self.counted + self.keys + 2 * self.totals) + 4)


def suits(piece: Piece, request: Request, keys: int) -> bool:
    """A sort works in slabs, so it is kept for rows that would crowd the GPU's memory."""
    outputs = math.prod(piece.output_shape)
    if not (0 < outputs < MOST_OUTPUTS and estimates.takes(request)):
        return False
    size = 8 * Row.of(request, counts=True).words * outputs * keys
    return size <= SMALL_BYTES or size <= runtime.current().free_bytes() // 4


class Scatter:
    """Of a piece on the current GPU, whose labels are there too. A table needs the `counts`."""

    def __init__(self, piece: Piece, request: Request, counts: bool = False) -> None:
        self._gpu = gpu = runtime.current()
        self._request, self._row = request, Row.of(request, counts)
        self._piece, self._view = piece, view_of(gpu, piece, request)
        self._code = source_arguments(request, self._view.variant, piece.labels.dtype, self._row)
        self._scatter = self._kernel("scatter")
        layout = forward_layout_of(self._view.geometry)
        self._source = self._view.input(layout, request.skipna), layout.struct

    def finished(self, keys: range) -> Scattered:
        """For each of these keys. It waits."""
        gpu, piece, span = self._gpu, self._piece, len(keys)
        memory, rows = self._rows(keys)
        before, after = piece.output_shape[: piece.axes[0]], piece.output_shape[piece.axes[0] :]
        nothing = [None] * len(self._request.outputs)
        results = Results(gpu, self._request, (*before, span, *after), nothing)
        marks = gpu.empty((self._view.outputs, span), np.dtype(np.uint8))
        sizes = piece.elements, span, math.prod(after)
        ends = gpu.address(marks), memory.address, results.struct
        finish = self._kernel("finish_scattered").launch
        finish((-(-span // BLOCK), len(marks)), (BLOCK,), (rows, *sizes, *ends))
        status, unmet, in_doubt, _ = gpu.read(memory.address, 2).view(np.uint32).tolist()
        return Scattered(results.values, marks, status, bool(unmet), bool(in_doubt))

    def add_to(
        self, table: GpuTable, span: int, slots_for: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Add the keys from 0 whose sums are exact to their slots. Returns the others met."""
        gpu, outputs, sums = self._gpu, self._view.outputs, self._row.totals
        _memory, rows = self._rows(range(span))
        marks = gpu.empty((outputs, span), np.dtype(np.uint8))
        each = 2 + self._row.halved
        terms = gpu.allocate(8 * (1 + each * sums) * outputs * span)
        arguments = rows, span, gpu.address(marks), terms.address
        self._kernel("list_scattered").launch((-(-span // BLOCK), outputs), (BLOCK,), arguments)
        worst = to_host(marks).max(axis=0)
        if len(exact := np.flatnonzero(worst == SETTLED)):
            chosen, slots = gpu.upload(exact), gpu.upload(slots_for(exact))
            count = len(exact) * outputs
            sizes = terms.address, sums, each, gpu.address(chosen), span, outputs, count
            table.add_rows("group_sums.cu", "add_group_sums", count, *sizes, slots=[slots])
        return np.flatnonzero(worst == IN_DOUBT)

    def _kernel(self, name: str) -> Kernel:
        return kernel(self._gpu, name, estimates.estimate_source, *self._code)

    def _rows(self, keys: range) -> tuple[Buffer, np.ndarray]:
        """Memory that starts with a `struct Summary`, and the `struct Rows` within it."""
        gpu, span, outputs, length = self._gpu, len(keys), self._view.outputs, self._piece.elements
        size = SUMMARY_BYTES + 8 * self._row.words * outputs * span
        memory = gpu.allocate(size, zeroed=size)
        busy = memory.address + SUMMARY_BYTES
        rows = by_value(struct.pack("2Q", busy, busy + 8 * self._row.busy * outputs * span))

        launch, resident = self._scatter
        blocks = min(-(-resident // outputs), -(-length // LEAST_IN_A_BLOCK))
        blocks = max(blocks, -(-length // MOST_IN_A_BLOCK))
        stretch = -(-length // (blocks * BLOCK * NEIGHBOURS)) * WARP * NEIGHBOURS
        copies = min(power_below(self._row.slots // span), BLOCK) if span <= self._row.slots else 0
        keyed = packed_keys(self._piece.labels, keys)
        launch((blocks, outputs), (BLOCK,), (*self._source, keyed, stretch, copies, rows))
        return memory, rows


def source_arguments(
    request: Request, variant: Variant, label: np.dtype, row: Row
) -> tuple[Any, ...]:
    lines = f"using Label = {stored_type(label)};", *estimates.declarations(request, paired=True)
    sizes = dict(zip(("COUNTED", "KEYS", "TOTALS", "HALVED"), row, strict=True))
    sizes |= {"TILE": NEIGHBOURS, "SLOTS": row.slots, "RESIDENT_BLOCKS": 4 if row.totals < 2 else 2}
    return "scatter.cu", request.element, variant, lines, tuple(sizes.items())

"""Launching kernels/many_outputs.cu, and kernels/redo.cu for the outputs that it loses."""

import struct

import numpy as np

from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import layout_of, walk_of
from mgreduce.backends.cuda.one_output import total_words
from mgreduce.backends.cuda.outputs import NO_OUTPUTS, by_value, pack_teams
from mgreduce.backends.cuda.runtime import Buffer, Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK, WAVES, choose_teams, power_below
from mgreduce.backends.cuda.views import View
from mgreduce.operators.request import Request

# Outputs in one launch that rounds. Its report has a bit for each.
MOST_REPORTED = 1 << 25
# Outputs that are redone at a time, which bounds scratch memory.
MOST_REDONE = 1024

_NO_TABLE = by_value(bytes(40))


def add_to_table(gpu: Runtime, view: View, request: Request, table: np.ndarray) -> Buffer:
    """Add each output to its row. Returns the report of those that need `redo_into_table`."""
    report = new_report(gpu, view.outputs)
    _launch(gpu, view, request, range(view.outputs), table, report, NO_OUTPUTS)
    return report


def redo_into_table(
    gpu: Runtime, view: View, request: Request, table: np.ndarray, report: Buffer
) -> None:
    _redo(gpu, view, request, range(view.outputs), table, report, NO_OUTPUTS)


def finish(gpu: Runtime, view: View, request: Request, outputs: np.ndarray, *, wait: bool) -> int:
    """Round into the outputs. Returns their status flags if it is to `wait`, and otherwise 0."""
    flags, every = 0, range(view.outputs)
    for some in (every[start : start + MOST_REPORTED] for start in every[::MOST_REPORTED]):
        report = new_report(gpu, len(some))
        _launch(gpu, view, request, some, _NO_TABLE, report, outputs)
        status, lost = read_report(gpu, report) if wait else (0, request.accumulators)
        if lost:
            _redo(gpu, view, request, some, _NO_TABLE, report, outputs)
            status = read_report(gpu, report)[0] if wait else 0
        flags |= status
    return flags


def new_report(gpu: Runtime, outputs: int) -> Buffer:
    """A `struct Report` of kernels/report.cuh."""
    size = 8 + 4 * -(-outputs // 32)
    return gpu.allocate(size, zeroed=size)


def read_report(gpu: Runtime, report: Buffer) -> list[int]:
    """The status, and whether any output was lost."""
    return gpu.read(report.address, 1).view(np.uint32).tolist()


def _launch(
    gpu: Runtime,
    view: View,
    request: Request,
    some: range,
    table: np.ndarray,
    report: Buffer,
    outputs: np.ndarray,
) -> None:
    """Reduce `some` of the outputs, which are numbered in memory order."""
    code, count = (kernel_source, "many_outputs.cu", request.operators, view.variant), len(some)
    reduce, resident = kernel(gpu, "reduce_many", *code)
    across, size, shares = choose_teams(walk_of(view.geometry), count, resident)
    layout = layout_of(view.geometry, size, False)
    states = gpu.allocate(8 * request.words * count * shares) if shares > 1 else None

    delivery = by_value(table.tobytes() + struct.pack("Q", report.address))
    source = view.input(layout, request.skipna), layout.struct, pack_teams(across, size)
    arguments = *source, some.start, count, states.address if states else 0, delivery, outputs
    reduce((-(-count * size // BLOCK), shares), (BLOCK,), arguments)
    if states:
        size = min(power_below(shares), BLOCK)
        merged = states.address, shares, layout.struct, pack_teams(1, size), some.start, count
        merge = kernel(gpu, "merge_many", *code).launch
        merge((-(-count * size // BLOCK),), (BLOCK,), (*merged, delivery, outputs))


def _redo(
    gpu: Runtime,
    view: View,
    request: Request,
    some: range,
    table: np.ndarray,
    report: Buffer,
    outputs: np.ndarray,
) -> None:
    code = kernel_source, "redo.cu", request.operators, view.variant
    redo, resident = kernel(gpu, "reduce_redo", *code)
    layout, count = layout_of(view.geometry, BLOCK, False), len(some)
    if count <= MOST_REDONE:  # Perhaps only one is lost, so each has as many blocks as is cheap.
        rows, blocks = count, min(-(-resident * WAVES // count), -(-layout.tiles // BLOCK))
    else:
        rows, blocks = min(resident, MOST_REDONE), 1
    size = 8 * total_words(request) * rows if table is _NO_TABLE else 0
    totals = gpu.allocate(size, zeroed=size if blocks > 1 else 0)
    source = view.input(layout, request.skipna), layout.struct, some.start, count
    redo((blocks, rows), (BLOCK,), (*source, table, report.address, totals.address, outputs))

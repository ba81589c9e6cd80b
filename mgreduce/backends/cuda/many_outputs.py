"""Launching kernels/many_outputs.cu, and doubts.cu and redo.cu for outputs that were lost."""

import struct

import numpy as np

from mgreduce.backends.cuda import reports
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import layout_of, walk_of
from mgreduce.backends.cuda.one_output import total_words
from mgreduce.backends.cuda.outputs import NO_OUTPUTS, by_value, pack_teams
from mgreduce.backends.cuda.runtime import Buffer, Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK, WAVES, choose_teams, power_below, window_waves
from mgreduce.backends.cuda.views import View
from mgreduce.operators.request import Request

# Outputs in one launch that rounds. Its report has a bit for each.
MOST_REPORTED = 1 << 25
# Outputs that are redone at a time, which bounds scratch memory.
MOST_REDONE = 1024

_NO_TABLE = by_value(bytes(40))


def add_to_table(gpu: Runtime, view: View, request: Request, table: np.ndarray) -> Buffer:
    """Add each output to its row. Returns the report of those that need `redo_into_table`."""
    report = reports.new(gpu, view.outputs)
    _launch(gpu, view, request, range(view.outputs), table, report.address, NO_OUTPUTS)
    return report


def redo_into_table(
    gpu: Runtime, view: View, request: Request, table: np.ndarray, report: Buffer
) -> None:
    _redo(gpu, view, request, range(view.outputs), table, report.address, NO_OUTPUTS)


def finish(
    gpu: Runtime, view: View, request: Request, some: range, report: int, outputs: np.ndarray
) -> None:
    """Round `some` of the outputs, but for those that it reports."""
    _launch(gpu, view, request, some, _NO_TABLE, report, outputs)


def finish_doubts(
    gpu: Runtime, view: View, request: Request, some: range, report: int, outputs: np.ndarray
) -> None:
    """Round reported outputs from windows, if there are too many to list."""
    code = kernel_source, "doubts.cu", request.operators, view.variant
    reduce, resident = kernel(gpu, "reduce_doubts", *code)
    across, size, _ = choose_teams(walk_of(view.geometry), len(some), resident)
    layout, words = layout_of(view.geometry, size, False), -(-len(some) // 32)
    words_each = min(-(-words // resident), BLOCK)
    source = view.input(layout, request.skipna), layout.struct, pack_teams(across, size)
    arguments = *source, some.start, len(some), words_each, report, outputs
    reduce((min(-(-words // words_each), resident * WAVES),), (BLOCK,), arguments)


def finish_lost(
    gpu: Runtime, view: View, request: Request, some: range, report: int, outputs: np.ndarray
) -> None:
    """Round all reported outputs from full accumulators."""
    _redo(gpu, view, request, some, _NO_TABLE, report, outputs)


def _launch(
    gpu: Runtime,
    view: View,
    request: Request,
    some: range,
    table: np.ndarray,
    report: int,
    outputs: np.ndarray,
) -> None:
    """Reduce `some` of the outputs, which are numbered in memory order."""
    code, count = (kernel_source, "many_outputs.cu", request.operators, view.variant), len(some)
    reduce, resident = kernel(gpu, "reduce_many", *code)
    walk = walk_of(view.geometry)
    waves = window_waves(walk.tiles * count, resident)
    across, size, shares = choose_teams(walk, count, resident, waves)
    layout = layout_of(view.geometry, size, False)
    states = gpu.allocate(8 * request.words * count * shares) if shares > 1 else None

    delivery = by_value(table.tobytes() + struct.pack("Q", report))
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
    report: int,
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
    redo((blocks, rows), (BLOCK,), (*source, table, report, totals.address, outputs))

"""Launching kernels/narrow.cu, and kernels/redo.cu for the outputs that it loses."""

import struct

import numpy as np

from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import layout_of, walk_of
from mgreduce.backends.cuda.outputs import NO_OUTPUTS, by_value, pack_teams
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK, WAVES, choose_teams, power_below
from mgreduce.backends.cuda.views import View
from mgreduce.backends.cuda.wide import MOST_OUTPUTS, total_words
from mgreduce.reductions.request import Request

# Outputs in one launch that rounds. Its report has a bit for each.
MOST_REPORTED = 1 << 25


def add_to_states(gpu: Runtime, view: View, request: Request, count: int, states: int) -> None:
    """Merge each output into its state. `states` is their address, and they are in C order."""
    _launch(gpu, view, request, range(count), by_value(struct.pack("2Q", states, 0)), NO_OUTPUTS)


def finish(
    gpu: Runtime, view: View, request: Request, count: int, outputs: np.ndarray, *, wait: bool
) -> int:
    """Round into the outputs. Returns their status flags if it is to `wait`, and otherwise 0."""
    flags = 0
    for start in range(0, count, MOST_REPORTED):
        some = range(start, min(start + MOST_REPORTED, count))
        size = 8 + 4 * -(-len(some) // 32)
        report = gpu.allocate(size, zeroed=size)
        _launch(gpu, view, request, some, by_value(struct.pack("2Q", 0, report.address)), outputs)
        status, lost = _read(gpu, report.address) if wait else (0, request.accumulators)
        if lost:
            _redo(gpu, view, request, some, report.address, outputs)
            status = _read(gpu, report.address)[0] if wait else 0
        flags |= status
    return flags


def _read(gpu: Runtime, report: int) -> list[int]:
    """The status, and whether any output was lost, of a `struct Report`."""
    return gpu.read(report, 1).view(np.uint32).tolist()


def _launch(
    gpu: Runtime,
    view: View,
    request: Request,
    some: range,
    delivery: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Reduce `some` of the outputs, which are numbered in memory order."""
    code, count = (kernel_source, "narrow.cu", request.operators, view.variant), len(some)
    reduce, resident = kernel(gpu, "reduce_narrow", *code)
    across, size, shares = choose_teams(walk_of(view.geometry), count, resident)
    layout = layout_of(view.geometry, size, False)
    states = gpu.allocate(8 * request.words * count * shares) if shares > 1 else None

    source = view.input(layout, request.skipna), layout.struct, pack_teams(across, size)
    arguments = *source, some.start, count, states.address if states else 0, delivery, outputs
    reduce((-(-count * size // BLOCK), shares), (BLOCK,), arguments)
    if states:
        size = min(power_below(shares), BLOCK)
        merged = states.address, shares, layout.struct, pack_teams(1, size), some.start, count
        merge = kernel(gpu, "merge_narrow", *code).launch
        merge((-(-count * size // BLOCK),), (BLOCK,), (*merged, delivery, outputs))


def _redo(
    gpu: Runtime, view: View, request: Request, some: range, report: int, outputs: np.ndarray
) -> None:
    code = kernel_source, "redo.cu", request.operators, view.variant
    redo, resident = kernel(gpu, "reduce_redo", *code)
    layout, count = layout_of(view.geometry, BLOCK, False), len(some)
    if count <= MOST_OUTPUTS:  # Perhaps only one is lost, so each has as many blocks as is cheap.
        rows, blocks = count, min(-(-resident * WAVES // count), -(-layout.tiles // BLOCK))
    else:
        rows, blocks = min(resident, MOST_OUTPUTS), 1
    size = 8 * total_words(request) * rows
    totals = gpu.allocate(size, zeroed=size if blocks > 1 else 0)
    source = view.input(layout, request.skipna), layout.struct, some.start, count
    redo((blocks, rows), (BLOCK,), (*source, report, totals.address, outputs))

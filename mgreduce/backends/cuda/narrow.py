"""Launching kernels/narrow.cu."""

import struct

import numpy as np

from mgreduce.backends.cuda.layout import layout_of, walk_of
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.program import program
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.tuning import BLOCK, Teams, choose_teams, power_below
from mgreduce.backends.cuda.views import View
from mgreduce.reductions.request import Request


def into_states(address: int) -> np.ndarray:
    """A `struct Delivery` that merges each output into its state."""
    return by_value(struct.pack("4Qq", address, 0, 0, 0, 0))


def into_outputs(report: int, lost: int, capacity: int) -> np.ndarray:
    """A `struct Delivery` that rounds. `report` is two words: the status, and the count of lost."""
    return by_value(struct.pack("4Qq", 0, report, report + 8, lost, capacity))


def launch(
    gpu: Runtime,
    view: View,
    request: Request,
    some: range,
    delivery: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Reduce `some` of the outputs, which are numbered in memory order."""
    operators, count = request.operators, len(some)
    kernels = program(gpu, "narrow", operators, view.variant)
    teams = choose_teams(walk_of(view.geometry), count, kernels.resident_blocks)
    layout = layout_of(view.geometry, teams.size, False)
    shares, rest = None, (delivery, outputs)
    if teams.shares > 1:
        shares = gpu.allocate(8 * request.words * count * teams.shares)

    source = view.input(layout, request.skipna), layout.struct
    arguments = (*source, _packed(teams), some.start, count, shares.address if shares else 0, *rest)
    kernels.reduce((_blocks(teams, count), teams.shares), (BLOCK,), arguments)
    if shares:
        mergers = Teams(1, min(power_below(teams.shares), BLOCK), 1)
        merged = shares.address, teams.shares, layout.struct, _packed(mergers), some.start, count
        kernels.merge((_blocks(mergers, count),), (BLOCK,), (*merged, *rest))


def _blocks(teams: Teams, outputs: int) -> int:
    return -(-outputs * teams.size // BLOCK)


def _packed(teams: Teams) -> np.ndarray:
    return by_value(struct.pack("2i", teams.across.bit_length() - 1, teams.size.bit_length() - 1))

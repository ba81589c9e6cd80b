"""Launching kernels/rolling/."""

import functools
import math
import struct
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.grid import LIMBS
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of, stored_type
from mgreduce.backends.cuda.tuning import BLOCK, LEAST_FITTED, WARP, power_above
from mgreduce.operators.request import Request
from mgreduce.operators.statistics import PLAIN, Kind
from mgreduce.operators.window import Window

# The most results for a thread, by the bytes of a state: it holds one for each in registers.
MOST_ROWS = {4: 16, 8: 16, 16: 16, 24: 16, 32: 8, 48: 4, 64: 4}
MOST_ITEMS = 16  # of several short segments
STAGED_BYTES = 64  # of a tile, so that two for each thread fit shared memory
LEAST_BLOCK = 128  # A block's place is free only once its last warp has ended.
MOST_FITTED = 1 << 30  # rows and threads
# Sums in plain doubles leave too many longer windows in doubt.
MOST_UNPAIRED = 1 << 12
# For a thread that finds the totals of parts, and for one that merges those.
TILES_EACH, PARTS_EACH = 8, 16

# A thread of redo.cu starts by adding up a whole window. Rounding a result costs about 64 of that.
LEAST_RUN, RUNS_IN_A_WINDOW = 64, 64
REDO_BLOCKS = 128
ARENA_DIGITS = 10 * LIMBS  # for a variance over the whole grid, and its comparison with a tie
SCRATCH_BYTES = 2 * (8 * LIMBS + 8) + 4 * ARENA_DIGITS

Lines = tuple[int, int, int]  # a dense shape, along whose middle axis the window moves


class State(NamedTuple):
    """One of kernels/rolling/states.cuh."""

    cuda_type: str
    size: int


class Tiles(NamedTuple):
    """What windows.cu is compiled for, under these names in capitals."""

    tile_rows: int
    staged: bool
    lead: int
    block: int = BLOCK
    segments: int = 1
    padded: bool = True
    parted: bool = True
    fitted: bool = False
    member_bits: int = 0
    column_bits: int = 0


class Launch(NamedTuple):
    state: State
    tiles: Tiles
    teams: int  # for each line
    parts: int  # for each segment
    across: int  # lines that neighbouring threads take
    members: int


def prepared(
    gpu: Runtime, element: np.dtype, lines: Lines, window: Window, request: Request
) -> Callable[[int, int], None]:
    """A function that fills the results at its second address from the elements at its first."""
    (outer, length, columns), (stat, dtype, _) = lines, request.outputs[0]
    types, rounds = (element, dtype, stat), PLAIN[stat].is_arithmetic
    state, tiles, teams, parts, across, members = launch_for(*types, window.size, lines)
    run = max(LEAST_RUN, power_above(window.size // RUNS_IN_A_WINDOW))
    runs, height = -(-outer * length // run) * columns, tiles.tile_rows * tiles.segments * members
    states = outer * columns * (teams + parts - 1) * state.size * (parts > 1)
    sizes = struct.pack(
        "7qd3i",
        *(outer * columns, length, columns, window.size, window.after, teams, parts, request.ddof),
        *(min(request.min_count, window.size + 1), height, run.bit_length() - 1),
    )

    def step(name: str, teams: int, members: int, across: int) -> Any:
        threads = -(-outer * columns // across) * across * teams * members
        rest = sizes + struct.pack("3i", across.bit_length() - 1, members.bit_length() - 1, 0)
        launch = kernel(gpu, name, windows_source, *types, state, tiles).launch
        return functools.partial(launch, (-(-threads // tiles.block),), (tiles.block,)), rest

    steps = [step("rolling_windows", teams, members, across)]
    if parts > 1:
        few = max(members // TILES_EACH, 1), min(power_above(parts // PARTS_EACH), tiles.block)
        first, second = ((n, min(power_above(columns), tiles.block // n)) for n in few)
        steps.insert(0, step("rolling_between", -(-teams // parts), *second))
        steps.insert(0, step("rolling_totals", teams + parts - 1, *first))

    def fill(data: int, results: int) -> None:
        flags = (8 + runs + -runs % 8) * rounds
        scratch = gpu.allocate(flags + 2 * states, zeroed=flags)
        doubts, totals = scratch.address, scratch.address + flags
        places = struct.pack("5Q", data, results, doubts, totals, totals + states)
        for launch, rest in steps:
            launch((plan := by_value(places + rest),))
        if rounds and gpu.read(doubts, 1)[0]:
            blocks = min(-(-runs // BLOCK), REDO_BLOCKS)
            limbs = gpu.allocate(blocks * BLOCK * SCRATCH_BYTES)
            redo = kernel(gpu, "rolling_redo", redo_source, *types).launch
            redo((blocks,), (BLOCK,), (plan, limbs.address, runs))

    return fill


@functools.lru_cache(maxsize=512)
def launch_for(element: np.dtype, result: np.dtype, stat: str, size: int, shape: Lines) -> Launch:
    """Only a large array has a kernel fitted to its window's size."""
    (outer, length, columns), state = shape, _state(element, result, stat, size)
    cell, staged = max(element.itemsize, result.itemsize, 4), columns == 1
    rows = min(MOST_ROWS[state.size], STAGED_BYTES // cell)
    if PLAIN[stat].kind is Kind.SPREAD and size > rows * WARP:
        rows *= 2  # Its merges across a large team would be most of the work.
    across = min(power_above(columns), WARP)
    members = min(power_above(-(-size // rows)), BLOCK // across)
    parts, tiles = -(-size // (rows * members)), Tiles(rows, staged, rows)

    teams = _teams(length, size, parts, tiles, members)
    general = Launch(state, tiles, teams, parts, across, members)
    if math.prod(shape) < LEAST_FITTED:
        return general

    block = max(LEAST_BLOCK, members * across)
    rows, across = -(-size // (members * parts)), min(power_above(columns), block // members)
    several = size == rows and PLAIN[stat].kind is not Kind.SPREAD
    segments = min(MOST_ITEMS // size, -(-length // size)) if several else 1
    starts = [size * segments * (at // members) + rows * (at % members) for at in range(WARP)]
    tiles = Tiles(
        *(rows, staged, 1 if size <= WARP else rows, block, segments),
        *(staged and _gains_from_padding(starts, 128 // cell), parts > 1, True),
        *(members.bit_length() - 1, across.bit_length() - 1),
    )
    teams = _teams(length, size, parts, tiles, members)
    threads = (outer * columns + across) * (teams + parts) * members
    if max(length + 2 * size, threads) >= MOST_FITTED:
        return general
    return Launch(state, tiles, teams, parts, across, members)


def _teams(length: int, size: int, parts: int, tiles: Tiles, members: int) -> int:
    whole, rest = divmod(length - 1, size * tiles.segments)
    return whole * parts + rest // (tiles.tile_rows * tiles.segments * members) + 1


def _gains_from_padding(starts: list[int], banks: int) -> bool:
    """Whether it spreads threads that start at these cells over many more banks."""
    plain, padded = (
        max(Counter((start + pad * (start // banks)) % banks for start in starts[:banks]).values())
        for pad in (0, 1)
    )
    return plain > max(padded, 2)


def _state(element: np.dtype, result: np.dtype, stat: str, size: int) -> State:
    kind, is_paired = PLAIN[stat].kind, result.itemsize == 8 or size > MOST_UNPAIRED
    if kind is Kind.COUNT:
        return State("Counted", 4)
    if kind is Kind.EXTREME:
        return State("Extreme", 16 if element.itemsize == 8 else 8)
    name, each = ("Enclosure", 24) if is_paired else ("Interval", 16)
    if kind is Kind.SPREAD:
        return State(f"Spread<{name}>", 16 + 2 * each)
    return State(f"Summed<{name}>", 8 + each)


def _source(element: np.dtype, result: np.dtype, stat: str, *lines: str, **constants: int) -> str:
    return source_of(
        element,
        Variant(False, False),
        "#pragma nv_diag_suppress 177",  # the shared headers have constants that these do not use
        f"using Result = {stored_type(result)};",
        *lines,
        STAT=list(PLAIN).index(stat),
        **constants,
    )


@functools.cache
def windows_source(
    element: np.dtype, result: np.dtype, stat: str, state: State, tiles: Tiles
) -> str:
    held = tiles.tile_rows * state.size  # Fewer threads have the registers for more.
    threads = 768 if held <= 128 else 512 if tiles.tile_rows <= MOST_ROWS[state.size] else 256
    return _source(
        *(element, result, stat),
        '#include "rolling/states.cuh"',
        f"using State = {state.cuda_type};",
        f'static_assert(sizeof(State) == {state.size}, "rolling.py declares another layout");',
        '#include "rolling/windows.cu"',
        RESIDENT_BLOCKS=threads // tiles.block,
        **{name.upper(): value for name, value in tiles._asdict().items()},
    )


@functools.cache
def redo_source(element: np.dtype, result: np.dtype, stat: str) -> str:
    sizes = {"ARENA_DIGITS": ARENA_DIGITS, "SCRATCH_BYTES": SCRATCH_BYTES}
    return _source(element, result, stat, '#include "rolling/redo.cu"', **sizes)

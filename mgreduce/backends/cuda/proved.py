"""Launching kernels/proved.cu and kernels/short.cu."""

import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cuda import estimates, tuning
from mgreduce.backends.cuda.kernels import Kernel, kernel
from mgreduce.backends.cuda.layout import (
    Geometry,
    Layout,
    Variant,
    layout_of,
    short_layout_of,
    walk_of,
)
from mgreduce.backends.cuda.outputs import (
    MAX_OUTPUTS,
    by_value,
    format_of,
    pack_teams,
    packed_outputs,
)
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.tuning import BLOCK, power_below
from mgreduce.operators.request import Request

Constants = dict[str, int]


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    plan: np.ndarray  # `struct Plan` of kernels/proved/deliver.cuh


class Launches(NamedTuple):
    steps: tuple[Launch, ...]
    shifts: tuple[int, int, int]  # of the data, the mask and the weights
    scratch: int  # bytes, for the states of blocks that share outputs
    places: struct.Struct  # `struct Places`


@functools.lru_cache(maxsize=512)
def launches(
    gpu: Runtime, device: int, geometry: Geometry, variant: Variant, request: Request, some: range
) -> Launches:
    """For `some` of the outputs, on this GPU, which is the current one."""
    only = request.outputs[0]
    fitted = math.prod(geometry.shape) >= tuning.LEAST_FITTED
    form = format_of(*only[:2])[:3] if fitted and len(request.outputs) == 1 else (0, 0, 0)
    known = dict(zip(("ONLY_STAT", "ONLY_KIND", "ONLY_BYTES"), form, strict=True))
    known["INITIAL"] = only.initial is not None
    known["MAX_OUTPUTS"] = 1 if len(request.outputs) == 1 else MAX_OUTPUTS
    is_short = fitted and some.stop < 1 << 32 and short_layout_of(geometry)
    if not is_short:
        known["TILE"] = tuning.proved_tile(walk_of(geometry)) if fitted else tuning.TILE
    steps, layout, scratch = (_short if is_short else _in_teams)(
        gpu, geometry, variant, request, some, known
    )
    room = known["MAX_OUTPUTS"] - len(request.outputs)
    return Launches(
        steps, layout.shifts, scratch, struct.Struct(f"10q{len(request.outputs)}q{8 * room}x")
    )


def _short(
    gpu: Runtime,
    geometry: Geometry,
    variant: Variant,
    request: Request,
    some: range,
    known: Constants,
) -> tuple[tuple[Launch, ...], Layout, int]:
    short = short_layout_of(geometry)
    assert short is not None
    together, blocks = tuning.short_shape(request, short.length)
    known = known | {
        "TILE": short.length,
        "KEPT": short.kept,
        "IN_A_LOAD": short.in_a_load,
        "TOGETHER": together,
        "SKIPS": request.skipna,
        "RESIDENT_BLOCKS": blocks,
        "MAX_DIMENSIONS": _room_for(short.layout),
    }
    variant = variant._replace(general=geometry.mask_strides is not None)
    reduce = _kernel(gpu, "reduce_short", "short.cu", request, variant, known).launch
    plan = _plan(request, short.layout, known, pack_teams(1, 1), some, 1, meet=False)
    return (Launch(reduce, (-(-len(some) // (BLOCK * together)),), plan),), short.layout, 0


def _in_teams(
    gpu: Runtime,
    geometry: Geometry,
    variant: Variant,
    request: Request,
    some: range,
    known: Constants,
) -> tuple[tuple[Launch, ...], Layout, int]:
    count, tile = len(some), known["TILE"]
    known = known | {
        "RESIDENT_BLOCKS": tuning.proved_blocks(request, tile, variant.general),
        "MAX_DIMENSIONS": _room_for(layout_of(geometry, 1, False, tile)),  # A team of 1 needs most.
    }
    code = "proved.cu", request, variant, known
    reduce, resident = _kernel(gpu, "reduce_proved", *code)
    across, size, shares = tuning.choose_teams(walk_of(geometry, tile), count, resident)
    layout, grid = layout_of(geometry, size, False, tile), (-(-count * size // BLOCK), shares)
    meet = shares <= size * tuning.SHARES_EACH and grid[0] <= tuning.MOST_MEETINGS
    plan = _plan(request, layout, known, pack_teams(across, size), some, shares, meet=meet)
    steps = [Launch(reduce, grid, plan)]
    if shares > 1 and not meet:
        size = min(power_below(shares), BLOCK)
        plan = _plan(request, layout, known, pack_teams(1, size), some, shares, meet=False)
        merge = _kernel(gpu, "merge_proved", *code).launch
        steps.append(Launch(merge, (-(-count * size // BLOCK),), plan))
    states = count * shares if shares > 1 else 0
    return tuple(steps), layout, 8 * (request.words + estimates.MORE_WORDS) * states


def _room_for(layout: Layout) -> int:
    """Shorter arguments make a launch quicker."""
    return -(-layout.dimensions // 8) * 8


def _plan(
    request: Request,
    layout: Layout,
    known: Constants,
    teams: np.ndarray,
    some: range,
    shares: int,
    *,
    meet: bool,
) -> np.ndarray:
    head = teams.tobytes() + struct.pack("4q", some.start, len(some), shares, meet)
    outputs = packed_outputs(request, [(0, 0)] * len(request.outputs), known["MAX_OUTPUTS"])
    return by_value(head + outputs + layout.trimmed(known["MAX_DIMENSIONS"]))


def _kernel(
    gpu: Runtime, name: str, file: str, request: Request, variant: Variant, known: Constants
) -> Kernel:
    leaves_out = request.skipna or variant.general or variant.grouped
    few = known["TILE"] == 2 or (known["TILE"] <= 8 and leaves_out)
    lines = estimates.declarations(request, paired=estimates.is_paired(request), few=few)
    code = file, request.element, variant, lines, tuple(known.items())
    return kernel(gpu, name, estimates.estimate_source, *code)

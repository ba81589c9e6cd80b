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
    ShortLayout,
    Variant,
    forward_layout_of,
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
from mgreduce.operators.comoments import Comoments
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
    fitted = math.prod(geometry.shape) >= tuning.LEAST_FITTED
    planner = _Planner(gpu, geometry, request, some, fitted)
    if fitted and some.stop < 1 << 32 and (short := short_layout_of(geometry)):
        return planner.short(short, variant._replace(general=geometry.mask_strides is not None))
    tile = tuning.proved_tile(walk_of(geometry)) if fitted else tuning.TILE
    return planner.in_teams(tile, variant)


class _Planner:
    def __init__(
        self, gpu: Runtime, geometry: Geometry, request: Request, some: range, fitted: bool
    ) -> None:
        self._gpu, self._geometry, self._request, self._some = gpu, geometry, request, some
        only, alone = request.outputs[0], len(request.outputs) == 1
        form = format_of(*only[:2])[:3] if fitted and alone else (0, 0, 0)
        self._known = dict(zip(("ONLY_STAT", "ONLY_KIND", "ONLY_BYTES"), form, strict=True))
        self._known["INITIAL"] = only.initial is not None
        self._known["MAX_OUTPUTS"] = self._room = 1 if alone else MAX_OUTPUTS
        self._shared = fitted and _shares_partners(geometry, request, len(some))
        self._known["SHARED_PARTNERS"] = self._shared * (1 + request.skipna)  # `enum Sharing`

    def short(self, short: ShortLayout, variant: Variant) -> Launches:
        together, blocks = tuning.short_shape(self._request, short.length)
        known = {
            "TILE": short.length,
            "KEPT": short.kept,
            "IN_A_LOAD": short.in_a_load,
            "TOGETHER": together,
            "SKIPS": self._request.skipna,
            "RESIDENT_BLOCKS": blocks,
            "MAX_DIMENSIONS": (dimensions := _room_for(short.layout)),
        }
        reduce = self._kernel("reduce_short", "short.cu", variant, known).launch
        plan = self._plan(short.layout.trimmed(dimensions), pack_teams(1, 1), 1, meet=False)
        grid = (-(-len(self._some) // (BLOCK * together)),)
        steps = [Launch(reduce, grid, plan)]
        if self._shared:
            along = forward_layout_of(self._geometry).trimmed(dimensions)
            steps.insert(0, self._sum_partners(variant, known, along, 1))
        return self._launches(steps, short.layout, 0)

    def in_teams(self, tile: int, variant: Variant) -> Launches:
        geometry, count = self._geometry, len(self._some)
        dimensions = _room_for(layout_of(geometry, 1, False, tile))  # A team of 1 needs most.
        blocks = tuning.proved_blocks(self._request, tile, variant.general)
        known = {"TILE": tile, "RESIDENT_BLOCKS": blocks, "MAX_DIMENSIONS": dimensions}
        reduce, resident = self._kernel("reduce_proved", "proved.cu", variant, known)
        across, size, shares = tuning.choose_teams(walk_of(geometry, tile), count, resident)
        # Where whole warps lie across outputs, interleaving only scatters a tile's partners.
        lanes = 1 if self._shared and across >= tuning.WARP else size
        layout, grid = layout_of(geometry, lanes, False, tile), (-(-count * size // BLOCK), shares)
        packed = layout.trimmed(dimensions)
        meet = shares <= size * tuning.SHARES_EACH and grid[0] <= tuning.MOST_MEETINGS
        plan = self._plan(packed, pack_teams(across, size), shares, meet=meet)
        steps = [self._sum_partners(variant, known, packed, shares)] if self._shared else []
        steps.append(Launch(reduce, grid, plan))
        if shares > 1 and not meet:
            size = min(power_below(shares), BLOCK)
            plan = self._plan(packed, pack_teams(1, size), shares, meet=False)
            merge = self._kernel("merge_proved", "proved.cu", variant, known).launch
            steps.append(Launch(merge, (-(-count * size // BLOCK),), plan))
        return self._launches(steps, layout, count * shares if shares > 1 else 0)

    def _sum_partners(
        self, variant: Variant, known: Constants, layout: bytes, shares: int
    ) -> Launch:
        launch = self._kernel("sum_partners", "partners_once.cu", variant, known).launch
        return Launch(launch, (1,), self._plan(layout, pack_teams(1, 1), shares, meet=False))

    def _kernel(self, name: str, file: str, variant: Variant, known: Constants) -> Kernel:
        request = self._request
        leaves_out = request.skipna or variant.general or variant.grouped
        few = known["TILE"] == 2 or (known["TILE"] <= 8 and leaves_out)
        paired, alone = estimates.is_paired(request), file == "short.cu"
        lines = estimates.declarations(request, paired=paired, few=few, alone=alone)
        code = file, request.element, variant, lines, tuple((self._known | known).items())
        return kernel(self._gpu, name, estimates.estimate_source, *code)

    def _plan(self, layout: bytes, teams: np.ndarray, shares: int, *, meet: bool) -> np.ndarray:
        request, some = self._request, self._some
        head = teams.tobytes() + struct.pack("4q", some.start, len(some), shares, meet)
        outputs = packed_outputs(request, [(0, 0)] * len(request.outputs), self._room)
        return by_value(head + outputs + layout)

    def _launches(self, steps: list[Launch], layout: Layout, states: int) -> Launches:
        results, words = len(self._request.outputs), self._request.words + estimates.MORE_WORDS
        places = struct.Struct(f"10q{results}q{8 * (self._room - results)}x")
        return Launches(tuple(steps), layout.shifts, 8 * words * (states + self._shared), places)


def _shares_partners(geometry: Geometry, request: Request, outputs: int) -> bool:
    """Whether kernels/partners_once.cu suits, as for a field beside an index or its times."""
    if not isinstance(request.operator, Comoments) or geometry.weights is None:
        return False
    steps = enumerate(zip(geometry.shape, geometry.weights.strides, strict=True))
    is_along = [axis for axis, (size, stride) in steps if size > 1 and stride] == [*geometry.axes]
    is_plain = len(geometry.axes) == 1 and geometry.mask_strides is None
    return is_along and is_plain and outputs >= tuning.LEAST_SHARING


def _room_for(layout: Layout) -> int:
    """Shorter arguments make a launch quicker."""
    return -(-layout.dimensions // 8) * 8

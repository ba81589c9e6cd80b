"""Launching kernels/gram/slices.cu and products.cu: a matrix on a GPU into its Gram matrix."""

import math
import struct
from typing import Any

import numpy as np

from mgreduce.arithmetic.sums import HAS_NAN, HAS_PLUS_INFINITY
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.gram import packed, triangle
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK, WARP
from mgreduce.backends.gram import Gram
from mgreduce.operators.gram import SPARE_LIMBS, Ranges

# The positions of a float64's digits, and then one for NaN and one for infinities.
FIRST_POSITION, POSITIONS = -136, 272
DIGITS, GROUP, TILE_SLICES = 4, 8, 16  # of a slice; slices that lie together; on a tile's side
STEP, SHARERS = 32, 4  # observations that a tensor core takes at once; threads that slice them

# A product of digits is at most 2**14, so an int32 holds the sum of under 2**12 steps.
MOST_STEPS = 4094
LEAST_STEPS = 16  # that repay a warp's additions to the sums
SCRATCH_BYTES = 256 << 20  # Half of it is 5% slower on an H200, and four times it no faster.
# Many tiles are shared evenly only in several waves of warps.
TILES_FOR_A_WAVE, MOST_WAVES = 64, 8

_CONSTANTS = {
    "FIRST_POSITION": FIRST_POSITION,
    "POSITIONS": POSITIONS,
    "STEP": STEP,
    "SPARE_LIMBS": SPARE_LIMBS,
}


def gram_of(data: Any, kinds: str) -> Gram:
    """Of variables by observations, on this GPU. It waits once, to learn which digits they use."""
    gpu, (variables, count) = runtime.current(), data.shape
    observations = _Observations(gpu, data, kinds)
    marks = gpu.allocate(variables * POSITIONS, zeroed=variables * POSITIONS)
    observations.launch("gram_mark", variables, 0, count, marks.address)
    used = gpu.read(marks.address, variables * POSITIONS // 8).view(bool).reshape(variables, -1)
    slices, firsts, ranges = _slices_for(used)

    gram, groups = Gram(ranges, gpu.device()), -(-len(slices) // GROUP)
    tables = gpu.upload(np.concatenate([gram.layout.view(np.int32), slices, firsts], axis=None))
    at_slices = gpu.address(tables) + gram.layout.nbytes
    step_bytes = groups * GROUP * DIGITS * STEP
    rounds = -(-_steps(count) * step_bytes // SCRATCH_BYTES)
    length = _steps(-(-count // rounds)) * STEP
    scratch = gpu.allocate((_steps(length) + 1) * step_bytes)

    multiply, resident = kernel(gpu, "gram_multiply", products_source)
    tiles = triangle(-(-len(slices) // TILE_SLICES))
    warps = min(-(-tiles // TILES_FOR_A_WAVE), MOST_WAVES) * resident * BLOCK // WARP
    for first in range(0, count, length):
        some = min(length, count - first)
        listed = at_slices, at_slices + slices.nbytes, groups, scratch.address
        observations.launch("gram_slice", variables + 1, first, some, *listed)
        steps = _steps(some)
        share = min(max(_steps(-(-some // max(warps // tiles, 1))), LEAST_STEPS), MOST_STEPS)
        blocks = -(-tiles * -(-steps // share) * WARP // BLOCK)
        sums = at_slices, len(slices), packed(gram.limbs, tables)
        multiply((blocks,), (BLOCK,), (scratch.address, steps, share, *sums))
    return gram


def _steps(count: int) -> int:
    """An even number that holds these observations."""
    return -(-count // (2 * STEP)) * 2


def _slices_for(used: np.ndarray) -> tuple[np.ndarray, np.ndarray, Ranges]:
    """The slices that cover the marked digits, where each variable's start, and their ranges."""
    variables, special = len(used), used[:, -2] * HAS_NAN | used[:, -1] * HAS_PLUS_INFINITY
    used[special > 0] = False  # Its entries will all be NaN.
    owners, places = np.divmod(np.flatnonzero(used), POSITIONS)
    starts = places - (places - used.argmax(axis=1)[owners]) % DIGITS
    is_new = np.diff(owners * POSITIONS + starts, prepend=-1) > 0
    owners = np.append(owners[is_new], variables)
    positions = np.append(starts[is_new] + FIRST_POSITION, 0)

    ranges = Ranges.empty(variables)
    np.minimum.at(ranges.low, owners, positions // 4)
    np.maximum.at(ranges.end, owners, -(-(positions + DIGITS) // 4))
    ranges.special[:-1] = special
    firsts = np.searchsorted(owners, np.arange(variables + 2))
    return np.array([owners, positions], np.int32).T, firsts.astype(np.int32), ranges


class _Observations:
    """`struct Observations`, and the kernels that read it."""

    def __init__(self, gpu: Runtime, data: Any, kinds: str) -> None:
        self._gpu, self._data = gpu, data
        self._kinds = gpu.upload(np.frombuffer(kinds.encode(), np.uint8)) if kinds else None
        self._misaligned = math.gcd(gpu.address(data), *data.strides) % data.itemsize != 0

    def launch(self, name: str, variables: int, first: int, count: int, *arguments: int) -> None:
        gpu, data, steps = self._gpu, self._data, _steps(count)
        element = data.dtype if self._kinds is None else np.dtype(np.uint64)
        launch, resident = kernel(gpu, name, slices_source, element, self._misaligned)
        start = gpu.address(data) + first * data.strides[1]
        kinds = 0 if self._kinds is None else gpu.address(self._kinds)
        fields = by_value(struct.pack("2Q4q", start, kinds, len(data), count, *data.strides))
        teams = min(max(resident * BLOCK // (SHARERS * variables), 1), steps)
        blocks = -(-teams * variables * SHARERS // BLOCK)
        launch((blocks,), (BLOCK,), (fields, steps, teams, *arguments))


def slices_source(element: np.dtype, misaligned: bool) -> str:
    variant = Variant(general=False, misaligned=misaligned)
    return source_of(element, variant, '#include "gram/slices.cu"', **_CONSTANTS)


def products_source() -> str:
    variant = Variant(general=False, misaligned=False)
    return source_of(np.dtype(np.float64), variant, '#include "gram/products.cu"', **_CONSTANTS)

"""The order in which `shares.py` reads a piece where it lies: tiles of outputs, blocks of elements.

A tile is a stretch of one kept axis, and a block a stretch of one reduced axis, the run. The lanes
lie along the run, or else across the tile's outputs. With groups, a tile is of one group, and its
run is through that group's members.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.lanes import LANES
from mgreduce.backends.piece import Piece

# An axis is its length and its strides: in bytes of each operand, in groups, and in outputs or
# positions. In a walk's tables, START is how far a step moves along the axis that was cut.
LENGTH, DATA, WHERE, HIDDEN, WEIGHTS, GROUP, INDEX, START = range(8)
Axis = list[int]

MOST_STEPS = 256  # of a lane in a block. The error bounds grow with it.
FAR_STEPS, FAR_BYTES = 16, 1024  # Steps so far apart are each a stream for the CPU to prefetch.
WIDEST = 1024  # outputs in a tile
BLOCK_BYTES = 1 << 16  # of a tile, where the lines of a block are read more than once
LEAST_RUN = 40  # that repays merging the lanes


class Walk(NamedTuple):
    across: Axis  # the kept axis that is cut into tiles
    run: Axis
    tiles: np.ndarray  # axes, fastest first
    blocks: np.ndarray
    width: int  # of a tile
    length: int  # of a block
    along: bool  # whether the lanes lie along the run
    order: tuple[int, ...]  # of the outputs' axes in memory, slowest first
    dtypes: list[np.dtype]  # of the data, and of any weights

    @property
    def steps(self) -> int:
        return -(-self.length // LANES) if self.along else self.length

    @property
    def pitch(self) -> int:
        """Between the planes of a tile's states. The last output's lanes reach past it."""
        return -(-self.width // LANES) * LANES + LANES

    @property
    def ahead(self) -> int:
        """The bytes from an element to one that will soon be wanted."""
        step = self.run[DATA]
        if self.along or abs(step) <= abs(self.across[DATA]):
            return 2048
        return 256 if abs(step) >= FAR_BYTES else self.length * step  # the next block


def operands(piece: Piece) -> tuple[Any, ...]:
    return piece.data, piece.where, piece.hidden, piece.weights


def stored_dtypes(piece: Piece) -> list[np.dtype]:
    return [each.dtype for each in (piece.data, piece.weights) if each is not None]


def count_of(axes: np.ndarray) -> int:
    return math.prod(axes[:, LENGTH].tolist())


def walk_of(piece: Piece, indexed: bool) -> Walk:
    """The outputs lie in the order of the data's axes, as NumPy's do."""
    kept, strides = piece.kept_axes, piece.data.strides
    has_order = piece.groups is not None or all(strides[axis] for axis in kept)
    by_memory = piece.by_stride(kept) if has_order else list(kept)
    reduced = piece.by_stride(piece.axes)
    outputs = _joined(piece, by_memory, by_memory)
    elements = _joined(piece, reduced, list(piece.axes) if indexed else reduced)
    across = _first_long([axis for axis in outputs if not axis[GROUP]], LANES)
    run = _first_long(elements, LANES)
    apart, step = abs(across[DATA]) or math.inf, abs(run[DATA])
    along = run[LENGTH] >= (LANES if across[LENGTH] < LANES else LEAST_RUN)
    along &= (across[LENGTH] < LANES or step < apart) and piece.groups is None
    if along:
        length = MOST_STEPS * LANES
        width = LANES if run[LENGTH] > length else 8 * LANES
    else:
        far = step > apart and step >= FAR_BYTES
        length = FAR_STEPS if far and run[LENGTH] > 2 * FAR_STEPS else MOST_STEPS // 2
        if apart < step < FAR_BYTES:
            length = min(length, BLOCK_BYTES // 2 // step // LANES * LANES)
        width = WIDEST if step > apart else max(BLOCK_BYTES // max(abs(across[DATA]), 256), LANES)
    width, length = _even(across[LENGTH], width), _even(run[LENGTH], length)
    tiles, blocks = _cut(outputs, across, width), _cut(elements, run, length)
    order = tuple(sorted(range(len(kept)), key=lambda at: by_memory.index(kept[at])))
    return Walk(across, run, tiles, blocks, width, length, along, order, stored_dtypes(piece))


def _joined(piece: Piece, axes: list[int], counted: list[int]) -> list[Axis]:
    """Fastest first, with neighbours made one. Indices count in C order over `counted`."""
    found: list[Axis] = []
    shape, arrays = piece.shape, operands(piece)
    for axis in reversed(axes):
        index = math.prod([shape[later] for later in counted[counted.index(axis) + 1 :]])
        of_groups = int(piece.groups is not None and axis == piece.axes[0] - 1)
        strides = [
            *(0 if each is None else each.strides[axis] for each in arrays),
            of_groups,
            index,
        ]
        if found and strides == [found[-1][LENGTH] * each for each in found[-1][DATA:]]:
            found[-1][LENGTH] *= shape[axis]
        elif piece.data.shape[axis] > 1:  # A group of one is still sought along its axis.
            found.append([shape[axis], *strides])
    return found or [[1, 0, 0, 0, 0, 0, 0]]


def _first_long(axes: list[Axis], enough: int) -> Axis:
    return max(axes, key=lambda axis: min(axis[LENGTH], enough))


def _even(length: int, most: int) -> int:
    """The size of equal stretches, in whole lanes if there are several."""
    count = -(-length // most)
    return length if count == 1 else -(-length // (count * LANES)) * LANES


def _cut(axes: list[Axis], chosen: Axis, size: int) -> np.ndarray:
    stretches = [-(-chosen[LENGTH] // size), *(size * each for each in chosen[DATA:]), size]
    return np.array([stretches if axis is chosen else [*axis, 0] for axis in axes], np.int64)

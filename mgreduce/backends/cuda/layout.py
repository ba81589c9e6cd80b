"""From shapes and strides to `struct Layout` of kernels/tile.cuh."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.tuning import SHORT, TILE, WARP, Walk, power_above
from mgreduce.operators.dtypes import parts_of

MAX_DIMENSIONS = 48  # each but three has two elements or more
PACK_BYTES = 16
_HEAD, _DIMENSION = struct.Struct("q6q4iq"), struct.Struct("6q")


class Weights(NamedTuple):
    dtype: np.dtype
    strides: tuple[int, ...]
    misalignment: int


class Geometry(NamedTuple):
    """All that decides how an array is walked. Strides are in bytes."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    strides: tuple[int, ...]
    mask_strides: tuple[int, ...] | None
    extent: tuple[int, ...] | None  # what positions index, if the operators hold any
    itemsize: int
    misalignment: int  # the address modulo PACK_BYTES
    weights: Weights | None = None
    grouped: bool = False  # whether the axis before the reduced one counts groups
    rows: tuple[int | None, ...] | None = None  # `Piece.row_steps`, if outputs go to a table


class Variant(NamedTuple):
    """What the kernels must be compiled to cope with."""

    general: bool  # a mask, or reduced axes that do not join into one
    misaligned: bool  # elements that straddle their natural boundaries
    weight: np.dtype | None = None
    grouped: bool = False


class Dimension(NamedTuple):
    size: int
    data: int = 0
    mask: int = 0
    weight: int = 0
    place: int = 0  # `index` in the kernels
    position: int = 0

    @property
    def distance(self) -> float:
        return abs(self.data) or math.inf


class Shifts(NamedTuple):
    """From the first element to where the walk starts."""

    data: int = 0
    mask: int = 0
    weight: int = 0


class Dimensions(NamedTuple):
    """As few as describe the array, each list with the fastest first."""

    kept: list[Dimension]
    axis: Dimension  # the reduced one along which tiles run
    others: list[Dimension]
    packed: bool
    packed_weights: bool
    shifts: Shifts


class Layout(NamedTuple):
    struct: np.ndarray
    tiles: int
    shifts: Shifts
    dimensions: int  # in use

    def trimmed(self, room: int) -> bytes:
        """For kernels that have this for MAX_DIMENSIONS."""
        return self.struct.tobytes()[: _HEAD.size + room * _DIMENSION.size]


class ShortLayout(NamedTuple):
    layout: Layout
    length: int  # of an output
    kept: int  # dimensions
    in_a_load: int  # elements


def c_weights(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@functools.lru_cache(maxsize=512)
def variant_of(geometry: Geometry, alignment: int) -> Variant:
    """`alignment` is what an element's address should be a multiple of."""
    several = bool(_dimensions(geometry, c_order=False).others)
    misaligned = math.gcd(geometry.misalignment, *geometry.strides) % alignment != 0
    weight = None
    if geometry.weights:
        weight, strides, start = geometry.weights
        misaligned |= math.gcd(start, *strides) % (weight.itemsize // parts_of(weight)) != 0
    general = several or geometry.mask_strides is not None
    return Variant(general, misaligned, weight, geometry.grouped)


@functools.lru_cache(maxsize=512)
def walk_of(geometry: Geometry, tile: int = TILE) -> Walk:
    """What the choice of teams depends on."""
    kept, axis, others, *_ = _dimensions(geometry, False)
    return Walk(
        length=axis.size,
        itemsize=geometry.itemsize,
        tiles=-(-axis.size // tile) * math.prod(other.size for other in others),
        along_rows=axis.distance < kept[0].distance,
        adjacent_outputs=kept[0].size,
    )


@functools.lru_cache(maxsize=512)
def layout_of(geometry: Geometry, team: int, c_order: bool, tile: int = TILE) -> Layout:
    """For `team` threads to an output. Outputs are numbered in C order, or else as in memory."""
    kept, axis, others, packed, packed_weights, shifts = _dimensions(geometry, c_order)
    closer = sum(other.distance < axis.distance for other in others)
    # Where outputs lie between, an output's neighbouring elements are along the closer axes.
    apart = closer and kept[0].distance < axis.distance
    lanes = 1 if apart else min(team, WARP, power_above(-(-axis.size // tile)))
    span = lanes * tile
    groups = Dimension(-(-axis.size // span), position=span)
    reduced = [*others[:closer], groups, *others[closer:]] if others and groups.size > 1 else others
    if len(kept) + len(reduced) > MAX_DIMENSIONS:
        raise ValueError(f"an array of shape {geometry.shape} has too many axes for the GPU")

    tiles = lanes * groups.size * math.prod(other.size for other in others)
    flags = lanes.bit_length() - 1, packed, len(kept), len(reduced), packed_weights
    return _layout(kept + reduced, shifts, tiles, axis, flags)


@functools.lru_cache(maxsize=512)
def short_layout_of(geometry: Geometry) -> ShortLayout | None:
    """For kernels/short.cu, if that suits. It numbers the outputs as `layout_of` does."""
    shape, axes = geometry.shape, geometry.axes
    lengths = tuple(shape[axis] for axis in axes)
    kept, length = _dimensions(geometry, False).kept, math.prod(lengths)
    whole = geometry.extent in (None, lengths)
    if not whole or length > SHORT or len(kept) + length > MAX_DIMENSIONS:
        return None
    if geometry.grouped:  # Rounded up, since each size is compiled by itself.
        layout = _layout([*kept, _along(geometry, axes[0])._replace(size=1)], Shifts())
        return ShortLayout(layout, 2 if length <= 2 else -(-length // 4) * 4, len(kept), 1)
    steps = np.array([_along(geometry, axis)[1:4] for axis in axes], np.int64)
    offsets = np.indices(lengths).reshape(len(axes), length).T @ steps.reshape(-1, 3)
    in_a_load, size = 1, geometry.itemsize
    if (offsets[:, 0] == size * np.arange(length)).all():
        starts = geometry.misalignment, *(each.data for each in kept)
        in_a_load = max(math.gcd(PACK_BYTES, length * size, *starts) // size, 1)
    elements = [Dimension(1, *each) for each in offsets.tolist()]
    return ShortLayout(_layout(kept + elements, Shifts()), length, len(kept), in_a_load)


@functools.lru_cache(maxsize=512)
def forward_layout_of(geometry: Geometry) -> Layout:
    """For kernels/scatter.cu, whose one reduced axis must be walked as its labels are."""
    (axis,), kept = geometry.axes, _dimensions(geometry, True).kept
    return _layout(kept, Shifts(), 0, _along(geometry, axis), (0, 0, len(kept), 0, 0))


def _layout(
    dimensions: list[Dimension],
    shifts: Shifts,
    tiles: int = 0,
    axis: Sequence[int] = (0,) * 6,
    flags: Sequence[int] = (0,) * 5,
) -> Layout:
    body = b"".join(_DIMENSION.pack(*dimension) for dimension in dimensions)
    packed = _HEAD.pack(tiles, *axis, *flags) + body.ljust(MAX_DIMENSIONS * _DIMENSION.size, b"\0")
    return Layout(by_value(packed), tiles, shifts, len(dimensions))


def _along(geometry: Geometry, axis: int) -> Dimension:
    return Dimension(geometry.shape[axis], *(each[axis] for each in _steps(geometry)))


def _steps(geometry: Geometry) -> tuple[tuple[int, ...], ...]:
    """The strides of the data, the mask and the weights."""
    unused, weights = (0,) * len(geometry.shape), geometry.weights
    return geometry.strides, geometry.mask_strides or unused, weights.strides if weights else unused


def _dimensions(geometry: Geometry, c_order: bool) -> Dimensions:
    shape, axes = geometry.shape, geometry.axes
    kept_axes = tuple(axis for axis in range(len(shape)) if axis not in axes)
    rows = geometry.rows or c_weights(tuple(shape[axis] for axis in kept_axes))
    places = {axis: step or 0 for axis, step in zip(kept_axes, rows, strict=True)}
    if geometry.extent is not None:
        places.update(zip(axes, c_weights(geometry.extent), strict=True))
    steps, weights = _steps(geometry), geometry.weights
    groups = axes[0] - 1 if geometry.grouped or None in rows else None
    kept, reduced = (
        [
            Dimension(*(shape[a], *(each[a] for each in steps), places.get(a, 0), a == groups))
            for a in reversed(some)
        ]
        for some in (kept_axes, axes)
    )
    if not c_order:  # Groups lie among each other, as far apart as their elements do.
        kept.sort(key=lambda each: (reduced[0] if each.position else each).distance)
    kept = _collapsed(kept)
    if geometry.grouped:
        return Dimensions(kept, reduced[0], [], False, False, Shifts())

    # Walk a reversed axis forwards, unless the order of its elements matters.
    shifts = Shifts()
    for at, (size, *strides, place, _) in enumerate(reduced):
        if strides[0] < 0 and not place:
            shifts = Shifts(*(a + (size - 1) * b for a, b in zip(shifts, strides, strict=True)))
            reduced[at] = Dimension(size, *(-stride for stride in strides))

    reduced = _collapsed(sorted(reduced, key=lambda each: each.distance))
    # An axis much shorter than a tile would leave most of each tile empty.
    long_enough = [at for at, each in enumerate(reduced) if each.size >= TILE]
    axis = reduced.pop(long_enough[0] if long_enough else reduced.index(max(reduced)))

    def loads_packs(field: str, itemsize: int, misalignment: int) -> bool:
        starts = [
            misalignment + getattr(shifts, field),
            *(getattr(d, field) for d in kept + reduced),
        ]
        dense = getattr(axis, field) == itemsize == geometry.itemsize
        return dense and not any(start % PACK_BYTES for start in starts)

    packed = loads_packs("data", geometry.itemsize, geometry.misalignment)
    alike = weights and loads_packs("weight", weights.dtype.itemsize, weights.misalignment)
    return Dimensions(kept, axis, reduced, packed, packed and bool(alike), shifts)


def _collapsed(dimensions: list[Dimension]) -> list[Dimension]:
    """Without those of one element, and with neighbours joined where their steps allow it."""
    joined: list[Dimension] = []
    for outer in (dimension for dimension in dimensions if dimension.size > 1):
        if joined and outer[1:] == tuple(joined[-1].size * step for step in joined[-1][1:]):
            joined[-1] = joined[-1]._replace(size=joined[-1].size * outer.size)
        else:
            joined.append(outer)
    return joined or [Dimension(1)]

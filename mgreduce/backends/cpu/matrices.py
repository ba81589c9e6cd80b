"""A piece as matrices of floats, with a column for each output: the form that `pairs` adds."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mgreduce.backends.cpu import bands
from mgreduce.backends.piece import Groups, Piece
from mgreduce.operators.partial import Shape

LEAST_WIDTH = 64
# What is added at a time is limited, since a column that does not fit its pairs is read again.
SLAB_ROWS, SLAB_ELEMENTS = 2048, 1 << 21
MOST_COPIED_ROWS = 512
MOST_TRANSPOSED_ROWS = 48  # Longer ones are as quick in the loops over rows.
COPIED_ELEMENTS = 1 << 18


class Matrix(NamedTuple):
    values: np.ndarray  # (elements, outputs), with contiguous rows
    first: int  # the place of its first column among the piece's outputs, groups aside
    is_masked: bool = False  # whether NaN stands for the elements that were left out

    @property
    def pitch(self) -> int:
        return self.values.strides[0] // self.values.itemsize

    @property
    def flat(self) -> np.ndarray:
        """Numba vectorises only slices that it knows to be contiguous."""
        height, width = self.values.shape
        size = (height - 1) * self.pitch + width
        return as_strided(self.values, (size,), (self.values.itemsize,), writeable=False)


def suits(piece: Piece, dtype: np.dtype) -> bool:
    """Whether matrices would pay."""
    arrays = (each for each in (piece.data, piece.where, piece.hidden) if each is not None)
    if piece.weights is not None or not all(isinstance(each, np.ndarray) for each in arrays):
        return False
    if not piece.data.size or math.prod((piece := _ungrouped(piece)).output_shape) < LEAST_WIDTH:
        return False
    most = MOST_TRANSPOSED_ROWS if piece.reduces_fastest_axis else MOST_COPIED_ROWS
    return piece.elements <= most or in_place(piece, dtype) is not None


def matrices_of(piece: Piece, dtype: np.dtype, skipna: bool) -> list[Callable[[], Matrix]]:
    """What makes each matrix, with the piece's groups ignored. Nothing, if they do not suit it."""
    if not suits(piece, dtype):
        return []
    if (values := in_place(piece := _ungrouped(piece), dtype)) is not None:
        return [lambda: Matrix(values, 0)]
    stretches = list(_stretches(piece))
    if not (piece.is_plain or skipna) and any(_keeps_nan(part) for part, _ in stretches):
        return []
    return [functools.partial(_copied, *each, dtype) for each in stretches]


def in_place(piece: Piece, dtype: np.dtype) -> np.ndarray | None:
    data, width = piece.data, math.prod(piece.output_shape)
    if not piece.is_plain or data.dtype != dtype or not data.flags.aligned or width < LEAST_WIDTH:
        return None
    try:
        matrix = data.transpose(*piece.axes, *piece.kept_axes).reshape((-1, width), copy=False)
    except ValueError:
        return None
    return matrix if matrix.strides[1] == data.itemsize and matrix.strides[0] >= 0 else None


def slabs(shape: Shape, groups: Groups | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A matrix's rows, some at a time: a list of them, and each group's start and size in it."""
    height, step = shape[0], max(SLAB_ROWS, SLAB_ELEMENTS // shape[1])
    if groups is None:
        for start in range(0, height, step):
            size = min(step, height - start)
            yield start + reading_order(size), np.array([[0, size]])
        return
    starts, sizes = groups.bounds.astype(np.int64).T
    for skipped in range(0, groups.longest, step):
        some = np.clip(sizes - skipped, 0, step)
        firsts = np.cumsum(some) - some
        places = np.arange(some.sum()) + np.repeat(starts + skipped - firsts, some)
        yield groups.members[places].astype(np.int64), np.stack([firsts, some], axis=1)


def reading_order(height: int) -> np.ndarray:
    """Rows such that each band goes on where the last one stopped, which suits a CPU's prefetch."""
    rows, whole = np.arange(height), height - height % bands.HEIGHT
    rows[:whole] = rows[:whole].reshape(bands.HEIGHT, -1).T.flatten()
    return rows


def _ungrouped(piece: Piece) -> Piece:
    if piece.groups is None:
        return piece
    axis = piece.axes[0] - 1
    return piece.mapped(lambda array: array[(*(slice(None),) * axis, 0)])._replace(axes=(axis,))


def _keeps_nan(piece: Piece) -> bool:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        missing = np.isnan(piece.data)
    return bool(missing.any() and (missing & piece.keep()).any())


def _stretches(piece: Piece) -> Iterator[tuple[Piece, int]]:
    """Parts whose outputs follow each other in C order, each with the place of its first."""
    shape, kept, steps = piece.output_shape, piece.kept_axes, piece.row_steps()
    limit = COPIED_ELEMENTS // piece.elements
    cut = next(at for at, step in enumerate(steps) if step and step <= limit)
    length = limit // math.prod(shape[cut + 1 :])
    for outer in np.ndindex(shape[:cut]):
        for start in range(0, shape[cut], length):
            sides = [*(slice(at, at + 1) for at in outer), slice(start, start + length)]
            box = dict(zip(kept, sides, strict=False))
            part = piece.cut(tuple(box.get(axis, slice(None)) for axis in range(piece.data.ndim)))
            yield part, sum(side.start * step for side, step in zip(sides, steps, strict=False))


def _copied(piece: Piece, first: int, dtype: np.dtype) -> Matrix:
    order, keep = (*piece.axes, *piece.kept_axes), piece.keep()
    with np.errstate(invalid="ignore"):  # a signalling NaN
        values: Any = piece.data.transpose(order).astype(dtype, order="C")
    if keep is not None:
        np.putmask(values, ~keep.transpose(order), np.nan)
    return Matrix(values.reshape(piece.elements, -1), first, keep is not None)

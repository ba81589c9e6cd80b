"""A box of any dtype and layout as the one form that the loops take: a row for each output."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.compiled import compiled
from mgreduce.backends.arrays import to_host
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import NOT_A_TIME, kind_of


class Rows(NamedTuple):
    """Arrays are C-ordered and read-only, so that Numba compiles each loop once for each dtype."""

    parts: tuple[np.ndarray, ...]  # (outputs, elements): the values, or real and imaginary parts
    keep: np.ndarray  # (outputs, elements), or (outputs, 0) to keep all
    skip_nan: bool  # also leave out NaN; only ever set for real floats
    weights: tuple[np.ndarray, ...] = ()  # as `parts`


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype that the loops see, which holds every value of one part of this one."""
    kind = kind_of(dtype)
    if kind in "fc":
        return np.dtype("f8" if dtype.itemsize == (16 if kind == "c" else 8) else "f4")
    if kind == "u" and dtype.itemsize >= 4:
        return np.dtype("u8" if dtype.itemsize == 8 else "i8")
    return np.dtype("i8" if dtype.itemsize == 8 else "i4")


def is_ready(piece: Piece, indexed: bool) -> bool:
    """Whether the loops can read the piece where it lies."""
    data = piece.data
    if not piece.is_plain:
        return False
    flags = data.transpose(_order(piece, indexed)).flags
    return data.dtype == working_dtype(data.dtype) and flags.c_contiguous and flags.aligned


def as_rows(piece: Piece, skipna: bool, indexed: bool) -> Rows:
    """With `indexed`, each row is in C order; otherwise it follows memory."""
    order, shape = _order(piece, indexed), (math.prod(piece.output_shape), piece.elements)
    kind, parts = kind_of(piece.data.dtype), _parts(piece.data, order, shape)
    weights = () if piece.weights is None else _parts(piece.weights, order, shape)
    keep = to_host(piece.keep())
    if keep is not None:
        keep = _matrix(keep.transpose(order), shape, np.dtype(bool))
    if skipna and (kind in "cm" or weights):
        kinds = [kind] * len(parts) + [kind_of(piece.weights.dtype) for _ in weights]
        for part, own in zip((*parts, *weights), kinds, strict=True):
            present = part != NOT_A_TIME if own == "m" else ~np.isnan(part)
            if not present.all():
                keep = present if keep is None else keep & present
    keep = np.empty((shape[0], 0), bool) if keep is None else keep
    return Rows(parts, read_only(keep), skipna and kind == "f" and not weights, weights)


def row_reader(piece: Piece, skipna: bool, indexed: bool) -> Callable[[np.ndarray], Rows]:
    """`as_rows` for a plain piece, as a function of its data or of any array laid out alike."""
    if not is_ready(piece, indexed):
        form = piece._replace(data=None)  # a small view may keep a large array alive
        return lambda data: as_rows(form._replace(data=data), skipna, indexed)
    (values,), keep, skip_nan, _ = as_rows(piece, skipna, indexed)
    order, shape = _order(piece, indexed), values.shape
    return lambda data: Rows((read_only(data.transpose(order).reshape(shape)),), keep, skip_nan)


def _parts(array: Any, order: tuple[int, ...], shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    array = to_host(array)
    kind, dtype = kind_of(array.dtype), working_dtype(array.dtype)
    if kind == "m":
        array = array.view(array.dtype.byteorder + "i8")
    sources = (array.real, array.imag) if kind == "c" else (array,)
    return tuple(_matrix(source.transpose(order), shape, dtype) for source in sources)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def ready(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the form that loops are compiled for, copied only if it is not."""
    if array.dtype != dtype or not array.flags.aligned:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            array = array.astype(dtype, order="C")
    return read_only(np.ascontiguousarray(array))


@contextlib.contextmanager
def filled(results: np.ndarray, dtype: np.dtype) -> Iterator[np.ndarray]:
    """An array to write to, whose values end up in `results`."""
    if results.dtype == dtype and results.flags.c_contiguous:
        yield results
        return
    scratch = np.empty(results.shape, dtype)
    yield scratch
    with np.errstate(under="ignore"):
        results[...] = scratch


def _order(piece: Piece, indexed: bool) -> tuple[int, ...]:
    in_order = indexed or len(piece.axes) < 2
    return (*piece.kept_axes, *(piece.axes if in_order else piece.by_stride(piece.axes)))


def _matrix(array: np.ndarray, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Elements are widened last, so that fewer bytes are moved."""
    if not array.flags.aligned:
        array = array.copy(order="K")
    try:
        matrix = array.reshape(shape, copy=False)
    except ValueError:
        # Copying in memory order first brings the box into the cache, where any order is cheap.
        matrix = array.copy(order="K").reshape(shape)
    if not matrix.flags.c_contiguous and 0 < abs(matrix.strides[0]) < abs(matrix.strides[1]):
        words, transposed = f"u{array.itemsize}", np.empty(shape, array.dtype)
        _transpose(read_only(matrix.view(words)), transposed.view(words))
        matrix = transposed
    return ready(matrix, dtype)


@compiled
def _transpose(source: np.ndarray, target: Any) -> None:
    """Eight columns at a time, so that each cache line is fetched once. NumPy takes one."""
    rows, columns = source.shape
    whole = columns - columns % 8
    for first in range(0, whole, 8):
        for row in range(rows):
            for k in range(8):
                column = np.uint64(first + k)  # unsigned, to spare the test for negative indices
                target[row, column] = source[row, column]
    for last in range(whole, columns):
        for row in range(rows):
            target[row, last] = source[row, last]

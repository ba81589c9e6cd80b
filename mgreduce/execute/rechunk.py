"""The few cases in which an aggregation needs other chunks than the array has."""

import functools
import math
from typing import Any

import dask
from dask.utils import parse_bytes

from mgreduce.aggregations.contract import Aggregation
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.execute.tasks import as_declared
from mgreduce.operators.partial import Shape

# With fewer outputs than this, a state costs less than a task.
MANY_OUTPUTS = 1 << 13
JOINED_BYTES = 32 << 20
UNKNOWN_OUTPUTS = 1 << 10  # a guess for a chunk's axis of unknown size

# For gathering persisted chunks: times Dask's chunk size, and the most slices for one stage.
ROOM_ON_A_GPU, PIECES_FOR_A_CHUNK = 8, 32

# Dask's ordering of a chain of carries takes time and memory with the square of its length.
MOST_CARRIES = 512


def outputs_of(array: Any, axes: Shape) -> int:
    """The most that a chunk has."""
    greatest = (max(sizes) for sizes in _kept_chunks(array, axes).values())
    return math.prod(UNKNOWN_OUTPUTS if math.isnan(size) else size for size in greatest)


def thick_bytes(aggregation: Aggregation, outputs: int) -> int:
    """Below this a chunk is thin, as one time step of a large map is: smaller than its state."""
    if outputs < MANY_OUTPUTS:
        return 0
    one_row_each = aggregation.row_bytes * outputs
    return max(one_row_each, min(one_row_each * aggregation.rows_each, JOINED_BYTES))


def suited(aggregation: Aggregation, array: Any, axes: Shape, is_stored: bool) -> Any:
    """The array in chunks that suit the aggregation."""
    if aggregation.scans:
        return _for_scan(aggregation, array, axes, is_stored)
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    # A single output is never gathered. Nor is one of unknown size, for which these are False.
    room = parse_bytes(dask.config.get("array.chunk-size")) // array.dtype.itemsize
    room *= ROOM_ON_A_GPU if is_stored and on_gpu(array._meta) else 1
    elements = math.prod(array.shape[axis] for axis in axes)
    if aggregation.prefers_whole and 0 < elements <= room and not array.size <= elements:
        chunks = _cut(array, axes, room // elements) | {axis: (array.shape[axis],) for axis in axes}
        # A peer-to-peer rechunk carries only plain NumPy chunks, of known and nonzero sizes.
        regular = all(size > 0 for sizes in array.chunks for size in sizes)
        plain = regular and not (on_gpu(array._meta) or aggregation.request.masked)
        if is_stored and (not plain or array.size <= room):  # A batch can run one stage itself.
            return _rechunked(aggregation, array, chunks, threshold=PIECES_FOR_A_CHUNK)
        return _rechunked(aggregation, array, chunks, None if plain else "tasks")
    most = aggregation.most_outputs
    return array if most is None else _rechunked(aggregation, array, _cut(array, axes, most))


def restored(scanned: Any, array: Any) -> Any:
    """A scan's result in the array's chunks or, if it is flat, in chunks of about their size."""
    if scanned.ndim == array.ndim:
        return scanned.rechunk(array.chunks, method="tasks")
    largest = math.prod(map(max, array.chunks))
    if not max(scanned.chunks[0]) > largest:
        return scanned
    return scanned.rechunk((_split(scanned.chunks[0], largest),), method="tasks")


def _for_scan(aggregation: Aggregation, array: Any, axes: Shape, is_stored: bool) -> Any:
    """With thin chunks joined, and small ones if there are very many. Flat, in stretches."""
    largest = math.prod(map(max, array.chunks))
    along = math.prod(array.numblocks[axis] for axis in axes)
    many = 1 if is_stored else -(-along // MOST_CARRIES)
    room = max(largest, min(largest * many, JOINED_BYTES // array.dtype.itemsize))
    if len(axes) == array.ndim and not (room == largest and _is_in_stretches(array)):
        return _in_stretches(aggregation, array, room)
    if len(axes) == array.ndim or not all(size > 0 for sizes in array.chunks for size in sizes):
        return array
    outputs = outputs_of(array, axes)
    room = max(room * (many > 1), thick_bytes(aggregation, outputs) // array.dtype.itemsize)
    return _rechunked(
        aggregation, array, {axes[0]: _joined(array.chunks[axes[0]], room // outputs)}
    )


def _is_in_stretches(array: Any) -> bool:
    cut = [axis for axis, count in enumerate(array.numblocks) if count > 1]
    return not cut or all(set(sizes) <= {0, 1} for sizes in array.chunks[: cut[-1]])


def _in_stretches(aggregation: Aggregation, array: Any, room: float) -> Any:
    """So that each chunk is a stretch of the C order, with about this many elements."""
    if math.isnan(array.size) and _is_in_stretches(array):
        return array
    if math.isnan(math.prod(array.shape[1:])):
        raise ValueError(
            f"a flat scan cannot put chunks {array.chunks} in C order; "
            "call compute_chunk_sizes() first, or give an axis"
        )
    chunks: dict[int, Shape] = {axis: (array.shape[axis],) for axis in range(1, array.ndim)}
    for axis in reversed(range(array.ndim * (array.size > 0))):
        size, sizes = array.shape[axis], array.chunks[axis]
        sizes = sizes if max(sizes) >= room else (size,)
        chunks[axis] = _split(sizes, int(room)) if room < size else (size,)
        room = max(room // size, 1)
    return _rechunked(aggregation, array, chunks)


def _rechunked(
    aggregation: Aggregation, array: Any, chunks: dict[int, Any], method: Any = "tasks", **how: Any
) -> Any:
    if all(sizes == array.chunks[axis] for axis, sizes in chunks.items()):
        return array
    checked = functools.partial(_joinable, declared=aggregation.request.element)
    return array.map_blocks(checked, meta=array._meta).rechunk(chunks, method=method, **how)


def _joinable(chunk: Any, declared: Any) -> Any:
    """Joining would cast a chunk of the wrong dtype in silence, and works on the current GPU."""
    return runtime.here(as_declared(chunk, declared))


def _kept_chunks(array: Any, axes: Shape) -> dict[int, tuple[Any, ...]]:
    return {axis: sizes for axis, sizes in enumerate(array.chunks) if axis not in axes}


def _cut(array: Any, axes: Shape, most: int) -> dict[int, Shape]:
    """New chunks for those kept axes that must be cut, for no chunk to have over `most` outputs."""
    chunks = {}
    for axis, sizes in reversed(_kept_chunks(array, axes).items()):
        if math.isnan(sum(sizes)) or not any(sizes):
            continue
        step = max(min(most, max(sizes)), 1)
        if step < max(sizes):
            chunks[axis] = _split(sizes, step)
        most //= step
    return chunks


def _split(sizes: Shape, most: int) -> Shape:
    return tuple(min(most, size - start) for size in sizes for start in range(0, size, most))


def _joined(sizes: Shape, most: int) -> Shape:
    runs = [sizes[0]]
    for size in sizes[1:]:
        if runs[-1] + size <= most:
            runs[-1] += size
        else:
            runs.append(size)
    return tuple(runs)

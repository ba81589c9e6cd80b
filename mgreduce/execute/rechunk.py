"""The few cases in which an aggregation needs other chunks than the array has."""

import functools
import math
from typing import Any

import dask
import numpy as np
from dask.utils import parse_bytes

from mgreduce.aggregations.contract import Aggregation, Result
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.execute.disk_rechunk import through_a_file
from mgreduce.execute.own_reads import OwnReads, comes_from_files
from mgreduce.execute.pieces import as_declared
from mgreduce.operators.partial import Shape

# With fewer outputs than this, a state costs less than a task.
MANY_OUTPUTS = 1 << 13
JOINED_BYTES = 32 << 20
UNKNOWN_OUTPUTS = 1 << 10  # a guess for a chunk's axis of unknown size

# For gathering persisted chunks: times Dask's chunk size, and the most slices for one stage.
ROOM_ON_A_GPU, PIECES_FOR_A_CHUNK = 8, 32
# Of a file, up to this many times Dask's chunk size is cut the other way in memory.
HELD_CHUNKS = 4

# Dask's ordering of a chain of carries takes time and memory with the square of its length.
MOST_CARRIES = 512


def outputs_of(array: Any, axes: Shape) -> int:
    """The most that a chunk has."""
    greatest = (max(sizes) for sizes in _kept_chunks(array, axes).values())
    return math.prod(UNKNOWN_OUTPUTS if math.isnan(size) else size for size in greatest)


def thick_bytes(aggregation: Aggregation, outputs: int) -> int:
    """Below this a chunk is thin, as one time step of a large map is: smaller than its state."""
    if (outputs**2 if aggregation.couples_outputs else outputs) < MANY_OUTPUTS:
        return 0
    one_row_each = aggregation.row_bytes * outputs
    return max(one_row_each, min(one_row_each * aggregation.rows_each, JOINED_BYTES))


def suited(
    aggregation: Aggregation, array: Any, axes: Shape, is_stored: bool, on_cluster: bool
) -> Any:
    """The array in chunks that suit the aggregation."""
    if aggregation.scans:
        return _for_scan(aggregation, array, axes, is_stored)
    if aggregation.couples_outputs:
        return _with_all_outputs(aggregation, array)
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    # A single output is gathered only if it is small. For an unknown size, these tests are False.
    room = parse_bytes(dask.config.get("array.chunk-size")) // array.dtype.itemsize
    room *= ROOM_ON_A_GPU if is_stored and on_gpu(array._meta) else 1
    elements = math.prod(array.shape[axis] for axis in axes)
    is_small = elements <= aggregation.most_gathered
    room = max(room, elements) if is_small else room
    may_gather = is_small or not array.size <= elements
    if aggregation.prefers_whole and 0 < elements <= room and may_gather:
        chunks = cut(array, axes, room // elements) | {axis: (array.shape[axis],) for axis in axes}
        if array.size > HELD_CHUNKS * room and not on_gpu(array._meta) and comes_from_files(array):
            is_held = elements * outputs_of(array, axes) <= HELD_CHUNKS * room
            return _from_files(aggregation, array, chunks, is_held, on_cluster)
        # A peer-to-peer rechunk carries only plain NumPy chunks, of known and nonzero sizes.
        regular = all(size > 0 for sizes in array.chunks for size in sizes)
        plain = regular and not (on_gpu(array._meta) or aggregation.request.masked)
        if is_stored and (not plain or array.size <= room):  # A batch can run one stage itself.
            return _rechunked(aggregation, array, chunks, threshold=PIECES_FOR_A_CHUNK)
        return _rechunked(aggregation, array, chunks, None if plain else "tasks")
    most = aggregation.most_outputs
    return array if most is None else _rechunked(aggregation, array, cut(array, axes, most))


def restored(scanned: Any, array: Any) -> Any:
    """A scan's result in the array's chunks or, if it is flat, in chunks of about their size."""
    if scanned.ndim == array.ndim:
        return scanned.rechunk(array.chunks, method="tasks")
    largest = math.prod(map(max, array.chunks))
    if not max(scanned.chunks[0]) > largest:
        return scanned
    return scanned.rechunk((_split(scanned.chunks[0], largest),), method="tasks")


def rejoined(aggregation: Aggregation, results: list[Any], array: Any, axes: Shape) -> list[Any]:
    """Cut as the array is. Finer chunks would shred `x` in `x - median`."""
    pairs = zip(results, aggregation.results, strict=True)
    return [_rejoined(result, form, array, axes) for result, form in pairs]


def _rejoined(result: Any, form: Result, array: Any, axes: Shape) -> Any:
    chunks = {}
    for axis, sizes in _kept_chunks(array, axes).items():
        gone = sum(each < axis for each in axes) * (result.ndim < len(form.leading) + array.ndim)
        place = len(form.leading) + axis - gone + (len(form.in_place) if gone else 0)
        if len(sizes) < result.numblocks[place]:
            chunks[place] = sizes
    return result.rechunk(chunks, method="tasks") if chunks and result.size else result


def _from_files(
    aggregation: Aggregation, array: Any, chunks: dict[int, Shape], is_held: bool, on_cluster: bool
) -> Any:
    """Rechunked in bounded memory. If it `is_held`, the chunks that share outputs fit together."""
    element, masked = aggregation.request.element, aggregation.request.masked
    whole = tuple(tuple(filter(None, chunks.get(a, own))) for a, own in enumerate(array.chunks))
    if not (is_held or on_cluster):
        return through_a_file(array, whole, element, masked)
    reads = OwnReads(array, element)
    name = f"mgreduce-made-{reads.graph.token}"
    made = reads.graph.array(name, reads.tasks(), array.chunks, array._meta)
    if is_held or not all(map(all, array.chunks)):
        return made.rechunk(whole, method="tasks")
    if not masked:
        return made.rechunk(whole)
    pairs = np.empty((0,) * array.ndim, [("value", element), ("hidden", bool)])
    paired = made.map_blocks(functools.partial(_paired, pairs.dtype), meta=pairs)
    return paired.rechunk(whole).map_blocks(_unpaired, meta=array._meta)


def _paired(dtype: np.dtype, chunk: np.ndarray) -> np.ndarray:
    """A plain array, which a peer-to-peer rechunk can carry, of each value beside its mask."""
    pairs = np.empty(chunk.shape, dtype)
    pairs["value"], pairs["hidden"] = np.ma.getdata(chunk), np.ma.getmaskarray(chunk)
    return pairs


def _unpaired(pairs: np.ndarray) -> np.ndarray:
    return np.ma.masked_array(pairs["value"].copy(), pairs["hidden"].copy())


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


def _with_all_outputs(aggregation: Aggregation, array: Any) -> Any:
    """Of outputs by elements. Chunks that would grow past Dask's size are made shorter."""
    outputs, sizes = array.shape[0], array.chunks[1]
    chunks: dict[int, Shape] = {0: (outputs,)}
    room = parse_bytes(dask.config.get("array.chunk-size")) // array.dtype.itemsize
    longest = max(room, math.prod(map(max, array.chunks)), outputs) // outputs
    if not math.isnan(sum(sizes)) and max(sizes) > longest:
        chunks[1] = _split(sizes, longest)
    return _rechunked(aggregation, array, chunks, threshold=PIECES_FOR_A_CHUNK * outputs)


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


def cut(array: Any, axes: Shape, most: int) -> dict[int, Shape]:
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

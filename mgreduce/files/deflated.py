"""Inflating an HDF5 array's chunks outside h5py, whose one lock would leave all but a core idle."""

import itertools
import math
import zlib

import h5py
import numpy as np

from mgreduce.files.stored import Box

_PIPELINES = (
    [h5py.h5z.FILTER_DEFLATE],
    [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE],
)
_SMALLEST_CHUNK = 1 << 15  # Bytes. Below this, a Python loop costs more than the lock.


def filters_of(array: h5py.Dataset) -> list[int]:
    pipeline = array.id.get_create_plist()
    return [pipeline.get_filter(index)[0] for index in range(pipeline.get_nfilters())]


def applies(array: h5py.Dataset) -> bool:
    """Whether it is compressed in netCDF's usual way."""
    # Of an array that was never written, HDF5 reports arbitrary sizes for the chunks.
    if filters_of(array) not in _PIPELINES or not array.id.get_storage_size():
        return False
    return math.prod(array.chunks) * array.dtype.itemsize >= _SMALLEST_CHUNK


def read(array: h5py.Dataset, box: Box) -> np.ndarray:
    block, dtype, shuffled = array.chunks, array.dtype, array.shuffle
    values = np.empty([side.stop - side.start for side in box], dtype)
    sides = [_overlaps(side, step) for side, step in zip(box, block, strict=True)]
    for overlap in itertools.product(*sides):
        corner, in_array, in_chunk, in_box = zip(*overlap, strict=True)
        if (data := _inflated(array, corner, math.prod(block) * dtype.itemsize)) is None:
            values[in_box] = array[in_array]
        else:
            chunk = _unshuffled(data, dtype.itemsize) if shuffled else data
            values[in_box] = chunk.view(dtype).reshape(block)[in_chunk]
    return values


def _overlaps(side: slice, step: int) -> list[tuple[int, slice, slice, slice]]:
    """Each chunk's start, and what it shares with `side`: in the array, the chunk and the box."""
    overlaps = []
    for corner in range(side.start - side.start % step, side.stop, step):
        low, high = max(corner, side.start), min(corner + step, side.stop)
        array, chunk, box = (slice(low - at, high - at) for at in (0, corner, side.start))
        overlaps.append((corner, array, chunk, box))
    return overlaps


def _inflated(array: h5py.Dataset, corner: tuple[int, ...], nbytes: int) -> np.ndarray | None:
    """None for a chunk that is unwritten, unfiltered or damaged: h5py knows what to do then."""
    try:
        skipped_filters, stored = array.id.read_direct_chunk(corner)
        inflater = zlib.decompressobj()
        data = inflater.decompress(stored, nbytes + 1)
    except (OSError, RuntimeError, ValueError, zlib.error):
        return None
    is_whole = not skipped_filters and inflater.eof and len(data) == nbytes
    return np.frombuffer(data, np.uint8) if is_whole else None


def _unshuffled(data: np.ndarray, itemsize: int) -> np.ndarray:
    """Shuffling puts all the first bytes first, then all the second bytes, and so on."""
    return np.stack(list(data.reshape(itemsize, -1)), axis=1).ravel()

"""Cutting a large array the other way, through a temporary file.

Where every new chunk needs a piece of every old one, Dask's threads would hold the whole array.
The file has no name, so nothing is left however the process ends.
"""

import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks
from dask.utils import format_bytes

from mgreduce.files.stored import Box


def through_files(array: da.Array, chunks: Any, folder: Path, compute: Callable) -> da.Array:
    """The array with these chunks. It is read now, and `compute` must run in this process."""
    scratch = _Scratch(folder)
    slabs = [_Slab(scratch, box, array._meta) for box in slices_from_chunks(chunks)]

    def scatter(chunk: np.ndarray, box: Box) -> None:
        try:
            for slab in slabs:
                slab.add(chunk, box)
        except OSError as error:
            advice = f"set TMPDIR to a folder with room for {format_bytes(int(array.nbytes))}"
            raise OSError(error.errno, f"{error.strerror}; {advice}", str(folder)) from error

    blocks = zip(array.to_delayed().flat, slices_from_chunks(array.chunks), strict=True)
    compute([dask.delayed(scatter)(block, box) for block, box in blocks])
    places = itertools.product(*(range(len(sizes)) for sizes in chunks))
    by_place = dict(zip(places, slabs, strict=True))
    return da.map_blocks(
        lambda block_id: by_place[block_id].read(),
        chunks=chunks,
        meta=array._meta,
        name=f"regrouped-{folder.name}",
    )


class _Scratch:
    """A nameless file of arrays, which lasts as long as this object. Safe among threads."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def append(self, array: np.ndarray) -> int:
        """Returns the array's offset."""
        rest = memoryview(array.tobytes())
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            while rest:
                rest = rest[self._file.write(rest) :]
        return offset

    def read_into(self, array: np.ndarray, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            values = np.fromfile(self._file, array.dtype, array.size)
        array[...] = values.reshape(array.shape)


class _Slab:
    """One new chunk: where each of its pieces belongs, and where its values and mask are kept."""

    def __init__(self, scratch: _Scratch, box: Box, like: np.ndarray) -> None:
        self._scratch, self._box, self._like = scratch, box, like
        self._pieces: list[tuple[Box, list[int]]] = []

    def add(self, chunk: np.ndarray, box: Box) -> None:
        shared = [
            (max(ours.start, theirs.start), min(ours.stop, theirs.stop))
            for ours, theirs in zip(self._box, box, strict=True)
        ]
        if any(start >= stop for start, stop in shared):
            return
        piece = chunk[_within(box, shared)]
        layers = [np.asarray(piece, self._like.dtype)]
        if np.ma.isMaskedArray(self._like):
            layers.append(np.ma.getmaskarray(piece))
        self._pieces.append((_within(self._box, shared), list(map(self._scratch.append, layers))))

    def read(self) -> np.ndarray:
        layers = [np.empty([side.stop - side.start for side in self._box], self._like.dtype)]
        if np.ma.isMaskedArray(self._like):
            layers.append(np.empty(layers[0].shape, bool))
        for place, offsets in self._pieces:
            for layer, offset in zip(layers, offsets, strict=True):
                self._scratch.read_into(layer[place], offset)
        return np.ma.masked_array(layers[0], layers[1]) if len(layers) > 1 else layers[0]


def _within(box: Box, spans: list[tuple[int, int]]) -> Box:
    pairs = zip(box, spans, strict=True)
    return tuple(slice(start - side.start, stop - side.start) for side, (start, stop) in pairs)

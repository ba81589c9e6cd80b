"""Cutting a large array the other way, through temporary files.

Where every new chunk needs a piece of every old one, Dask's threads would hold the whole array.
"""

import itertools
import threading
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
    slabs = [
        _Slab(folder / str(number), box, array._meta)
        for number, box in enumerate(slices_from_chunks(chunks))
    ]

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


class _Slab:
    """One new chunk: a file of its pieces, in the order in which they came."""

    def __init__(self, path: Path, box: Box, like: np.ndarray) -> None:
        self._path, self._box, self._like = path, box, like
        self._places: list[Box] = []
        self._lock = threading.Lock()

    def add(self, chunk: np.ndarray, box: Box) -> None:
        shared = [
            (max(ours.start, theirs.start), min(ours.stop, theirs.stop))
            for ours, theirs in zip(self._box, box, strict=True)
        ]
        if any(start >= stop for start, stop in shared):
            return
        piece = chunk[_within(box, shared)]
        with self._lock, self._path.open("ab") as file:
            file.write(np.asarray(piece, self._like.dtype).tobytes())
            if np.ma.isMaskedArray(self._like):
                file.write(np.ma.getmaskarray(piece).tobytes())
            self._places.append(_within(self._box, shared))

    def read(self) -> np.ndarray:
        layers = [np.empty([side.stop - side.start for side in self._box], self._like.dtype)]
        if np.ma.isMaskedArray(self._like):
            layers.append(np.empty(layers[0].shape, bool))
        with self._path.open("rb") as file:
            for place, layer in itertools.product(self._places, layers):
                piece = layer[place]
                piece[...] = np.fromfile(file, layer.dtype, piece.size).reshape(piece.shape)
        return np.ma.masked_array(layers[0], layers[1]) if len(layers) > 1 else layers[0]


def _within(box: Box, spans: list[tuple[int, int]]) -> Box:
    pairs = zip(box, spans, strict=True)
    return tuple(slice(start - side.start, stop - side.start) for side, (start, stop) in pairs)

"""What a task of the batched plan runs: several chunks to one partial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mgreduce.backends import dispatch
from mgreduce.backends.piece import Piece
from mgreduce.graph.tasks import Tasks
from mgreduce.reductions.partial import Partial, Shape

# Copying a chunk of this size costs less than giving it to a back end by itself.
SMALL_BYTES = 256 << 10
JOINED_BYTES = 4 << 20


def reduce_batch(tasks: Tasks, extent: Shape, boxes: np.ndarray, *chunks: Any) -> Partial:
    """`boxes` has each chunk's origin and shape within `extent`, on the reduced axes."""
    tasks.check_version()
    indexed = tasks.request.indexed
    pieces: list[Piece] = []
    small: dict[Any, list[np.ndarray]] = defaultdict(list)
    for chunk, (origin, shape) in zip(chunks, boxes.tolist(), strict=True):
        if not indexed and type(chunk) is np.ndarray and chunk.nbytes <= SMALL_BYTES:
            first = tasks.axes[0]
            small[chunk.dtype, chunk.shape[:first], chunk.shape[first + 1 :]].append(chunk)
            continue
        piece = tasks.piece(chunk)
        if indexed and piece.extent != tuple(shape):
            raise RuntimeError(
                f"a chunk has sizes {piece.extent} where the array declares {tuple(shape)}"
            )
        pieces.append(piece._replace(origin=tuple(origin), extent=extent))

    total = dispatch.partial(pieces, tasks.request, tasks.settings) if pieces else None
    for alike in small.values():
        for joined in _joined(alike, tasks.axes[0]):
            piece = tasks.piece(joined)._replace(extent=extent)
            part = dispatch.partial([piece], tasks.request, tasks.settings)
            total = part if total is None else total.merge(part)
    assert total is not None
    return total


def _joined(chunks: Sequence[np.ndarray], axis: int) -> Iterator[np.ndarray]:
    """One copy at a time, so that scratch memory does not grow with the batch."""
    step = JOINED_BYTES // max(1, *(chunk.nbytes for chunk in chunks))
    for start in range(0, len(chunks), step):
        yield np.concatenate(chunks[start : start + step], axis)

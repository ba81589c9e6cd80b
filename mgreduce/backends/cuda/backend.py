"""Pieces to a partial, or to finished values, on a GPU.

One output gets a full accumulator. Many get a window each, and the few that outgrow theirs are
done again with full accumulators.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import narrow, runtime
from mgreduce.backends.cuda.layout import PACK_BYTES
from mgreduce.backends.cuda.outputs import NO_OUTPUTS, pack_outputs
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.views import View, resident_view, views
from mgreduce.backends.cuda.wide import MOST_OUTPUTS, Totals
from mgreduce.backends.piece import Piece
from mgreduce.reductions.finalize import may_complain
from mgreduce.reductions.partial import Partial, Shape, assemble, merge_all
from mgreduce.reductions.request import Request

STREAMED_OUTPUTS = 1 << 14
MOST_LOST = 1 << 17
# Before a total's limbs must carry. They take 2**31 additions; 512 elements make fewer than 16.
MOST_ELEMENTS = 1 << 36


def output_limit(pieces: Sequence[Piece]) -> int:
    """How many outputs to take at a time. Raises RuntimeError where there is no GPU."""
    runtime.current()
    return sys.maxsize if all(on_gpu(piece.data) for piece in pieces) else STREAMED_OUTPUTS


def partial(pieces: Sequence[Piece], request: Request, strategy: str) -> Partial:
    """The host waits for the GPU only after the last piece."""
    if sum(piece.elements for piece in pieces) > MOST_ELEMENTS:
        cut = [piece.cut(box) for piece in pieces for box in piece.boxes(piece.axes, MOST_ELEMENTS)]
        return merge_all([partial([piece], request, strategy) for piece in cut])
    gpu = runtime.current()
    by_device: dict[int, list[Piece]] = {}
    for piece in pieces:
        by_device.setdefault(gpu.device(piece.data), []).append(piece)
    parts = []
    for together in by_device.values():
        with gpu.device_of(together[0].data):
            parts.append(_partial_on_device(gpu, together, request, strategy))
    return merge_all(parts)


def _partial_on_device(
    gpu: Runtime, pieces: Sequence[Piece], request: Request, strategy: str
) -> Partial:
    shape = pieces[0].output_shape
    count = math.prod(shape)

    def widely(totals: Totals, shape: Shape) -> Partial:
        for view in views(gpu, pieces, request):
            totals.add(view)
        return _decoded(pieces, request, shape, *totals.read())

    if count == 1:
        return widely(Totals(gpu, request, strategy), shape)

    width = request.words
    states = gpu.allocate(8 * width * count, zeroed=8 * width * count)
    for view in views(gpu, pieces, request):
        narrow.launch(
            gpu, view, request, range(count), narrow.into_states(states.address), NO_OUTPUTS
        )
    words = gpu.read(states.address, width * count).reshape(count, width)
    last = request.operators[-1]
    lost = np.flatnonzero(last.lost(words[:, width - last.words :]))
    parts = [(np.arange(count), _decoded(pieces, request, shape, words, None))]
    for start in range(0, len(lost), MOST_OUTPUTS):
        some = lost[start : start + MOST_OUTPUTS]
        chosen = gpu.upload(some)
        totals = Totals(gpu, request, strategy, gpu.address(chosen), len(some))
        parts.append((some, widely(totals, some.shape)))
    return assemble(parts, shape) if len(lost) else parts[0][1]


def _decoded(
    pieces: Sequence[Piece],
    request: Request,
    shape: Shape,
    words: np.ndarray,
    limbs: np.ndarray | None,
) -> Partial:
    states, start = [], 0
    for operator in request.operators:
        states.append(operator.decode(words[:, start : start + operator.words], limbs))
        start += operator.words
    seen = sum(piece.elements for piece in pieces)
    return Partial(request.operators, tuple(states), shape, pieces[0].extent, seen)


def _encoded(part: Partial) -> np.ndarray:
    pairs = zip(part.operators, part.states, strict=True)
    return np.hstack([operator.encode(state) for operator, state in pairs])


class Prepared:
    """Reduces a piece that is on the GPU and not empty, or any array with the same `signature`."""

    def __init__(
        self, piece: Piece, request: Request, strategy: str, initials: Sequence[Partial | None]
    ) -> None:
        self._gpu = gpu = runtime.current()
        self._request, self._strategy, self._shape = request, strategy, piece.output_shape
        self._view, self._count = resident_view(gpu, piece, request), math.prod(self._shape)
        self._initials = [None if each is None else _encoded(each) for each in initials]
        self._wait = may_complain(
            request, piece.elements, request.skipna or piece.where is not None
        )

    def __call__(self, data: Any) -> tuple[list[Any], int]:
        """Values and status flags. With one output it waits only if there could be a complaint."""
        gpu, request, view = self._gpu, self._request, self._view
        with gpu.device_of(data):
            view = View(view.geometry, gpu.address(data), *view[2:])
            if self._count == 1:
                totals = Totals(gpu, request, self._strategy)
                totals.add(view)  # first, so that the GPU is busy while the host does the rest

            values = [gpu.empty(self._shape, output.dtype) for output in request.outputs]
            initials = [None if each is None else gpu.upload(each) for each in self._initials]
            seeds = [0 if each is None else gpu.address(each) for each in initials]
            outputs = pack_outputs(request, [gpu.address(each) for each in values], seeds)
            if self._count > 1:
                everything = range(self._count)
                return values, _reduce_many(gpu, view, request, self._strategy, everything, outputs)
            totals.finish(outputs)
            return values, totals.status() if self._wait else 0


def signature(data: Any) -> tuple[Any, ...]:
    """All that a `Prepared` assumes of an array on the GPU."""
    gpu = runtime.current()
    return gpu, data.dtype, data.shape, data.strides, gpu.address(data) % PACK_BYTES


def _reduce_many(
    gpu: Runtime, view: View, request: Request, strategy: str, some: range, outputs: np.ndarray
) -> int:
    capacity = min(len(some), MOST_LOST)
    report = gpu.allocate(8 * (2 + capacity), zeroed=16)
    lost = report.address + 16
    narrow.launch(
        gpu, view, request, some, narrow.into_outputs(report.address, lost, capacity), outputs
    )
    status, lost_count = gpu.read(report.address, 2).tolist()

    if lost_count > capacity:  # too many to list, so go through them in parts that cannot be
        for start in range(0, len(some), capacity):
            part = some[start : start + capacity]
            status |= _reduce_many(gpu, view, request, strategy, part, outputs)
        return status
    for start in range(0, lost_count, MOST_OUTPUTS):
        count = min(MOST_OUTPUTS, lost_count - start)
        totals = Totals(gpu, request, strategy, lost + 8 * start, count)
        totals.add(view)
        totals.finish(outputs, report.address)
    return int(gpu.read(report.address, 1)[0]) if lost_count else status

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
from mgreduce.backends.cuda.outputs import pack_outputs
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.views import View, resident_view, views
from mgreduce.backends.cuda.wide import MOST_OUTPUTS, Totals, count_first_step
from mgreduce.backends.piece import Piece
from mgreduce.reductions.finalize import may_complain
from mgreduce.reductions.partial import Partial, Shape, assemble, merge_all
from mgreduce.reductions.request import Request

STREAMED_OUTPUTS = 1 << 14
# From this size a kernel outlasts the host's work on a call, so not waiting is worth a launch more.
LONG_BYTES = 1 << 29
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
        narrow.add_to_states(gpu, view, request, count, states.address)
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
        self._long = piece.elements * self._count * request.element.itemsize >= LONG_BYTES
        certain = not request.skipna and piece.where is None and piece.groups is None
        self._wait = may_complain(request, piece.elements if certain else 0)
        # Whether it is enough to see that some of the elements are kept.
        self._glance = self._wait and self._long and not may_complain(request, piece.elements)

    def __call__(self, data: Any) -> tuple[list[Any], int]:
        """Values and status flags. It waits for the GPU only where it must, or that is quicker."""
        gpu, view = self._gpu, self._view
        with gpu.device_of(data):
            view = View(view.geometry, gpu.address(data), *view[2:])
            return self._one(view) if self._count == 1 else self._many(view)

    def _one(self, view: View) -> tuple[list[Any], int]:
        gpu, request, wait = self._gpu, self._request, self._wait
        kept = count_first_step(gpu, view, request) if self._glance else None
        try:
            totals = Totals(gpu, request, self._strategy)
            totals.add(view)  # first, so that the GPU is busy while the host does the rest
            values, outputs, _initials = self._outputs()
            totals.finish(view, outputs)
        finally:
            if kept:
                wait = may_complain(request, kept.first_word())
        return values, totals.status() if wait else 0

    def _many(self, view: View) -> tuple[list[Any], int]:
        request, (values, outputs, _initials) = self._request, self._outputs()
        # Having waited, it need not compile and launch redo.cu in vain.
        wait = self._wait or (request.accumulators > 0 and not self._long)
        return values, narrow.finish(self._gpu, view, request, self._count, outputs, wait=wait)

    def _outputs(self) -> tuple[list[Any], np.ndarray, list[Any]]:
        """New arrays, their `struct Outputs`, and the initial states, to hold until the launch."""
        gpu, request = self._gpu, self._request
        values = [gpu.empty(self._shape, output.dtype) for output in request.outputs]
        initials = [None if each is None else gpu.upload(each) for each in self._initials]
        seeds = [0 if each is None else gpu.address(each) for each in initials]
        outputs = pack_outputs(request, [gpu.address(each) for each in values], seeds)
        return values, outputs, initials


def signature(data: Any) -> tuple[Any, ...]:
    """All that a `Prepared` assumes of an array on the GPU."""
    gpu = runtime.current()
    return gpu, data.dtype, data.shape, data.strides, gpu.address(data) % PACK_BYTES

"""The k greatest or least elements of each output, or their indices."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.aggregations.positions import without_gaps
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.best import ABSENT, Best
from mgreduce.backends.cpu import topk as cpu
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import topk as cuda
from mgreduce.backends.cuda.streaming import SLAB_BYTES
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.dtypes import result_dtype
from mgreduce.operators.keys import Order, order_of, values_of
from mgreduce.operators.partial import Shape

BOX_BYTES = 4 << 20  # of keys that the CPU takes at a time
COLUMNS_TOGETHER = 32  # at least, or a box would waste most of each cache line
ELEMENTS_FOR_A_KEPT = 16  # at least, in a box: or merging would cost more than selecting


@dataclass(eq=False)
class Leaders:
    """A state's store. It is pickled from the host. Its arrays are replaced, and never changed."""

    best: Best
    element: np.dtype
    k: int
    hidden: Any = 0  # how many of each output's elements are masked, if no indices tell of them

    @property
    def device(self) -> Device:
        return runtime.gpu_of(self.best.keys)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.best if each is not None)

    def add(self, best: Best) -> None:
        if not best.keys.shape[1]:
            return
        best, backend = best.beside(self.best), cpu if self.device is None else cuda
        is_first = not self.best.keys.size
        self.best = best if is_first else backend.merge(self.best, best, self.element, self.k)

    def merge(self, other: "Leaders") -> None:
        self.add(other.best)
        self.hidden = self.hidden + other.hidden

    def settle(self) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"best": self.best.on_host()}


@dataclass(frozen=True, eq=False)
class TopK(Aggregation):
    """Along one axis. The best k of two parts hold the best k of both, so one pass is enough."""

    k: int  # negative for the least
    length: float  # of the axis; NaN if that is unknown
    positions: bool  # whether it gives the indices, for which -0.0 and 0.0 are equal
    axis: int

    masks_late = True

    @property
    def results(self) -> list[Result]:
        name = "argtopk" if self.positions else "topk"
        dtype = result_dtype("argmax" if self.positions else "max", self.request.element)
        width: Any = self.length if math.isnan(self.length) else self._kept
        return [Result(name, dtype, self.request.masked, in_place=(width,))]

    @property
    def indexed(self) -> bool:
        """With masks, the indices tell which entries are elements."""
        return self.positions or self.request.masked

    @property
    def row_bytes(self) -> int:
        return self._order.dtype.itemsize + 8 * self.indexed

    @property
    def rows_each(self) -> int:
        return self._kept

    def start(self, shape: Shape, device: Device) -> State:
        """The notes are where each piece starts along the axis, and its length."""
        empty, none = np.empty if device is None else runtime.current().empty, (math.prod(shape), 0)
        indices = empty(none, np.dtype(np.int64)) if self.indexed else None
        best = Best(empty(none, self._order.dtype), indices)
        return State(shape, Leaders(best, self.request.element, self._kept), [])

    def add(self, state: State, piece: Piece) -> None:
        state.notes.append((piece.origin[0], piece.elements))
        if not piece.data.size or not self._kept:
            return
        if piece.hidden is not None and not self.indexed:
            state.store.hidden = state.store.hidden + to_host(piece.hidden).sum(piece.axes)
        if state.store.device is None:
            found: Iterable[Best] = self._on_cpu(piece)
        else:
            how = self._order, self._kept, self.indexed, self.settings.threads
            found = cuda.select(piece, self.request.element, *how)
        for best in found:
            state.store.add(best)

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store)
        state.notes += other.notes

    def finish(self, state: State, resident: bool) -> Values:
        (keys, indices), (result,) = state.store.best, self.results
        shape = *state.shape, min(self._kept, state.seen)
        if self.positions:
            found = without_gaps(indices, state.notes)
        else:
            found = (cuda.values_of if on_gpu(keys) else values_of)(
                keys, self._order, self.request.element
            )
        found = runtime.current().upload(found) if resident else to_host(found)
        found = found.view(result.dtype).reshape(shape)
        if result.masked and indices is None and not resident:
            present = np.broadcast_to(state.seen - state.store.hidden, state.shape)
            found = np.ma.MaskedArray(found, np.arange(shape[-1]) >= present[..., None])
        elif result.masked and not resident:
            found = np.ma.MaskedArray(found, to_host(indices).reshape(shape) == ABSENT)
        last = len(state.shape)
        return [found.transpose(*range(self.axis), last, *range(self.axis, last))]

    @stage("reduce")
    def whole(self, piece: Piece) -> Values:
        """Host data is taken some outputs at a time, so that their states stay small."""
        device, outputs = self.settings.device_for(piece.data), math.prod(piece.output_shape)
        limit = self._outputs_together(piece, BOX_BYTES if device is None else SLAB_BYTES)
        if on_gpu(piece.data) or outputs <= limit:
            return super().whole(piece)
        (result,), shape = self.results, list(piece.shape)
        shape[self.axis] = min(self._kept, piece.elements)
        values = np.empty(shape, result.dtype)
        mask = np.empty(shape, bool) if result.masked else None
        boxes, threads = list(piece.boxes(piece.kept_axes, limit)), self.settings.threads
        # Threads take a box each if there are enough, and otherwise share each box.
        outer = repaid(threads, piece.data.size) if len(boxes) >= threads and device is None else 1
        inner = replace(self, settings=self.settings._replace(threads=1)) if outer > 1 else self

        def write(box: Box) -> None:
            (found,) = inner.over(lambda: [piece.cut(box)], False)
            values[box] = found
            if mask is not None:
                mask[box] = found.mask

        in_threads(write, boxes, outer)
        return [values if mask is None else np.ma.MaskedArray(values, mask)]

    @property
    def _kept(self) -> int:
        return int(self.length) if self.length < abs(self.k) else abs(self.k)

    @property
    def _order(self) -> Order:
        return order_of(self.request.element, self.k > 0, self.positions, self.request.skipna)

    def _outputs_together(self, piece: Piece, size: int) -> int:
        fitting = size // self._order.dtype.itemsize // max(piece.elements, 1)
        return max(fitting, 1 if piece.reduces_fastest_axis else COLUMNS_TOGETHER)

    def _on_cpu(self, piece: Piece) -> list[Best]:
        """The best of a stretch of the axis for each thread."""
        order, k, outputs = self._order, self._kept, math.prod(piece.output_shape)
        if outputs > (limit := self._outputs_together(piece, BOX_BYTES)):
            return [self._by_outputs(piece, limit)]
        step = max(BOX_BYTES // order.dtype.itemsize // outputs, ELEMENTS_FOR_A_KEPT * k)
        boxes = list(piece.boxes(piece.axes, step))

        def best_of(stretch: tuple[int, int]) -> Best:
            first, *rest = map(piece.cut, boxes[slice(*stretch)])
            found = Leaders(cpu.select(first, order, k, self.indexed), self.request.element, k)
            for box in rest:
                found.add(cpu.select(box, order, k, self.indexed))
            return found.best

        threads = min(repaid(self.settings.threads, piece.data.size), len(boxes))
        return in_threads(best_of, ranges(len(boxes), threads), threads)

    def _by_outputs(self, piece: Piece, limit: int) -> Best:
        shape = *piece.output_shape, min(self._kept, piece.elements)
        indices = np.empty(shape, np.int64) if self.indexed else None
        best = Best(np.empty(shape, self._order.dtype), indices)
        for box in piece.boxes(piece.kept_axes, limit):
            cut, place = piece.cut(box), tuple(box[axis] for axis in piece.kept_axes)
            for target, found in zip(best, self.state_of([cut]).store.best, strict=True):
                if target is not None:
                    target[place] = found.reshape(*cut.output_shape, -1)
        return Best(*(a if a is None else a.reshape(-1, shape[-1]) for a in best))

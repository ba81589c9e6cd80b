"""Quantiles: by sorting short outputs, and by passes of radix histograms over long ones."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.arithmetic.status import NO_EXTREME
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.counts import Counts
from mgreduce.backends.cpu import quantiles as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import quantiles as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators import radix
from mgreduce.operators.finalize import FLOATING_POINT
from mgreduce.operators.partial import Shape
from mgreduce.operators.quantiles import Found, Quantiles
from mgreduce.operators.radix import Buckets, Search
from mgreduce.operators.ranks import Method

# Long outputs that share their passes. Fewer get wider digits, but columns share cache lines.
ROWS_TOGETHER, COLUMNS_TOGETHER = 4, 64
ELEMENTS_FOR_A_BIN = 8  # at least, or the histogram would cost more than the pass
MOST_WARNINGS = 10  # for outputs that are all NaN, of which a map may have millions


@dataclass(frozen=True, eq=False)
class Select(Aggregation):
    """Each pass counts one more digit of the wanted keys."""

    q: np.ndarray
    method: Method
    bins: int = radix.MOST_BINS  # about the most for one pass
    planned_outputs: int | None = None  # if set, each digit allows for the most buckets
    search: Search | None = None  # what the passes so far have found
    bare: bool = False  # whether it finishes with a `Found`, in place of the values

    prefers_whole = True
    masks_late = True
    row_bytes = 8

    @property
    def quantiles(self) -> Quantiles:
        return Quantiles(self.request, self.q, self.method)

    @property
    def results(self) -> list[Result]:
        return [result._replace(leading=self.q.shape) for result in super().results]

    @property
    def rows_each(self) -> int:
        return max(self.bins // max(self.planned_outputs or 1, 1), 1)

    @property
    def most_outputs(self) -> int:
        return (radix.MOST_BINS >> radix.LEAST_DIGIT) // self._buckets_each

    def planned(self, outputs: int, resident: bool) -> tuple[Aggregation, int]:
        bins, bits = self._most_bins(outputs, resident), 8 * self.request.element.itemsize
        digits = [radix.digit_for(bits, outputs, bins)]
        while self.q.size and (left := bits - sum(digits)):
            digits.append(radix.digit_for(left, outputs * self._buckets_each, bins))
        return replace(self, bins=bins, planned_outputs=outputs), len(digits)

    def given(self, *inputs: Any) -> Aggregation:
        """A `q` that was lazy, of the shape that it was planned for."""
        (q,) = inputs
        if q.shape != self.q.shape:
            raise ValueError(f"q has shape {q.shape}, but its Dask array declares {self.q.shape}")
        return replace(self, q=q)

    def start(self, shape: Shape, device: Device) -> State:
        """The counts are of each output's unmasked elements, and then of the bins."""
        outputs = math.prod(shape)
        buckets = self._buckets(outputs)
        return State(shape, Counts(outputs + (len(buckets.starts) << buckets.digit), device))

    def add(self, state: State, piece: Piece) -> None:
        element, outputs, counts = self.request.element, math.prod(state.shape), state.store.values
        if piece.data.size:
            count = cuda.count if on_gpu(counts) else cpu.count
            count(piece, element, self._buckets(outputs), counts, self.settings.threads)

    def finish(self, state: State, resident: bool) -> Values | Aggregation:
        outputs, counts = math.prod(state.shape), to_host(state.store.values)
        bins = counts[outputs:].reshape(-1, 1 << self._buckets(outputs).digit)
        found = self._after(bins, counts[:outputs])
        if isinstance(found, Aggregation):
            return found
        return [found if self.bare else self._delivered(found, state.shape, state.seen, resident)]

    @stage("reduce")
    def whole(self, piece: Piece) -> Values:
        with runtime.on_device(self.settings.device_for(piece.data)):
            found = self._find(piece)
        return [self._delivered(found, piece.output_shape, piece.elements, on_gpu(piece.data))]

    @property
    def _buckets_each(self) -> int:
        """The most that one output can have."""
        return max(self.q.size * (1 + self.method.interpolates), 1)

    def _buckets(self, outputs: int) -> Buckets:
        bits, planned = 8 * self.request.element.itemsize, self.planned_outputs
        if self.search is None:
            digit = radix.digit_for(bits, outputs if planned is None else planned, self.bins)
            return radix.first_buckets(outputs, bits, digit)
        count = len(self.search.starts) if planned is None else planned * self._buckets_each
        return self.search.buckets(radix.digit_for(self.search.bits, count, self.bins))

    def _after(self, bins: Any, present: np.ndarray) -> Found | Aggregation:
        """What one pass's counts tell: the values, or the next pass."""
        moves = radix.Moves(runtime.current().upload, to_host) if on_gpu(bins) else radix.ON_HOST
        total, quantiles = (bins, present, moves), self.quantiles
        search = self.search.narrowed(*total) if self.search else Search.begin(quantiles, *total)
        if search.bits and self.q.size:
            return replace(self, search=search)
        return search.finish(quantiles)

    def _bins_for(self, piece: Piece, outputs: int) -> int:
        """For passes over a piece in memory."""
        bins = self._most_bins(outputs, on_gpu(piece.data))
        return min(bins, math.prod(piece.shape) // ELEMENTS_FOR_A_BIN)

    def _most_bins(self, outputs: int, resident: bool) -> int:
        """More bins save passes, but not readings of data that lies on a GPU."""
        if resident and self.settings.device != "cpu":
            return min(radix.MOST_BINS, cuda.WINDOW * outputs)
        return radix.MOST_BINS

    def _delivered(self, found: Found, shape: Shape, elements: int, resident: bool) -> Any:
        """The values for outputs of this shape, after any warning or error."""
        values, empty, status = found
        self.quantiles.report(status & ~FLOATING_POINT if resident else status, elements)
        if status & NO_EXTREME and elements and not (resident or self.request.quiet):
            # NumPy warns once for each such output.
            for _ in range(min(np.isnan(to_host(values[:1])).sum(), MOST_WARNINGS) - 1):
                self.quantiles.report(NO_EXTREME, elements)
        if resident:
            values = runtime.current().upload(values)
        elif self.request.masked:
            values = np.ma.MaskedArray(values, np.broadcast_to(empty, values.shape).copy())
        return values.reshape(self.q.shape + shape)

    def _find(self, piece: Piece) -> Found:
        outputs, quantiles = math.prod(piece.output_shape), self.quantiles
        if not piece.data.size or not self.q.size:
            counts = np.full(outputs, piece.elements)
            ranks, weights = quantiles.locate(counts)
            return quantiles.finish(np.zeros(ranks.shape, np.uint64), weights, counts, counts)

        use_gpu = self.settings.uses_gpu(piece.data)
        threads = 1 if use_gpu and on_gpu(piece.data) else self.settings.threads
        if limit := (cuda.selected_outputs if use_gpu else cpu.sorted_outputs)(piece, quantiles):
            select = functools.partial(cuda.select if use_gpu else cpu.select, quantiles=quantiles)
            return self._by_boxes(piece, limit, select, threads)
        limit = ROWS_TOGETHER if piece.reduces_fastest_axis and not use_gpu else COLUMNS_TOGETHER
        # Threads take a box each if there are enough, and otherwise share each box.
        outer = threads if outputs >= limit * threads and not use_gpu else 1
        inner = self.settings._replace(threads=threads // outer)

        def by_passes(box: Piece) -> Found:
            bins = self._bins_for(box, math.prod(box.output_shape))
            select = Select(self.request, inner, self.q, self.method, bins, bare=True)
            return select.over(lambda: [box], False)[0]

        return self._by_boxes(piece, limit, by_passes, outer)

    def _by_boxes(self, piece: Piece, limit: int, find: Any, threads: int) -> Found:
        """What `find(piece)` gives, taking up to `limit` outputs at a time."""
        shape, size = piece.output_shape, self.q.size
        if math.prod(shape) <= limit:
            return find(piece)
        values = np.empty((size, *shape), self.quantiles.dtype)
        empty = np.empty(shape, bool) if self.request.masked else None
        device = self.settings.device_for(piece.data)  # A new thread would start on the first.

        def write(box: Box) -> int:
            cut, place = piece.cut(box), tuple(box[axis] for axis in piece.kept_axes)
            with runtime.on_device(device):
                found = find(cut)
            values[:, *place] = found.values.reshape(size, *cut.output_shape)
            if empty is not None:
                empty[place] = found.empty.reshape(cut.output_shape)
            return found.status

        flags = in_threads(write, list(piece.boxes(piece.kept_axes, limit)), threads)
        status = functools.reduce(operator.or_, flags)
        return Found(values.reshape(size, -1), None if empty is None else empty.ravel(), status)

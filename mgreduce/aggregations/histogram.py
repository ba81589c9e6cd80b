"""Histograms: a count, or an exact sum of weights, for each bin."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.aggregations.groups import Fill
from mgreduce.aggregations.reduction import finished_table, new_table
from mgreduce.aggregations.scattered_groups import ScatteredGroups
from mgreduce.backends.arrays import on_gpu, to_host, without_repeats
from mgreduce.backends.bins import Bins, bins_of
from mgreduce.backends.counts import Counts
from mgreduce.backends.cpu import histogram as cpu
from mgreduce.backends.cuda import histogram as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.density import densities
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.edges import Edges, Recipe
from mgreduce.operators.histogram import WHOLE_NUMBERS, Window, counts_dtype, sums_of
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Output, Request

# An int64 digit takes 2**31 additions before it must carry.
MOST_WEIGHTS = 1 << 30


@dataclass(frozen=True, eq=False)
class Histogram(Aggregation):
    """Of all axes. It is `given` the inputs of its recipe, and then has its edges."""

    recipe: Recipe  # without its inputs
    density: bool
    edges: Edges | None = None
    bins: Bins | None = None

    @property
    def results(self) -> list[Result]:
        dtype = counts_dtype(self.request.weight, self.density)
        return [Result("histogram", dtype, leading=(self.rows_each,))]

    @property
    def row_bytes(self) -> int:
        return 8 if self.request.weight is None else 8 * self._sums.words

    @property
    def rows_each(self) -> int:
        return max(self.recipe.size - 1, 0)

    def given(self, *inputs: Any) -> "Histogram":
        edges = self.recipe.make(*map(to_host, inputs))
        return replace(self, edges=edges, bins=bins_of(self.request.element, edges))

    def start(self, shape: Shape, device: Device) -> State:
        """With weights, the notes are the counts, where those must show that the range holds."""
        assert self.edges is not None
        if self.request.weight is None:
            return State(shape, Counts(self.rows_each, device))
        counts = None if self.edges.spanned is None else Counts(self.rows_each, device)
        return State(shape, new_table(self._sums, self.rows_each, device), counts)

    def add(self, state: State, piece: Piece) -> None:
        bins, counts, threads = self.bins, state.store, self.settings.threads
        assert bins is not None
        if not piece.elements or not bins.numbers:
            return
        if self.request.weight is not None:
            weigh = self._weigh_on_cpu if state.store.device is None else self._weigh_on_gpu
            for box in piece.boxes(piece.axes, MOST_WEIGHTS):
                weigh(state.store, piece.cut(box), bins)
            counts, piece = state.notes, piece._replace(where=None, weights=None)
        if counts and counts.device is None:
            cpu.count(piece, bins, counts.values, threads)
        elif counts:
            cuda.count(piece, Request(self.request.element, ()), bins, counts.values, threads)

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store)
        if state.notes:
            state.notes.merge(other.notes)

    def finish(self, state: State, resident: bool) -> Values:
        assert self.edges is not None
        store, weighted = state.store, self.request.weight is not None
        spanned = self.edges.spanned
        if spanned is not None and spanned != int((state.notes or store).values.sum()):
            raise RuntimeError(
                "the array's values changed between finding their range and counting them; "
                "persist it first, or give a range"
            )
        if self.density:
            with np.errstate(all="ignore" if resident else None):
                values = densities(self._exact(store), self.edges.values)
        elif weighted:
            with self._naming_overflow():
                return finished_table(state, self._sums, resident)
        else:
            values = store.values
        return [runtime.current().upload(values) if resident else to_host(values)]

    def whole(self, piece: Piece) -> Values:
        """Weights on a GPU need no exact state, unless a density is made from it."""
        is_resident = on_gpu(piece.data) and self.settings.device != "cpu"
        is_sum = self.request.weight is not None and not self.density
        if not (is_resident and is_sum and self.bins and self.bins.numbers):
            return super().whole(piece)
        if not 0 < piece.elements <= MOST_WEIGHTS:
            return super().whole(piece)
        with self._naming_overflow():
            return self._by_bin.whole(self._labelled(piece, self.bins))

    @contextlib.contextmanager
    def _naming_overflow(self) -> Iterator[None]:
        try:
            yield
        except OverflowError:
            message = f"a bin's sum does not fit {self.results[0].dtype}; widen the weights' dtype"
            raise OverflowError(message) from None

    @property
    def _by_bin(self) -> ScatteredGroups:
        """On a GPU, the bins are groups of the weights."""
        dtype = self._sums.outputs[0].dtype
        fills = (Fill(dtype, np.zeros((), dtype)[()]),)
        return ScatteredGroups(self._sums, self.settings, 0, self.rows_each, None, fills)

    def _labelled(self, piece: Piece, bins: Bins) -> Piece:
        """The weights of a piece on the GPU, along one axis, with their bins as labels."""
        order = piece.by_stride(piece.axes)
        flat = piece.mapped(lambda array: array.transpose(order).reshape(-1))
        codes = cuda.codes_of(flat.data, self.request.element, bins, self.rows_each)
        return Piece.of(flat.weights, (0,), flat.keep(), labels=codes)

    def _weigh_on_gpu(self, table: Any, piece: Piece, bins: Bins) -> None:
        gpu, threads = runtime.current(), self.settings.threads
        for _, slab in slabs(gpu, piece, self.request, piece.axes, threads):
            self._by_bin.add(State((), table), self._labelled(slab, bins))

    @property
    def _sums(self) -> Request:
        """What each bin does with its weights."""
        return _sum_of(self.request.weight)

    def _exact(self, store: Any) -> Any:
        """The bins as a state of `Sums`."""
        if self.request.weight is not None:
            return store.on(None).partial().states[1]
        counts = to_host(store.values)
        return sums_of(np.stack([np.zeros_like(counts), counts], axis=1)[:, None], 0)

    def _weigh_on_cpu(self, table: Any, piece: Piece, bins: Bins) -> None:
        """The data is read once for each run of bins whose rows fit the scratch memory."""
        weight, threads, window = self._sums.element, self.settings.threads, WHOLE_NUMBERS
        if kind_of(weight) in "fc":
            weights = Piece.of(without_repeats(piece.weights), piece.axes)
            window = Window.for_fields(*cpu.exponent_fields(weights, threads))
        row = parts_of(weight), 1 + window.digits
        # Half of the scratch memory is for the result, and half for at least one thread's own.
        for some in map(bins.within, bins.runs(cpu.SCRATCH_BYTES // (2 * 8 * math.prod(row)))):
            if some.numbers:
                rows = np.zeros((len(some.numbers), *row), np.int64)
                cpu.weigh(piece, some, window, rows, threads)
                states = self._sums.operators[0].empty(len(rows)), sums_of(rows, window.low)
                part = Partial(self._sums.operators, states, (len(rows),), ())
                table.add_partial(np.arange(some.first, some.numbers.stop), part)


@functools.cache
def _sum_of(weight: np.dtype) -> Request:
    return Request(weight, (Output("sum", counts_dtype(weight, False)),))

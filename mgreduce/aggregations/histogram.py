"""Histograms: a count, or an exact sum of weights, for each cell of each output.

A cell is a bin or, with a second coordinate, a pair of bins. That comes as a piece's labels.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, Result, State, Values
from mgreduce.aggregations.groups import Fill
from mgreduce.aggregations.reduction import finished_table, new_table
from mgreduce.aggregations.weighed_cells import WeighedCells
from mgreduce.backends.arrays import on_gpu, to_host, widened, without_repeats
from mgreduce.backends.bins import Grid, as_vector, bins_of, output_boxes
from mgreduce.backends.counts import Counts
from mgreduce.backends.cpu import histogram as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import histogram as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.density import densities
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.edges import Edges, Recipe
from mgreduce.operators.histogram import WHOLE_NUMBERS, Window, counts_dtype, sums_of
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.request import Output, Request

# An int64 digit takes 2**31 additions before it must carry.
MOST_WEIGHTS = 1 << 30
MOST_CELLS = 1 << 31  # of all the outputs of an array in memory, or of a chunk
STATE_CELLS = 1 << 27  # Chunks whose states would have more are cut, if those must be merged.
UNKNOWN_BINS = 1 << 10  # a guess, for planning

MOST_PREPARED_BINS = 1 << 12  # since a remembered call keeps its edges

# A CPU adds the weights of one output to digits, if it has up to this many cells. Beyond that the
# groups' pairs of doubles are quicker, since they take less of the cache and less time to round.
FEW_CELLS = 1 << 13
# Elements whose cells are written out at a time on the host, if they need a state.
HOST_CODES = 1 << 24
# The elements and the cells of outputs that are weighed or divided together, on a CPU and on a GPU.
HOST_BOX, GPU_BOX = (1 << 20, 1 << 17), (1 << 26, 1 << 24)


@dataclass(frozen=True, eq=False)
class Histogram(Aggregation):
    """It is `given` the inputs of its recipes, and then has its edges. The bins come first.

    If it has not been, `whole` takes the recipes' own inputs, and gives the edges after the counts.
    """

    recipe: Recipe
    density: bool
    dtype: np.dtype | None = None  # of the results, in place of `np.histogram`'s
    second: tuple[np.dtype, Recipe] | None = None  # the other coordinate's
    rechecks: bool = False  # whether the counts must show that a range found from the data holds
    edges: tuple[Edges, ...] = ()
    grid: Grid = ()

    @property
    def recipes(self) -> list[Recipe]:
        return [self.recipe, self.second[1]] if self.second else [self.recipe]

    @property
    def results(self) -> list[Result]:
        return [Result("histogram", self._dtype(self.density), leading=self._shape)]

    @property
    def row_bytes(self) -> int:
        return 8 if self.request.weight is None else 8 * self._sums.words

    @property
    def rows_each(self) -> int:
        return UNKNOWN_BINS if math.isnan(cells := math.prod(self._shape)) else cells

    @property
    def most_outputs(self) -> int:
        return max(STATE_CELLS // max(self.rows_each, 1), 1)

    def with_inputs(self, change: Callable[[Any], Any]) -> "Histogram":
        """With each input of its recipes changed."""
        new = [each._replace(inputs=tuple(map(change, each.inputs))) for each in self.recipes]
        return replace(self, recipe=new[0], second=self.second and (self.second[0], new[1]))

    def given(self, *inputs: Any) -> "Histogram":
        own = len(inputs) - (len(self.second[1].inputs) if self.second else 0)
        pairs = zip(self.recipes, (inputs[:own], inputs[own:]), strict=False)
        edges = tuple(recipe.make(*map(to_host, some)) for recipe, some in pairs)
        grid = tuple(map(bins_of, self._coordinates.factors, edges))
        return replace(self, edges=edges, grid=grid)

    def start(self, shape: Shape, device: Device) -> State:
        """With weights, the notes are the counts, where those must show that the range holds."""
        check_size(math.prod(shape), self.rows_each)
        rows = math.prod(shape) * self.rows_each
        if self.request.weight is None:
            return State(shape, Counts(rows, device))
        counts = None if self._spanned is None else Counts(rows, device)
        return State(shape, new_table(self._sums, rows, device), counts)

    def add(self, state: State, piece: Piece) -> None:
        if not self._can_hit(piece):
            return
        piece, counts, threads = self._plain(piece), state.store, self.settings.threads
        if self.request.weight is not None:
            weigh = self._weigh_on_cpu if state.store.device is None else self._weigh_on_gpu
            for slab in _slabs(piece, MOST_WEIGHTS):
                weigh(state.store, slab)
            counts, piece = state.notes, piece._replace(where=None, weights=None)
        if counts and counts.device is None:
            cpu.count(piece, self.grid, counts.values, threads)
        elif counts:
            cuda.count(_paired(piece), self._coordinates, self.grid, counts.values, threads)

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store)
        if state.notes:
            state.notes.merge(other.notes)

    def finish(self, state: State, resident: bool) -> Values:
        spanned = self._spanned
        if spanned is not None and spanned != int((state.notes or state.store).values.sum()):
            raise RuntimeError(
                "the array's values changed between finding their range and counting them; "
                "persist it first, or give a range"
            )
        if self.request.weight is None:
            values = self._from_counts(state.store.values, resident)
        elif self.density:
            values = self._densities(state.store.on(None).partial().states[1], resident)
        else:
            with self._naming_overflow():
                (values,) = finished_table(state, self._sums, resident)
        values = runtime.current().upload(values) if resident else to_host(values)
        return self._bins_first(values, state.shape)

    def whole(self, piece: Piece) -> Values:
        if self.edges:
            return self._in_boxes(piece)
        # The inputs may be on their way from a GPU, so all that can do without them comes first.
        piece = self._plain(piece)
        counter, ready = self._counter(piece), self._with_own_inputs()
        values = ready._counted(counter, piece) if counter else ready._in_boxes(piece)
        return values + ready._edges_beside(piece.data)

    def prepared(self, piece: Piece) -> Callable[..., Values] | None:
        """For a call whose edges do not depend on its data."""
        if self.rows_each > MOST_PREPARED_BINS or not on_gpu(piece.data):
            return None
        with runtime.device_of(piece.data):
            if (counter := self._counter(piece)) is None:
                return None
        ready, form = self._with_own_inputs(), piece[1:]

        def repeat(data: Any) -> Values:
            with runtime.device_of(data):
                return ready._counted(counter, Piece(data, *form)) + ready._edges_beside(data)

        return repeat

    def _in_boxes(self, piece: Piece) -> Values:
        """Weights and densities take far more memory than counts, so they go in boxes."""
        uses_gpu, resident = self.settings.uses_gpu(piece.data), on_gpu(piece.data)
        is_cheap = self.request.weight is None and (uses_gpu or not self.density)
        if is_cheap or not piece.data.size:
            return self._whole(piece)
        boxes = list(output_boxes(piece, self.rows_each, *(GPU_BOX if uses_gpu else HOST_BOX)))
        if len(boxes) == 1:
            return self._whole(piece)
        empty = runtime.current().empty if resident else np.empty
        values = empty((*piece.output_shape, self.rows_each), self.results[0].dtype)
        (results,), threads = self._bins_first(values, piece.output_shape), self.settings.threads
        outer = 1 if uses_gpu or resident or len(boxes) < threads else threads
        one = replace(self, settings=self.settings._replace(threads=threads // outer))
        context = contextvars.copy_context()  # which holds NumPy's `errstate`

        def write(box: Box) -> None:
            place = slice(None), *(box[axis] for axis in piece.kept_axes)
            results[place] = context.copy().run(one._whole, piece.cut(box))[0]

        in_threads(write, boxes, outer)
        return [results]

    @property
    def _shape(self) -> Shape:
        """Of one output's cells."""
        if self.edges:
            return tuple(each.bins for each in self.edges)
        return tuple(max(each.size - 1, 0) for each in self.recipes)

    @property
    def _spanned(self) -> int | None:
        return self.edges[0].spanned if self.rechecks else None

    @property
    def _coordinates(self) -> Request:
        """As the kernels read them: with any second in the weights' place."""
        return Request(self.request.element, (), weight=self.second[0] if self.second else None)

    @property
    def _sums(self) -> Request:
        """What each cell does with its weights."""
        return _sum_of(self.request.weight, self._dtype(False))

    def _dtype(self, density: bool) -> np.dtype:
        return counts_dtype(self.request.weight, density) if self.dtype is None else self.dtype

    def _can_hit(self, piece: Piece) -> bool:
        return bool(piece.data.size) and all(bins.numbers for bins in self.grid)

    def _plain(self, piece: Piece) -> Piece:
        """With the second coordinate beside the first, in its dtype, and its mask as `where`."""
        if self.second is None:
            return piece
        pair, declared = Piece.of(piece.data, piece.axes, piece.where, piece.labels), self.second[0]
        labels = pair.weights
        if not np.can_cast(labels.dtype, declared):
            raise TypeError(f"a chunk has dtype {labels.dtype} where the array declares {declared}")
        labels = labels if labels.dtype == declared else widened(labels, declared)
        return piece._replace(where=pair.where, labels=labels)

    def _with_own_inputs(self) -> "Histogram":
        return self.given(*(each for recipe in self.recipes for each in recipe.inputs))

    def _edges_beside(self, data: Any) -> Values:
        arrays = [each.values for each in self.edges if not isinstance(each.values, range)]
        return list(map(runtime.current().upload, arrays)) if on_gpu(data) else arrays

    def _counter(self, piece: Piece) -> cuda.Counter | None:
        """For counts that stay on a GPU, once it is known how many they are."""
        stays = on_gpu(piece.data) and self.settings.device != "cpu"
        if not (
            stays and self.request.weight is None and piece.data.size * math.prod(self._shape) > 0
        ):
            return None
        return cuda.Counter(_paired(piece), self._coordinates, self._shape)

    def _counted(self, counter: cuda.Counter, piece: Piece) -> Values:
        gpu, shape = runtime.current(), piece.output_shape
        if self._can_hit(piece):
            counts = counter.counts(piece.data, self.grid)
        else:
            counts = Counts(math.prod(shape) * self.rows_each, gpu.device()).values
        return self._bins_first(gpu.upload(self._from_counts(counts, True)), shape)

    def _whole(self, piece: Piece) -> Values:
        """Counts on a GPU need not start as zeros, and sums whose rounding is proved no state."""
        resident, uses_gpu = on_gpu(piece.data), self.settings.uses_gpu(piece.data)
        if resident != uses_gpu or self._spanned is not None or not self._can_hit(piece):
            return super().whole(piece)
        if counter := self._counter(piece := self._plain(piece)):
            return self._counted(counter, piece)
        most = MOST_WEIGHTS if resident or self._is_own_code(piece) else HOST_CODES
        is_sum = self.request.weight is not None and not self.density
        if not is_sum or piece.data.size > most or (not resident and self._has_few_cells(piece)):
            return super().whole(piece)
        with self._naming_overflow():
            (sums,) = self._by_cell(piece).whole(self._labelled(piece, resident))
        return self._bins_first(sums, piece.output_shape)

    def _bins_first(self, values: Any, outputs: Shape) -> Values:
        """A view of values that lie output by output."""
        values = values.reshape(outputs + self._shape)
        return [values.transpose((*range(len(outputs), values.ndim), *range(len(outputs))))]

    def _from_counts(self, counts: Any, resident: bool) -> Any:
        if not self.density:
            return counts.astype(self._dtype(False), copy=False)
        if resident and on_gpu(counts) and not self.second:
            return cuda.densities(counts, self.edges[0].values)
        counts = to_host(counts)
        rows = np.stack([np.zeros_like(counts), counts], axis=1)[:, None]
        return self._densities(sums_of(rows, 0), resident)

    def _densities(self, sums: Any, resident: bool) -> np.ndarray:
        with np.errstate(all="ignore" if resident else None):
            return densities(sums, [each.values for each in self.edges])

    @contextlib.contextmanager
    def _naming_overflow(self) -> Iterator[None]:
        try:
            yield
        except OverflowError:
            message = f"a bin's sum does not fit {self.results[0].dtype}; widen the weights' dtype"
            raise OverflowError(message) from None

    def _by_cell(self, piece: Piece) -> WeighedCells:
        dtype, count = self._dtype(False), math.prod(piece.output_shape) * self.rows_each
        fills = (Fill(dtype, np.zeros((), dtype)[()]),)
        return WeighedCells(self._sums, self.settings, 0, count, None, fills)

    def _is_own_code(self, piece: Piece) -> bool:
        """Whether each element is sure to be the number of a cell."""
        is_plain = piece.hidden is None and piece.data.dtype.kind in "iu"
        return self.grid[0].are_units and is_plain and not self.rechecks

    def _has_few_cells(self, piece: Piece) -> bool:
        return math.prod(piece.output_shape) == 1 and self.rows_each <= FEW_CELLS

    def _labelled(self, piece: Piece, uses_gpu: bool) -> Piece:
        """The weights as a vector, labelled by their places among the cells of all outputs."""
        flat, (_, outputs, run) = as_vector(piece)
        if self._is_own_code(piece) and on_gpu(flat.data) == uses_gpu:
            codes = flat.data
        elif uses_gpu:
            codes = cuda.codes_of(_paired(flat), self._coordinates, self.grid, outputs, run)
        else:
            codes = cpu.codes_of(flat, self.grid, outputs, run, self.settings.threads)
        return Piece.of(flat.weights, (0,), flat.keep(), labels=codes)

    def _weigh_on_gpu(self, table: Any, piece: Piece) -> None:
        gpu, threads = runtime.current(), self.settings.threads
        for _, slab in slabs(gpu, piece, self.request, piece.axes, threads):
            slab = slab._replace(labels=gpu.upload(slab.labels)) if self.second else slab
            self._by_cell(piece).add(State((), table), self._labelled(slab, True))

    def _weigh_on_cpu(self, table: Any, piece: Piece) -> None:
        if not self._has_few_cells(piece):
            for slab in _slabs(piece, max(HOST_CODES, 4 * table.rows)):
                self._by_cell(piece).add(State((), table), self._labelled(slab, False))
            return
        weight, threads, window = self._sums.element, self.settings.threads, WHOLE_NUMBERS
        if kind_of(weight) in "fc":
            weights = Piece.of(without_repeats(piece.weights), tuple(range(piece.data.ndim)))
            window = Window.for_fields(*cpu.exponent_fields(weights, threads))
        rows = np.zeros((self.rows_each, parts_of(weight), 1 + window.digits), np.int64)
        cpu.weigh(piece, self.grid, window, rows, threads)
        states = self._sums.operators[0].empty(len(rows)), sums_of(rows, window.low)
        part = Partial(self._sums.operators, states, (len(rows),), ())
        table.add_partial(np.arange(len(rows)), part)


def check_size(outputs: float, bins: int) -> None:
    if outputs * bins > MOST_CELLS:
        raise ValueError(
            f"{outputs} histograms of {bins} bins are over {MOST_CELLS} counts; "
            "use fewer bins, or a Dask array whose chunks have fewer outputs"
        )


def _slabs(piece: Piece, elements: int) -> Iterator[Piece]:
    """Each has all the outputs, and up to this many elements if they allow it."""
    each = max(elements // math.prod(piece.output_shape), 1)
    return map(piece.cut, piece.boxes(piece.axes, each))


def _paired(piece: Piece) -> Piece:
    """As `Histogram._coordinates` describes it."""
    return piece._replace(weights=piece.labels, labels=None)


@functools.cache
def _sum_of(weight: np.dtype, dtype: np.dtype) -> Request:
    return Request(weight, (Output("sum", dtype),), quiet=True)

"""Quantiles with weights: a survey of the weights, and then radix passes that sum them exactly."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.aggregations.quantiles import COLUMNS_TOGETHER, ROWS_TOGETHER, Select
from mgreduce.arithmetic import status as flag
from mgreduce.backends import weighted_rows
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.counts import Counts
from mgreduce.backends.cpu import weighted_quantiles as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import weighted_quantiles as cuda
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.partial import Shape
from mgreduce.operators.quantiles import Found, Quantiles
from mgreduce.operators.weighted_quantiles import LIMB_BITS, Scale, Survey, WeightedQuantiles

MOST_BINS = 1 << 16  # for one pass. The host makes a Python integer of each.
ELEMENTS_FOR_A_BIN = 64
MOST_WEIGHTS = 1 << 30  # An int64 limb takes 2**31 additions before it must carry.
# By whether it is for a GPU: the elements in a box of rows, and the most in a row that is sorted.
BOX_ELEMENTS = {False: 1 << 17, True: 1 << 24}
SORTED_ELEMENTS = {False: 1 << 15, True: 1 << 20}


@dataclass(eq=False)
class Surveyed:
    """The first pass's store, which is on the host."""

    survey: Survey
    device = None

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.survey)

    def merge(self, other: "Surveyed") -> None:
        self.survey = self.survey.merged(other.survey)

    def settle(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class WeightedSelect(Select):
    """By `inverted_cdf`. Its bins hold sums of weights, where `Select`'s hold counts."""

    survey: Survey | None = None  # with the scale, once the first pass is done
    scale: Scale | None = None

    row_bytes = 32

    @property
    def quantiles(self) -> Quantiles:
        if self.survey is None:
            return super().quantiles
        return WeightedQuantiles(self.request, self.q, self.method, self.survey)

    def planned(self, outputs: int, resident: bool) -> tuple[Aggregation, int]:
        select, passes = super().planned(outputs, resident)
        return select, passes + 1

    def start(self, shape: Shape, device: Device) -> State:
        outputs = math.prod(shape)
        if self.scale is None:
            return State(shape, Surveyed(Survey.of_nothing(outputs)))
        buckets = self._buckets(outputs)
        limbs = (len(buckets.starts) << buckets.digit) * self.scale.limbs
        return State(shape, Counts(outputs + limbs, device))

    def add(self, state: State, piece: Piece) -> None:
        if not piece.data.size:
            return
        if self.scale is None:
            state.store.survey = state.store.survey.merged(self._survey(piece))
            return
        outputs, sums = math.prod(state.shape), state.store.values
        weigh, buckets = cuda.weigh if on_gpu(sums) else cpu.weigh, self._buckets(outputs)
        limbs = sums[outputs:].reshape(-1, self.scale.limbs)
        for box in piece.boxes(piece.axes, MOST_WEIGHTS):
            weigh(piece.cut(box), self.request, self.scale, buckets, sums, self.settings.threads)
            carries = limbs[:, :-1] >> LIMB_BITS
            limbs[:, :-1] -= carries << LIMB_BITS
            limbs[:, 1:] += carries

    def finish(self, state: State, resident: bool) -> Values | Aggregation:
        if self.survey is None or self.scale is None:
            survey = state.store.survey
            return replace(self, survey=survey, scale=survey.scale(self.request, state.seen))
        survey, outputs, sums = self.survey, math.prod(state.shape), to_host(state.store.values)
        met, spoilt = sums[:outputs], (survey.counts < survey.present) & (not self.request.skipna)
        if not (spoilt | (met == survey.positive)).all():
            raise RuntimeError(
                "the input or its weights changed between two of the passes that find its "
                "quantiles; they must be the same each time they are read, so persist them first"
            )
        bins = _integers(sums[outputs:].reshape(-1, self.scale.limbs))
        found = self._after(bins.reshape(-1, 1 << self._buckets(outputs).digit), met)
        if isinstance(found, Aggregation):
            return found
        return [found if self.bare else self._delivered(found, state.shape, state.seen, resident)]

    def _most_bins(self, outputs: int, resident: bool) -> int:
        if resident and self.settings.device != "cpu":
            return min(MOST_BINS, cuda.BINS * outputs)
        return MOST_BINS

    def _survey(self, piece: Piece) -> Survey:
        if self.settings.uses_gpu(piece.data):
            return cuda.survey_of(piece, self.request, self.settings.threads)
        places = np.arange(math.prod(piece.output_shape)).reshape(piece.output_shape)
        boxes = list(piece.boxes(tuple(range(piece.data.ndim)), BOX_ELEMENTS[False]))

        def of_box(box: Box) -> Survey:
            return weighted_rows.rows_of(piece.cut(box), self.request, to_host).survey

        total = Survey(*map(np.copy, Survey.of_nothing(places.size)))
        found = in_threads(of_box, boxes, self.settings.threads)
        for box, survey in zip(boxes, found, strict=True):
            own = np.ravel(places[tuple(box[axis] for axis in piece.kept_axes)])
            for array, part in zip(total, survey.merged(total.of(own)), strict=True):
                array[own] = part
        return total

    def _find(self, piece: Piece) -> Found:
        if not piece.data.size or not self.q.size:
            return super()._find(piece)
        use_gpu = self.settings.uses_gpu(piece.data)
        if piece.elements <= SORTED_ELEMENTS[use_gpu]:
            limit = max(BOX_ELEMENTS[use_gpu] // max(piece.elements, self.q.size), 1)
            if use_gpu and on_gpu(piece.data):
                return self._sorted_where_it_is(piece, limit)
            threads = 1 if use_gpu else self.settings.threads
            return self._by_boxes(piece, limit, self._sorted_for_the_host, threads)

        def by_passes(box: Piece) -> Found:
            bins = self._most_bins(math.prod(box.output_shape), on_gpu(box.data))
            bins = min(bins, box.data.size // ELEMENTS_FOR_A_BIN)
            select = replace(self, bins=bins, planned_outputs=None, bare=True)
            return select.over(lambda: [box], False)[0]

        limit = ROWS_TOGETHER if piece.reduces_fastest_axis and not use_gpu else COLUMNS_TOGETHER
        return self._by_boxes(piece, limit, by_passes, 1)

    def _sorted(self, piece: Piece) -> tuple[Any, Any]:
        place = runtime.current().upload if self.settings.uses_gpu(piece.data) else to_host
        return weighted_rows.select(
            weighted_rows.rows_of(piece, self.request, place), self.quantiles
        )

    def _sorted_for_the_host(self, piece: Piece) -> Found:
        bits, empty = map(to_host, self._sorted(piece))
        return Found(bits.view(self.quantiles.dtype), empty, flag.NO_EXTREME * bool(empty.any()))

    def _sorted_where_it_is(self, piece: Piece, limit: int) -> Found:
        dtype, size, status = self.quantiles.dtype, self.q.size, 0
        values = runtime.current().empty(
            (size, *piece.output_shape), np.dtype(f"u{dtype.itemsize}")
        )
        for box in piece.boxes(piece.kept_axes, limit):
            cut, place = piece.cut(box), (slice(None), *(box[axis] for axis in piece.kept_axes))
            bits, empty = self._sorted(cut)
            values[place] = bits.reshape(size, *cut.output_shape)
            status |= flag.NO_EXTREME * bool(empty.any())
        return Found(values.view(dtype), None, status)


def _integers(limbs: np.ndarray) -> np.ndarray:
    """A Python integer for each row."""
    found, used = np.zeros(len(limbs), object), limbs.any(axis=1)
    found[used] = sum(
        each.astype(object) << LIMB_BITS * at for at, each in enumerate(limbs[used].T)
    )
    return found

"""Quantiles of each group along an axis. No element is kept, and the array is never copied."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.aggregations.groups import LIKE_SIZES, MOST_LABELS, ByGroups
from mgreduce.aggregations.quantiles import Select
from mgreduce.arithmetic.status import NO_EXTREME, NO_VALUE
from mgreduce.backends import labels as host_members
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.counts import Counts
from mgreduce.backends.cpu import quantiles as cpu
from mgreduce.backends.cuda import members as cuda_members
from mgreduce.backends.cuda import quantiles as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.scatter import MOST_OUTPUTS
from mgreduce.backends.piece import Groups, Piece
from mgreduce.backends.settings import Device
from mgreduce.operators import radix
from mgreduce.operators.partial import Shape

LONG_GROUP = 1 << 13  # From this mean size for each byte of the dtype, passes beat a list.
MOST_FETCHED = 1 << 17  # More counts are searched on their GPU, since copying them takes longer.
MOST_LISTS = 4  # Each reads all the labels, and holds the members of its share of the groups.
HELD_STATES = 8  # about, while a graph runs


@dataclass(frozen=True, eq=False)
class GroupQuantiles(Select, ByGroups):
    """`Select`'s passes, with a row for each group of each output. The labels are codes."""

    least: int = 0  # the code of the first group

    takes_thin = False
    merge = Aggregation.merge

    @property
    def rows_each(self) -> int:
        return super().rows_each * self.count

    @property
    def most_outputs(self) -> int:
        return max(super().most_outputs // max(self.count, 1), 1)

    @property
    def most_gathered(self) -> int:
        bins = max(radix.MOST_BINS, self.count * self._buckets_each << radix.LEAST_DIGIT)
        return HELD_STATES * self.row_bytes * bins // self.request.element.itemsize

    def planned(self, outputs: int, resident: bool) -> tuple[Aggregation, int]:
        return super().planned(outputs * self.count, resident)

    def start(self, shape: Shape, device: Device) -> State:
        """The counts are of each row's missing elements, its masked ones, and then of the bins."""
        rows = math.prod(shape) * self.count
        buckets = self._buckets(rows)
        return State(shape, Counts(2 * rows + (len(buckets.starts) << buckets.digit), device))

    def add(self, state: State, piece: Piece) -> None:
        buckets, counts = self._buckets(math.prod(state.shape) * self.count), state.store.values
        if piece.data.size and self.count:
            count = cuda.count_groups if on_gpu(counts) else cpu.count_groups
            count(piece, self.request.element, self._keys, buckets, counts, self.settings.threads)

    def finish(self, state: State, resident: bool) -> Any:
        outputs, shape = math.prod(state.shape), (*state.shape, self.count)
        rows, counts = outputs * self.count, state.store.values
        counts = counts if len(counts) > MOST_FETCHED else to_host(counts)
        bins = counts[2 * rows :].reshape(-1, 1 << self._buckets(rows).digit)
        missing, masked = to_host(counts[: 2 * rows]).reshape(2, rows)
        present = missing + (self.search.counts if self.search else to_host(bins.sum(axis=1)))
        found = self._after(bins, present)
        if isinstance(found, Aggregation):
            return found
        sizes = (present + masked)[: self.count]
        met = np.flatnonzero(sizes) if outputs else np.arange(self.count)
        found = found._replace(status=found.status & ~(NO_EXTREME | NO_VALUE))
        values = self._delivered(found, shape, state.seen, resident)
        values = values.take(runtime.placed(met, like=values), -1)
        values = np.moveaxis(values, -1, self.q.ndim + self.axis)
        return self.scattered([(met, [values])], state.shape, resident)

    def whole(self, piece: Piece) -> Values:
        """Short groups, and those that many outputs share, are read through lists of members."""
        outputs, resident = math.prod(piece.output_shape), on_gpu(piece.data)
        least = LONG_GROUP * self.request.element.itemsize * self.count
        is_long = outputs < MOST_OUTPUTS and piece.elements >= least
        if is_long or piece.elements > MOST_LABELS or not piece.data.size:
            bins = self._bins_for(piece, outputs * self.count)
            return replace(self, bins=bins).over(lambda: [piece], resident)
        select = Select(self.request, self.settings, self.q, self.method)
        parts = [
            (codes, select.whole(self._picked(piece, groups)))
            for codes, groups in self._lists(piece)
        ]
        return self.scattered(parts, piece.output_shape, resident)

    @property
    def _keys(self) -> range:
        return range(self.least, self.least + self.count)

    def _lists(self, piece: Piece) -> Iterator[tuple[Any, Groups]]:
        """The codes and the members of groups of like size, on the device that does the work."""
        labels = runtime.placed(piece.labels, like=self._stays_on_gpu(piece) and piece.data)
        lister: Any = cuda_members if on_gpu(labels) else host_members
        sizes = lister.counted(labels, self._keys)
        ends, cuts = sizes.cumsum(dtype=sizes.dtype), {0, self.count}
        step = max(self.slab_length(piece), -(-piece.elements // MOST_LISTS))
        if len(marks := np.arange(step, piece.elements, step, dtype=sizes.dtype)):
            cuts.update(np.searchsorted(ends, runtime.placed(marks, like=ends)).tolist())
        for first, end in itertools.pairwise(sorted(cuts)):
            own = sizes[first:end]
            starts = own.cumsum(dtype=own.dtype) - own
            members = lister.listed(labels, self._keys[first:end], starts, int(own.sum()))
            bounds = np.stack([starts, own], axis=1)
            while longest := int(own.max()):
                chosen = np.flatnonzero(own >= -(-longest // LIKE_SIZES))
                yield chosen + first, Groups(bounds.take(chosen, 0), members, longest)
                own[chosen] = 0

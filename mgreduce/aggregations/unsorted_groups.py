"""Groups whose elements a CPU adds where they lie. What that cannot settle is sorted after all."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.groups import (
    GAPS,
    MOST_ROWS,
    ByGroups,
    along,
    slots_for,
)
from mgreduce.aggregations.reduction import without_weightless
from mgreduce.aggregations.scattered_groups import ScatteredGroups
from mgreduce.arithmetic.lanes import LANES
from mgreduce.backends.cpu import pair_results, pairs, proved, scatter, scatter_sums
from mgreduce.backends.cpu.scatter import Keys, Scattered
from mgreduce.backends.cpu.table import HostTable
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.labels import codes_of, extreme
from mgreduce.backends.piece import Piece

STRETCH = 1 << 15  # results that are rounded at a time, so that they stay in a cache
MOST_ROWS_FOR_A_STATE = 1 / 4  # for each label, since its rows are copied twice more
WIDE_GAPS = 32  # in place of GAPS, while the keys are no more than the labels


@dataclass(frozen=True, eq=False)
class UnsortedGroups(ScatteredGroups):
    def is_read_in_place(self, piece: Piece) -> bool:
        return proved.takes(piece, self.request)

    def add(self, state: State, piece: Piece) -> None:
        layout = pairs.scattered_layout_of(self.request, exact=True)
        if layout is None or not self._suits(piece, MOST_ROWS_FOR_A_STATE):
            return super().add(state, piece)
        for slab in self.slabs(piece):
            keys = self._keys(slab)
            sums = self._rows(slab, layout, keys).sums(slice(None))
            lossy = (sums.lost != 0).reshape(len(sums.lost), self.count, -1).any(axis=(0, 2))
            exact = np.flatnonzero(sums.met & ~lossy)
            planes = sums.planes.reshape(len(sums.planes), self.count, -1).take(exact, axis=1)
            self._add_planes(state, exact, planes.reshape(len(planes), -1), layout)
            for some in self._members(slab, keys, np.flatnonzero(lossy)):
                super().add(state, some)
        return None

    def whole(self, piece: Piece) -> Values:
        request, outputs = self.request, piece.output_shape
        # Where one sort serves a lane of outputs, reading through it is quicker.
        repays_sort = math.prod(outputs) >= LANES and piece.elements <= self.slab_length(piece)
        can_round = request.quiet and pair_results.can_finish(request)
        layout = pairs.scattered_layout_of(request, exact=False)
        if layout is None or repays_sort or not (can_round and self._suits(piece, MOST_ROWS)):
            return super().whole(piece)
        keys = self._keys(piece)
        values, met, doubts = self._rounded(piece, layout, keys)
        if len(codes := np.flatnonzero(doubts)):
            groups = codes if self.groups is None else self.groups[codes]
            sorting = ByGroups(request, self.settings, self.axis, len(codes), groups, self.fills)
            exact = sorting.over(lambda: self._members(piece, keys, codes), False)
            for results, found in zip(values, exact, strict=True):
                results[along(self.axis, codes, results.ndim)] = found
        if met.all():
            return values
        codes = np.flatnonzero(met)
        return self.scattered([(codes, [a.take(codes, self.axis) for a in values])], outputs, False)

    def _suits(self, piece: Piece, most_rows: float) -> bool:
        return (
            0 < self.count <= most_rows * piece.elements
            and not self.settings.uses_gpu(piece.data)
            and scatter.suits(piece, self.request)
        )

    def _keys(self, piece: Piece) -> Keys:
        labels, groups = piece.labels, self.groups
        if groups is None:
            return Keys(np.asarray, None, 0, self.count)
        if type(labels) is np.ndarray and labels.dtype.kind in "iu" and groups.dtype.kind in "iu":
            threads = self.settings.threads
            least, end = extreme(np.min, groups, threads), extreme(np.max, groups, threads) + 1
            most_keys = max(GAPS * self.count, min(WIDE_GAPS * self.count, piece.elements))
            fit_doubles = max(-least, end) < 2**52
            if fit_doubles and end - least <= most_keys:
                return Keys(np.asarray, groups, least, end - least)
        return Keys(functools.partial(codes_of, groups=groups), None, 0, self.count)

    def _rows(self, piece: Piece, layout: pairs.Layout, keys: Keys) -> Scattered:
        request = self.request
        rows = Scattered(piece, request, layout, keys, self.settings.threads)
        for slab in rows.slabs(piece):
            rows.add(without_weightless(slab, request))
        return rows

    def _add_planes(
        self, state: State, codes: np.ndarray, planes: np.ndarray, layout: pairs.Layout
    ) -> None:
        """The exact states of these groups."""
        request, slots = self.request, slots_for(state, codes)
        if pairs.layout_of(request) is not None:
            table = HostTable.of_planes(request, planes)
            state.store.merge(table, slots, threads=self.settings.threads)
        elif len(codes):
            rows = np.add.outer(slots, np.arange(math.prod(state.shape))).ravel()
            state.store.add_partial(rows, pairs.as_partial(planes, layout, request))

    def _rounded(
        self, piece: Piece, layout: pairs.Layout, keys: Keys
    ) -> tuple[Values, np.ndarray, np.ndarray]:
        """The results, the groups that have members, and those with a result in doubt."""
        outputs, threads, axis = piece.output_shape, self.settings.threads, self.axis
        shape = *outputs[:axis], self.count, *outputs[axis:]
        values = [
            (np.ma.masked_all if each.masked else np.empty)(shape, each.dtype)
            for each in self.results
        ]
        met, doubts = np.empty(self.count, bool), np.empty(self.count, bool)
        rows = self._rows(piece, layout, keys)
        if math.prod(outputs) == 1 and scatter_sums.finishes(self.request):
            targets, step = (values[0].reshape(-1), met, doubts), 8 * STRETCH
            stretches = [slice(start, start + step) for start in range(0, self.count, step)]
            in_threads(lambda some: rows.finish_sums(some, *targets), stretches, threads)
            return values, met, doubts
        step = -(-STRETCH // math.prod(outputs))

        def finish(start: int) -> None:
            some = slice(start, start + step)
            planes, lost, met[some] = rows.sums(some)
            unsure = np.zeros(planes.shape[1], bool)
            found = pair_results.finish(planes, layout, self.request, unsure, 1, lost)
            for results, each in zip(values, found.values, strict=True):
                own = np.moveaxis(results, axis, 0)[some]
                own[...] = each.reshape(own.shape)
            doubts[some] = unsure.reshape(len(own), -1).any(axis=1) & met[some]

        in_threads(finish, range(0, self.count, step), threads)
        return values, met, doubts

    def _members(self, piece: Piece, keys: Keys, codes: np.ndarray) -> Iterator[Piece]:
        """Copies of the elements of these groups, a slab at a time."""
        if not len(codes):
            return
        wanted = np.zeros(keys.span + 2, bool)  # with an end for the keys on either side
        wanted[1 + keys.rows(codes)] = True
        for slab in self.slabs(piece):
            rows = np.subtract(keys.of(slab.labels), keys.least - 1, dtype=np.float64)
            at = np.flatnonzero(wanted[rows.clip(0, keys.span + 1).astype(np.intp)])
            some = slab.mapped(functools.partial(np.take, indices=at, axis=self.axis))
            yield some._replace(labels=slab.labels[at])

"""Groups whose elements a CPU adds where they lie. What that cannot settle is sorted after all."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.groups import ByGroups, along, slots_for
from mgreduce.backends.cpu import pair_results, pairs, proved, scatter
from mgreduce.backends.cpu.scatter import Keys, Scattered
from mgreduce.backends.cpu.table import HostTable
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.labels import codes_of
from mgreduce.backends.piece import Box, Piece

BOX_ROWS = 1 << 15  # that are added to, or rounded, at a time, so that they stay in a cache
# With more groups than this for each label, most rows would stay empty. A state needs far fewer,
# as it would hold every output's at once.
MOST_ROWS, MOST_ROWS_FOR_A_STATE = 2, 1 / 4
GAPS = 4  # Integer labels are their own keys if their range is at most this many times the groups.


@dataclass(frozen=True, eq=False)
class UnsortedGroups(ByGroups):
    def is_read_in_place(self, piece: Piece) -> bool:
        return proved.takes(piece, self.request)

    def add(self, state: State, piece: Piece) -> None:
        if not self._suits(piece, MOST_ROWS_FOR_A_STATE):
            return super().add(state, piece)
        for slab in self.slabs(piece):
            keys = self._keys(slab)
            sums = Scattered(slab, self.request, keys, self.settings.threads).sums(slice(None))
            lossy = (sums.lost != 0).reshape(2, self.count, -1).any(axis=(0, 2))
            exact = np.flatnonzero(sums.met & ~lossy)
            planes = sums.planes.reshape(len(sums.planes), self.count, -1).take(exact, axis=1)
            table = HostTable.of_planes(self.request, planes.reshape(len(planes), -1))
            state.store.merge(table, slots_for(state, exact), threads=self.settings.threads)
            for some in self._members(slab, keys, np.flatnonzero(lossy)):
                super().add(state, some)
        return None

    def whole(self, piece: Piece) -> Values:
        request = self.request
        if not (
            self._suits(piece, MOST_ROWS) and request.quiet and pair_results.can_finish(request)
        ):
            return super().whole(piece)
        keys, outputs = self._keys(piece), piece.output_shape
        values, met, doubts = self._rounded(piece, keys)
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
            least, end = int(groups.min()), int(groups.max()) + 1
            if (
                end - least <= GAPS * self.count and max(-least, end) < 2**52
            ):  # so doubles hold them
                return Keys(np.asarray, groups, least, end - least)
        return Keys(functools.partial(codes_of, groups=groups), None, 0, self.count)

    def _rounded(self, piece: Piece, keys: Keys) -> tuple[Values, np.ndarray, np.ndarray]:
        """The results, the groups that have members, and those with a result in doubt."""
        shape, threads = piece.output_shape, self.settings.threads
        shape, outputs = (*shape[: self.axis], self.count, *shape[self.axis :]), math.prod(shape)
        values = [
            (np.ma.masked_all if each.masked else np.empty)(shape, each.dtype)
            for each in self.results
        ]
        met, doubts = np.empty(self.count, bool), np.zeros(self.count, bool)
        limit = max(BOX_ROWS // keys.span, 1)
        if piece.reduces_fastest_axis:
            limit = min(limit, -(-outputs // threads))
        boxes = list(piece.boxes(piece.kept_axes, limit))
        outer, inner = (threads, 1) if len(boxes) >= threads else (1, threads)
        if len(boxes) > 1:
            piece, keys = piece._replace(labels=keys.of(piece.labels)), keys._replace(of=np.asarray)
        layout: Any = pairs.layout_of(self.request)

        def finish(box: Box, rows: Scattered, start: int) -> None:
            some = slice(start, start + BOX_ROWS)
            planes, lost, met[some] = rows.sums(some)
            unsure = np.zeros(planes.shape[1], bool)
            found = pair_results.finish(planes, layout, self.request, unsure, 1, lost)
            for results, each in zip(values, found.values, strict=True):
                own = results[(*box[: self.axis], some, *box[self.axis + 1 :])]
                own = np.moveaxis(own, self.axis, 0)
                own[...] = each.reshape(own.shape)
            doubts[start + np.flatnonzero(unsure) // (len(unsure) // len(own))] = True

        def reduce(box: Box) -> None:
            rows = Scattered(piece.cut(box), self.request, keys, inner)
            in_threads(functools.partial(finish, box, rows), range(0, self.count, BOX_ROWS), inner)

        in_threads(reduce, boxes, outer)
        return values, met, doubts & met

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

"""Groups of an array on a GPU, whose elements are added where they lie.

Nothing of the size of the groups is on the host, unless they were given there.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.groups import (
    GAPS,
    MOST_GROUPS,
    MOST_LABELS,
    MOST_ROWS,
    ByGroups,
    along,
    check_count,
    slots_for,
    wrapped,
)
from mgreduce.aggregations.reduction import without_weightless
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import members, runtime, scatter
from mgreduce.backends.labels import codes_of, distinct
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import FLOATING_POINT, report

FEW_KEYS = 1 << 16  # So many rows cost little, however few the labels are.
SAMPLED_FOR_A_KEY = 32  # Of even groups, one in e**32 is then missed.
FEW_LABELS = 1 << 13  # The host sorts so many in less time than it takes to have a GPU do so.


@dataclass(frozen=True, eq=False)
class ScatteredGroups(ByGroups):
    def add(self, state: State, piece: Piece) -> None:
        """A state takes the groups whose sums lost nothing."""
        only_sums = not any(output.statistic.side for output in self.request.outputs)
        if not (self.count and only_sums and self._scatters(piece, self.count)):
            return super().add(state, piece)
        piece = piece._replace(labels=self._codes(piece))
        found = scatter.Scatter(piece, self.request, counts=True)
        lossy = found.add_to(state.store, self.count, functools.partial(slots_for, state))
        if len(lossy):
            sorting, keys = self._sorting(self.count), range(self.count)
            wanted = runtime.current().upload(np.isin(np.arange(self.count), lossy))
            for some in self._elements_of(piece, keys, wanted):
                sorting.add(state, some)
        return None

    def whole(self, piece: Piece) -> Values:
        if not (self.count and self._scatters(piece, self.count)):
            return super().whole(_with_few_labels_on_host(piece))
        gpu, keys, rows = runtime.current(), self._range_of_groups(piece), None
        if keys is None:
            keys, piece = range(self.count), piece._replace(labels=self._codes(piece))
        else:
            rows = self.rows_among(keys)
            piece = piece._replace(labels=gpu.upload(piece.labels))
        values, met = self._completed(piece, keys, self._scatter(piece).finished(keys))
        if met is None and (rows is None or np.array_equal(rows, np.arange(len(keys)))):
            return values
        rows = np.arange(self.count) if rows is None else rows
        codes = np.arange(self.count) if met is None else np.flatnonzero(to_host(met)[rows])
        some = [each.take(gpu.upload(rows[codes]), self.axis) for each in values]
        return self.scattered([(codes, some)], piece.output_shape, True)

    def _scatters(self, piece: Piece, keys: int) -> bool:
        return (
            self._stays_on_gpu(piece)
            and piece.elements > 0
            and keys <= _most_keys(piece.elements)
            and scatter.suits(piece, self.request, keys)
        )

    def _range_of_groups(self, piece: Piece) -> range | None:
        # A label in a gap gets a result too, which must not be one that can raise.
        gaps = GAPS if all(each.dtype.kind == "f" for each in self.request.outputs) else 1
        keys = self.range_of_groups(piece.labels, gaps)
        return keys if keys and self._scatters(piece, len(keys)) else None

    def _codes(self, piece: Piece) -> Any:
        """On the GPU. They are found a slab at a time, since that takes several copies."""
        gpu, labels, step = runtime.current(), piece.labels, self.slab_length(piece)
        if self.groups is None:
            return gpu.upload(labels)
        codes = gpu.empty(labels.shape, np.dtype(np.uint32))
        for start in range(0, len(labels), step):
            some = codes_of(labels[start : start + step], self.groups)
            codes[start : start + step] = gpu.upload(some)
        return codes

    def _scatter(self, piece: Piece) -> scatter.Scatter:
        """Its labels are keys."""
        return scatter.Scatter(without_weightless(piece, self.request), self.request)

    def _completed(self, piece: Piece, keys: range, found: scatter.Scattered) -> tuple[Values, Any]:
        """The results of the keys that labels equal, and which those are: None if all."""
        report(found.status & ~FLOATING_POINT, self.request, piece.elements)
        pairs = zip(found.values, self.results, strict=True)
        values = [each.astype(result.dtype, copy=False) for each, result in pairs]
        if found.any_in_doubt:
            self._redo(piece, keys, (found.marks == scatter.IN_DOUBT).any(axis=0), values)
        return values, found.marks[0] != scatter.UNMET if found.any_unmet else None

    def _redo(self, piece: Piece, keys: range, doubts: Any, values: Values) -> None:
        rows = np.flatnonzero(doubts)

        def pieces() -> Iterator[Piece]:
            for some in self._elements_of(piece, keys, doubts):
                yield some._replace(labels=np.searchsorted(rows, some.labels))

        for results, found in zip(values, self._sorting(len(rows)).over(pieces, True), strict=True):
            results[along(self.axis, rows, results.ndim)] = found

    def _sorting(self, count: int) -> ByGroups:
        """For labels that are codes."""
        return ByGroups(self.request, self.settings, self.axis, count, None, self.fills)

    def _elements_of(self, piece: Piece, keys: range, wanted: Any) -> Iterator[Piece]:
        """Copies of the elements whose keys are wanted, with those keys' places as labels."""
        for slab in self.slabs(piece):
            own = slab.labels.astype(np.int64) - wrapped(keys.start)
            at = np.flatnonzero(wanted[own.clip(0, len(keys) - 1)] & (own >= 0) & (own < len(keys)))
            some = slab.mapped(operator.methodcaller("take", at, self.axis))
            yield some._replace(labels=own[at])


@dataclass(frozen=True, eq=False)
class FoundGroups(ScatteredGroups):
    """For integer labels on a GPU. The groups are those that occur, and come after the results."""

    ends: tuple[Any, ...]  # the least and the greatest, perhaps on their way; none to sort anyway

    def whole(self, piece: Piece) -> Values:
        labels, gpu = piece.labels, runtime.current()
        # Before the ends are waited for.
        prepared = self.ends and self._scatters(piece, 0) and self._scatter(piece)
        keys = range_of(self.ends)
        if not (prepared and keys and self._scatters(piece, _size(keys))):
            piece = _with_few_labels_on_host(piece)
            groups = to_host(occurring(piece.labels, keys))
            known = self.request, self.settings, self.axis, len(groups), groups, self.fills
            return [*ScatteredGroups(*known).whole(piece), gpu.upload(groups)]
        values, met = self._completed(piece, keys, prepared.finished(keys))
        rows = gpu.cupy.arange(len(keys)) if met is None else np.flatnonzero(met)
        if met is not None:
            values = [each.take(rows, self.axis) for each in values]
        if keys.start:
            rows += wrapped(keys.start)
        return [*values, rows.astype(labels.dtype, copy=False)]


def _with_few_labels_on_host(piece: Piece) -> Piece:
    return piece._replace(labels=to_host(piece.labels)) if piece.elements <= FEW_LABELS else piece


def _most_keys(labels: int) -> int:
    return min(max(MOST_ROWS * labels, FEW_KEYS), MOST_GROUPS)


def range_of(ends: Iterable[Any]) -> range | None:
    """From the least label to the greatest, if they are given. It waits for them."""
    known = [int(to_host(end)) for end in ends]
    return range(known[0], known[1] + 1) if known else None


def occurring(labels: Any, keys: range | None) -> Any:
    """As `distinct`, but on the labels' GPU and with no sort if their range is known and small."""
    is_small = keys and _size(keys) <= _most_keys(len(labels)) and len(labels) <= MOST_LABELS
    if not (keys and is_small and on_gpu(labels)):
        groups = distinct(labels)
        check_count(len(groups))
        return groups
    # Most often all of the range occurs, and a sample shows that.
    step = len(labels) // (SAMPLED_FOR_A_KEY * len(keys)) | 1
    rows = np.flatnonzero(members.counted(labels[::step], keys))
    if step > 1 and len(rows) < len(keys):
        rows = np.flatnonzero(members.counted(labels, keys))
    return (rows + wrapped(keys.start)).astype(labels.dtype)


def _size(keys: range) -> int:
    """`len` raises for the range of all int64."""
    return keys.stop - keys.start

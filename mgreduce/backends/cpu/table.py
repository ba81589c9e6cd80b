"""The states of many outputs in host memory, to which pieces are added in place."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mgreduce.backends.cpu import backend as cpu
from mgreduce.backends.cpu import pair_results, pairs
from mgreduce.backends.cpu.limb_rows import LimbRows
from mgreduce.backends.cpu.matrices import SLAB_ROWS, Matrix, matrices_of, slabs
from mgreduce.backends.cpu.rows import ready
from mgreduce.backends.cpu.threads import LEAST_SHARE, in_threads
from mgreduce.backends.piece import Box, Groups, Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.finalize import Finished, finalize
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request

LEFT_ELEMENTS = 1 << 18  # copied at a time, of the columns that pairs cannot hold


def takes_thin(request: Request) -> bool:
    """Whether a piece with few elements for each output costs no more a byte than a thick one."""
    return pairs.layout_of(request) is not None


class HostTable:
    """A row for each output. `cuda.table.GpuTable` has the same methods, and describes them.

    A row's state is the merge of two: one in pairs of doubles, and one in the operators' own form
    for all that pairs cannot hold. Neither takes memory before it is needed.
    """

    device = None

    def __init__(self, request: Request, rows: int) -> None:
        self.request, self.rows = request, rows
        self._layout: Any = pairs.layout_of(request)
        self._planes: Any = None
        self._limbs = LimbRows(request.operators, rows)
        self._folded: Partial | None = None  # both as one, from when it is read until it changes
        self._lock = threading.Lock()

    @classmethod
    def of_planes(cls, request: Request, planes: np.ndarray) -> "HostTable":
        table = cls(request, planes.shape[1])
        table._planes = planes
        return table

    @property
    def nbytes(self) -> int:
        held = self._planes, self._limbs, self._folded
        return sum(each.nbytes for each in held if each is not None)

    def copied(self) -> "HostTable":
        """This one is not changed afterwards."""
        twin = HostTable(self.request, self.rows)
        twin._planes = None if self._planes is None else self._planes.copy()
        twin._limbs = self._limbs.copied()
        return twin

    def grow(self, rows: int) -> None:
        self.rows, self._folded = rows, None
        self._limbs.grow(rows)
        if self._planes is not None and rows > (room := self._planes.shape[1]):
            larger = self._layout.zeros(max(rows, room + room // 2))
            larger[:, :room] = self._planes
            self._planes = larger

    def add(self, piece: Piece, settings: Settings, slots: np.ndarray | None = None) -> None:
        if not piece.data.size:
            return
        makers = self._matrices(piece, settings.threads, slots)
        if not makers:
            self._add_by_rows(piece, settings.threads, slots)
            return
        self._open_planes()
        groups = 1 if piece.groups is None else len(piece.groups.bounds)
        starts = np.arange(groups) * (self.rows // groups) if slots is None else slots
        outer, inner = (1, settings.threads) if len(makers) == 1 else (settings.threads, 1)
        in_threads(
            lambda make: self._add_matrix(make(), piece.groups, starts, inner), makers, outer
        )

    def add_partial(self, rows: np.ndarray, part: Partial) -> None:
        self._folded = None
        self._limbs.add(rows, part)

    def merge(
        self, other: Any, slots: np.ndarray | None = None, first: int = 0, threads: int = 1
    ) -> None:
        other, self._folded = other.on(None), None
        length = self.rows if slots is None else other.rows // max(len(slots), 1)
        starts = np.zeros(1, np.int64) if slots is None else slots
        if not length * len(starts):
            return

        def take_over(rows: np.ndarray, part: Partial, may_keep: bool) -> None:
            runs, along = np.divmod(rows - first, length)
            self._limbs.add(starts[runs] + along, part, may_keep=may_keep)

        end = first + length * len(starts)
        for rows, part in other._limbs.parts():
            if len(within := np.flatnonzero((rows >= first) & (rows < end))) < len(rows):
                rows, part = rows[within], part.take(within, within.shape)
            take_over(rows, part, not other._limbs.is_dense)
        if other._planes is None:
            return
        self._open_planes()
        source, left = ready(other._planes, np.dtype("f8")), np.zeros((len(starts), length), bool)
        runs = np.stack([np.arange(first, end, length), starts], axis=1)
        _in_shares(
            lambda some: pairs.add_states(
                self._planes, self._layout.pairs, source, runs, some, left
            ),
            length,
            min(threads, left.size * len(source) // LEAST_SHARE),
        )
        if len(rows := first + np.flatnonzero(left)):
            take_over(rows, self._as_partial(source[:, rows]), True)

    def settle(self) -> None:
        self._limbs.compact()

    def on(self, device: Any) -> "HostTable":
        return self

    def partial(self) -> Partial:
        """The rows as they lie. `Partial.take` makes equal states equal bytes."""
        if self._planes is None:
            return self._fold()
        with self._lock:  # A scan's threads all ask for it.
            if self._folded is None:
                self._folded = self._fold()
            return self._folded

    def finish(
        self, request: Request, initials: Sequence[Partial | None], _: bool, threads: int = 1
    ) -> Finished:
        quick = self._planes is not None and pair_results.can_finish(request)
        if not quick or 2 * np.count_nonzero(doubts := self._limbs.in_use()) > self.rows:
            return finalize(self._fold(), request, initials)
        values, status = pair_results.finish(self._planes, self._layout, request, doubts, threads)
        if len(rows := np.flatnonzero(doubts)):
            total = self._limbs.added_to(self._as_partial(self._planes[:, rows]), rows)
            exact = finalize(total, request, initials)
            for results, found in zip(values, exact.values, strict=True):
                results[rows] = found
            status |= exact.status
        return Finished(values, status)

    def _fold(self) -> Partial:
        if self._planes is None or not self._planes[0].any():
            return self._limbs.partial()
        return self._limbs.added_to(self._as_partial(self._planes[:, : self.rows]))

    def _matrices(self, piece: Piece, threads: int, slots: Any) -> list[Callable[[], Matrix]]:
        interleaved = piece.groups is not None and slots is None and piece.axes != (1,)
        narrow = threads > 1 and math.prod(piece.output_shape) < threads * cpu.LEAST_COLUMNS
        # Threads that cannot share the columns share the rows, each with a state of its own.
        if self._layout is None or interleaved or (narrow and piece.elements > SLAB_ROWS):
            return []
        return matrices_of(piece, self._layout.dtype, self.request.skipna)

    def _open_planes(self) -> None:
        self._folded = None
        if self._planes is None:
            self._planes = self._layout.zeros(self.rows)

    def _as_partial(self, planes: np.ndarray) -> Partial:
        return pairs.as_partial(planes, self._layout, self.request)

    def _add_matrix(
        self, matrix: Matrix, groups: Groups | None, starts: np.ndarray, threads: int
    ) -> None:
        width, firsts = matrix.values.shape[1], starts + matrix.first
        skip_nan = self.request.skipna or matrix.is_masked
        for members, bounds in slabs(matrix.values.shape, groups):
            left = np.zeros((len(bounds), width), bool)
            source = matrix.flat, members * matrix.pitch, np.column_stack([bounds, firsts])

            def add(some: tuple[int, int], source: Any = source, left: Any = left) -> None:
                pairs.add_rows(self._planes, self._layout.pairs, *source, some, skip_nan, left)

            _in_shares(add, width, min(threads, len(members) * width // LEAST_SHARE))
            for group in np.flatnonzero(left.any(axis=1)):
                start, size = bounds[group]
                columns, step = np.flatnonzero(left[group]), LEFT_ELEMENTS // size
                for some in np.split(columns, range(step, len(columns), step)):
                    values = matrix.values[members[start : start + size, None], some]
                    self._add_left(firsts[group] + some, values, matrix.is_masked)

    def _add_left(self, rows: np.ndarray, values: np.ndarray, is_masked: bool) -> None:
        """Add columns that did not fit. Their pairs are emptied, or a full one would stay so."""
        with np.errstate(invalid="ignore"):  # NaN in place of a masked integer
            elements, where = values.astype(self.request.element), values == values
        part = cpu.by_rows(Piece.of(elements, (0,), where if is_masked else None), self.request)
        if self._planes[0, rows].any():
            part = self._as_partial(self._planes[:, rows]).merged_at(np.arange(len(rows)), part)
            self._planes[:, rows] = 0
        with self._lock:
            self._limbs.add(rows, part, may_keep=True)

    def _add_by_rows(self, piece: Piece, threads: int, slots: np.ndarray | None) -> None:
        steps = piece.row_steps(slots)

        def add_box(box: Box, part: Partial) -> None:
            rows: Any = np.zeros((), np.intp)
            for size, step, side in zip(piece.output_shape, steps, box, strict=True):
                along = np.arange(*side.indices(size))
                rows = np.add.outer(rows, slots[along] if step is None else step * along)  # type: ignore[index]
            with self._lock:
                self.add_partial(rows.ravel(), part)

        cpu.by_output_boxes(piece, self.request, threads, add_box)

    def __getstate__(self) -> dict[str, Any]:
        planes = (
            None if self._planes is None else np.ascontiguousarray(self._planes[:, : self.rows])
        )
        return {**self.__dict__, "_planes": planes, "_folded": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())


def _in_shares(work: Callable[[tuple[int, int]], None], width: int, threads: int) -> None:
    """Give each thread a range of columns."""
    step = max(-(-width // max(threads, 1)), 64)
    in_threads(
        work, [(start, min(start + step, width)) for start in range(0, width, step)], threads
    )

"""The states of many outputs in host memory, to which pieces are added in place."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from mgreduce.backends.cpu import backend as cpu
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.finalize import Finished, finalize
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request


class HostTable:
    """A row for each output. `cuda.table.GpuTable` has the same methods, and describes them."""

    device = None

    def __init__(self, request: Request, rows: int) -> None:
        self.request, self.rows = request, rows
        self._all = Partial.empty(request.operators, (rows,), ())

    @property
    def nbytes(self) -> int:
        return self._all.nbytes

    def grow(self, rows: int) -> None:
        self.rows, (room,) = rows, self._all.shape
        if rows > room:
            larger = Partial.empty(self.request.operators, (max(rows, room + room // 2),), ())
            self._all = larger.merged_at(np.arange(room), self._all)

    def add(self, piece: Piece, settings: Settings, slots: np.ndarray | None = None) -> None:
        steps, lock = piece.row_steps(slots), threading.Lock()

        def add_box(box: Box, part: Partial) -> None:
            rows: Any = np.zeros((), np.intp)
            for size, step, side in zip(piece.output_shape, steps, box, strict=True):
                along = np.arange(*side.indices(size))
                rows = np.add.outer(rows, slots[along] if step is None else step * along)  # type: ignore[index]
            with lock:
                self.add_partial(rows.ravel(), part)

        if piece.data.size:
            cpu.by_output_boxes(piece, self.request, settings.threads, add_box)

    def add_partial(self, rows: np.ndarray, part: Partial) -> None:
        self._all = self._all.merged_at(rows, part)

    def merge(self, other: Any, slots: np.ndarray | None = None, first: int = 0) -> None:
        part = other.on(None).partial()
        if slots is not None:
            rows = np.add.outer(slots, np.arange(other.rows // max(len(slots), 1))).ravel()
        else:
            rows, part = np.arange(self.rows), part.rows(first, self.rows)
        self.add_partial(rows, part)

    def settle(self) -> None:
        pass

    def on(self, device: Any) -> "HostTable":
        return self

    def partial(self) -> Partial:
        """The rows as they lie. `Partial.take` makes equal states equal bytes."""
        return self._all.rows(0, self.rows)

    def finish(self, request: Request, initials: Sequence[Partial | None], _: bool) -> Finished:
        return finalize(self.partial(), request, initials)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_all": self.partial()}

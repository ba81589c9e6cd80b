"""Quantiles of each group along an axis. They need all of an output's elements together."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Result, State, Values
from mgreduce.aggregations.groups import ByGroups
from mgreduce.aggregations.quantiles import Select
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.partial import Shape
from mgreduce.operators.ranks import Method


class _Pieces(list[Piece]):
    """A store of the elements themselves, on the host."""

    device = None
    merge = list.extend

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self)

    def settle(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class GroupQuantiles(ByGroups):
    q: np.ndarray
    method: Method

    prefers_whole = True
    takes_thin = False
    row_bytes = 8

    @property
    def results(self) -> list[Result]:
        return [result._replace(leading=self.q.shape) for result in super().results]

    def start(self, shape: Shape, device: Device) -> State:
        return State(shape, _Pieces())

    def add(self, state: State, piece: Piece) -> None:
        if piece.hidden is None:  # so that all can be joined
            piece = piece._replace(hidden=np.broadcast_to(False, piece.shape))
        state.store.append(piece.mapped(to_host)._replace(labels=to_host(piece.labels)))

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store)

    def finish(self, state: State, resident: bool) -> Values:
        values = self.whole(Piece.joined(state.store))
        return list(map(runtime.current().upload, values)) if resident else values

    def whole(self, piece: Piece) -> Values:
        """Groups of one size are selected from together, so many small ones take few calls."""
        select = Select(self.request, self.settings, self.q, self.method)
        members, sizes = self.members(piece)
        members, starts = runtime.placed(members, like=piece.data), np.cumsum(sizes) - sizes
        parts: list[tuple[np.ndarray, Any]] = []
        for size in np.unique(sizes[sizes > 0]).tolist():
            alike = np.flatnonzero(sizes == size)
            chosen = members[runtime.placed(starts[alike, None] + np.arange(size), like=members)]
            index = (*(slice(None),) * self.axis, chosen)
            rows = piece.mapped(lambda array: array[index])  # noqa: B023
            parts.append(
                (alike, select.whole(rows._replace(axes=(self.axis + 1,), extent=(size,))))
            )
        return self.scattered(parts, piece.output_shape, on_gpu(piece.data))

"""Statistics of groups among which are the positions of extremes, along the axis of the input."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Aggregation, State, Values
from mgreduce.aggregations.groups import ByGroups, Fill
from mgreduce.aggregations.positions import without_gaps
from mgreduce.aggregations.reduction import delivered
from mgreduce.arithmetic.status import NO_INDEX
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.streaming import slabs
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device
from mgreduce.operators.partial import Shape
from mgreduce.operators.request import Output
from mgreduce.operators.statistics import Kind

_COUNT = Output("count", np.dtype(np.intp))


@dataclass(eq=False)
class _Placed(State):
    spans: dict[int, int] = field(default_factory=dict)  # each piece's length, by its origin


@dataclass(frozen=True, eq=False)
class GroupPositions(ByGroups):
    """A group with no element to use has no position, so it takes the fill as an empty one does."""

    indexed = True
    whole = Aggregation.whole  # Only a state tells which results those are.

    def start(self, shape: Shape, device: Device) -> State:
        return _Placed(**vars(super().start(shape, device)))

    def add(self, state: Any, piece: Piece) -> None:
        if piece.elements:
            state.spans[piece.origin[0]] = piece.elements
        if state.store.device is None or not piece.data.size:
            return super().add(state, piece)
        # Whole slabs are sent, since copies of the groups' members would have lost their places.
        gpu, threads = runtime.current(), self.settings.threads
        for _, slab in slabs(gpu, piece, self.request, piece.axes, threads):
            super().add(state, slab)
        return None

    def merge(self, state: Any, other: Any) -> None:
        super().merge(state, other)
        state.spans |= other.spans

    def finish(self, state: Any, resident: bool) -> Values:
        request = replace(self.request, outputs=(*self.request.outputs, _COUNT))
        table, initials = state.store.on(state.store.device), [None] * len(request.outputs)
        found = table.finish(request, initials, resident, self.settings.threads)
        found = found._replace(status=found.status & ~NO_INDEX)
        *flat, counts = delivered(found, request, state.seen, resident)
        for at, (output, fill) in enumerate(zip(self.request.outputs, self.fills, strict=True)):
            if output.statistic.kind is Kind.POSITION:
                flat[at] = without_gaps(flat[at], state.spans.items())
                if not request.masked:
                    flat[at] = _filled(flat[at], counts == 0, fill, output.stat)
        return self.arranged(flat, state, resident)


def _filled(positions: Any, lacking: Any, fill: Fill, stat: str) -> Any:
    if not lacking.any():
        return positions
    if fill.value is None:
        raise ValueError(
            f"a group has only missing values or zero weights, so it has no {stat}; "
            "give a fill_value, such as -1"
        )
    return np.where(lacking, fill.value.item(), positions).astype(fill.dtype)

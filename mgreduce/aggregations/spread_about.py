"""A variance or deviation about given centres: a correlation's sums, with a finish of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Result, State, Values
from mgreduce.aggregations.reduction import Reduce, delivered
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.comoments import BOTH, Comoments
from mgreduce.operators.finalize import finalize
from mgreduce.operators.moments import Moments
from mgreduce.operators.request import Output, Request

OUTPUTS_TOGETHER = 1 << 16  # of an array in memory


@dataclass(frozen=True, eq=False)
class SpreadAbout(Reduce):
    """Each element's centre travels as its weight would. The host rounds the results."""

    spread: Request  # as it would be without centres

    @classmethod
    def of(cls, spread: Request, centre: np.dtype, settings: Settings) -> "SpreadAbout":
        operator = Comoments(spread.element, centre, BOTH)
        outputs = (Output("correlation", np.dtype(np.float64)),)
        sums = replace(spread, outputs=outputs, weight=centre, operator=operator)
        return cls(sums, settings, spread)

    @property
    def results(self) -> list[Result]:
        return Reduce(self.spread, self.settings).results

    def finish(self, state: State, resident: bool) -> Values:
        sums = state.store.on(None).partial()
        counts, (special, _, _, products, squares, centres_squares) = sums.states
        deviations = squares + centres_squares + -(products + products)
        # With a sum of zero, the moments' finish takes nothing off the squares.
        moments = special, ExactSums.zeros(len(special), Moments.digits[0]), deviations
        total = replace(sums, operators=self.spread.operators, states=(counts, moments))
        found = finalize(total, self.spread, [None])
        return [delivered(found, self.spread, state.seen, resident)[0].reshape(state.shape)]

    def whole(self, piece: Piece) -> Values:
        (result,) = self.results
        values: Any = (np.ma if result.masked else np).empty(piece.output_shape, result.dtype)
        for box in piece.boxes(piece.kept_axes, OUTPUTS_TOGETHER):
            found = self.finished(self.state_of([piece.cut(box)]), False)
            values[*(box[axis] for axis in piece.kept_axes), ...] = found[0]  # type: ignore[index]
        return [runtime.current().upload(values) if on_gpu(piece.data) else values]

    def prepared(self, piece: Piece) -> None:
        return None

"""A variance or deviation about given centres: a correlation's sums, with a finish of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Result, State, Values
from mgreduce.aggregations.reduction import Reduce, delivered
from mgreduce.arithmetic.sums import HAS_MINUS_INFINITY, HAS_NAN, HAS_PLUS_INFINITY, ExactSums
from mgreduce.backends.arrays import on_gpu, to_host, without_repeats
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Device, Settings
from mgreduce.operators.comoments import BOTH, Comoments
from mgreduce.operators.finalize import finalize
from mgreduce.operators.moments import Moments
from mgreduce.operators.partial import Shape
from mgreduce.operators.request import Output, Request

OUTPUTS_TOGETHER = 1 << 16  # of an array in memory


@dataclass(frozen=True, eq=False)
class SpreadAbout(Reduce):
    """Each element's centre travels as its weight would. The host rounds the results.

    A state's notes flag the centres that are infinite, and its table the elements alone.
    """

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

    def for_masks(self) -> "SpreadAbout":
        return replace(self, spread=replace(self.spread, masked=True))

    def start(self, shape: Shape, device: Device) -> State:
        return replace(super().start(shape, device), notes=np.zeros(shape, np.uint8))

    def add(self, state: State, piece: Piece) -> None:
        first = tuple(slice(1 if at in piece.axes else None) for at in range(piece.data.ndim))
        centres = to_host(without_repeats(piece.weights[first]))
        if piece.elements and np.isinf(centres).any():
            flags = np.where(centres > 0, HAS_PLUS_INFINITY, HAS_MINUS_INFINITY) * np.isinf(centres)
            each = np.broadcast_to(flags, piece.weights[first].shape).reshape(state.shape)
            state.notes |= each.astype(np.uint8)
            finite = runtime.placed(
                np.where(flags, np.zeros_like(centres), centres), like=piece.data
            )
            piece = piece._replace(weights=np.broadcast_to(finite, piece.shape))
        state.store.add(piece, self.settings)

    def merge(self, state: State, other: State) -> None:
        state.store.merge(other.store, threads=self.settings.threads)
        state.notes |= other.notes

    def finish(self, state: State, resident: bool) -> Values:
        sums = state.store.on(None).partial()
        counts, (special, _, _, products, squares, centres_squares) = sums.states
        deviations = squares + centres_squares + -(products + products)
        # An infinite deviation has an infinite square, but inf - inf is NaN.
        of_elements, of_centres = special[:, 0], state.notes.ravel()
        infinite = ((of_elements | of_centres) > 0) & (of_elements & (of_centres | HAS_NAN) == 0)
        special = np.where(infinite, np.uint8(HAS_NAN), of_elements)[:, None]  # for no warning
        # With a sum of zero, the moments' finish takes nothing off the squares.
        moments = special, ExactSums.zeros(len(special), Moments.digits[0]), deviations
        total = replace(sums, operators=self.spread.operators, states=(counts, moments))
        found = finalize(total, self.spread, [None])
        if (values := np.ma.getdata(found.values[0])).dtype.kind in "fc":
            least = max(self.spread.ddof, 0) if self.spread.skipna else 0
            values[(infinite & (sums.counts > least)).reshape(values.shape)] = np.inf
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

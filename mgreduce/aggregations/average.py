"""A weighted mean that warns where the weights add up to zero."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.whole import Exact
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import warn
from mgreduce.operators.request import Output

_TOTAL = Output("weight", np.dtype(np.float64))


class Average(Reduce):
    """The mean is its first output."""

    def finish(self, state: State, resident: bool) -> Values:
        return _checked(self._plain.finish(state, resident), self._totals.finish, state, False)

    def whole(self, piece: Piece) -> Values:
        return _checked(self._plain.whole(piece), self._totals.whole, piece)

    def prepared(self, piece: Piece) -> Callable[..., Values] | None:
        if not on_gpu(piece.data) or not (means := self._plain.prepared(piece)):
            return None
        # Unlike a proof, this compiles nothing until it is called.
        totals = Exact(piece, self._totals.request, self.settings.strategy)
        return lambda *arrays: _checked(means(*arrays), lambda: totals(*arrays)[0])

    @property
    def _plain(self) -> Reduce:
        return Reduce(self.request, self.settings)

    @property
    def _totals(self) -> Reduce:
        """That of no weights is NaN, since an empty mean has a warning of its own."""
        return Reduce(replace(self.request, outputs=(_TOTAL,), min_count=1), self.settings)


def _checked(values: Values, find_totals: Callable[..., Values], *arguments: Any) -> Values:
    """Such a mean is NaN, so the weights are looked at only if there is one."""
    with runtime.device_of(values[0]):
        if not np.isnan(values[0]).any():
            return values
    with np.errstate(all="ignore"):
        (totals,) = find_totals(*arguments)
    if (to_host(totals) == 0).any():
        warn("Weights sum to zero, can't be normalized")
    return values

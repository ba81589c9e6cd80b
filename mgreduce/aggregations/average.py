"""A weighted mean that warns where the weights add up to zero."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import warn
from mgreduce.operators.request import Output

_TOTAL = Output("weight", np.dtype(np.float64))


class Average(Reduce):
    """The mean is its first output. Only on the host, since a GPU would have to be waited for."""

    def finish(self, state: State, resident: bool) -> Values:
        return self._checked(super().finish(state, resident), lambda of: of.finish(state, False))

    def whole(self, piece: Piece) -> Values:
        return self._checked(super().whole(piece), lambda of: of.whole(piece))

    def _checked(self, values: Values, find: Callable[[Reduce], Values]) -> Values:
        """Such a mean is NaN, so the weights are looked at only if there is one."""
        if on_gpu(values[0]) or not (undefined := np.ma.filled(np.isnan(values[0]), False)).any():
            return values
        # The total of no weights is then NaN, since an empty mean has a warning of its own.
        request = replace(self.request, outputs=(_TOTAL,), min_count=1)
        with np.errstate(all="ignore"):
            (totals,) = find(Reduce(request, self.settings))
        if (undefined & (totals == 0)).any():
            warn("Weights sum to zero, can't be normalized")
        return values

"""The sums of a histogram's weights, as groups whose labels are the elements' cells."""

from dataclasses import dataclass

import numpy as np

from mgreduce.aggregations.contract import Values
from mgreduce.aggregations.unsorted_groups import UnsortedGroups
from mgreduce.backends.cuda import scatter
from mgreduce.backends.piece import Piece


@dataclass(frozen=True, eq=False)
class WeighedCells(UnsortedGroups):
    """For a vector. An empty group's sum is zero, so the host need not learn which are empty."""

    def whole(self, piece: Piece) -> Values:
        if not (self._stays_on_gpu(piece) and scatter.suits(piece, self.request, self.count)):
            return super().whole(piece)
        keys = range(self.count)
        (sums,), met = self._completed(piece, keys, self._scatter(piece).finished(keys))
        if met is not None:
            bits = sums.view(np.dtype(f"u{sums.itemsize}"))  # CuPy would flush a subnormal.
            bits *= met
        return [sums]

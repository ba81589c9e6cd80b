"""The greatest element less the least: the extremes' states, with a finish of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Result, State, Values
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import as_result, on_gpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import NOT_A_TIME
from mgreduce.operators.request import Output, Request


@dataclass(frozen=True, eq=False)
class PeakToPeak(Reduce):
    """The request's outputs are the `max` and the `min`."""

    dtype: np.dtype

    @property
    def results(self) -> list[Result]:
        return [Result("ptp", self.dtype, self.request.masked)]

    def finish(self, state: State, resident: bool) -> Values:
        require_elements(state.seen)
        return self._difference(*super().finish(state, resident))

    def whole(self, piece: Piece) -> Values:
        require_elements(piece.elements)
        return self._difference(*Reduce(self.request, self.settings).whole(piece))

    def prepared(self, piece: Piece) -> Callable[..., Values] | None:
        extremes = Reduce(self.request, self.settings).prepared(piece)
        return extremes and (lambda data: [as_result(self._difference(*extremes(data))[0], ())])

    def _difference(self, high: Any, low: Any) -> Values:
        shape, mask = high.shape, np.ma.getmask(high) if np.ma.isMaskedArray(high) else None
        if mask is not None:
            high, low = (each.filled(np.zeros((), each.dtype)) for each in (high, low))
        with runtime.device_of(high):
            subtract = self._of_floats if high.dtype.kind == "f" else self._of_whole_numbers
            values = subtract(high.reshape(-1), low.reshape(-1)).reshape(shape)
        return [values if mask is None else np.ma.MaskedArray(values, mask)]

    def _of_floats(self, high: Any, low: Any) -> Any:
        if not on_gpu(high) and high.dtype == self.dtype:
            values = high - low
            values[np.isnan(values)] = np.nan  # as all of our results have it
            return values
        # An exact sum, since CuPy's subtraction flushes subnormals, and a cast would round again.
        bits = np.dtype(f"u{high.itemsize}")
        negated = low.view(bits) ^ bits.type(1 << 8 * high.itemsize - 1)
        terms = Piece.of(np.stack([high.view(bits), negated]).view(high.dtype), (0,))
        request = Request(high.dtype, (Output("sum", self.dtype),))
        return Reduce(request, self.settings._replace(device="auto")).whole(terms)[0]

    def _of_whole_numbers(self, high: Any, low: Any) -> Any:
        """Their difference always fits the unsigned type of their width."""
        bits, dtype = np.dtype(f"u{high.itemsize}"), self.dtype
        values = high.view(bits) - low.view(bits)
        whole = np.dtype(np.int64) if dtype.kind == "m" else dtype
        most = np.iinfo(whole).max if whole.kind in "iu" else np.inf
        if most < np.iinfo(bits).max and values.size and int(values.max()) > most:
            advice = "give an `out` of an unsigned or a wider dtype"
            advice = "convert the input to a coarser unit" if dtype.kind == "m" else advice
            raise OverflowError(f"the ptp does not fit {dtype}; {advice}")
        if dtype.kind != "m":
            return values.astype(dtype, copy=False)
        return np.where(np.isnat(high), NOT_A_TIME, values.view(whole)).view(dtype)


def require_elements(count: float) -> None:
    if not count:
        raise ValueError("a zero-size array has no ptp")

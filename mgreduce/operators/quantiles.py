"""A call for quantiles, and the way from the selected elements to its values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic import status as flag
from mgreduce.arithmetic.formats import from_bits
from mgreduce.arithmetic.interpolation import interpolate
from mgreduce.operators import finalize, ranks
from mgreduce.operators.keys import bits_of, element_format
from mgreduce.operators.request import Request

NO_ELEMENTS = "there is no quantile of no elements; nanquantile and median give NaN for it"


class Found(NamedTuple):
    values: Any  # (q, outputs)
    empty: Any  # for each output, whether it had no element to use; only needed for masked input
    status: int


@dataclass(frozen=True, eq=False)
class Quantiles:
    request: Request  # with one output, which gives the name and the dtype
    q: np.ndarray  # floats from 0 to 1, of any shape
    method: ranks.Method

    @property
    def dtype(self) -> np.dtype:
        return self.request.outputs[0].dtype

    def locate(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return ranks.locate(self.method, self.q, counts)

    def finish(
        self, keys: np.ndarray, weights: np.ndarray, counts: np.ndarray, present: np.ndarray
    ) -> Found:
        """From the keys at the ranks that `locate` gave.

        For each output, `present` elements are not masked, and `counts` of those are not missing.
        """
        element = self.request.element
        spoilt = (counts < present) & (not self.request.skipna)
        empty = (counts == 0) & ~spoilt
        shares = np.where(spoilt | empty, np.nan, weights).ravel()
        lower, upper = (each.ravel() for each in bits_of(keys, element))
        forms = element_format(element), element_format(self.dtype)
        bits, status = interpolate(*forms, lower, upper, shares)
        values = from_bits(bits[:, None], self.dtype).reshape(weights.shape)
        return Found(values, empty, status | (flag.NO_EXTREME if empty.any() else 0))

    def report(self, status: int, elements: int) -> None:
        """Raise or warn as NumPy would. `elements` is the number in each output."""
        if status & flag.NO_EXTREME and not elements:
            if self.needs_elements:
                raise IndexError(NO_ELEMENTS)
            status ^= flag.NO_EXTREME | flag.EMPTY_MEAN
        finalize.report(status, self.request, elements)

    @property
    def needs_elements(self) -> bool:
        request = self.request
        return request.outputs[0].statistic.refuses_empty and not (request.skipna or request.masked)

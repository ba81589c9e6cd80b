"""Weights as whole numbers of one small unit, and where a quantile lies among those units.

An element then counts as that many copies of itself, and a quantile is the copy of some rank.
Weights are handled by their bits, as unsigned integers, in which positive ones keep their order.
"""

import functools
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.formats import FLOAT, UNSIGNED
from mgreduce.operators import ranks
from mgreduce.operators.keys import element_format
from mgreduce.operators.quantiles import Found, Quantiles
from mgreduce.operators.request import Request

LIMB_BITS = 32
BAD_WEIGHTS = "Weights included NaN, inf or were all zero."  # NumPy's words


class Bits(NamedTuple):
    """Of a dtype. Where it has no sign or no infinity, that lies beyond its bits."""

    fraction_bits: int  # An integer has as many as leave its exponent at zero.
    sign: int
    infinity: int


@functools.cache
def bits_of_dtype(dtype: np.dtype) -> Bits:
    kind, width, precision, _ = element_format(dtype)
    sign = 2 ** (width - (kind != UNSIGNED))
    if kind == FLOAT:
        return Bits(precision - 1, sign, sign - 2 ** (precision - 1))
    return Bits(63, sign, sign)


class Scale(NamedTuple):
    """A weight is its significand, shifted left by as much as its exponent is over `lowest`."""

    least: int  # the bits of the least positive weight ...
    greatest: int  # ... and of the greatest
    fraction_bits: int
    lowest: int
    width: int  # in bits, of the greatest weight so shifted

    @property
    def limbs(self) -> int:
        """For a sum of weights, with one for what is carried."""
        return -(-self.width // LIMB_BITS) + 1


class Survey(NamedTuple):
    """Arrays with an entry for each output, on the host or on a GPU."""

    present: Any  # elements that are not masked
    counts: Any  # those of them that are not missing
    positive: Any  # those that are not left out, and have weight
    below: Any  # uint64: the bits of the least such weight less one, or else all ones
    greatest: Any  # uint64: the greatest bits of any weight that is not left out

    @classmethod
    def of_nothing(cls, outputs: int) -> "Survey":
        none = np.zeros(outputs, np.int64)
        return cls(none, none, none, ~none.view(np.uint64), none.view(np.uint64))

    def of(self, outputs: Any) -> "Survey":
        return Survey(*(each[outputs] for each in self))

    def merged(self, other: "Survey") -> "Survey":
        ways = np.add, np.add, np.add, np.minimum, np.maximum
        return Survey(*(way(a, b) for way, a, b in zip(ways, self, other, strict=True)))

    @property
    def are_equal(self) -> Any:
        """Whether all of an output's positive weights are, if it has any."""
        return self.below + np.uint64(1) == self.greatest

    def scale(self, request: Request, elements: int) -> Scale:
        """Raises ValueError for weights that give no distribution, among this many each."""
        assert request.weight is not None
        fraction_bits, sign, infinity = bits_of_dtype(request.weight)
        greatest = int(self.greatest.max()) if self.greatest.size else 0
        if sign <= greatest <= sign + infinity:
            raise ValueError("Weights must be non-negative.")
        needs_weight = (self.counts if request.skipna else self.present) > 0
        if elements and not request.masked:  # A GPU's result cannot be masked as its weights are.
            needs_weight |= self.present == 0
        if greatest >= infinity or (needs_weight & (self.positive == 0)).any():
            raise ValueError(BAD_WEIGHTS)
        if not greatest:
            return Scale(1, 1, fraction_bits, 0, 1)
        least = int(self.below.min()) + 1
        lowest, highest = (max(each >> fraction_bits, 1) - 1 for each in (least, greatest))
        width = (greatest - (highest << fraction_bits)).bit_length() + highest - lowest
        return Scale(least, greatest, fraction_bits, lowest, width)


def fractions_of(q: np.ndarray) -> list[Fraction]:
    """Each as the simple fraction that it stands for, such as a tenth; or else as it is."""
    most, found = 10 ** (np.finfo(q.dtype).precision // 2), []
    for each in q.ravel():
        exact = Fraction(float(each))
        simple = exact.limit_denominator(most)
        found.append(simple if q.dtype.type(float(simple)) == each else exact)
    return found


@dataclass(frozen=True, eq=False)
class WeightedQuantiles(Quantiles):
    """For a `Search` whose counts are Python integers: sums of weights, in a scale's units."""

    survey: Survey

    def locate(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Equal weights get the ranks of no weights, although NumPy's steps to those round."""
        positive = self.survey.positive
        (plain, _), shares = ranks.locate(self.method, self.q, positive)
        unweighted = plain.astype(object) * (counts // np.maximum(positive, 1).astype(object))
        exact = [-(-counts * q.numerator // q.denominator) - 1 for q in fractions_of(self.q)]
        weighted = np.maximum(np.array(exact, object).reshape(plain.shape), 0)
        chosen = np.where(self.survey.are_equal, unweighted, weighted)
        return np.stack([chosen, chosen]), shares

    def finish(
        self, keys: np.ndarray, weights: np.ndarray, counts: np.ndarray, present: np.ndarray
    ) -> Found:
        """Which outputs are empty or have NaN is for the survey to tell, not for the sums."""
        return super().finish(keys, weights, self.survey.counts, self.survey.present)

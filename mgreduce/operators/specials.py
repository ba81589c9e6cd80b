"""How many NaN and infinities each sum has met. Its flags alone could not be taken back."""

from dataclasses import dataclass

import numpy as np

from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.operator import Finishing, Operator, State

KINDS = 3  # NaN, +inf and -inf, in the order of their flags


@dataclass(frozen=True)
class Specials(Operator):
    """The words are the kinds for each part of the terms and then, if `weighted`, of the weights.

    Weights are real.
    """

    weighted: bool

    header = "specials.cuh"
    stats = ()
    cuda_type = "Specials"

    @property
    def words(self) -> int:
        return KINDS * (parts_of(self.element) + self.weighted)

    def merge(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        raise TypeError("no statistic is made of these counts")

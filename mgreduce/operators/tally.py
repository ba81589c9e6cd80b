"""Operators that count elements."""

import numpy as np

from mgreduce.operators.operator import Finishing, Operator, State


class _Tally(Operator):
    header = "tally.cuh"
    words = 1

    def merge(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        found = state[0][:, 0].astype(np.intp)
        if asked.stat == "any":
            return found > 0, 0
        return (found == asked.counts if asked.stat == "all" else found), 0


class Count(_Tally):
    """The elements that were not left out. Every partial starts with this."""

    stats = ("count",)
    cuda_type = "Count"


class Nonzero(_Tally):
    stats = ("count_nonzero", "any", "all")
    cuda_type = "Nonzero"

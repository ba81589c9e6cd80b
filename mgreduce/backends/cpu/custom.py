"""Folding each row with a user's own functions."""

import numpy as np

from mgreduce.backends.cpu.rows import Rows
from mgreduce.operators.custom.operator import Custom
from mgreduce.operators.operator import State


def fold(operator: Custom, rows: Rows) -> State:
    words = np.zeros((len(rows.keep), operator.words), np.uint64)
    operator.loops.fold(rows.parts[0], rows.parts[-1], rows.keep, rows.skip_nan, words)
    return (words,)

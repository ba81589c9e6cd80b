"""Covariance and correlation matrices from Python's integers."""

import math
import operator
from fractions import Fraction

import numpy as np

from tests.oracle import remembered, rounded


def _scaled(row):
    """Whole numbers and their common divisor, or None if any value is not finite."""
    numbers = (row.astype(np.float32) if row.dtype.name == "bfloat16" else row).tolist()
    if not all(map(math.isfinite, numbers)):
        return None
    ratios = [number.as_integer_ratio() for number in numbers]
    unit = max((bottom for _, bottom in ratios), default=1)
    return [top * (unit // bottom) for top, bottom in ratios], unit


def _comoment(a, b):
    products = sum(map(operator.mul, a[0], b[0]))
    return Fraction(len(a[0]) * products - sum(a[0]) * sum(b[0]), a[1] * b[1])


@remembered
def matrices(rows, ddof=1):
    """The covariances and the correlations of variables, each of which may have its own dtype."""
    variables, count = list(map(_scaled, rows)), len(rows[0])
    scatters = [each and _comoment(each, each) for each in variables]
    covariances, correlations = np.full((2, len(rows), len(rows)), np.nan)
    for v, w in zip(*np.tril_indices(len(rows)), strict=True):
        if not (count and variables[v] and variables[w]):
            continue
        joint = _comoment(variables[v], variables[w])
        if count > ddof:
            covariances[v, w] = covariances[w, v] = rounded(joint / (count * (count - ddof)), "f8")
        elif joint:
            covariances[v, w] = covariances[w, v] = math.inf if joint > 0 else -math.inf
        if scatters[v] and scatters[w]:
            square = joint * abs(joint) / (scatters[v] * scatters[w])
            correlations[v, w] = correlations[w, v] = rounded(square, "f8", root=True)
    return covariances, correlations

"""Covariances, correlations and lines from exact fractions. Shares no code with the product."""

import math
from fractions import Fraction

import numpy as np

from tests.oracle import _numbers, remembered, rounded, sum_of_ratios


def result_dtype(*arrays):
    own = {"m": "i8", "M": "i8", "V": "f4"}
    common = np.result_type(*(own.get(each.dtype.kind, each.dtype) for each in arrays))
    return common if common.kind == "f" else np.dtype("f8")


def _mean_product(first, second):
    pairs = zip(first, second, strict=True)
    return sum_of_ratios([(a[0] * b[0], a[1] * b[1]) for a, b in pairs]) / len(first)


def _of_pairs(stat, pairs, dtype, ddof, tick):
    count = len(pairs)
    if count <= max(ddof, 0) or not all(math.isfinite(x) for pair in pairs for x in pair):
        return math.nan
    a, b = ([x.as_integer_ratio() for x in each] for each in zip(*pairs, strict=True))
    mean_a, mean_b = sum_of_ratios(a) / count, sum_of_ratios(b) / count
    joint = _mean_product(a, b) - mean_a * mean_b
    if stat == "covariance":
        return rounded(joint * count / (count - Fraction(ddof)), dtype)
    of_b = _mean_product(b, b) - mean_b**2
    if stat == "correlation":
        both = of_b * (_mean_product(a, a) - mean_a**2)
        return rounded(joint * abs(joint) / both, dtype, root=True) if both else math.nan
    if not of_b:
        return math.nan
    slope = joint / of_b
    return rounded(slope / tick if stat == "slope" else mean_a - slope * mean_b, dtype)


@remembered
def exact(stat, a, b, axis=None, *, ddof=0, skipna=False, tick=1):
    """`b` is x for a "slope" or an "intercept". Masked elements are left out."""
    dtype, shape = result_dtype(a, b), np.broadcast_shapes(a.shape, b.shape)
    axes = range(len(shape)) if axis is None else np.atleast_1d(axis) % len(shape)
    kept = [at for at in range(len(shape)) if at not in axes]
    outputs = [shape[at] for at in kept]
    form = math.prod(outputs), math.prod(shape[at] for at in axes)
    hidden = np.ma.getmaskarray(a) | np.ma.getmaskarray(b)
    rows = (
        np.broadcast_to(each, shape).transpose(*kept, *axes).reshape(form)
        for each in (np.ma.getdata(a), np.ma.getdata(b), hidden)
    )
    found = []
    for first, second, gaps in zip(*rows, strict=True):
        pairs = zip(_numbers(first[~gaps]), _numbers(second[~gaps]), strict=True)
        pairs = [(x, y) for x, y in pairs if not skipna or (x == x and y == y)]
        found.append(_of_pairs(stat, pairs, dtype, ddof, tick))
    return np.array(found, dtype).reshape(outputs)

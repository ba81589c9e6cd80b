"""The right quantiles: NumPy's own ranks and weights, and exact fractions in between."""

import functools
import math
import warnings
from fractions import Fraction

import numpy as np

import mgreduce as mg
from tests.oracle import assert_same, missing, remembered, rounded

DISCRETE = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
METHODS = (
    *DISCRETE,
    *("averaged_inverted_cdf", "interpolated_inverted_cdf", "hazen", "weibull", "linear"),
    *("median_unbiased", "normal_unbiased", "midpoint"),
)


@functools.lru_cache(maxsize=None, typed=True)
def position(count, q, method):
    """The lower rank and the upper one's weight, from what NumPy makes of simple data."""
    lower = min(int(np.quantile(np.arange(count), np.array([q]), method=method)[0]), count - 1)
    if method in DISCRETE:
        return lower, 0
    step = (np.arange(count) > lower).astype(np.float64)
    weight = Fraction(np.quantile(step, np.array([q]), method=method)[0])
    return (lower + 1, 0) if weight == 1 else (lower, weight)


def _between(a, b, weight, dtype):
    if not weight or a.tobytes() == b.tobytes():
        return a.astype(dtype)
    a, b = (x.astype(np.int64).item() if x.dtype.kind in "mMb" else x.item() for x in (a, b))
    if math.isinf(a) or math.isinf(b):
        return missing(dtype) if math.isnan(a + b) else a + b
    return rounded(Fraction(a) + weight * (Fraction(b) - Fraction(a)), dtype)


@remembered
def exact(array, q, axis=None, *, method="linear", skipna=False, keepdims=False):
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    array = array.astype(array.dtype.newbyteorder("="))
    like = np.zeros(1, "u1" if array.dtype == bool and method not in DISCRETE else array.dtype)
    dtype, q = np.quantile(like, q, method=method).dtype, np.asarray(q)
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis).astype(int) % array.ndim
    kept = [at for at in range(array.ndim) if at not in axes]
    shape = tuple(array.shape[at] for at in kept)
    rows = array.transpose(*kept, *axes).reshape(math.prod(shape), -1)
    values = np.ma.masked_array(np.zeros((q.size, len(rows)), dtype), False)
    for at, row in enumerate(rows):
        row = np.ma.compressed(row)
        lacking = np.isnan(row)
        row = row[~lacking]
        if lacking.any() and not skipna:
            values[:, at] = missing(dtype)
        elif not row.size:
            values[:, at] = np.ma.masked if np.ma.isMA(array) else missing(dtype)
        else:
            row = row[np.lexsort((~np.signbit(row), row) if row.dtype.kind == "f" else (row,))]
            for which, each in enumerate(q.ravel()):
                lower, weight = position(row.size, each, method)
                values[which, at] = _between(row[lower], row[lower + (weight > 0)], weight, dtype)
    if keepdims:
        shape = tuple(size if at in kept else 1 for at, size in enumerate(array.shape))
    return (values if np.ma.isMA(array) else values.data).reshape(q.shape + shape)


def check(run, array, q, axis=None, *, skipna=False, **options):
    """`run(function, array, q, axis, **options)` is a back end, or anything called like one."""

    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        right = exact(array, q, axis, skipna=skipna, **options)
        found = run(mg.nanquantile if skipna else mg.quantile, array, q, axis, **options)
    note = f"{q=} {axis=} {skipna=} {options} of {array.dtype}{array.shape}"
    if np.ma.isMA(array):
        assert np.array_equal(np.ma.getmaskarray(found), right.mask), note
        if found is np.ma.masked:
            return
        found, right = (np.where(right.mask, right.data, np.ma.getdata(x)) for x in (found, right))
    assert_same(found, right, note)

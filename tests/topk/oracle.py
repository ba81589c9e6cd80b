"""The right elements and indices, by a stable sort of whole rows."""

import numpy as np

import mgreduce as mg
from tests.oracle import assert_same, missing


def _ranked(values, zeros_differ):
    """Whole numbers in the values' order, with NaN and NaT last."""
    if values.dtype.kind != "f":
        return np.unique(values, return_inverse=True)[1].reshape(values.shape)
    ranks = 2 * np.unique(values, return_inverse=True)[1].reshape(values.shape)
    return ranks - (zeros_differ & (values == 0) & np.signbit(values))


def exact(array, k, axis, positions):
    hidden, values = np.ma.getmaskarray(array), np.ma.getdata(array)
    wide = np.float32 if values.dtype.name == "bfloat16" else values.dtype.newbyteorder("=")
    with np.errstate(invalid="ignore"):
        values = values.astype(wide)
        if values.dtype.kind in "fmM":
            values[np.isnan(values)] = missing(values.dtype)
    ranks = _ranked(values, not positions) * (-1 if k > 0 else 1)
    order = np.argsort(np.where(hidden, 2**62, ranks), axis, kind="stable")
    order = order.take(np.arange(min(abs(k), array.shape[axis])), axis)
    found = order if positions else np.take_along_axis(values, order, axis)
    return np.ma.MaskedArray(found, np.take_along_axis(hidden, order, axis))


def check(run, array, k, axis=-1, functions=(mg.topk, mg.argtopk), **options):
    """`run(function, array, k, axis)` is a back end, or anything called like one."""
    for function in functions:
        right = exact(array, k, axis, function is mg.argtopk)
        found = run(function, array, k, axis, **options)
        note = f"{function.__name__} {k=} {axis=} of {array.dtype}{array.shape}"
        assert np.ma.isMA(found) == np.ma.isMA(array), note
        assert_same(np.ma.getmaskarray(found), np.ma.getmaskarray(right), note)
        assert found.dtype == right.dtype, note
        assert_same(np.ma.getdata(found)[~right.mask], right.data[~right.mask], note)

"""Medians and quantiles have xarray's labels and exact values."""

import itertools

import numpy as np
import pytest
import xarray as xr

from tests.accessor.support import (
    DIMS,
    assert_alike,
    assert_lazy_too,
    axes_of,
    cube,
    mixed,
    rough,
    theirs,
)
from tests.oracle import assert_same
from tests.quantiles.oracle import exact

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", ["f4", "i2", "m8[s]"])
def test_median(dtype):
    array = rough(dtype)
    for dim, skipna in itertools.product(DIMS[:-1], [None, True, False]):
        ours = array.mg.median(dim, skipna=skipna)
        skipped = dtype == "f4" if skipna is None else skipna
        assert_same(ours.data, exact(array.data, 0.5, axes_of(array, dim), skipna=skipped))
        assert_alike(ours, theirs(array, "median", dim, skipna=skipna))
    assert_alike(array.mg.median("y", keepdims=True), theirs(array, "median", "y", keepdims=True))


@pytest.mark.parametrize("q", [0.3, [0.9], [1, 0.1, 0]])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_quantile(dtype, q):
    array, fractions = rough(dtype), np.array(q, "f8")
    for dim, skipna, method in itertools.product(DIMS[:-1], [None, False], ["linear", "lower"]):
        ours = array.mg.quantile(q, dim, skipna=skipna, method=method)
        right = exact(
            array.data, fractions, axes_of(array, dim), skipna=skipna is None, method=method
        )
        assert_same(ours.data, right)
        expected = theirs(array, "quantile", q, dim, skipna=skipna, method=method)
        assert_alike(ours, expected.astype(right.dtype))


def test_percentile():
    array = rough()
    expected = array.mg.quantile([0.25, 0.99], "time").rename(quantile="percentile")
    ours = array.mg.percentile([25, 99], "time")
    xr.testing.assert_identical(ours, expected.assign_coords(percentile=[25.0, 99.0]))


@pytest.mark.parametrize("dim", ["time", ["y", "x"], None])
def test_dask_backed_data(dim):
    assert_lazy_too(lambda array: array.mg.median(dim), rough())
    assert_lazy_too(lambda array: array.mg.quantile([0.1, 0.7], dim, keepdims=True), rough())


@pytest.mark.parametrize("dim", ["time", ["y", "x"], None])
def test_datasets(dim):
    numbers = mixed().drop_vars("flag")
    dataset = numbers.assign(remark=(("time", "y"), np.full((4, 3), "a")))
    assert_alike(dataset.mg.median(dim), theirs(dataset, "median", dim))
    assert_alike(mixed().mg.median(dim), theirs(mixed(), "median", dim))
    for q in (0.5, [0.25, 1]):
        xr.testing.assert_identical(
            dataset.mg.quantile(q, dim), theirs(numbers, "quantile", q, dim)
        )


def test_quantiles_of_quantiles():
    first = cube().mg.quantile([0.25, 0.5], "time")
    for array, dim in [(first, "quantile"), (first[0], "y")]:
        expected = theirs(array, "quantile", [0.5], dim)
        xr.testing.assert_identical(array.mg.quantile([0.5], dim), expected)
    with pytest.raises(ValueError, match="dimension 'quantile' already"):
        first.mg.quantile(0.5, "y")


def test_bad_arguments_are_named():
    for labelled in (cube(), mixed()):
        with pytest.raises(ValueError, match=r"range \[0, 1\]"):
            labelled.mg.quantile(50)
        with pytest.raises(ValueError, match="q must be a number or a sequence"):
            labelled.mg.percentile([[50]])
        with pytest.raises(ValueError, match="no dimension 'level'"):
            labelled.mg.median("level")
        with pytest.raises(TypeError, match="no argument 'weights'"):
            labelled.mg.median(weights="area")
    with pytest.raises(TypeError, match="cannot reduce dtype"):
        cube("U1").mg.median()

"""A `mg.Reduction` is applied as the accessor's own reductions are."""

import itertools
import operator

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from tests.accessor.support import DIMS, assert_lazy_too, cube, mixed

SQUARES = mg.Reduction(identity=0, map=lambda x: x * x, combine=operator.add)


def test_a_dataarray():
    array = cube()
    for dim, skipna, keep in itertools.product(DIMS[:-1], [None, False], [True, False]):
        options = {"skipna": skipna, "keepdims": keep, "keep_attrs": keep}
        expected = array.copy(data=array.data**2).sum(dim, **options)
        xr.testing.assert_identical(array.mg.reduce(SQUARES, dim, **options), expected)
    assert_lazy_too(lambda each: each.mg.reduce(SQUARES, "time", dtype="f8"), array)


@pytest.mark.usefixtures("_attrs_kept")
def test_a_dataset():
    dataset = mixed()[["heat", "scale"]].assign(remark=("time", list("abcd")), map="polar")
    expected = xr.Dataset({"heat": np.square(dataset.heat).sum("time"), "scale": 9, "map": "polar"})
    expected.attrs = dataset.attrs
    xr.testing.assert_identical(dataset.mg.reduce(SQUARES, "time"), expected)


def test_other_functions_are_refused():
    with pytest.raises(TypeError, match=r"takes a mg\.Reduction"):
        cube().mg.reduce(np.sum)

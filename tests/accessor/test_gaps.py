"""Variables that hold pandas' arrays, or arrays of a type that is not understood."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mgreduce.xarray  # noqa: F401
from tests.custom.samples import total

BIG = 2**60


def column(*values, dtype="Int64"):
    return xr.DataArray(pd.array(values, dtype), dims="x", name="n", attrs={"units": "1"})


@pytest.mark.parametrize("in_dataset", [False, True])
@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda a: a.sum(), BIG + 3),
        (lambda a: a.max(), BIG + 1),
        (lambda a: a.count(), 2),
        (lambda a: a.argmin("x"), 2),
        (lambda a: a.all(), True),
        (lambda a: a.describe()["sum"], BIG + 3),
        (lambda a: a.quantile(1, method="lower"), BIG + 1),
        (lambda a: a.cumsum(), [BIG + 1, BIG + 1, BIG + 3]),
        (lambda a: a.cummin(), [BIG + 1, BIG + 1, 2]),
        (lambda a: a.reduce(total), BIG + 3),
        (lambda a: a.histogram([0, BIG + 1, BIG + 2]), [1, 1]),
        (lambda a: a.sum(weights=xr.DataArray([1, 5, 2], dims="x")), BIG + 5),
        (lambda a: a.count("x", weights=xr.DataArray([1, 2], dims="y")), [2, 4]),
        (lambda a: a.count("x", weights=xr.DataArray([1, 2], dims="y").chunk()), [2, 4]),
        (lambda a: a.dot(column(1, 1, None)), BIG + 1),
        (lambda a: a.groupby(column(0, 1, 2).rename("g")).sum(), [BIG + 1, 0, 2]),
        (lambda a: a.groupby(column(0, 0, 2).rename("g")).max(), [BIG + 1, 2]),
    ],
)
def test_gaps_are_skipped_and_digits_kept(call, right, in_dataset):
    array = column(BIG + 1, None, 2)
    found = call(array.to_dataset().mg)["n"] if in_dataset else call(array.mg)
    assert found.values.tolist() == right


def test_gaps_that_are_not_skipped_are_nan():
    array = column(1, None, 2)
    assert array.mg.sum(keep_attrs=True).attrs == array.attrs
    assert np.isnan(column(BIG + 1, None).mg.sum(skipna=False))
    assert np.isnan(array.mg.sum(min_count=3))
    assert np.isnan(array.mg.median(skipna=False))
    assert np.isnan(array.mg.mean(weights=array, skipna=False))
    assert np.isnan(column(None).mg.max())
    assert column(None).mg.sum() == 0
    np.testing.assert_equal(array.mg.cumsum(skipna=False).data, [1, np.nan, np.nan])


@pytest.mark.parametrize("lazy", [False, True])
def test_weights_and_labels_with_gaps(lazy):
    array = xr.DataArray([1.0, 2, 4], dims="x")
    array = array.chunk(x=2) if lazy else array
    assert array.mg.mean(weights=column(2, None, 1)) == 2
    assert array.mg.mean(weights=column(2, None, 1, dtype="Float64")) == 2
    groups = array.mg.groupby(column(BIG + 1, BIG + 2, None))
    for sums in groups.sum(), groups.sum(weights=xr.ones_like(array)):
        assert (sums.values.tolist(), sums.n.values.tolist()) == ([1, 2], [BIG + 1, BIG + 2])
    whole, weights = array.astype(int), column(BIG + 1, None, 1)
    assert whole.mg.sum(weights=weights).values.tolist() == BIG + 5
    sums = whole.mg.groupby(column(0, 1, 2)).sum(weights=weights)
    assert sums.values.tolist() == [BIG + 1, 0, 4]
    ordered = column("hi", "lo", "mid", dtype=pd.CategoricalDtype(["lo", "mid", "hi"], True))
    assert array.mg.groupby(ordered).sum().values.tolist() == [2, 4, 1]


def test_extremes_of_chosen_groups_are_not_rounded():
    array = xr.DataArray([BIG + 1], {"x": [0]})
    with pytest.raises(OverflowError, match="would round"):
        array.mg.groupby("x", groups=[0, 1]).max()


@pytest.mark.parametrize("ones", [np.ones, da.ones])
@pytest.mark.parametrize(
    "call",
    [
        lambda a, plain: a.mg.mean(),
        lambda a, plain: a.to_dataset(name="a").mg.mean(),
        lambda a, plain: a.mg.describe(),
        lambda a, plain: a.mg.median(),
        lambda a, plain: a.mg.cumsum(),
        lambda a, plain: a.mg.norm(),
        lambda a, plain: a.mg.histogram(),
        lambda a, plain: a.mg.mean(weights=plain.rename(x="y")),
        lambda a, plain: a.mg.groupby(plain).sum(),
        lambda a, plain: plain.mg.dot(a),
    ],
)
def test_units_are_never_dropped(call, ones):
    quantity = pytest.importorskip("pint").Quantity(ones(2), "m")
    with pytest.raises(TypeError, match=r"pint\.Quantity"):
        call(xr.DataArray(quantity, dims="x"), xr.DataArray([1, 2], dims="x"))

"""A histogram has NumPy's counts, and its edges as coordinates."""

import dask
import ml_dtypes
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from tests.accessor.support import assert_lazy_too, cube, mixed, rough
from tests.lazy.support import no_computing
from tests.oracle import assert_same, exact
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("arguments", [(), (3, (-1, 1)), ([-9.0, 0.0, 0.5, 9.0],)])
@pytest.mark.parametrize("density", [False, True])
def test_counts_and_edges(arguments, density):
    array = cube() * sample("f4", (4, 3, 2))
    counts, edges = np.histogram(array.data[array.notnull()], *arguments)
    if density:
        counts, _ = mg.histogram(array.data, edges, density=True)
    coords = {
        "heat_lower": ("heat_bin", edges[:-1], array.attrs),
        "heat_upper": ("heat_bin", edges[1:], array.attrs),
        "height": 2.0,
    }
    expected = xr.DataArray(counts, coords, "heat_bin", "heat")
    ours = array.mg.histogram(*arguments, density=density)
    xr.testing.assert_identical(ours, expected)
    assert_lazy_too(lambda each: each.mg.histogram(*arguments, density=density), array)


def test_an_array_with_no_name():
    ours = xr.DataArray([1.0, 2.0, 5.0], attrs={"units": "K"}).mg.histogram(2, keep_attrs=False)
    coords = {"lower": ("bin", [1.0, 3.0]), "upper": ("bin", [3.0, 5.0])}
    xr.testing.assert_identical(ours, xr.DataArray([2, 1], coords, "bin"))


def test_weights():
    array, edges = cube(), [-0.5, 0.5, 1.5, 2.5]
    weights = rough("f8")[1, :, :].T.drop_vars("time")
    spread = weights.broadcast_like(array).data
    right = [exact("nansum", spread, where=array.data == value) for value in range(3)]
    assert_same(array.mg.histogram(edges, weights=weights[:, ::-1]).data, np.array(right))
    assert array.mg.histogram(edges, weights=weights.where(False), skipna=False).isnull().all()
    assert_lazy_too(lambda a, w: a.mg.histogram(edges, weights=w), array, weights)


@pytest.mark.parametrize("dtype", ["f2", "c8", ml_dtypes.bfloat16])
def test_a_missing_weight_leaves_its_value_out(dtype):
    array = xr.DataArray([0.0, 1, 2, 3], dims="x")
    weights = xr.DataArray(np.array([1, np.nan, 2, 4], dtype), dims="x")
    assert array.mg.histogram(2, weights=weights).values.tolist() == [1, 6]
    assert_lazy_too(lambda a, w: a.mg.histogram(2, weights=w), array, weights)


def test_nan_that_is_not_skipped_spoils_the_range():
    with pytest.raises(ValueError, match="not finite"):
        cube().mg.histogram(skipna=False)


@pytest.mark.usefixtures("_attrs_kept")
def test_each_variable_of_a_dataset_has_its_own_bins():
    dataset = mixed().assign(seen=cube("M8[s]"), remark=("time", list("abcd")))
    ours = dataset.mg.histogram(4)
    assert (list(ours), ours.attrs) == (["heat", "steps", "depth", "scale"], dataset.attrs)
    for name in ours:
        xr.testing.assert_identical(ours[name], dataset[name].mg.histogram(4))
    with no_computing():
        lazy = dataset.chunk(y=2).mg.histogram(4)
    xr.testing.assert_identical(*dask.compute(lazy, scheduler="sync"), ours)

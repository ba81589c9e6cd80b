"""`.mg.weighted`: xarray's methods and rules, with exact values."""

import numpy as np
import pytest
import xarray as xr

from tests.accessor.support import assert_alike, assert_lazy_too, mixed, rough, theirs
from tests.oracle import assert_same
from tests.weighted.oracle import weighted as exact_weighted

AREA = xr.DataArray([0.7, 0.1, 0.3], {"y": [30.0, 10.0, 20.0]})
STATS = {"sum": "sum", "mean": "mean", "var": "var", "std": "std", "sum_of_squares": "scatter"}


@pytest.mark.parametrize("name", STATS)
@pytest.mark.usefixtures("_attrs_kept")
def test_values_are_exact_and_labelled_as_by_xarray(name):
    heat = rough("f8")
    found = getattr(heat.mg.weighted(AREA), name)(["y", "time"])
    weights = AREA.sortby("y").data[:, None]
    assert_same(found.data, exact_weighted(STATS[name], heat.data, weights, (0, 1), "f8", True))
    dataset = mixed()[["heat", "depth"]].astype("f8")
    expected = theirs(dataset.weighted(AREA), name, "y")
    assert_alike(getattr(dataset.mg.weighted(AREA), name)("y"), expected)


@pytest.mark.parametrize("dim", ["y", None])
def test_a_sum_of_squares_on_each_back_end(backend, dim):
    heat, weights = rough("f8", holes=False), AREA.sortby("y")

    def call(data, **how):
        return heat.copy(data=data).mg.weighted(weights).sum_of_squares(dim, **how).data

    axes = heat.get_axis_num([dim] if dim else heat.dims)
    right = exact_weighted("scatter", heat.data, weights.data[:, None], axes, "f8")
    assert_same(backend(call, heat.data), right)


def test_chunks_change_nothing():
    assert_lazy_too(lambda a, w: a.mg.weighted(w).mean("y"), rough("f8"), AREA)
    assert_lazy_too(lambda a, w: a.mg.weighted(w).sum_of_squares("y"), rough("f8"), AREA)


def test_labels_that_the_weights_lack_are_left_out():
    heat = rough("f8")
    found = heat.mg.weighted(AREA[:2]).mean("y")
    xr.testing.assert_identical(found, heat[:, ::2].mg.mean("y", weights=AREA))


def test_weights_may_add_up_to_zero_or_less():
    values = xr.DataArray([[1.0, 3, np.nan], [1, np.nan, 5]], dims=("row", "x"))
    weighted = values.mg.weighted(xr.DataArray([-1.0, -1, 1], dims="x"))
    for name, right in {"sum_of_weights": -2, "mean": 2, "var": 1, "std": 1}.items():
        assert_same(getattr(weighted, name)("x").data, np.array([right, np.nan]), name)
    assert weighted.sum_of_squares("x").data.tolist() == [-2, 0]


def test_weights_may_not_be_missing():
    with pytest.raises(ValueError, match="cannot contain missing values"):
        rough().mg.weighted(AREA.where(AREA > 0.2))

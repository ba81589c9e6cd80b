"""Pairs, windows, top k, ranges and counts: xarray's labels around exact values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.accessor.support import assert_alike, assert_lazy_too, cube, mixed, rough, theirs
from tests.covariance.oracle import exact as exact_of_two
from tests.oracle import assert_same
from tests.quantiles.oracle import exact as exact_quantile
from tests.rolling.oracle import exact_rolling


def index():
    return xr.DataArray([0.1, 0.7, np.nan, -0.4], {"time": cube().time}, name="index")


@pytest.mark.parametrize("dim", ["time", None, ["time", "x"]])
@pytest.mark.parametrize(("name", "stat"), [("cov", "covariance"), ("corr", "correlation")])
def test_two_variables(name, stat, dim):
    heat = rough("f8")
    ours = getattr(heat.mg, name)(index()[::-1], dim)  # matched by label
    axes = None if dim is None else heat.get_axis_num(dim)
    right = exact_of_two(stat, heat.data, index().data[:, None, None], axes, ddof=1, skipna=True)
    assert_same(ours.data, right)
    peer = theirs(xr, name, heat, index(), dim)
    assert ours.dims == peer.dims
    assert ours.coords.identical(peer.coords)
    assert getattr(heat.mg, name)(index(), dim, skipna=False).isnull().all()
    assert_lazy_too(lambda a, b: getattr(a.mg, name)(b, dim), heat, index())


def test_the_smaller_of_two_may_come_first():
    heat = rough("f8")
    assert_same(index().mg.corr(heat, "time").data, heat.mg.corr(index(), "time").data)


def test_a_trend_is_against_the_coordinate_in_nanoseconds():
    heat = rough("f8")
    for x, given in ((np.arange(4) * 10**9, {}), (index().data, {"x": index()})):
        line = heat.mg.trend("time", **given)
        for stat, found in zip(("slope", "intercept"), line, strict=True):
            assert_same(found.data, exact_of_two(stat, heat.data, x[:, None, None], 0, skipna=True))
            assert_alike(found, heat.mg.mean("time"))
    slope, _ = heat.mg.trend("x")  # which has no coordinate
    assert_same(slope.data, exact_of_two("slope", heat.data, np.arange(2), 2, skipna=True))
    assert_lazy_too(lambda a: a.mg.trend("time")[0], heat)


def test_polyfit_has_xarrays_form_and_suits_polyval():
    heat = cube("f8", holes=False)
    for labelled in (heat, xr.Dataset({"heat": heat, "depth": heat[0].drop_vars("time")})):
        ours, peer = labelled.mg.polyfit("time", 1), labelled.polyfit("time", 1)
        assert_alike(ours, peer)
    line = xr.DataArray(3.0 + 2 * np.arange(4), {"step": np.arange(4) / 2})
    fitted = xr.polyval(line.step, line.mg.polyfit("step", 1).polyfit_coefficients)
    assert_same(fitted.data, line.data)


def test_matrices_have_a_twin_dimension():
    table = rough("f8", holes=False).isel(x=0)
    for name, stat in (("cov_matrix", "covariance"), ("corr_matrix", "correlation")):
        found = getattr(table.mg, name)("time")
        rows = table.data.T
        assert_same(found.data, exact_of_two(stat, rows[:, None], rows, 2, ddof=1))
        assert set(found.coords) == {"y", "y_other", "area", "area_other", "height"}
        assert found.sel(y=10, y_other=30) == found[2, 0]
    assert table.mg.cov_matrix("time", ddof=None).identical(table.mg.cov_matrix("time"))
    assert_lazy_too(lambda a: a.mg.cov_matrix("time"), table)


@pytest.mark.parametrize("stat", ["count", "sum", "mean", "var", "std", "min", "max"])
@pytest.mark.parametrize("how", [{"time": 2}, {"y": 2, "center": True, "min_periods": 1}])
def test_rolling(stat, how):
    for labelled in (cube("f8"), mixed()[["heat", "steps"]].astype("f8")):
        assert_alike(
            getattr(labelled.mg.rolling(**how), stat)(), theirs(labelled.rolling(**how), stat)
        )
    heat, dim = rough("f8"), next(iter(how))
    given = {"min_count": how.get("min_periods"), "center": "center" in how}
    right = exact_rolling(heat.data, 2, stat, axis=heat.get_axis_num(dim), **given)
    assert_same(getattr(heat.mg.rolling(**how), stat)().data, right)
    assert_lazy_too(lambda a: getattr(a.mg.rolling(**how), stat)(), heat)


def test_rolling_keeps_a_variable_without_the_dimension():
    xr.testing.assert_identical(
        mixed()[["depth", "time"]].mg.rolling(time=2).count().depth, mixed().depth
    )


def test_rolling_counts_dates():
    dates = cube("M8[s]")
    ours, peer = dates.mg.rolling(time=2, min_periods=1), dates.rolling(time=2, min_periods=1)
    xr.testing.assert_identical(ours.count(), peer.count())


def test_a_weight_of_nan_leaves_its_value_out():
    values, weights = xr.DataArray([1.0, 2, 3]), xr.DataArray([1, 1, np.nan])
    assert values.mg.quantile(1, weights=weights, method="inverted_cdf") == 2
    assert values.astype(int).mg.bincount(weights=weights).data.tolist() == [0, 1, 1, 0]


def test_topk_skips_nan_and_its_indices_select_it():
    series = xr.DataArray([2.0, np.nan, 5, 2, -1], {"t": np.arange(5) * 10})
    assert series.mg.topk(3).data.tolist() == [5, 2, 2]
    assert series.mg.argtopk(-3).data.tolist() == [4, 0, 3]
    assert series.mg.argtopk(1, skipna=False).data.tolist() == [1]
    assert xr.DataArray(pd.array([1, None, 3], "Int64")).mg.argtopk(3).data.tolist() == [2, 0, 1]
    heat = rough("f8")
    found = heat.mg.topk(2, "time")
    assert (found.dims, set(found.coords)) == (heat.dims, {"y", "area", "height"})
    assert_same(heat.isel(time=heat.mg.argtopk(2, "time")).data, found.data)
    assert_same(found[0].data, heat.mg.max("time").data)
    assert_lazy_too(lambda a: a.mg.argtopk(2, "time"), heat)


def test_ptp():
    heat = rough("f8")
    found = heat.mg.ptp("time")
    assert_same(found.data, (heat.mg.max("time") - heat.mg.min("time")).data)
    assert_alike(found, heat.mg.max("time"))
    assert heat.time.mg.ptp() == np.timedelta64(3, "s")
    assert_lazy_too(lambda a: a.mg.ptp("time"), heat)


def test_a_weighted_quantile_repeats_its_values():
    heat, repeats = rough("f8"), xr.DataArray([3, 0, 1, 2], {"time": cube().time})
    how = {"method": "inverted_cdf", "skipna": True}
    found = heat.mg.quantile([0.25, 0.625], "time", weights=repeats[::-1], **how)
    repeated = heat.data.repeat(repeats.data, 0)
    assert_same(found.data, exact_quantile(repeated, np.array([0.25, 0.625]), 0, **how))
    assert_lazy_too(lambda a, w: a.mg.quantile(0.5, "time", weights=w, **how), heat, repeats)


def test_describe_has_the_median():
    heat = rough("f8")
    found = heat.mg.describe("time", stats=["mean", "median"])
    assert_same(found["median"].data, heat.mg.median("time").data)
    assert set(mixed().mg.describe("time", stats=["median"])["median"]) >= {"heat", "steps"}
    waves = xr.Dataset({"heat": heat, "phase": heat * 1j}).mg.describe(stats=["median"])
    assert list(waves["median"]) == ["heat"]


def test_a_histogram_for_each_cell():
    heat = cube("f8")
    found = heat.mg.histogram([0, 1, 2, 3], dim="time")
    assert (found.dims, "area" in found.coords) == (("y", "x", "heat_bin"), True)
    assert_same(found.data, np.stack([(heat.data == n).sum(0) for n in range(3)], -1))
    assert_lazy_too(
        lambda a: a.mg.histogram([0, 1, 2, 3], dim="time").reset_coords(drop=True), heat
    )


def test_histogram2d():
    heat = cube("f8")
    found = heat.mg.histogram2d("y", [3, 2], weights=index().fillna(0) * 0 + 0.5)
    x, y = (each.data[~np.isnan(heat.data)] for each in xr.broadcast(heat, heat.y))
    counts, _, edges = np.histogram2d(x, y, [3, 2])
    assert found.dims == ("heat_bin", "y_bin")
    assert_same(found.data, counts / 2)
    assert_same(found.y_upper.data, edges[1:])
    assert mixed()[["heat"]].mg.histogram2d("y").heat.dims == ("heat_bin", "heat_y_bin")


def test_bincount():
    classes = cube("i8")
    assert_same(classes.mg.bincount().data, np.bincount(classes.data.ravel()))
    right = [float((classes.y * (classes == n)).sum()) for n in range(4)]
    assert classes.mg.bincount(weights="y", minlength=4).data.tolist() == right
    assert_lazy_too(lambda a: a.mg.bincount(minlength=4), classes)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.mg.coarsen(time=2.5), TypeError, "a whole number"),
        (lambda a: a.mg.rolling(tim=2), ValueError, "no dimension 'tim'"),
        (lambda a: a.mg.rolling(3), TypeError, "as in time=31"),
        (lambda a: a.mg.rolling(time=0), ValueError, "at least 1"),
        (lambda a: a.mg.rolling(time=2, min_periods=3), ValueError, "min_periods must be"),
        (lambda a: a.mg.rolling(time=2).sum(skipna=False), ValueError, "windows skip NaN"),
        (lambda a: a.mg.corr("time", "time"), TypeError, "other must hold numbers"),
        (lambda a: a.mg.histogram2d(None), TypeError, "other must be a DataArray"),
        (lambda a: a.mg.polyfit("time", 2), ValueError, "deg must be 1"),
        (lambda a: a.mg.trend("time", x="y"), ValueError, "must vary along 'time'"),
        (lambda a: a.mg.corr(index()[1:], "time"), ValueError, "are not in other"),
        (lambda a: a.mg.cov_matrix("time"), ValueError, "stack the others"),
        (lambda a: a.mg.topk(2), ValueError, "takes one dimension"),
        (lambda a: a.fillna(0).astype(int).chunk().mg.bincount(), ValueError, "give minlength"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(cube("f8"))

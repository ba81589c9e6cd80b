"""Moving windows by constructed views, coarsening, and the labels of extremes."""

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from tests.accessor.support import assert_alike, assert_lazy_too, cube, mixed, rough, theirs
from tests.oracle import assert_same, exact
from tests.quantiles.oracle import exact as exact_quantile


def exact_of(stat, values, axis=None):
    if stat == "median":
        return exact_quantile(values, 0.5, axis, skipna=True)
    return exact(stat, values, axis, skipna=True)


def bounded():
    """With dates of a calendar that NumPy lacks."""
    days = xr.date_range("2000", periods=5, calendar="360_day", use_cftime=True).values
    bounds = np.stack([days[:-1], days[1:]], axis=1)
    variables = {"heat": ("time", [1.0, 2, 4, 8]), "bounds": (("time", "ends"), bounds)}
    return xr.Dataset(variables, {"time": days[:-1]})


@pytest.mark.parametrize("stat", ["sum", "mean", "std", "median"])
def test_a_window_over_two_dimensions(stat):
    heat, how = rough("f8"), {"time": 3, "y": 2, "center": {"time": True}, "min_periods": 2}
    found = getattr(heat.mg.rolling(**how), stat)()
    assert_alike(found, theirs(heat.rolling(**how), stat))
    for t, y, x in np.argwhere(found.notnull().data):
        window = heat.data[max(t - 1, 0) : t + 2, max(y - 1, 0) : y + 1, x]
        assert_same(found.data[t, y, x], exact_of(stat, window))


@pytest.mark.parametrize("stat", ["prod", "median", "argmin", "argmax"])
def test_windows_of_the_other_statistics(stat):
    heat, how = cube("f8"), {"time": 3, "min_periods": 2}
    expected = theirs(heat.rolling(**how), stat)  # Small whole numbers do not round.
    xr.testing.assert_identical(getattr(heat.mg.rolling(**how), stat)(), expected)


def test_each_variable_needs_all_of_the_windows_that_it_has():
    dataset, how = mixed()[["heat", "depth", "scale"]].astype("f8"), {"time": 2, "y": 2}
    xr.testing.assert_identical(dataset.mg.rolling(how).max(), theirs(dataset.rolling(how), "max"))


@pytest.mark.parametrize("stat", ["sum", "mean", "var", "median"])
@pytest.mark.parametrize(
    ("how", "first"),
    [
        ({"time": 2}, slice(2)),
        ({"time": 3, "boundary": "trim", "side": "right", "coord_func": "min"}, slice(1, 4)),
        ({"time": 3, "boundary": "pad", "side": "right"}, slice(1)),
    ],
)
def test_coarsen(stat, how, first):
    heat = rough("f8")
    found = getattr(heat.mg.coarsen(**how), stat)()
    assert_alike(found, theirs(heat.coarsen(**how), stat))
    assert_same(found.data[0], exact_of(stat, heat.data[first], 0))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.mg.rolling(time=3, y=2, min_periods=1).mean(),
        lambda a: a.mg.coarsen(time=3, x=2, boundary="pad").mean(),
        lambda a: a.mg.idxmax("time"),
    ],
)
def test_chunks_change_nothing(call):
    assert_lazy_too(call, rough("f8"))


def test_padding_rounds_no_integer():
    counts = xr.DataArray([2**60 + 1, -(2**60), 5], dims="x")
    for windows in (counts.mg.coarsen(x=2, boundary="pad"), counts.mg.rolling(x=2)):
        with pytest.raises(ValueError, match="no float holds the integers"):
            windows.median()
    flags = (counts > 0).mg.coarsen(x=2, boundary="pad").mean()
    assert flags.data.tolist() == [0.5, 1]


@pytest.mark.parametrize("how", [{}, {"fill_value": -1}, {"skipna": False, "keep_attrs": True}])
def test_the_labels_of_extremes(how):
    heat = cube("f8").assign_coords(time=[5, 6, 7, 8])
    for stat in ("idxmin", "idxmax"):
        found = getattr(heat.mg, stat)("time", **how)
        xr.testing.assert_identical(found, theirs(heat, stat, "time", **how))
    found = heat.to_dataset().assign(scale=3).mg.idxmin("time", **how)
    assert found.scale == 3
    assert_same(found.heat.data, heat.mg.idxmin("time", **how).data)
    with pytest.raises(KeyError, match="'x' has no coordinate"):
        heat.mg.idxmin("x")


@pytest.mark.parametrize("chunks", [None, 3])
def test_a_dataset_with_bounds_in_another_calendar(chunks):
    dataset = bounded() if chunks is None else bounded().chunk(time=chunks)
    start = dataset.time.data[0]

    def days(found):
        return [(each - start).total_seconds() / 86400 for each in found.bounds.values.flat]

    assert days(dataset.mg.mean("time")) == days(dataset.mg.median("time")) == [1.5, 2.5]
    assert days(dataset.mg.quantile(0.25, "time")) == [0.75, 1.75]
    assert days(dataset.mg.coarsen(time=3, boundary="pad").mean()) == [1, 2, 3, 4]
    assert days(dataset.resample(time="2D").reduce(mg.nanmean)) == [0.5, 1.5, 2.5, 3.5]
    weighted = dataset.mg.weighted(dataset.heat)
    for found in (dataset.mg.std(), dataset.mg.rolling(time=2).mean(), weighted.mean("time")):
        assert list(found) == ["heat"]

"""In the block, xarray's own groups give exact values, and are otherwise as outside it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.groupers import UniqueGrouper

import mgreduce as mg
from mgreduce.backends.arrays import on_gpu
from tests.accessor.support import assert_alike, mixed, theirs
from tests.accessor.test_groups import PHASE, REGION, assert_exact, days
from tests.lazy.support import no_computing
from tests.oracle import assert_same

GROUPS = {
    "labels": lambda data: data.groupby("phase"),
    "a map of labels": lambda data: data.groupby("region"),
    "two keys": lambda data: data.groupby(["phase", "y"]),
    "periods": lambda data: data.resample(time="2s"),
    "periods with gaps": lambda data: data.isel(time=[0, 1, 3]).resample(time="1s"),
    "bins": lambda data: data.groupby_bins("y", [0, 5, 15, 40]),
}
CALLS = [("mean", {}), ("sum", {"min_count": 2}), ("count", {}), ("quantile", {"q": [0.25, 1]})]


@pytest.mark.parametrize("use_flox", [True, False])
@pytest.mark.parametrize("grouped", GROUPS.values(), ids=GROUPS)
def test_results_are_labelled_as_xarrays(grouped, use_flox):
    dataset = mixed()[["heat", "depth"]].astype("f8").assign_coords(phase=PHASE, region=REGION)
    with xr.set_options(use_flox=use_flox):
        for groups in (grouped(dataset), grouped(dataset.heat)):
            for stat, options in CALLS:
                with mg.exact(strict=True) as report:
                    ours = getattr(groups, stat)(**options)
                assert report.exact == {f"{type(groups).__name__}.{stat}": 1}
                expected = theirs(groups, stat, **options)
                assert_alike(ours, expected)
                xr.testing.assert_identical(ours, expected)


def test_a_categorical_coordinate_keeps_xarray_from_flox():
    array = mixed().heat.astype("f8").assign_coords(phase=PHASE)
    kinds = pd.Categorical(np.arange(array.sizes["time"]) % 2)
    groups = array.assign_coords(kind=("time", kinds)).groupby(["phase", "time.second"])
    with mg.exact(strict=True):
        ours = groups.count()
    xr.testing.assert_identical(ours, groups.count())


@pytest.mark.parametrize("use_flox", [True, False])
def test_a_variable_that_the_labels_do_not_cut(use_flox):
    dataset = xr.Dataset({"height": ("x", [1.0, 2.0]), "heat": ("time", [3.0, 4.0, 6.0])})
    groups = dataset.assign_coords(phase=("time", [0, 1, 1])).groupby("phase")
    with xr.set_options(use_flox=use_flox):
        with mg.exact(strict=True):
            ours = groups.mean()
        xr.testing.assert_identical(ours.to_dataarray(), groups.mean().to_dataarray())
    if not use_flox:
        ours["height"][0] -= 1
        assert ours.height.values.tolist() == [[0, 1], [1, 2]]
        assert dataset.height.values.tolist() == [1, 2]


def script(array):
    normal = array.groupby("time.month").mean(method="cohorts", engine="numpy")
    anomaly = array.groupby("time.month") - normal
    return normal, anomaly, anomaly.resample(time="MS").mean(), array.resample(time="YS").cumsum()


def test_values_are_exact_and_the_same_in_any_chunks():
    array = days().assign_coords(height=2.0)
    with mg.exact(strict=True):
        eager = script(array)
        with no_computing():
            lazy = script(array.chunk(time=7))
    assert_exact(eager[0], "mean", array, array["time.month"], ["time"])
    xr.testing.assert_identical(eager[1], array.groupby("time.month") - eager[0].copy())
    for found, right in zip(lazy, eager, strict=True):
        xr.testing.assert_identical(found.compute(), right)


def test_lazy_labels_and_floxs_fill_value():
    array = mixed().heat.assign_coords(phase=PHASE.chunk())
    groups = array.groupby(phase=UniqueGrouper(labels=[2, 5, 7]))
    for stat, options in [("count", {}), ("sum", {}), ("mean", {"fill_value": -1})]:
        with mg.exact(strict=True), no_computing():
            ours = getattr(groups, stat)(**options)
        with np.errstate(invalid="ignore"):
            xr.testing.assert_identical(ours, getattr(groups, stat)(**options))


def test_a_dataset_with_dates_and_text(shared_data):
    with xr.open_dataset(shared_data / "climate" / "A1B_north_america.nc") as dataset:
        dataset = dataset.isel(latitude=[0], longitude=[0]).assign(note=dataset.time.astype(str))
        decades = dataset.resample(time="10YS")
        with mg.exact(strict=True):
            mean, total = decades.mean(), decades.sum()
        xr.testing.assert_equal(mean.time_bnds, decades.mean().time_bnds)
        assert_same(
            mean.air_temperature.data, dataset.mg.resample(time="10YS").mean().air_temperature.data
        )
        assert list(total) == ["air_temperature", "latitude_longitude"]


def test_what_is_left_to_xarray():
    array = mixed().heat
    groups, text = array.groupby(PHASE), array.astype(str).astype(object).groupby(PHASE)
    calls = [lambda: groups.cumprod(), lambda: groups.first(), lambda: text.count()]
    with pytest.warns(mg.InexactWarning), mg.exact() as report:
        found = [call() for call in calls]
    with mg.exact(), pytest.raises(ValueError, match="cannot reduce over"):
        groups.mean("z")
    assert ([call.name for call in report.inexact], report.exact) == (
        ["DataArrayGroupBy.cumprod"],
        {},
    )
    for ours, call in zip(found, calls, strict=True):
        xr.testing.assert_identical(ours, call())


@pytest.mark.gpu
def test_data_on_a_gpu_stays_there():
    import cupy

    array = days()
    resident = array.copy(data=cupy.asarray(array.data))
    with mg.exact(strict=True):
        for each in (resident, resident.chunk(time=7)):
            for found, right in zip(script(each), script(array), strict=True):
                found = found.compute()
                assert on_gpu(found.data)
                assert_same(found.as_numpy().transpose(*right.dims).data, right.data)

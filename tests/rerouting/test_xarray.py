"""xarray's reductions, weights and windows within `mg.exact`."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.backends.arrays import on_gpu
from tests.accessor.support import assert_alike, mixed, rough
from tests.covariance.oracle import exact as exact_of_two
from tests.lazy.support import no_computing
from tests.oracle import assert_same, exact

AREA = xr.DataArray([0.7, 0.1, 0.3], {"y": [30.0, 10.0, 20.0]}, attrs={"units": "m2"})

# Each takes an object or its accessor, whose values other tests compare with exact fractions.
CALLS = {
    "DataArray.sum": lambda a: a.sum("time", min_count=4),
    "DataArray.std": lambda a: a.std(["x", "time"], ddof=1, keep_attrs=True),
    "DataArray.median": lambda a: a.median("time"),
    "DataArray.quantile": lambda a: a.quantile([0.1, 0.6], "time"),
    "DataArray.cumsum": lambda a: a.cumsum("time"),
    "DataArray.idxmax": lambda a: a.idxmax("y"),
    "DataArray.dot": lambda a: a.dot(AREA.drop_attrs()),
    "DataArrayWeighted.mean": lambda a: a.weighted(AREA).mean(("y", "x")),
    "DataArrayWeighted.var": lambda a: a.weighted(-AREA).var("y"),
    "DataArrayWeighted.sum_of_weights": lambda a: a.weighted(AREA).sum_of_weights("y"),
    "DataArrayWeighted.sum_of_squares": lambda a: a.weighted(AREA).sum_of_squares("y"),
    "DataArrayRolling.mean": lambda a: a.rolling(time=3, center=True).mean(),
    "DataArrayRolling.sum": lambda a: a.rolling(time=2, y=2, min_periods=1).sum(),
    "DataArrayRolling.argmax": lambda a: a.rolling(time=2, min_periods=1).argmax(),
    "DataArrayCoarsen.mean": lambda a: a.coarsen(time=3, boundary="pad").mean(),
}


def unchanged(call, *inputs):
    with warnings.catch_warnings(action="ignore"):
        return call(*inputs)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_the_accessors_values_and_xarrays_form(name):
    heat, call = rough("f8"), CALLS[name]
    with mg.exact(strict=True) as report:
        found = call(heat)
        with no_computing():
            lazy = call(heat.copy(data=heat.chunk(time=3, y=2).data))
    assert report.exact == {name: 2}
    assert_same(found.data, call(heat.mg).data)
    assert_same(lazy.compute(scheduler="sync").data, found.data)
    assert_alike(found, unchanged(call, heat))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_data_on_a_gpu_stays_there(name):
    import cupy

    heat, call = rough("f8"), CALLS[name]
    resident = heat.copy(data=cupy.asarray(heat.data))
    for each in (resident, resident.chunk(time=3)):
        with mg.exact(strict=True):
            found = call(each).compute()
        assert on_gpu(found.data)
        assert_same(found.data.get(), call(heat.mg).data)


@pytest.mark.gpu
def test_two_variables_on_a_gpu():
    import cupy

    def results(heat):
        with mg.exact(strict=True):
            line = heat.polyfit("y", 1).polyfit_coefficients
            return line, xr.corr(heat, AREA, "y"), xr.cov(heat, heat[:, 0], "time")

    heat = rough("f4")
    resident = heat.copy(data=cupy.asarray(heat.data))
    for each in (resident, resident.chunk(time=3)):
        for found, right in zip(results(each), results(heat), strict=True):
            assert_same(found.compute().data.get(), right.data)


def test_two_variables_are_rounded_to_xarrays_dtype():
    heat, other = rough("f4"), AREA[:2].astype("f4")
    calls = [lambda: xr.cov(heat, other, "y"), lambda: xr.corr(heat, other, "y")]
    with mg.exact(strict=True):
        found = [call() for call in calls]
        line = heat.polyfit("y", 1).polyfit_coefficients
    for ours, call in zip(found, calls, strict=True):
        peer = unchanged(call)
        assert (ours.name, ours.attrs, ours.dtype) == (peer.name, peer.attrs, peer.dtype)
        assert ours.coords.identical(peer.coords)
    wide, shared = heat.data.astype("f8"), np.float32([[0.1], [0.7]])
    right = exact_of_two("covariance", wide[:, ::2], shared, 1, ddof=1, skipna=True)
    assert_same(found[0].data, right)
    assert_same(line.data[0], exact_of_two("slope", wide, heat.y.data[:, None], 1, skipna=True))


def test_variables_trees_and_numpys_functions():
    heat = rough("f8")
    tree = xr.DataTree.from_dict({"run": heat.to_dataset()})
    with mg.exact(strict=True):
        found = heat.variable.mean("time"), tree.mean("time")["run/heat"], np.mean(heat, axis=0)
    assert isinstance(found[0], xr.Variable)
    for each in found:
        assert_same(each.data, exact("mean", heat.data, 0, skipna=True))


def test_objects_that_were_made_before_the_block():
    heat = rough("f8")
    made = heat.weighted(AREA), heat.rolling(time=2), heat.coarsen(time=2), heat.cumulative("time")
    with mg.exact(strict=True) as report:
        for each in made:
            each.sum()
    assert report.exact.total() == len(made)


@pytest.mark.parametrize("stat", ["sum", "mean", "max", "count", "cumsum"])
def test_xarrays_rules_keep_and_drop_a_datasets_variables(stat):
    dataset = mixed().astype("f8").assign(note=("time", list("abcd")), far=("z", ["a"]))
    with mg.exact(strict=True):
        found = getattr(dataset, stat)("time")
    xr.testing.assert_identical(found, unchanged(getattr(dataset, stat), "time"))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda a: a.cumprod("time"), "no exact form"),
        (lambda a: a.integrate("y"), "no exact form"),
        (lambda a: a.weighted(AREA).quantile(0.5), "no exact form"),
        (lambda a: a.polyfit("y", 2), "only a line"),
        (lambda a: a.cumsum(), "several dimensions"),
        (lambda a: xr.corr(a, a, weights=AREA), "with weights"),
        (lambda a: xr.dot(a, a, a), "only two arrays"),
        (lambda a: a.astype(object).sum("x"), "dtype object"),
        (lambda a: a.to_dataset().assign(b=a.astype(object)).coarsen(x=2).sum(), "'b' of dtype"),
    ],
)
def test_what_is_not_exact_is_listed(call, reason):
    heat = rough("f4", holes=False).clip(-9, 9)
    with pytest.warns(mg.InexactWarning, match=reason), mg.exact() as report:
        found = call(heat)
    assert (report.exact.total(), report.inexact.total()) == (0, 1)
    xr.testing.assert_identical(found, call(heat))


@pytest.mark.parametrize("chunks", [None, {"time": 100}])
def test_cftime_bounds_do_not_send_a_dataset_to_xarray(shared_data, chunks):
    with xr.open_dataset(shared_data / "climate" / "A1B_north_america.nc", chunks=chunks) as model:
        model = model.isel(latitude=[0, 1], longitude=0)
        heat = model["air_temperature"] = model.air_temperature.astype("f8")
        with mg.exact(strict=True):
            total, spread, line = model.sum("time"), model.std("latitude"), model.polyfit("time", 1)
            for others in (
                model.rolling(time=2),
                model.coarsen(time=2),
                model.weighted(model.time.dt.year),
            ):
                assert "time_bnds" not in others.sum()
            assert model.sum("latitude").time_bnds.equals(model.time_bnds)
        assert list(total) == list(spread) == ["air_temperature", "latitude_longitude"]
        sums = [float(sum(map(Fraction, column))) for column in heat.values.T]
        assert total.air_temperature.values.tolist() == sums
        halves = [float(abs(Fraction(a) - Fraction(b)) / 2) for a, b in heat.values]
        assert spread.air_temperature.values.tolist() == halves
        (terms,) = line.values()
        assert_same(terms.values, heat.mg.polyfit("time", 1).polyfit_coefficients.values)

"""The accessor has xarray's labels, shapes and dtypes, and exact values."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
import mgreduce.xarray
from tests.accessor.support import DIMS, assert_alike, axes_of, cube, mixed, theirs
from tests.lazy.support import Counted, no_computing
from tests.oracle import assert_same, exact
from tests.samples import sample

TALLIES = ["count", "any", "all"]
SKIPPING = ["sum", "prod", "mean", "var", "std", "min", "max"]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u1", "?", "c8"])
@pytest.mark.parametrize("stat", SKIPPING)
def test_dataarray_methods(stat, dtype):
    array = cube(dtype)
    for dim, skipna in itertools.product(DIMS, [None, True, False]):
        ours = getattr(array.mg, stat)(dim, skipna=skipna)
        assert_alike(ours, theirs(array, stat, dim, skipna=skipna))
        if dim != [] and (stat, dtype) != ("prod", "c8"):
            right = exact(stat, array.data, axes_of(array, dim), skipna=skipna is not False)
            assert_same(ours.data, right, f"{dim} {skipna}")


@pytest.mark.parametrize("dtype", ["f4", "i2", "?", "m8[s]", "U3", "O"])
@pytest.mark.parametrize("stat", TALLIES)
def test_tallies(stat, dtype):
    array = cube(dtype)
    for dim in DIMS:
        ours, expected = getattr(array.mg, stat)(dim), theirs(array, stat, dim)
        xr.testing.assert_identical(ours, expected)
        assert ours.dtype == expected.dtype


@pytest.mark.parametrize("dtype", ["f4", "O"])
def test_count_nonzero(dtype):
    array = cube(dtype)
    xr.testing.assert_identical(array.mg.count_nonzero("x"), array.reduce(np.count_nonzero, "x"))


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]"])
@pytest.mark.parametrize("skipna", [None, True, False])
def test_times(dtype, skipna):
    array = cube(dtype)
    for stat in ["min", "max", "mean"]:
        ours = getattr(array.mg, stat)("time", skipna=skipna)
        xr.testing.assert_identical(
            ours.isnull(), theirs(array, stat, "time", skipna=skipna).isnull()
        )
        skipped = stat == "mean" if skipna is None else skipna
        assert_same(ours.data, exact(stat, array.data, 0, skipna=skipped))


@pytest.mark.parametrize("dtype", ["f4", "i2", "c16"])
@pytest.mark.parametrize("stat", ["sum", "prod"])
def test_min_count(stat, dtype):
    array = cube(dtype)
    for dim, skipna, least in itertools.product(["time", None], [None, True, False], [0, 1, 4, 99]):
        options = {"skipna": skipna, "min_count": least}
        ours, expected = (
            getattr(array.mg, stat)(dim, **options),
            theirs(array, stat, dim, **options),
        )
        xr.testing.assert_identical(ours, expected)
        assert ours.dtype == expected.dtype, options


def test_ddof_dtype_and_keepdims():
    array = cube().copy(data=sample("f4", (4, 3, 2), "offset"))
    options = {"ddof": 1, "dtype": "f8", "keepdims": True}
    for dim in ["y", None]:
        ours = array.mg.std(dim, **options)
        assert_alike(ours, theirs(array, "std", dim, **options))
        assert_same(ours.data, exact("std", array.data, axes_of(array, dim), **options))


@pytest.mark.parametrize("setting", ["default", True, False])
@pytest.mark.parametrize("keep_attrs", [None, True, False])
def test_keep_attrs(setting, keep_attrs):
    with xr.set_options(keep_attrs=setting):
        for labelled in (cube(), mixed()):
            expected = labelled.max("x", keep_attrs=keep_attrs)
            xr.testing.assert_identical(labelled.mg.max("x", keep_attrs=keep_attrs), expected)
            summary = labelled.mg.describe("x", keep_attrs=keep_attrs)
            assert summary["max"].attrs == expected.attrs
        assert summary["max"].heat.attrs == expected.heat.attrs


@pytest.mark.parametrize("stat", TALLIES + SKIPPING)
def test_dataset_methods(stat):
    dataset = mixed()
    for dim in DIMS:
        ours = getattr(dataset.mg, stat)(dim)
        assert_alike(ours, theirs(dataset, stat, dim))
        xr.testing.assert_identical(ours.heat, getattr(dataset.heat.mg, stat)(dim))


@pytest.mark.parametrize("stat", ["sum", "prod", "mean", "min", "max", "count"])
def test_variables_that_are_not_numbers(stat):
    dataset = xr.Dataset(
        {
            "heat": ("time", [1.0, 3.0]),
            "remark": ("time", ["b", "a"]),
            "place": ("x", np.array(["here", "there"], object)),
        }
    )
    xr.testing.assert_identical(getattr(dataset.mg, stat)("time"), theirs(dataset, stat, "time"))


def test_labels_with_nothing_to_reduce_are_kept():
    dataset = xr.Dataset({"heat": ("time", [1.0, 3.0]), "projection": "polar", "at": ("x", ["a"])})
    xr.testing.assert_identical(dataset.mg.std("time"), dataset.assign(heat=1.0))


def test_dates_of_other_calendars():
    pytest.importorskip("cftime")
    dates = xr.date_range("2000", periods=3, calendar="360_day", use_cftime=True)
    dataset = xr.Dataset({"bounds": ("time", dates.values), "heat": ("time", [1.0, 2.0, 6.0])})
    for stat in ("mean", "min", "count"):
        for each in (dataset, dataset.chunk(time=2)):
            # Older versions of xarray drop dates from a Dataset's mean, but not an array's.
            expected = dataset.map(theirs, args=[stat])
            xr.testing.assert_identical(getattr(each.mg, stat)("time"), expected)


def test_objects_are_not_summed_inexactly():
    for stat in ("sum", "mean", "std"):
        with pytest.raises(TypeError, match="cannot reduce dtype object"):
            getattr(cube("O").mg, stat)("x")


@pytest.mark.parametrize("stat", ["argmin", "argmax"])
@pytest.mark.parametrize("dtype", ["f4", "i2", "U1"])
def test_indices(stat, dtype):
    array = cube(dtype, holes=False)
    if dtype == "f4":
        array[1, 1, 1] = np.nan
    for dim, skipna in itertools.product(
        [None, "y", ["y"], ["x", "time"], ("time", "x"), ...], [None, False]
    ):
        expected = theirs(array, stat, dim, skipna=skipna)
        for each in (array, array.chunk(time=3, y=1))[: 1 if dtype == "U1" else 2]:
            (ours,) = dask.compute(getattr(each.mg, stat)(dim, skipna=skipna))
            if isinstance(expected, dict):
                assert list(ours) == list(expected)
                for name in expected:
                    xr.testing.assert_identical(ours[name], expected[name])
            else:
                xr.testing.assert_identical(ours, expected)


def test_indices_of_a_dataset():
    dataset = mixed()[["heat", "steps"]].fillna(0).assign(projection="polar")
    xr.testing.assert_identical(dataset.mg.argmax("time"), dataset.argmax("time"))
    with pytest.raises(ValueError, match="name one dimension"):
        dataset.mg.argmax(["time"])
    with pytest.raises(ValueError, match="All-NaN"):
        cube().mg.argmin("time")


def test_describe_a_dataarray():
    array = cube()
    for dim in DIMS[:-1]:
        summary = array.mg.describe(dim, ddof=1)
        assert list(summary) == ["count", "sum", "mean", "std", "min", "max"]
        for stat, found in summary.items():
            single = getattr(array.mg, stat)(dim, **({"ddof": 1} if stat == "std" else {}))
            xr.testing.assert_identical(found, single.rename(stat))
    kept = array.mg.describe("time", stats="max", skipna=False, keepdims=True)
    xr.testing.assert_equal(kept["max"], array.max("time", skipna=False, keepdims=True))


def test_describe_a_dataset():
    dataset = mixed().assign(remark=("time", list("abcd")), seen=cube("M8[s]", holes=False))
    summary = dataset.mg.describe("time", stats=["max", "std"])
    xr.testing.assert_identical(summary["max"], dataset.drop_vars("remark").max("time"))
    xr.testing.assert_identical(summary["std"], mixed().mg.std("time"))


def test_dask_backed_data_stays_lazy_and_is_read_once():
    array = cube()
    source = Counted(array.data)
    lazy = array.copy(data=source.chunked((3, 2, 1)))
    with no_computing():
        results = {stat: getattr(lazy.mg, stat)("time") for stat in TALLIES + SKIPPING}
        summary = lazy.mg.describe("time")
        summaries = lazy.to_dataset().mg.describe("time")
    xr.testing.assert_identical(summary.compute(), array.mg.describe("time"))
    assert source.reads == 8
    dask.compute(summaries)
    assert source.reads == 16
    for stat, result in results.items():
        assert isinstance(result.data, da.Array)
        xr.testing.assert_identical(result.compute(), getattr(array.mg, stat)("time"))


@pytest.mark.filterwarnings("error")
def test_cells_that_are_always_missing_give_no_warning():
    for array in (cube(), cube().chunk(time=2), cube().chunk(y=1)):
        for stat in ("mean", "std", "min"):
            assert getattr(array.mg, stat)("time").compute()[2, 0].isnull()
        assert array.mg.describe("time").compute()["count"][2, 0] == 0


def test_bad_arguments_are_named():
    for labelled in (cube(), mixed()):
        for method in (labelled.mg.mean, labelled.mg.describe, labelled.mg.argmin):
            with pytest.raises(ValueError, match="level"):
                method("level")
            with pytest.raises(TypeError, match="no argument 'where'"):
                method("x", where=True)
            with pytest.raises(ValueError, match="unknown device"):
                method("x", device="tpu")
        with pytest.raises(TypeError, match="no argument 'dtype'"):
            labelled.mg.min(dtype="f8")
        with pytest.raises(ValueError, match="unknown statistic 'mode'"):
            labelled.mg.describe(stats=["mode"])


def test_the_accessor_is_all_that_importing_adds():
    for kind in (xr.DataArray, xr.Dataset, xr.Variable):
        homes = {name: str(getattr(getattr(kind, name), "__module__", "")) for name in dir(kind)}
        ours = [name for name, home in homes.items() if home.startswith("mgreduce")]
        assert ours == ([] if kind is xr.Variable else ["mg"])
    assert isinstance(cube().mg, mgreduce.xarray.DataArrayAccessor)


@pytest.mark.gpu
def test_data_on_a_gpu_stays_there():
    import cupy

    array = cube()
    resident = array.copy(data=cupy.asarray(array.data))
    for dim in ("time", None):
        result = resident.mg.mean(dim)
        assert isinstance(result.data, cupy.ndarray)
        assert_same(result.data.get(), array.mg.mean(dim).data)


@pytest.fixture(params=["eager", "lazy"])
def series(request):
    values = sample("f4", (12, 3), "wide")
    array = xr.DataArray(values, {"time": np.arange(12).astype("M8[D]")}, ("time", "x"), "heat")
    return array.chunk(time=5) if request.param == "lazy" else array


def assert_values(result, series, expected):
    assert isinstance(result.data, type(series.data))
    assert_same(result.values, expected)


@pytest.mark.parametrize("name", ["sum", "nanmean", "std", "max", "count", "any"])
def test_functions_in_reduce(series, name):
    function = getattr(mg, name)
    for dim, axis in [("time", 0), (["x", "time"], None), (..., None)]:
        right = exact(name, series.values, axis)
        assert_values(series.reduce(function, dim), series, right)
        assert_values(series.to_dataset().reduce(function, dim).heat, series, right)
    kept = series.reduce(function, "x", keepdims=True)
    assert_values(kept, series, exact(name, series.values, 1, keepdims=True))


def test_functions_in_groupby_and_resample(series):
    groups = series.groupby(xr.DataArray(np.arange(12) % 3, dims="time", name="phase"))
    right = exact("std", series.values.reshape(4, 3, 3), 0, ddof=1)
    assert_values(groups.reduce(mg.std, ddof=1), series, right)
    right = exact("mean", series.values.reshape(3, 4, 3), 1)
    assert_values(series.resample(time="4D").reduce(mg.mean), series, right)


def test_functions_in_rolling(series):
    padded = np.pad(series.values, [(2, 0), (0, 0)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 0)
    result = series.rolling(time=3, min_periods=1).reduce(mg.nanmean)
    assert_values(result, series, exact("nanmean", windows, 2))


def test_functions_in_coarsen(series):
    result = series.coarsen(time=4, x=3).reduce(mg.var)
    assert_values(result, series, exact("var", series.values.reshape(3, 4, 1, 3), (1, 3)))

"""Statistics by groups have the labels of xarray's, and exact values."""

import datetime
import itertools
import operator

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray import groupers

from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.options import GROUP_STATS
from tests.accessor.support import assert_alike, assert_lazy_too, cube, mixed, rough, theirs
from tests.emulator import EmulatedArray
from tests.lazy.support import no_computing
from tests.oracle import assert_same, exact
from tests.samples import sample
from tests.scans.oracle import exact_scan
from tests.weighted import oracle

pytestmark = pytest.mark.filterwarnings("error")

PHASE = xr.DataArray([7, 2, 7, 7], dims="time", name="phase", attrs={"long_name": "Phase"})
ZONE = xr.DataArray(["south", "north", "south"], dims="y")
REGION = xr.DataArray([[1, np.nan, 3], [3, 1, 1]], dims=("x", "y"), name="region")


@pytest.fixture(autouse=True)
def _xarray_by_itself():
    with xr.set_options(use_flox=False):
        yield


def assert_exact(ours, stat, array, by, dims, weights=None, **options):
    name = by.name or "group"
    operands = xr.broadcast(array, by, by if weights is None else weights)
    values, labels, factors = (each.stack(flat=dims, create_index=False) for each in operands)
    labels = labels.data[(0,) * (labels.ndim - 1)]
    factors = None if weights is None else factors.data
    groups, axis = ours[name].data, values.ndim - 1
    right = oracle.grouped(stat, values.data, labels, groups, axis, ours.dtype, factors, **options)
    assert_same(ours.transpose(*values.dims[:-1], name).data, right)


@pytest.mark.parametrize("by", [PHASE, ZONE, REGION], ids=["phase", "zone", "region"])
@pytest.mark.parametrize("stat", GROUP_STATS)
def test_statistics(stat, by):
    array = rough()
    skipping = [{}] if stat == "count" else [{}, {"skipna": False}]
    wider = list(dict.fromkeys(["x", *by.dims]))
    for (dim, dims), options in itertools.product(
        [(None, by.dims), (wider, wider), (..., array.dims)], skipping
    ):
        ours = getattr(array.mg.groupby(by), stat)(dim, **options)
        assert_exact(ours, stat if options or stat == "count" else f"nan{stat}", array, by, dims)
        if by.ndim == 1 or dim is not wider:  # xarray has stacked those, and lost their names
            assert_alike(ours, theirs(array.groupby(by), stat, dim, **options))


@pytest.mark.parametrize("by", [PHASE, ZONE, REGION], ids=["phase", "zone", "region"])
def test_dask_backed_data(by):
    groups = np.unique(by.dropna(by.dims[-1]))
    for dim in (None, ...):
        assert_lazy_too(lambda a, b, dim=dim: a.mg.groupby(b, groups=groups).std(dim), rough(), by)
    assert_lazy_too(lambda array: array.mg.groupby(by).mean(), rough())


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("by", ["time.month", "time.season", "time", "shift"])
def test_by_name(by, calendar):
    time = xr.date_range("2000-11-01", periods=30, freq="20D", calendar=calendar)
    coords = {"time": time, "shift": ("time", np.arange(30) % 4)}
    array = xr.DataArray(sample("f4", (2, 30), "wide"), coords, ("x", "time"), "heat")
    ours = array.mg.groupby(by).mean()
    assert_alike(ours, array.groupby(by).mean("time").drop_vars({"shift"} - {by}, errors="ignore"))
    assert_exact(ours, "mean", array, array[by], ["time"])
    assert_lazy_too(lambda each: each.mg.groupby(by).mean(), array)


@pytest.mark.parametrize("on", ["time", "y", "band"])
@pytest.mark.parametrize("stat", GROUP_STATS[:5])
def test_weights(stat, on):
    array = rough()
    weights = xr.DataArray(np.abs(sample("f8", array.sizes.get(on, 2))), dims=on)
    name = stat if stat == "count" else f"nan{stat}"
    for by, dim in [(PHASE, None), (REGION, None), (PHASE, ["time", "y"])]:

        def call(array, weights, by=by, dim=dim):
            return getattr(array.mg.groupby(by), stat)(dim, weights=weights)

        assert_exact(call(array, weights), name, array, by, dim or by.dims, weights)
        if stat == "mean":
            assert_lazy_too(call, array, weights)


def test_weights_and_labels_are_matched_by_coordinate():
    array = rough()
    weights = array.time.copy(data=[0.1, 0.2, 0.3, 0.7])
    groups = array.mg.groupby(PHASE)
    xr.testing.assert_identical(groups.mean(weights=weights[::-1]), groups.mean(weights=weights))
    with pytest.raises(ValueError, match="1 of the data's 4 labels"):
        groups.mean(weights=weights[:0:-1])
    bare = array.drop_vars("time").mg.groupby(PHASE.assign_coords(time=array.time))
    xr.testing.assert_identical(bare.mean(weights=weights[::-1]), groups.mean(weights=weights))
    with pytest.raises(ValueError, match="by and the data do not align"):
        array.mg.groupby(PHASE.assign_coords(time=array.time)[::-1])


@pytest.mark.parametrize("stat", GROUP_STATS)
def test_datasets(stat):
    dataset = mixed().assign(phase=PHASE)
    for by, labels in [("phase", PHASE), (ZONE, ZONE)]:
        ours = getattr(dataset.mg.groupby(by), stat)()
        expected = theirs(dataset.groupby(by), stat)
        assert_alike(ours, expected)
        if stat not in ("var", "std"):  # xarray rounds those of small whole numbers more than once
            xr.testing.assert_identical(ours, expected)
        name = stat if stat == "count" else f"nan{stat}"
        assert_exact(ours.heat, name, dataset.heat, labels, labels.dims)


def test_a_dataset_with_weights():
    dataset, weights = mixed(), xr.DataArray([1, 2, 5], dims="y")
    ours = dataset.mg.groupby(PHASE).sum(["time", "y"], weights=weights)
    assert_exact(ours.heat, "nansum", dataset.heat, PHASE, ["time", "y"], weights)
    assert ours.depth.values.tolist() == [[25, 31]] * 2


def test_variables_that_are_not_numbers():
    dataset = xr.Dataset({"seen": cube("M8[s]"), "remark": ("time", list("abcd")), "map": "polar"})
    assert list(dataset.mg.groupby(PHASE).std()) == ["map"]
    ours = dataset.mg.groupby(PHASE).mean()
    assert (list(ours), ours["map"].variable) == (["seen", "map"], dataset["map"].variable)
    assert_exact(ours.seen, "nanmean", dataset.seen, PHASE, ["time"])


def test_given_groups():
    groups = xr.DataArray([1, 2, 3, 4], dims="time").mg.groupby(PHASE, groups=[7, 5])
    for stat, right in {"count": [3, 0], "max": [4, np.nan], "mean": [8 / 3, np.nan]}.items():
        expected = xr.DataArray(right, {"phase": ("phase", [7, 5], PHASE.attrs)})
        xr.testing.assert_identical(getattr(groups, stat)(), expected)


def test_empty_arrays_and_chunks():
    gaps = rough().chunk(time=(0, 3, 0, 1), y=(2, 0, 1))
    assert_exact(gaps.mg.groupby(PHASE).max(...).compute(), "nanmax", rough(), PHASE, gaps.dims)
    assert_lazy_too(lambda array: array.mg.groupby(PHASE).count(...), cube()[:, :0])


def test_min_count_and_ddof():
    for dtype, least in itertools.product(["f4", "i2"], [1, 3]):
        ours, expected = (
            each.groupby(PHASE).sum(skipna=True, min_count=least)
            for each in (cube(dtype).mg, cube(dtype))
        )
        xr.testing.assert_identical(ours, expected)
        assert ours.dtype == expected.dtype
    ours = rough().mg.groupby(PHASE).var(ddof=1)
    assert_exact(ours, "nanvar", rough(), PHASE, ["time"], ddof=1)


def test_bad_arguments_are_named():
    for labelled in (cube(), mixed()):
        with pytest.raises(KeyError, match="volume"):
            labelled.mg.groupby("volume")
        with pytest.raises(TypeError, match="by must be a DataArray"):
            labelled.mg.groupby([0, 0, 1, 1])
        with pytest.raises(ValueError, match="by must have some of the dimensions"):
            labelled.mg.groupby("height")
        with pytest.raises(ValueError, match="give groups=, or load it"):
            labelled.mg.groupby(PHASE.chunk())
        with pytest.raises(ValueError, match="groups must have one axis"):
            labelled.mg.groupby(PHASE, groups=7)
        with pytest.raises(ValueError, match="no dimension 'z'"):
            labelled.mg.groupby(PHASE).mean("z")
        with pytest.raises(ValueError, match="dimension 'x' already"):
            labelled.mg.groupby(PHASE.rename("x")).mean()
        with pytest.raises(TypeError, match="no argument 'keepdims'"):
            labelled.mg.groupby(PHASE).mean(keepdims=True)


@pytest.mark.parametrize("by", [PHASE, REGION])
def test_quantiles_are_labelled_as_xarrays(by):
    array = cube("f8").drop_vars("height")
    with xr.set_options(use_flox=True):
        for stat, arguments in ("median", ()), ("quantile", (0.25,)), ("quantile", ([0.25, 1],)):
            ours = getattr(array.mg.groupby(by), stat)(*arguments)
            xr.testing.assert_equal(ours, theirs(array.groupby(by), stat, *arguments))
    assert_lazy_too(lambda a: a.mg.groupby(by).percentile([10, 90], method="hazen"), rough("f8"))


def test_positions_and_their_coordinates():
    array = cube("f8")
    for stat in ("idxmin", "idxmax"):
        right = array.groupby(PHASE).map(lambda each: getattr(each, stat)("time"))  # noqa: B023
        xr.testing.assert_equal(getattr(array.mg.groupby(PHASE), stat)(), right)
    assert_lazy_too(lambda a: a.mg.groupby(PHASE).idxmax(), array)
    series = xr.DataArray([3.0, 1, 4, 4], {"time": [10, 20, 30, 40]})
    assert series.mg.groupby(PHASE).argmax().values.tolist() == [1, 2]
    assert series.mg.groupby(PHASE, groups=[7, 0]).idxmin(fill_value=0).values.tolist() == [10, 0]
    with pytest.raises(ValueError, match="give a fill_value"):
        array.mg.groupby(PHASE).argmax()
    halves = series.mg.groupby_bins("time", [0, 20, 40]).argmax()
    assert series.isel(time=halves).values.tolist() == [3, 4]
    found = array.mg.groupby(PHASE).describe(stats=["argmax", "count"], fill_value=-1)
    assert [found[s].values[:, 2, 0].tolist() for s in found] == [[-1, -1], [0, 0]]
    with pytest.raises(ValueError, match="unknown statistic 'quantile'"):
        array.mg.groupby(PHASE).describe(stats=["quantile"])
    with pytest.raises(ValueError, match="along one dimension"):
        array.mg.groupby(REGION).argmax()


def test_describe_gives_what_each_method_does():
    data, stats = mixed()[["heat", "depth"]].astype("f8"), ["count", "std", "median"]
    found, of_array = (a.mg.groupby(PHASE).describe(stats=stats, ddof=1) for a in (data, data.heat))
    for stat in stats:
        right = getattr(data.mg.groupby(PHASE), stat)(**{"ddof": 1} if stat == "std" else {})
        xr.testing.assert_identical(found[stat], right)
        xr.testing.assert_equal(of_array[stat], right.heat)


def test_several_keys_and_bins_are_labelled_as_xarrays():
    array = cube("f8").assign_coords(phase=PHASE, half=("time", list("aabb")), zone=ZONE)
    for keys in (["phase", "half"], ["zone", "phase"]):
        ours = array.mg.groupby(keys).max()
        xr.testing.assert_identical(ours, theirs(array.groupby(keys), "max").transpose(*ours.dims))
        assert_lazy_too(lambda a: a.mg.groupby(keys).median(), array)  # noqa: B023
    cuts = [([10, 20, 25, 30], {}), ([10, 20, 30], {"right": False}), (2, {"labels": ["s", "n"]})]
    for bins, options in [*cuts, ([10, 20, 30], {"include_lowest": True})]:
        right = theirs(array.groupby_bins("y", bins, **options), "max")
        xr.testing.assert_identical(array.mg.groupby_bins("y", bins, **options).max(), right)
    given = {"bins": pd.IntervalIndex.from_breaks([10, 20, 30]), "include_lowest": True}
    right = theirs(array.groupby_bins("y", **given), "count")
    xr.testing.assert_identical(array.mg.groupby_bins("y", **given).count(), right)
    data = array.to_dataset().assign(depth=("x", [1.0, 2]))
    assert data.mg.groupby(["phase", "half"]).max().heat.dims == ("y", "x", "phase", "half")
    assert data.mg.groupby("phase").quantile([0, 1]).depth.dims == ("phase", "x", "quantile")
    with pytest.raises(ValueError, match="two keys are named 'phase'"):
        array.mg.groupby(["phase", PHASE])


def days(calendar="standard"):
    """Two years and a bit, with no February of the second."""
    time = xr.date_range("2000-11-01", periods=40, freq="20D", calendar=calendar)
    array = xr.DataArray(sample("f4", (2, 40), "wide"), {"time": time}, ("x", "time"), "heat")
    return array.isel(time=(array.time.dt.year != 2002) | (array.time.dt.month != 2))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_resample(calendar):
    array = days(calendar)
    for period, options in [("MS", {}), ("QS-DEC", {}), ("90D", {"label": "right"})]:
        expected = array.resample(time=period, **options).mean()
        assert_alike(array.mg.resample(time=period, **options).mean(), expected)
    yearly = array.mg.resample({"time": groupers.TimeResampler("YS")}).mean()
    years = yearly.assign_coords(time=yearly.time.dt.year.data).rename(time="year")
    assert_exact(years, "mean", array, array.time.dt.year, ["time"])
    assert_lazy_too(lambda each: each.mg.resample(time="MS").mean(), array)
    assert array.mg.resample(time="MS").count().sel(time="2002-02").values.tolist() == [[0], [0]]
    signs = (array > 0).astype("i2")
    assert [signs.mg.resample(time=each).max().dtype for each in ("YS", "MS")] == ["i2", "f8"]
    with pytest.raises(ValueError, match="resample takes one dimension"):
        array.mg.resample()


def test_groupers():
    array = days().assign_coords(depth=("x", [5, 15]))
    for keys in (
        {"depth": groupers.BinGrouper([0, 10, 20, 30]), "time": groupers.TimeResampler("YS")},
        {"depth": groupers.BinGrouper(pd.IntervalIndex.from_tuples([(0, 6), (10, 20)]))},
        {"depth": groupers.BinGrouper([0, 10, 10, 20], duplicates="drop")},
        {"depth": groupers.UniqueGrouper(labels=[15, 5])},
        {"time": groupers.SeasonGrouper(["DJF", "MAM", "JJA", "SON"])},
        {"time": groupers.SeasonGrouper(["DJFM", "MAMJ", "JJAS", "SOND"])},
        {"time": groupers.SeasonResampler(["DJF", "MAM", "JJA", "SON"])},
    ):
        with xr.set_options(use_flox=True):
            expected = array.groupby(keys).max()
        xr.testing.assert_identical(array.mg.groupby(**keys).max(), expected)
        assert_lazy_too(lambda each: each.mg.groupby(keys).mean(), array)  # noqa: B023
    with pytest.raises(TypeError, match="needs one of xarray"):
        array.mg.groupby(time="YS")
    with pytest.raises(TypeError, match="either by, or groupers"):
        array.mg.groupby("depth", **keys)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_seasons_after_a_gap_keep_their_dates(calendar):
    array, seasons = days(calendar), groupers.SeasonResampler(["DJF", "MAM", "JJA", "SON"])
    whole = array.mg.resample(time=seasons).max()
    gap = array.drop_sel(time=array.time.sel(time=slice("2001-06", "2001-08")))
    right = whole.where((whole.time.dt.year != 2001) | (whole.time.dt.month != 6))
    xr.testing.assert_identical(gap.mg.resample(time=seasons).max(), right)


def test_a_multiindex_is_kept_and_no_coordinate_is_invented():
    stacked = cube("f8").drop_vars("area").stack(cell=["y", "x"])
    for array, by in [(stacked, "cell"), (stacked, PHASE), (cube("f8").drop_vars("area"), "x")]:
        ours, expected = array.mg.groupby(by).max(), theirs(array.groupby(by), "max")
        xr.testing.assert_identical(ours, expected)
        assert list(ours.xindexes) == list(expected.xindexes)
    assert "x" not in ours.coords


def test_dimensions_that_are_not_the_labels():
    array = rough()
    for stat in ("mean", "median"):
        ours = getattr(array.mg.groupby(PHASE), stat)(["y", "x"])
        xr.testing.assert_identical(ours, getattr(array.mg, stat)(["y", "x"]))
    assert_lazy_too(lambda each: each.mg.groupby(PHASE).mean("y"), array)
    some = array.mg.groupby(REGION).mean("y")
    assert some.dims == ("time", "x", "region")
    for x in range(2):
        assert_exact(some.isel(x=x), "nanmean", array.isel(x=x), REGION.isel(x=x), ["y"])
    assert_lazy_too(lambda a, b: a.mg.groupby(b, groups=[1, 3]).mean("y"), array, REGION)


def test_products_truths_and_dtypes(backend):
    array = rough().copy(data=sample("f4", rough().shape) * cube().data)
    groups = array.copy(data=backend.put(array.data)).mg.groupby(PHASE)
    for stat, options in [("prod", {}), ("any", {}), ("all", {}), ("mean", {"dtype": "f8"})]:
        how = options | {"skipna": stat in ("prod", "mean")}
        right = [exact(stat, array.data[members], 0, **how) for members in ([1], [0, 2, 3])]
        assert_same(to_host(getattr(groups, stat)(**options).data), np.stack(right))


def test_products_and_truths_of_chunks_and_empty_groups():
    for stat in ("prod", "any", "all"):
        assert_lazy_too(lambda a: getattr(a.mg.groupby(PHASE), stat)(), cube())  # noqa: B023
    expected = theirs(cube().groupby(PHASE), "prod", min_count=2)
    xr.testing.assert_identical(cube().mg.groupby(PHASE).prod(min_count=2), expected)
    empty = xr.DataArray([1.0, 2, 3, 4], dims="time").mg.groupby(PHASE, groups=[5])
    assert (empty.any().item(), empty.all().item()) == (False, True)
    assert np.isnan(empty.prod().item())


def test_cumsum():
    array, right = rough(), rough().data.copy()
    for members in ([1], [0, 2, 3]):
        right[members] = exact_scan("sum", right[members], 0, skipna=True)
    ours = array.mg.groupby(PHASE).cumsum()
    xr.testing.assert_identical(ours, array.copy(data=right))
    assert_lazy_too(lambda each: each.mg.groupby(PHASE, groups=[7]).cumsum(), array)
    right[1] = np.nan
    assert_same(array.mg.groupby(PHASE, groups=[7]).cumsum().data, right)
    xr.testing.assert_identical(array.mg.groupby(PHASE).cumsum("y"), array.mg.cumsum("y"))
    with pytest.raises(ValueError, match="the labels' only one"):
        array.mg.groupby(REGION).cumsum()


@pytest.mark.parametrize("function", [operator.sub, operator.truediv, operator.gt])
def test_arithmetic(function):
    array = days().assign_coords(half=("x", ["n", "s"]))
    normal = array.mg.groupby("time.month").mean()
    for data, other in itertools.product(
        [array, array.to_dataset()], [normal, normal.isel(month=[5, 0, 2])]
    ):
        ours, own = data.mg.groupby("time.month"), data.groupby("time.month")
        xr.testing.assert_identical(function(ours, other), function(own, other))
        xr.testing.assert_identical(function(other, ours), function(other, own))
    assert_lazy_too(lambda a, b: function(a.mg.groupby("time.month"), b), array, normal)


def test_arithmetic_with_periods_several_keys_and_positions_in_no_group():
    array = days().assign_coords(half=("x", ["n", "s"]))
    by_year = array.mg.groupby("time.year")
    right = (by_year - by_year.max()).drop_vars("year")
    periods, both = array.mg.resample(time="YS"), array.mg.groupby(["half", "time.year"])
    xr.testing.assert_identical(periods - periods.max(), right)
    xr.testing.assert_identical((both - both.max()).drop_vars("year"), right)
    some = array.mg.groupby("time.year", groups=[2001])
    xr.testing.assert_identical((some - some.max()).drop_vars("year"), right.sel(time="2001"))
    regions = cube().mg.groupby(REGION)
    expected = cube() - regions.max().reindex(region=[0, 1, 3]).sel(region=REGION.fillna(0))
    xr.testing.assert_equal((regions - regions.max()).variable, expected.variable)
    with pytest.raises(ValueError, match="cannot align"):
        by_year - by_year.max() * array.isel(time=slice(None, None, -1))
    with pytest.raises(ValueError, match="needs their dimension 'year'"):
        by_year - array
    with pytest.raises(TypeError, match="takes a DataArray or a Dataset"):
        by_year - 1
    with pytest.raises(AttributeError, match="have no 'map'"):
        by_year.map(abs)


@pytest.mark.parametrize("chunks", [None, {"time": 70}])
def test_bounds_in_a_calendar_of_cftimes(shared_data, chunks):
    path = shared_data / "climate" / "A1B_north_america.nc"
    with xr.open_dataset(path, chunks=chunks) as dataset:
        dataset = dataset.isel(latitude=[0], longitude=[0])
        decades = dataset.mg.resample(time="10YS")
        mean, last, months = decades.mean(), decades.max(), dataset.mg.groupby("time.month").mean()
        assert (mean.time_bnds.chunks is None) == (chunks is None)
        bounds, heat = dataset.time_bnds.values, dataset.air_temperature.values
        assert list(decades.std()) == ["air_temperature", "latitude_longitude"]
        for found, count in [(mean, 10), (months, 240)]:
            assert list(found) == list(dataset)
            middle = datetime.timedelta(days=180 * (count - 1))
            assert (found.time_bnds.values == bounds[::count] + middle).all()
            right = exact("mean", heat.reshape(-1, count, 1, 1), 1)
            assert_same(found.air_temperature.values, right)
        assert (last.time_bnds.values == bounds[9::10]).all()


def test_labels_and_data_on_an_emulated_gpu(emulator):
    def calls(array, by):
        groups, bins = array.mg.groupby(by), array.mg.groupby_bins(by, [0, 2, 4, 6])
        return groups.mean(), groups.mean("y"), bins.median(), groups - groups.max()

    given = cube("f8"), REGION
    resident = (each.copy(data=EmulatedArray(each.data)) for each in given)
    for found, right in zip(calls(*resident), calls(*given), strict=True):
        assert on_gpu(found.data)
        assert_same(to_host(found.data), right.data)


def test_large_labels_do_not_go_through_xarrays_groupers(monkeypatch):
    for grouper in (groupers.UniqueGrouper, groupers.BinGrouper):
        monkeypatch.delattr(grouper, "factorize")
    array = cube("f8").assign_coords(region=REGION.chunk())
    with no_computing():
        unique = array.mg.groupby(region=groupers.UniqueGrouper(labels=[1, 3])).max()
        binned = array.mg.groupby_bins("region", [0, 2, 4]).max()
    assert_same(unique.values, binned.values)


ON_A_GPU = {
    "resample": lambda a: a.mg.resample(time="MS").mean(),
    "min_count": lambda a: a.mg.resample(time="MS").sum(min_count=2),
    "prod": lambda a: np.sign(a).mg.groupby("time.month").prod(),
    "any": lambda a: (a > 0).mg.groupby("time.month").any(),
    "other dimension": lambda a: a.mg.groupby("time.month").mean("x"),
    "cumsum": lambda a: a.mg.groupby("time.month", groups=[1, 2, 7]).cumsum(),
    "anomaly": lambda a: a.mg.groupby("time.month") - a.mg.groupby("time.month").max(),
    "some months": lambda a: (
        a.mg.groupby("time.month", groups=[1]) - a.mg.groupby("time.month").max()
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("call", ON_A_GPU.values(), ids=ON_A_GPU)
def test_data_on_a_gpu_stays_there(call):
    import cupy

    array = days().copy(data=sample("f4", days().shape))
    resident = array.copy(data=cupy.asarray(array.data))
    for each in (resident, resident.chunk(time=7)):
        found = call(each).compute()
        assert on_gpu(found.data)
        xr.testing.assert_identical(found.as_numpy(), call(array))


@pytest.mark.gpu
def test_labels_on_a_gpu():
    import cupy

    def calls(array, by):
        groups, bins = array.mg.groupby(by), array.mg.groupby_bins(by, [0, 2, 4, 6])
        return groups.mean(), groups.mean("y"), bins.median(), groups - groups.max()

    given = cube("f8"), REGION
    array, by = (each.copy(data=cupy.asarray(each.data)) for each in given)
    for each in (array, array.chunk(time=3)):
        for found, right in zip(calls(each, by), calls(*given), strict=True):
            found = found.compute()
            assert on_gpu(found.data)
            xr.testing.assert_identical(found.as_numpy(), right)

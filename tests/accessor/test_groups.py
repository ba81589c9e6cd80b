"""Statistics by groups have the labels of xarray's, and exact values."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mgreduce.options import GROUP_STATS
from tests.accessor.support import assert_alike, assert_lazy_too, cube, mixed, rough, theirs
from tests.oracle import assert_same
from tests.samples import sample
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

"""Weights, dot products and norms have xarray's labels and exact values."""

import itertools
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import xarray as xr

from tests.accessor.support import assert_alike, assert_lazy_too, cube, mixed, rough, theirs
from tests.oracle import assert_same
from tests.samples import sample
from tests.weighted import oracle

pytestmark = pytest.mark.filterwarnings("error")

STATS = {"count": "sum_of_weights", "sum": "sum", "mean": "mean", "var": "var", "std": "std"}
SIZES = {"time": 4, "y": 3, "x": 2, "band": 2}


def weights_on(*dims):
    values = np.abs(sample("f8", [SIZES[name] for name in dims], seed=3))
    coords = {"y": cube().y.variable, "band": ["red", "blue"]}
    return xr.DataArray(values, {name: coords[name] for name in coords if name in dims}, dims)


def exact(stat, array, weights, dims, skipna=True, ddof=0, dtype="f8"):
    array, weights = xr.broadcast(array, weights)
    axes = array.get_axis_num(array.dims if dims is None else dims)
    stat = "weight" if stat == "count" else stat
    return oracle.weighted(stat, array.data, weights.data, axes, dtype, skipna, ddof)


@pytest.mark.parametrize("on", [("y",), ("x", "time"), ("band", "y"), ()])
@pytest.mark.parametrize("stat", STATS)
@pytest.mark.usefixtures("_attrs_kept")
def test_weighted_statistics(stat, on):
    array, weights = rough(), weights_on(*on)
    skipping = [{}] if stat == "count" else [{}, {"skipna": False}]
    for dim, options in itertools.product([None, ["time"], ["x", "y"]], skipping):
        ours = getattr(array.mg, stat)(dim, weights=weights, **options)
        assert_same(ours.data, exact(stat, array, weights, dim, not options))
        expected = theirs(array.weighted(weights), STATS[stat], dim, **options)
        assert_alike(ours, expected.fillna(0) if stat == "count" else expected)
    assert_lazy_too(lambda a, w: getattr(a.mg, stat)("y", weights=w), array, weights)


def test_options_beside_weights():
    array, weights = rough(), weights_on("y") + 1
    ours = array.mg.std("y", weights=weights, ddof=1, dtype="f4", keepdims=True, keep_attrs=False)
    assert_same(ours.data, exact("std", array, weights, ["y"], ddof=1, dtype="f4")[:, None])
    assert (ours.dims, set(ours.coords), ours.attrs) == (array.dims, {"time", "height"}, {})


def test_missing_weights_are_skipped_as_missing_values_are():
    array, weights = xr.DataArray([1.0, 2.0, 7.0]), xr.DataArray([1, np.nan, 2])
    assert array.mg.mean(weights=weights) == 5
    assert array.mg.mean(weights=weights, skipna=False).isnull()


def test_weights_by_name():
    array = rough()
    xr.testing.assert_identical(array.mg.mean(weights="y"), array.mg.mean(weights=array.y))
    dataset = mixed().fillna(1)
    ours = dataset.mg.mean("y", weights="depth")
    xr.testing.assert_identical(ours.heat, dataset.heat.mg.mean("y", weights=dataset.depth))


def test_a_dataset_with_weights():
    numbers, weights = mixed(), weights_on("y")
    dataset = numbers.assign(seen=cube("M8[s]"), remark=("time", list("abcd")))
    ours = dataset.mg.mean("y", weights=weights)
    assert_alike(ours.drop_vars("remark"), numbers.weighted(weights).mean("y"))
    xr.testing.assert_identical(ours.remark.variable, dataset.remark.variable)
    assert_same(ours.heat.data, exact("mean", dataset.heat, weights, ["y"]))


@pytest.mark.parametrize(
    "call", [lambda a, b: a.mg.mean("y", weights=b), lambda a, b: a.mg.dot(b, "y")]
)
def test_operands_are_matched_by_label(call):
    array, weights = rough(), weights_on("y")
    right = call(array, weights)
    xr.testing.assert_identical(call(array, weights[::-1]), right)
    xr.testing.assert_identical(call(array, weights.reindex(y=[30, 5, 10, 20.0])), right)
    with pytest.raises(ValueError, match="1 of the data's 3 labels along 'y'"):
        call(array, weights[:0:-1])
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match="do not align"):
        call(array, weights[::-1])
    with pytest.raises(ValueError, match="do not align"):
        call(array, xr.DataArray([1.0], dims="y"))
    with pytest.raises(ValueError, match="differ in the coordinate 'y'"):
        call(array, weights[::-1].drop_indexes("y"))
    with pytest.raises(TypeError, match="must be a DataArray"):
        call(array, weights.data)


def test_coordinates_with_no_index_must_agree():
    array = rough().assign_coords(area=(("y", "x"), np.arange(6.0).reshape(3, 2)))
    xr.testing.assert_identical(array.mg.sum(weights=array.area.T), array.mg.sum(weights="area"))
    with pytest.raises(ValueError, match="differ in the coordinate 'area'"):
        array.mg.sum(weights=array.area[:, ::-1])


def test_weights_are_not_expanded():
    array = xr.DataArray(np.ones((64, 128, 512), "f4"), dims=("time", "y", "x"))
    weights = xr.DataArray(np.ones(128), dims="y")
    array[:1].mg.mean(("y", "x"), weights=weights)
    tracemalloc.start()
    try:
        assert (array.mg.mean(("y", "x"), weights=weights) == 1).all()
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 2
    finally:
        tracemalloc.stop()


def test_lazy_weights_make_the_result_lazy():
    array, weights = rough(), weights_on("band", "y")
    assert_lazy_too(lambda w, a: a.mg.mean("y", weights=w), weights, array)


@pytest.mark.parametrize("on", [("y",), ("x", "time"), ("band", "y"), ("band",)])
@pytest.mark.usefixtures("_attrs_kept")
def test_dot(on):
    array, other = rough(), weights_on(*on)
    for dim in [None, ..., ["time"], [on[0], "y" if "y" not in on else "x"]]:
        ours = array.mg.dot(other, dim)
        assert_alike(ours, array.dot(other, dim))
        dims = {None: [name for name in on if name != "band"], ...: None}
        dims = dim if isinstance(dim, list) else dims[dim]
        assert_same(ours.data, exact("sum", array, other, dims, skipna=False))
    assert_lazy_too(lambda a, b: a.mg.dot(b), array, other)
    xr.testing.assert_identical(mixed().mg.dot(other).heat, cube().mg.dot(other))


@pytest.mark.parametrize("dtype", ["i2", "?"])
def test_dot_of_whole_numbers(dtype):
    array = cube(dtype)
    ours, expected = array.mg.dot(array[0], "y"), array.dot(array[0], "y")
    xr.testing.assert_identical(ours, expected)
    assert ours.dtype == expected.dtype


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_norm(order):
    array = rough()
    for dim, skipna in itertools.product([None, ["y"], ["x", "time"]], [None, False]):
        ours = array.mg.norm(dim, ord=order, skipna=skipna)
        assert_alike(ours, array.sum(dim, skipna=skipna))
        values = array.data if skipna is False else array.fillna(0).data
        axes = array.get_axis_num(dim or array.dims)
        assert_same(ours.data, oracle.norm(values, order, axes, "f4"))
    assert_lazy_too(lambda a: a.mg.norm("time", ord=order), array)
    dataset = xr.Dataset({"heat": array, "remark": ("time", list("abcd"))})
    expected = array.mg.norm("time", ord=order).to_dataset()
    xr.testing.assert_identical(dataset.mg.norm("time", ord=order), expected)


def test_bad_arguments_are_named():
    array, weights = cube(), weights_on("y")
    with pytest.raises(ValueError, match="no dimension 'level'"):
        array.mg.mean("level", weights=weights)
    with pytest.raises(KeyError, match="volume"):
        array.mg.mean(weights="volume")
    with pytest.raises(TypeError, match="no argument 'weights'"):
        array.mg.max(weights=weights)
    with pytest.raises(TypeError, match="weights or min_count"):
        array.mg.sum(weights=weights, min_count=1)
    with pytest.raises(TypeError, match="cannot be multiplied"):
        cube("M8[s]").mg.mean(weights=weights)
    with pytest.raises(ValueError, match="no norm of order 3"):
        array.mg.norm(ord=3)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: x.mg.mean("y", weights=w),
        lambda x, w: x.mg.histogram(2, weights=w),
        lambda x, w: x.mg.groupby("y").sum(..., weights=w),
    ],
)
def test_empty_chunks_in_weights_that_need_reordering(call):
    x, w = cube("f8"), weights_on("y", "time").isel(y=[2, 0, 1])
    lazy = w.chunk(y=(1, 2, 0, 0), time=(0, 4, 0))
    for data in (x, x.chunk(y=(0, 3, 0), x=(0, 1, 1))):
        xr.testing.assert_identical(call(data, lazy).compute(), call(x, w))
    assert lazy.chunks == ((1, 2, 0, 0), (0, 4, 0))
    one = xr.DataArray([2.0], dims="z")
    lazy = one.mg.histogram(1, weights=one.chunk(z=(0, 1, 0)))
    assert lazy.values.tolist() == [2]


def test_a_memory_map_is_not_copied_to_meet_lazy_weights(tmp_path):
    np.save(tmp_path / "x.npy", sample("f8", (256, 256)))
    x = xr.DataArray(np.load(tmp_path / "x.npy", mmap_mode="r"), dims=("y", "x"))
    w = xr.DataArray(np.arange(256.0), dims="x")
    result = x.mg.mean(weights=w.chunk(100))
    assert len(pickle.dumps(result)) < x.nbytes / 4
    assert_same(result.values, x.mg.mean(weights=w).values)


def test_an_unknown_name_lists_the_coordinates():
    with pytest.raises(KeyError, match=r"no 'aera' to take as weights.*area"):
        cube().mg.mean(weights="aera")

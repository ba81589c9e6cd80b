"""Labelled data, and ways to compare a result with xarray's."""

import warnings

import dask.array as da
import numpy as np
import xarray as xr

import mgreduce.xarray  # noqa: F401
from tests.lazy.support import no_computing
from tests.oracle import assert_same
from tests.samples import sample

DIMS = [None, ..., "time", "x", ["y"], ["x", "time"], ("time", "y", "x"), {"x", "y"}, []]


def cube(dtype="f4", holes=True):
    """Small whole numbers, whose products are exact too. With `holes`, one cell is never there."""
    values = np.random.default_rng(1).choice([1, 1, 1, 2, 0], (4, 3, 2)).astype(dtype)
    if holes and values.dtype.kind in "fcmM":
        values[1, 1, 1] = values[:, 2, 0] = np.array("NaT" if dtype[0] in "mM" else "nan", dtype)
    coords = {
        "time": np.arange(4).astype("M8[s]"),
        "y": ("y", [10.0, 20.0, 30.0], {"units": "km"}),
        "area": (("y", "x"), np.ones((3, 2))),
        "height": 2.0,
    }
    return xr.DataArray(values, coords, ("time", "y", "x"), "heat", {"units": "K"})


def mixed():
    variables = {
        "heat": cube(),
        "steps": cube("i2").isel(x=0, drop=True),
        "depth": (("y", "x"), [[1, np.nan], [2, 3], [4, 5]]),
        "flag": ("time", [True, False, True, True]),
        "scale": 3,
    }
    return xr.Dataset(variables, attrs={"title": "test"})


def theirs(labelled, stat, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(labelled, stat)(*arguments, **options)


def assert_alike(ours, expected):
    """All but the values that are there, which xarray may have rounded otherwise."""
    xr.testing.assert_identical(ours.isnull(), expected.isnull())
    assert ours.attrs == expected.attrs
    if isinstance(ours, xr.DataArray):
        ours, expected = ours.to_dataset(name="a"), expected.to_dataset(name="a")
    assert list(ours.data_vars) == list(expected.data_vars)
    for name, array in ours.items():
        assert (array.dtype, array.attrs) == (expected[name].dtype, expected[name].attrs), name


def axes_of(array, dim):
    return None if dim in (None, ...) else array.get_axis_num(dim)


def rough(dtype="f4", holes=True):
    """The cube, with values that float arithmetic would round."""
    array = cube(dtype, holes)
    values = sample(dtype, array.shape, "wide" if dtype[0] == "f" else "normal")
    return array.copy(data=np.where(array.isnull(), array.data, values))


def assert_lazy_too(call, *inputs):
    """With the first input in chunks, and with all, the result is lazy and has the same bits."""
    eager = call(*inputs)
    chunked = [each.chunk(dict.fromkeys(each.dims, 2 + at)) for at, each in enumerate(inputs)]
    chunked = [each.assign_coords(own.coords) for each, own in zip(chunked, inputs, strict=True)]
    for count in {1, len(inputs)}:
        with no_computing():
            lazy = call(*chunked[:count], *inputs[count:])
        assert isinstance(lazy.data, da.Array)
        assert lazy.dtype == eager.dtype
        found = lazy.compute(scheduler="sync")
        xr.testing.assert_identical(found, eager)
        assert_same(found.data, eager.data)

"""Scans keep every label, and each value is the exact statistic of those so far."""

import itertools

import numpy as np
import pytest
import xarray as xr

from tests.accessor.support import DIMS, assert_alike, assert_lazy_too, cube, mixed, rough
from tests.oracle import assert_same, exact

pytestmark = pytest.mark.filterwarnings("error")


def so_far(stat, array, dims, **options):
    def at(index):
        box = [
            slice(i * (name not in dims), i + 1) for name, i in zip(array.dims, index, strict=True)
        ]
        return exact(stat, array.data[tuple(box)], **options)

    return np.array([at(index) for index in np.ndindex(array.shape)]).reshape(array.shape)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("stat", ["sum", "min", "max"])
@pytest.mark.usefixtures("_attrs_kept")
def test_scans(stat, dtype):
    array = rough(dtype)
    several = [] if (stat, dtype) == ("sum", "f4") else [["x", "time"], None]
    for dim, skipna in itertools.product([["time"], ["x"], *several], [None, False]):
        ours = getattr(array.mg, f"cum{stat}")(dim, skipna=skipna)
        right = so_far(stat, array, dim or array.dims, skipna=skipna is None)
        assert_same(ours.data, right)
        xr.testing.assert_identical(ours, array.copy(data=right))
    assert_lazy_too(lambda each: getattr(each.mg, f"cum{stat}")("time"), array)


def test_cumsum_is_labelled_as_xarrays():
    for dim, keep in itertools.product(DIMS, [None, False]):
        ours, expected = (each.cumsum(dim, keep_attrs=keep) for each in (cube("i2").mg, cube("i2")))
        xr.testing.assert_identical(ours, expected)
    dataset = mixed().assign(remark=("time", list("abcd")))
    for dim, skipna in itertools.product(["time", "x"], [None, False]):
        ours, expected = (each.cumsum(dim, skipna=skipna) for each in (dataset.mg, dataset))
        # Older versions of xarray drop the coordinates of `dim`.
        xr.testing.assert_identical(ours, expected.assign_coords(dataset.coords))
        numbers = mixed().cumsum(dim, skipna=skipna).assign_coords(dataset.coords)
        assert_alike(ours.drop_vars("remark", errors="ignore"), numbers)


def test_dtype():
    array = rough()
    right = so_far("sum", array, ["y"], skipna=True, dtype="f8")
    assert_same(array.mg.cumsum("y", dtype="f8").data, right)


def test_floats_are_not_rounded_twice():
    with pytest.raises(ValueError, match=r"round more than once; name one of \('time', 'y', 'x'\)"):
        cube().mg.cumsum()

"""The time mean and standard deviation of two public data sets are exact in every cell."""

import functools

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
import mgreduce.xarray
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same, exact

VARIABLES = {"ostia_monthly.nc": "surface_temperature", "A1B_north_america.nc": "air_temperature"}
STATS = ("mean", "std")

pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty", "ignore:Degrees", "ignore:All-NaN")


@functools.cache
def load(path):
    with xr.open_dataset(path, decode_times=False) as dataset:
        array = dataset[VARIABLES[path.name]].load()
    return array, {stat: exact(stat, array.data, 0, skipna=True) for stat in STATS}


@pytest.fixture(params=VARIABLES)
def climate(request, shared_data, backend):
    """The variable and its right values. The emulator is slow, and gets a patch with a coast."""
    array, right = load(shared_data / "climate" / request.param)
    patch = np.s_[..., :3, :20] if backend.name == "emulator" else np.s_[...]
    return array[patch], {stat: values[patch] for stat, values in right.items()}


def chunkings(array):
    times, rows, columns = array.shape
    return [(times // 4 - 1, -1, -1), (times // 2 + 1, rows - 1, columns // 2), (-1, 2, -1)]


def assert_right(found, right):
    for stat in STATS:
        assert_same(to_host(found[stat]), right[stat], stat)


def test_functions(climate, backend):
    array, right = climate
    assert_right({stat: backend(getattr(mg, "nan" + stat), array.data, 0) for stat in STATS}, right)
    assert_right(backend(mg.describe, array.data, 0), right)
    for chunks in chunkings(array):
        lazy = da.from_array(array.data, chunks).map_blocks(backend.put)
        found = {stat: getattr(mg, "nan" + stat)(lazy, 0, device=backend.device) for stat in STATS}
        assert_right(*dask.compute(found, scheduler="sync"), right)


def test_accessor(climate, backend):
    array, right = climate
    options = {"dim": "time", "device": backend.device}
    for each in [
        array,
        *(array.chunk(dict(zip(array.dims, c, strict=True))) for c in chunkings(array)),
    ]:
        with dask.config.set(scheduler="sync"):
            assert_right({stat: getattr(each.mg, stat)(**options).values for stat in STATS}, right)
            summary = each.mg.describe(**options).compute()
        assert_right({stat: summary[stat].data for stat in STATS}, right)


def test_the_sea_has_all_of_its_cells(shared_data):
    array, right = load(shared_data / "climate" / "ostia_monthly.nc")
    assert np.isfinite(right["mean"]).sum() == 5721
    assert_same(array.mg.mean().data, np.float32(300.80844))
    assert_same(array.mg.std().data, np.float32(1.9784585))

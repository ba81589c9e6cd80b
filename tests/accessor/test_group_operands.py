"""Arithmetic with a value for each group has xarray's labels, and NumPy's bits on every device."""

import operator

import numpy as np
import pytest
import xarray as xr

from mgreduce.backends import group_operands as chunk_arithmetic
from mgreduce.backends.arrays import is_lazy, to_host
from mgreduce.xarray import group_operands
from mgreduce.xarray.group_operands import combined
from tests.core.test_compilation import assert_source_compiles
from tests.oracle import assert_same

SIZES = {"time": 11, "lat": 3, "lon": 4, "day": 5, "level": 2}
DAYS = xr.DataArray([3, 4, 0, 1, 2, 3, 4, 0, 0, 2, 1], {"time": np.arange(11)}, name="day")


def field(dims, dtype="f4", name="heat"):
    """Half of its values are subnormal in float32."""
    random, shape = np.random.default_rng(len(dims)), [SIZES[dim] for dim in dims.split()]
    values = random.normal(size=shape) * random.choice([1, 1e-40], shape)
    coords = {dim: np.arange(SIZES[dim]) for dim in dims.split()}
    return xr.DataArray(values.astype(dtype), coords, name=name, attrs={"units": "K"})


def assert_as_xarray(function, x, table, codes=DAYS, reflexive=False, given=None):
    pair = x, table.isel(day=codes)
    right = function(*pair[:: -1 if reflexive else 1])
    found = combined(function, *(given or (x, table)), "day", codes, reflexive)
    host = found.compute(scheduler="sync")
    if isinstance(host, xr.DataArray):
        host = host.copy(data=to_host(host.data))
        assert found.dtype == right.dtype
        assert_same(host.data, right.data)
    xr.testing.assert_identical(host, right)
    return found


def held(array, backend, **chunks):
    if not chunks:
        return array.copy(data=backend.put(array.data))
    return array.copy(data=array.chunk(chunks).data.map_blocks(backend.put))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "gt"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_subnormals_keep_their_bits(backend, name, dtype):
    x, table = field("time lat lon"), field("day lon lat", dtype)
    given = held(x, backend), held(table, backend)
    assert_as_xarray(getattr(operator, name), x, table, reflexive=dtype == "f8", given=given)


@pytest.mark.parametrize("chunks", [{"time": 3}, {"time": (1, 0, 10), "lon": 3}, {"lat": 1}])
def test_the_result_has_the_chunks_of_the_data(backend, chunks):
    x, table = field("lat time lon"), field("lat day lon")
    lazy = held(x, backend, **chunks)
    for other in (table, held(table, backend, day=2, lon=1)):
        assert assert_as_xarray(operator.sub, x, table, given=(lazy, other)).chunks == lazy.chunks


@pytest.mark.parametrize("dims", ["day", "level day lat", "day time"])
@pytest.mark.parametrize("reflexive", [False, True])
def test_tables_with_other_dimensions(dims, reflexive, monkeypatch):
    monkeypatch.setattr(chunk_arithmetic, "SLAB_ELEMENTS", 20)
    x, table = field("time lat lon"), field(dims, name="mean")
    assert_as_xarray(operator.sub, x, table, reflexive=reflexive)
    given = x, table.chunk(day=2)
    assert is_lazy(assert_as_xarray(operator.sub, x, table, DAYS, reflexive, given).data)


def test_labels_along_two_dimensions(backend):
    x, table = field("time lat lon"), field("time day")
    regions = xr.DataArray(np.arange(12).reshape(4, 3) % 5, dims=["lon", "lat"])
    for lazy in ({}, {"lon": 3}):
        given = held(x, backend, **lazy), held(table, backend)
        assert_as_xarray(operator.sub, x, table, regions, given=given)


def test_datasets_are_aligned_and_broadcast():
    x = xr.Dataset({"a": field("time lat"), "b": field("lon"), "c": field("time")}, attrs={"n": 1})
    table = xr.Dataset({"a": field("lat day"), "b": field("day"), "c": field("lon")}).isel(
        lat=[2, 0]
    )
    for ours, theirs in ((x, table), (x.a, table), (x, table.a), (x.chunk(time=4), table)):
        assert_as_xarray(operator.sub, ours.compute(), theirs, given=(ours, theirs))


def test_no_elements():
    x, table = field("time"), field("day lat")[:, :0]
    assert_as_xarray(operator.sub, x, table, given=(x, table.chunk()))


def test_a_large_table_is_not_joined(monkeypatch):
    monkeypatch.setattr(group_operands, "MOST_JOINED_BYTES", 0)
    x, table = field("time lat"), field("day lat")
    assert_as_xarray(operator.sub, x, table, given=(x.chunk(time=4), table.chunk(day=1)))


def test_the_kernel_flushes_nothing():
    assert ".entry operate" in assert_source_compiles(
        chunk_arithmetic.operate_source(), "compute_75"
    )

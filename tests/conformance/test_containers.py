"""Lists lose no digit, stored arrays are read in chunks, and other types are named."""

import contextlib
import math
import statistics
import tracemalloc
import types
from decimal import Decimal
from fractions import Fraction
from unittest import mock

import dask.array as da
import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr

import mgreduce as mg
from tests.emulator import EmulatedArray
from tests.oracle import assert_same

BIG = 2**60


def test_integers_that_no_dtype_holds_together():
    assert_same(mg.sum([2**63 + 1, -(2**63)]), np.int64(1))
    assert_same(mg.max((2**63 + 1, -1)), np.uint64(2**63 + 1))
    assert_same(mg.sum([np.uint64(BIG + 1), -BIG]), np.int64(1))
    assert_same(mg.nansum([BIG + 1, np.nan, 2]), np.int64(BIG + 3))
    assert_same(mg.sum([[2**63 + 1, 1], [-(2**63), 2]], 0, keepdims=True), np.array([[1, 3]]))
    assert_same(mg.sum([np.uint64([2**63 + 1]), np.int64([-(2**63)])]), np.int64(1))
    assert_same(mg.sum([2**63 + 1, 5, -(2**63)], where=[1, 0, 1], dtype=float), np.float64(1))
    with pytest.raises(OverflowError):
        mg.sum([2**63 + 1, 2**63, -1])


def test_integers_beside_floats():
    values = [float(BIG), BIG + 1, BIG + 7, BIG - 3]
    exact = list(map(Fraction, values))
    found = mg.describe(values, stats=["var", "std", "argmax", "argmin", "count"], ddof=1)
    right = float(statistics.variance(exact)), statistics.stdev(exact), 2, 3, 4
    assert tuple(found.values()) == right
    assert mg.mean([BIG + 1, -float(BIG)]) == mg.median([BIG + 1, -float(BIG)]) == 0.5
    assert mg.argmax([BIG + 1, np.nan]) == 1
    assert np.isnan(mg.sum([BIG + 1, np.nan]))
    assert mg.sum([BIG + 1, math.inf]) == math.inf
    assert mg.min([BIG + 1, math.inf]) == BIG + 1


def test_decimals_are_rounded_once():
    assert mg.sum(pa.array([Decimal("0.1"), None, Decimal("0.2")])) == 0.3


@pytest.mark.parametrize(
    "call", [mg.cumsum, mg.histogram, lambda a: mg.dot([1, 1], a), lambda a: mg.sum(a, initial=1)]
)
def test_what_needs_one_dtype_does_not_round(call):
    with pytest.raises(TypeError, match="no one dtype holds"):
        call([BIG + 1, 0.5])


def test_labels_are_compared_exactly():
    for by in [BIG + 1, BIG + 2, np.nan], [2**63 + 1, 2**63 + 2, -1]:
        assert mg.groupby([1, 2, 4], by, "sum")[0].tolist()[-2:] == [1, 2]
    assert mg.groupby([1, 2], [BIG, BIG + 1], "sum", groups=[float(BIG)])[0].tolist() == [1]


def test_masks_within_lists_and_where():
    rows = [np.ma.array([first, 99], mask=[0, 1]) for first in (1, 2)]
    assert_same(mg.sum(rows), np.int64(3))
    assert_same(mg.sum([rows, rows]), np.int64(6))
    assert_same(mg.sum([BIG + 1, np.ma.masked]), np.int64(BIG + 1))
    where = np.ma.array([True, True], mask=[0, 1])
    assert mg.sum(np.array([1, 2]), where=where) == 1
    assert mg.sum(da.arange(1, 3), where=da.from_array(where, asarray=False)).compute() == 1


def test_times_in_a_list_do_not_wrap():
    assert mg.max([np.datetime64("2024"), np.datetime64(1, "ns")]) == np.datetime64("2024")
    with pytest.raises((TypeError, OverflowError)):
        mg.max([np.datetime64("9999"), np.datetime64(1, "ns")])


@pytest.mark.parametrize(
    ("library", "make", "name"),
    [
        ("math", lambda _: (x for x in [1]), "generator"),
        ("math", lambda _: {1, 2}, "set"),
        ("math", lambda _: {1: 2}, "dict"),
        ("sparse", lambda sparse: sparse.zeros(2), "sparse.COO"),
        (
            "sparse",
            lambda sparse: da.zeros(2).map_blocks(sparse.COO, meta=sparse.zeros(0)),
            "sparse.COO",
        ),
        ("scipy.sparse", lambda sparse: sparse.csr_array((2, 2)), "scipy.csr_array"),
        ("polars", lambda polars: polars.LazyFrame({"a": [1]}), "polars.LazyFrame"),
        ("pint", lambda pint: pint.Quantity(np.ones(2), "m"), "pint.Quantity"),
        ("pint", lambda pint: pint.Quantity(da.ones(2), "m"), "pint.Quantity"),
        ("pint", lambda pint: [pint.Quantity(1, "m")], "pint.Quantity"),
        ("xarray", lambda xarray: xarray.Dataset(), "xarray.Dataset"),
    ],
)
def test_other_types_are_named(library, make, name):
    value = make(pytest.importorskip(library))
    for call in (
        mg.sum,
        mg.median,
        mg.cumsum,
        lambda x: mg.sum([1, 2], where=x),
        lambda x: mg.average([1, 2], weights=x),
        lambda x: mg.groupby([1, 2], x, "sum"),
    ):
        with pytest.raises(TypeError, match=f"type {name};"):
            call(value)


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["zarr", "hdf5"])
def test_stored_arrays_are_read_in_chunks(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("mgreduce.api.inputs.stored.CHUNK_SIZE", "128KiB")
    shape, chunks = (1024, 1024), (16, 1024)
    with h5py.File(tmp_path / "a.h5", "w") as file, da.core.config.set(num_workers=2):
        if kind == "zarr":
            stored = zarr.ones(shape, chunks=chunks)
        else:
            stored = file.create_dataset("a", shape, "f8", chunks=chunks, fillvalue=1)
        assert_same(mg.sum(stored), np.float64(2**20))
        stored[0, 0] = 2
        total, peak = peak_of(lambda: mg.sum(stored))
        assert_same(total, np.float64(2**20 + 1))
        assert peak < 2**22
        out = np.empty(1024, "f4")
        assert mg.max(stored, 0, out=out) is out
        assert out[:2].tolist() == [2, 1]


def test_a_netcdf_variable_is_read_in_chunks_and_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("mgreduce.api.inputs.stored.CHUNK_SIZE", "32KiB")
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 1024)
        variable = file.createVariable("a", "i2", ("x", "x"))
        variable.scale_factor = 0.5
        variable[1:] = 1.5
        assert_same(mg.mean(variable), np.float64(1.5))
        count, peak = peak_of(lambda: mg.count(variable))
        assert count == 1023 * 1024
        assert peak < 2**22
        assert mg.max(variable, 1)[:2].tolist() == [None, 1.5]


def test_a_lazy_result_outlives_the_file_of_its_weights(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        lazy = mg.average(da.arange(2), weights=file.create_dataset("w", data=[1, 3]))
    assert_same(lazy.compute(), np.float64(0.75))


def test_a_call_waits_for_another_librarys_gpu_array(monkeypatch):
    steps = []
    ours = EmulatedArray(np.zeros(()))
    gpu = mock.Mock(
        from_foreign=lambda _: ours,
        address=lambda _: 0,
        device_of=lambda _: contextlib.nullcontext(),
        synchronize=lambda: steps.append("waited"),
    )
    monkeypatch.setattr("mgreduce.backends.cuda.runtime.current", lambda: gpu)
    monkeypatch.setattr("mgreduce.api.reductions.reduce_one", lambda *_, **__: steps.append("ran"))
    mg.sum(ours)
    mg.sum(types.SimpleNamespace(__cuda_array_interface__={}))
    assert steps == ["ran", "ran", "waited"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: mg.histogram(np.r_[np.arange(1000.0), 1e12], "fd"),
        lambda: mg.histogram(np.arange(1000), "sturges", (0, 1e12)),
        lambda: mg.histogram([1], range(2**30)),
        lambda: mg.groupby([1], [1], "sum", groups=range(2**28 + 1)),
    ],
)
def test_too_many_bins_or_groups_are_refused_at_once(call):
    def refused():
        with pytest.raises(ValueError, match=r"at most|the limit"):
            call()

    refused()  # importing allocates too
    assert peak_of(refused)[1] < 2**22

"""Files give the same bits on threads, on a GPU worker's cores and through its GPU."""

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from distributed.protocol import deserialize, serialize

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from tests.oracle import assert_same, exact
from tests.samples import sample
from tests.streams.support import Spy, saved

MAPS = sample("f4", (23, 6, 5), "wide")
MONTHS, AREA = np.arange(23) % 4, abs(sample("f4", (6, 1)))

CALLS = {
    "one output": lambda x, **how: [mg.nanstd(x, **how), mg.nanargmax(x, **how)],
    "over time": lambda x, **how: [mg.nanstd(x, 0, **how), mg.nanargmax(x, 0, **how)],
    "series": lambda x, **how: [mg.nanstd(x, (1, 2), **how)],
    "expression": lambda x, **how: [mg.nanstd(x[20:2:-2, None] * x[3, :1], **how)],
    "anomaly": lambda x, **how: [mg.nanstd(x - mg.nanmean(x, 0, **how), **how)],
    "own mask": lambda x, **how: [mg.nanstd(x, where=w, **how) for w in (x > 0, AREA > 0.5)],
    "weights": lambda x, **how: [mg.average(x, (1, 2), np.broadcast_to(AREA, (23, 6, 5)), **how)],
    "groups": lambda x, **how: [mg.groupby(x, MONTHS, "mean", axis=0, **how)[0]],
    "histogram": lambda x, **how: mg.histogram(x, 5, **how),
    "median": lambda x, **how: [mg.nanmedian(x, **how), mg.nanmedian(x, 2, **how)],
    "scan": lambda x, **how: [mg.cumsum(x, 0, **how), mg.cumsum(x, 2, **how)],
}


def check(call, lazy, values, **how):
    """The other suites check the calls on arrays in memory against exact fractions."""
    found, expected = call(lazy, **how), call(values, device="cpu")
    for each in found:
        each.dask.validate()
    for ours, theirs in zip(dask.compute(*found), expected, strict=True):
        assert_same(ours, theirs)


@pytest.fixture
def sent(monkeypatch):
    """The dtype of each array that crosses the bus as a piece's values."""
    dtypes, send = [], runtime.Runtime.send

    def spy(gpu, pinned, bus):
        dtypes.append(pinned["data"].dtype)
        return send(gpu, pinned, bus)

    monkeypatch.setattr(runtime.Runtime, "send", spy)
    return dtypes


@pytest.mark.parametrize("chunks", [(3, 6, 5), (5, 4, 5)])
@pytest.mark.parametrize("call", CALLS)
def test_on_threads(tmp_path, call, chunks):
    check(CALLS[call], mg.open(saved(tmp_path, MAPS), chunks=chunks), MAPS)


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.parametrize("call", CALLS)
def test_on_a_gpu_worker(gpu_worker, tmp_path, sent, call, device):
    check(CALLS[call], mg.open(saved(tmp_path, MAPS), chunks=(5, 4, 5)), MAPS, device=device)
    assert bool(sent) == (device == "auto" and call != "scan")


@pytest.mark.parametrize("form", ["Fortran", "big-endian", "times"])
def test_any_layout_streams(gpu_worker, tmp_path, form):
    values = {
        "Fortran": np.asfortranarray(MAPS),
        "big-endian": MAPS.astype(">f4"),
        "times": sample("m8[s]", MAPS.shape, "few"),
    }[form]
    lazy = mg.open(saved(tmp_path, values), "data", chunks=(5, 4, 5))
    assert_same(mg.nanmax(lazy, 0, device="cuda").compute(), exact("max", values, 0, skipna=True))


def test_persisted_host_chunks_stream(gpu_worker, sent):
    lazy = da.from_array(MAPS, (5, 4, 5)).persist()
    lazy.compute()
    check(CALLS["over time"], lazy, MAPS, device="cuda")
    assert len(sent) == 2 * lazy.npartitions


PACKINGS = {
    "float32": ("i2", {"scale_factor": np.float32(0.013), "add_offset": np.float32(273.15)}),
    "float64": (">i2", {"scale_factor": 1 / 3, "add_offset": -0.1, "missing_value": [-2, 9]}),
    "offset": ("i4", {"add_offset": np.float32(0.1), "valid_min": -(2**30)}),
    "unsigned": ("i1", {"_Unsigned": "true", "scale_factor": np.float32(0.3), "valid_max": 200}),
    "masked": ("i2", {"valid_range": [-20000, 50000]}),
    "integers": ("u1", {"scale_factor": -7, "add_offset": 2**40}),
    "subnormal": ("i2", {"scale_factor": np.float32(1e-42)}),
}


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_integers_travel_packed(gpu_worker, tmp_path, sent, packing):
    dtype, attrs = PACKINGS[packing]
    stored = sample(np.dtype(dtype).newbyteorder("="), (40, 30), "any bits")
    stored[:, 3] = stored[::7, 5] = 7
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.create_dataset("v", data=stored.astype(dtype)).attrs.update(attrs, _FillValue=7)
    lazy = mg.open(tmp_path / "a.nc", chunks=(10, 30))
    values = lazy.compute()
    check(lambda x, **how: mg.describe(x, 0, stats=["max", "count"], **how).values(), lazy, values)
    assert set(sent) == {np.dtype("f4") if packing == "subnormal" else stored.dtype}
    # One output for each element shows every value.
    check(lambda x, **how: mg.describe(x, (), stats=["max", "count"], **how).values(), lazy, values)


def test_a_gpu_worker_takes_a_file_in_few_tasks(gpu_worker):
    values = sample("f4", (2048, 1024), "few")
    file = Spy(values)
    for axis in (None, 0, 1):
        result = mg.nanstd(file.array((16, 1024)), axis)
        assert len(result.dask) <= 3
        assert_same(result.compute(), mg.nanstd(values, axis))
    assert sum(file.reads) == 3 * values.size


def test_slices_spare_reading():
    file = Spy(MAPS)
    assert_same(mg.nansum(file.array(10)[5:, 2][::3]).compute(), mg.nansum(MAPS[5::3, 2]))
    assert sum(file.reads) == MAPS[5::3, 2].size


def test_a_chunk_that_many_share_is_read_once():
    file, area = Spy(MAPS), Spy(AREA)
    found = mg.nansum(file.array((2, 6, 5)) * area.array(-1)).compute()
    assert_same(found, mg.nansum(MAPS * AREA))
    assert (sum(file.reads), area.reads) == (MAPS.size, [AREA.size])


def test_a_step_that_many_share_runs_once():
    file = Spy(MAPS)
    assert_same(
        mg.nanmax((file.array(-1) * 2).rechunk((1, 6, 5)), 1).compute(), mg.nanmax(MAPS * 2, 1)
    )
    assert file.reads == [MAPS.size]


def test_an_empty_chunk_that_dask_leaves_out():
    lazy = Spy(MAPS).array((2, 6, 5))[:7:7]
    assert_same(mg.nansum(lazy, where=lazy > 0).compute(), mg.nansum(MAPS[0], where=MAPS[0] > 0))


def test_narrow_masked_integers_can_be_sent(tmp_path):
    stored = sample("i2", (12, 70), "few")
    lazy = mg.open(saved(tmp_path, stored), missing=stored[0, 0], chunks=(2, 70))
    for array in (lazy.blocks[0], mg.max(lazy, 0), mg.max(da.ma.masked_equal(stored, 99), 0)):
        received = deserialize(*serialize(values := array.compute()))
        assert (received.dtype, received.tolist()) == (stored.dtype, values.tolist())


def test_a_users_function_runs_once():
    calls = []
    lazy = Spy(MAPS).array((5, 6, 5)).map_blocks(lambda a: calls.append(1) or a, meta=MAPS[:0])
    dask.compute(mg.nansum(lazy), mg.nanmax(lazy * 2))
    assert len(calls) == lazy.npartitions


def test_a_product_does_not_depend_on_the_threads():
    values = 1 + sample("f8", (400, 50)) / 100
    lazy, found = Spy(values).array((7, 50)), set()
    for threads in (1, 5):
        with dask.config.set(num_workers=threads):
            found.add(mg.prod(lazy).compute().tobytes())
    assert found == {mg.prod(da.from_array(values, (7, 50))).compute().tobytes()}

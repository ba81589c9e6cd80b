"""Arrays on GPUs that are not the current one, and on several at once. Only the emulator has them.

GPU 0 stays current, the data is on GPU 1 or in chunks on all three, and other arguments are on 2.
"""

import contextlib
import gc
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, wait

import mgreduce as mg
import mgreduce.xarray
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.execute import tasks
from tests.core.test_emulator import SOURCE
from tests.custom.samples import peaks
from tests.emulator import EmulatedArray, devices
from tests.emulator.devices import Device, DeviceError, Stream
from tests.oracle import assert_same
from tests.samples import sample

DATA, WEIGHTS = sample("f4", (7, 5), "wide"), abs(sample("f4", (7, 5)))
MASK, LABELS = sample("f4", (7, 5)) > 0, np.arange(7, dtype="f4") % 3
NAMES = {"dims": ("t", "x"), "coords": {"t": np.arange(7)}}


@pytest.fixture(autouse=True)
def _nothing_is_freed_early(emulator):
    with dask.config.set(scheduler="sync"):
        yield
    gc.collect(0)
    devices.check_frees()
    assert devices.get_device() == 0


def on(device, array):
    with Device(device):
        return EmulatedArray(np.array(array))


def spread(array, chunks, first=1):
    """With chunks on each GPU in turn."""

    def placed(chunk, block_id):
        return on((first + sum(block_id)) % 3, chunk)

    lazy = da.from_array(array, chunks)
    return lazy.map_blocks(placed, meta=on(0, lazy._meta))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a + 1,
        lambda a: a.astype("f8"),
        lambda a: a.T.reshape(-1),
        lambda a: np.concatenate([on(0, DATA), a]),
        lambda a: on(0, DATA).__setitem__(..., a),
        lambda a: a.get(),
    ],
)
def test_the_emulator_refuses_an_array_of_another_gpu(use):
    with pytest.raises(DeviceError, match="memory of GPU 1 is used while GPU 0 is current"):
        use(on(1, DATA))


def test_the_emulator_refuses_a_launch_across_gpus(emulator):
    out, mirror = on(1, np.zeros(64, np.int64)), emulator.kernel(SOURCE, "mirror")
    with pytest.raises(DeviceError, match="memory of GPU 1"):
        mirror((1,), (64,), (emulator.address(out),))
    with Device(1), pytest.raises(DeviceError, match="a kernel of GPU 0"):
        mirror((1,), (64,), (emulator.address(out),))


def test_the_emulator_refuses_a_copy_that_no_event_orders():
    source = on(1, DATA)
    with pytest.raises(DeviceError, match="no event orders a read"):
        source.copy()
    to_host(source)
    source.copy()
    with Device(1), pytest.raises(DeviceError, match="no event orders a change"):
        source[...] = 0
    del source
    with pytest.raises(DeviceError, match="freed before a copy"):
        on(1, DATA)


@pytest.mark.parametrize("index", [np.s_[...], np.s_[::2, ::-1], np.s_[:0], np.s_[1, 1, ...]])
@pytest.mark.parametrize("own_streams", [False, True])
def test_a_copy_is_ordered_both_ways(emulator, index, own_streams):
    with contextlib.ExitStack() as stack:
        for device in (1, 2):
            stack.enter_context(Device(device))
            stack.enter_context(Stream() if own_streams else contextlib.nullcontext())
        source = on(1, DATA)
        copy = emulator.upload(source[index])
        with Device(1):
            source[...] = 0
        assert (copy.device.id, emulator.upload(copy) is copy) == (2, True)
        assert_same(to_host(copy), DATA[index])


def labelled(a):
    return xr.DataArray(a, **NAMES)


# `put` moves another argument to another GPU.
CALLS = {
    "sum": lambda a, put: [mg.nansum(a), mg.nansum(a, 0), mg.nansum(a, 1, keepdims=True)],
    "where": lambda a, put: [mg.nansum(a, 0, where=put(MASK), initial=put(np.float32(1)))],
    "positions": lambda a, put: [mg.argmax(a), mg.argmax(a, 0)],
    "describe": lambda a, put: mg.describe(a, axis=0).values(),
    "cpu": lambda a, put: [mg.nansum(a, 0, where=put(MASK), device="cpu")],
    "average": lambda a, put: mg.average(a, 0, put(WEIGHTS), returned=True),
    "counted": lambda a, put: mg.average(a, 0, returned=True),
    "dot": lambda a, put: [mg.dot(a[:, 0], put(WEIGHTS)[:, 1])],
    "norm": lambda a, put: [mg.norm(a, 1, 1)],
    "groupby": lambda a, put: mg.groupby(a, put(LABELS), "mean", axis=0),
    "weightless": lambda a, put: mg.groupby(a, put(LABELS), "max", axis=0, weights=put(WEIGHTS)),
    "quantile": lambda a, put: [mg.quantile(a, put(np.array([0.1, 0.7])), 0), mg.median(a)],
    "group quantiles": lambda a, put: mg.groupby(a, put(LABELS), "nanmedian", axis=0),
    "group positions": lambda a, put: mg.groupby(a, put(LABELS), "argmax", axis=0),
    "keys": lambda a, put: mg.groupby(a, (put(LABELS),) * 2, "sum", axis=0, bins=(None, 2))[:1],
    "histogram": lambda a, put: mg.histogram(a, 3),
    "bins": lambda a, put: mg.histogram(a, put(np.array([-1.0, 0, 2])), weights=put(WEIGHTS)),
    "scans": lambda a, put: [mg.cumsum(a, 0), mg.cumsum(a)],
    "custom": lambda a, put: [peaks(a, 0)],
    "accessor weights": lambda a, put: [
        labelled(a).mg.mean("t", weights=labelled(put(WEIGHTS))[::-1]).data
    ],
    "accessor groups": lambda a, put: [
        labelled(a).mg.groupby(xr.DataArray(put(LABELS), dims="t")).sum(min_count=3).data
    ],
}


def check(call, data, put, device):
    found = dask.compute(*call(data, put))
    assert on_gpu(found[0])
    assert found[0].device.id == device
    for ours, right in zip(found, call(DATA, np.asarray), strict=True):
        assert_same(to_host(ours), right)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_on_the_gpu_of_the_data(name):
    check(CALLS[name], on(1, DATA), lambda array: on(2, array), 1)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "dot"])
def test_chunks_on_unlike_gpus(name):
    """A lazy result is on the current GPU, where Dask works on it."""
    check(CALLS[name], spread(DATA, (3, 3)), lambda array: on(2, array), 0)


@pytest.mark.parametrize("name", ["sum", "positions", "groupby", "histogram", "bins", "scans"])
def test_states_that_are_pickled(monkeypatch, name):
    merge = tasks.merge
    monkeypatch.setattr(tasks, "merge", lambda *given: merge(*pickle.loads(pickle.dumps(given))))
    check(CALLS[name], spread(DATA, (3, 3)), np.asarray, 0)


def test_batches_of_persisted_chunks():
    """Only a batch runs Dask's own steps on each chunk's GPU. Dask runs them on the current one."""

    def with_steps(a, put):
        by = {"axis": 0, "groups": [0, 1, 2]}
        return [
            mg.nansum(a[1:] * 2),
            mg.nansum(a * put(WEIGHTS), where=put(MASK)),
            mg.average(a, 0, put(WEIGHTS)),
            mg.groupby(a, put(LABELS), "mean", **by)[0],
            mg.dot(a[:, 0], put(WEIGHTS)[:, 1]),
        ]

    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **loopback):

        def persisted(array, first=2):
            wait(lazy := spread(array, 3, first).persist())
            return lazy

        data = persisted(DATA, 1)
        check(with_steps, data, persisted, 0)
        for name in ("sum", "positions", "where", "quantile", "histogram", "bins", "scans"):
            check(CALLS[name], data, np.asarray, 0)


def test_outputs_that_outgrow_their_windows_cross_gpus():
    wild = np.array([[1e38, 1.0], [1e-38, 2.0], [-1e38, 3.0]] * 4, "f4")
    assert_same(to_host(mg.nansum(spread(wild, (2, 2)), 0).compute()), mg.nansum(wild, 0))


def test_the_accessor_with_weights_and_labels_of_two_dimensions():
    def call(a, put):
        by = xr.DataArray(put(MASK.T.astype("f4")), dims=("x", "t"))
        return [labelled(a).mg.groupby(by).mean(weights=labelled(put(WEIGHTS))).data]

    check(call, on(1, DATA), lambda array: on(2, array), 1)
    check(call, spread(DATA, 3), lambda array: on(2, array), 0)
    check(call, spread(DATA, 3), np.asarray, 0)


def test_the_accessor_s_histogram():
    def call(a, put):
        return [labelled(a).mg.histogram(2, weights=labelled(put(WEIGHTS))).data]

    check(call, spread(DATA, 3), lambda array: on(2, array), 0)


def test_a_remembered_call_serves_every_gpu():
    for device in (0, 1, 2, 0):
        check(CALLS["sum"], on(device, DATA), None, device)


@pytest.mark.parametrize("device", [None, 1, 2])
def test_out(device):
    data = DATA if device is None else on(device, DATA)
    for stat, dtype in [(mg.nansum, "f4"), (mg.argmax, "i2")]:
        out = on(2, np.zeros(5, dtype))
        assert stat(data, 0, out=out) is out
        assert_same(to_host(out), stat(DATA, 0, out=np.zeros(5, dtype)))


def test_host_data_with_operands_on_a_gpu():
    for name in ("where", "average", "groupby"):
        found = CALLS[name](DATA, lambda array: on(2, array))
        for ours, right in zip(found, CALLS[name](DATA, np.asarray), strict=True):
            assert_same(to_host(ours), right)


def test_casts():
    values = (DATA + 1j * WEIGHTS).astype("c8")
    with pytest.warns(np.exceptions.ComplexWarning):
        found, right = (mg.nansum(a, dtype="f4") for a in (on(1, values), values))
    assert_same(to_host(found), right)
    assert to_host(mg.dot(on(1, MASK[0]), on(2, MASK[0]))) == MASK[0].any()
    narrow = spread(LABELS.astype("i2"), 3)
    declared = da.Array(narrow.dask, narrow.name, narrow.chunks, meta=on(0, DATA[0, :0]))
    assert_same(to_host(mg.nansum(declared).compute()), LABELS.sum())

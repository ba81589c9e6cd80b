"""Each family of methods gives the same result on a GPU, and through a cluster."""

import functools
import operator
import weakref

import numpy as np
import pytest
import xarray as xr
from distributed import Client

import mgreduce as mg
from mgreduce.backends.arrays import on_gpu
from tests.accessor.support import rough
from tests.emulator import EmulatedArray, devices
from tests.oracle import assert_same

PHASE = xr.DataArray([7, 2, 7, 7], dims="time", name="phase")
WEIGHTS = xr.DataArray([[0.1, 0.2], [0.7, 1.0], [3.0, 0.3]], dims=("y", "band"))
GREATEST = mg.Reduction(identity=-np.inf, map=operator.abs, combine=max)

CALLS = {
    "weights": lambda a, **how: a.mg.mean("y", weights=WEIGHTS, **how),
    "norm": lambda a, **how: a.mg.norm("time", **how),
    "reduce": lambda a, **how: a.mg.reduce(GREATEST, "time", **how),
    "quantile": lambda a, **how: a.mg.quantile([0.1, 0.6], "time", **how),
    "cumsum": lambda a, **how: a.mg.cumsum("time", **how),
    "histogram": lambda a, **how: a.mg.histogram(3, **how),
    "groupby": lambda a, **how: a.mg.groupby(PHASE).mean(["time", "x"], **how),
}


def assert_same_result(found, right):
    xr.testing.assert_identical(found, right)
    assert_same(found.data, right.data)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_device_is_passed_on(call):
    with pytest.raises(ValueError, match="unknown device"):
        call(rough(), device="tpu")


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_data_on_a_gpu_stays_there(call):
    import cupy

    array = rough()
    resident = array.copy(data=cupy.asarray(array.data))
    for each in (resident, resident.chunk(time=3)):
        found = call(each).compute()
        assert on_gpu(found.data)
        assert_same_result(found.as_numpy(), call(array))
    assert_same_result(call(array, device="cuda"), call(array))


class Foreign:
    """As a JAX array on a GPU: xarray holds it as it is, and it goes to CuPy by DLPack."""

    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim
        self.dtype = values.dtype

    def __array_namespace__(self):
        return np

    def __dlpack_device__(self):
        return 2, 0


PLAIN_CALLS = {
    "sum": lambda a: a.mg.sum("time"),
    "describe": lambda a: a.mg.describe("time"),
    "dataset": lambda a: a.to_dataset(name="v").mg.max("time"),
}


@pytest.mark.parametrize("name", [*CALLS, *PLAIN_CALLS])
def test_another_librarys_gpu_array_is_read_before_the_call_returns(name, emulator, monkeypatch):
    def from_foreign(array):
        ours = EmulatedArray(array.values)
        borrowed.append(weakref.ref(ours))
        return ours

    def synchronize(stream):
        stream.record().synchronize()
        waits.append((stream.queue.queued, all(each() is not None for each in borrowed)))

    array, borrowed, waits = rough(), [], []
    monkeypatch.setattr(emulator, "from_foreign", from_foreign)
    monkeypatch.setattr(devices.Stream, "synchronize", synchronize)
    (CALLS | PLAIN_CALLS)[name](array.copy(data=Foreign(array.data)))
    assert borrowed
    assert waits[-1] == (devices.get_current_stream().queue.queued, True)


def test_a_cluster():
    array = rough()
    lazy = array.chunk(time=3)
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, **loopback):
        for call in CALLS.values():
            assert_same_result(mg.submit(functools.partial(call, lazy)).result(), call(array))
        found = mg.submit(lazy.mg.groupby(PHASE).max).result()
    assert_same_result(found, array.mg.groupby(PHASE).max())

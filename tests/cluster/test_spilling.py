"""How workers are set up to spill, with stand-ins for the driver and dask-cuda."""

import pickle
import sys
import uuid
from types import SimpleNamespace

import dask.array as da
import distributed
import ml_dtypes
import numpy as np
import pytest
import zict
from dask.sizeof import sizeof
from dask.utils import Dispatch

import mgreduce as mg
from mgreduce.aggregations.contract import State
from mgreduce.aggregations.scan import Scan
from mgreduce.backends.arrays import to_host
from mgreduce.backends.counts import Counts
from mgreduce.backends.cuda import probe
from mgreduce.clusters.local import LOOPBACK
from mgreduce.execute import pieces, placement, spilling
from tests.cluster.processes import DASK, ON_LOOPBACK, running, wait_until
from tests.cluster.samples import lazy
from tests.cluster.test_faults import frozen
from tests.oracle import assert_same

GB = 10**9


def worker_with(on_gpu, on_host=None):
    return SimpleNamespace(
        data=SimpleNamespace(device_buffer=zict.Buffer({}, {}, on_gpu) if on_gpu else {}),
        memory_manager=SimpleNamespace(memory_limit=on_host),
        state=SimpleNamespace(nthreads=1),
    )


@pytest.fixture
def card(monkeypatch):
    """The properties that CuPy reports to a dask-cuda worker."""
    properties = {"name": b"NVIDIA H100 80GB HBM3", "totalGlobalMem": 80 * GB}
    is_device_object = Dispatch()
    is_device_object.register(object, lambda value: False)
    is_device_object.register(list, lambda values: any(map(is_device_object, values)))
    module = SimpleNamespace(is_device_object=is_device_object)
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "dask_cuda.is_device_object", module)
    monkeypatch.setattr(spilling, "_share_rmm_pool", lambda worker: None)
    monkeypatch.setattr(probe, "gpu_available", lambda: True)
    monkeypatch.setattr(probe, "_properties", lambda index: properties)
    return properties


@pytest.mark.parametrize(
    ("name", "given", "limit"),
    [
        (b"NVIDIA H100 80GB HBM3 MIG 1g.10gb", 64 * GB, 8 * GB),  # dask-cuda's 0.8 of the card
        (b"NVIDIA H100 80GB HBM3 MIG 1g.10gb", 9 * GB, 9 * GB),
        (b"NVIDIA A2", 64 * GB, 64 * GB),  # meant, with managed memory
    ],
)
def test_a_mig_slice_spills_within_its_own_memory(card, name, given, limit):
    card.update(name=name, totalGlobalMem=10 * GB)
    spilling.dask_setup(worker := worker_with(given))
    assert worker.data.device_buffer.n == limit
    assert placement._budget(worker).bytes_each[1] == placement.SHARE_OF_GPU * limit
    spilling.dask_setup(worker_with(None))


def test_a_uuid_is_the_slices_own_and_may_hold_zeros(card, monkeypatch):
    ours = uuid.UUID("7f006df5-eccf-5faa-ab00-9a441867e200")

    def get_uuid(buffer, device):
        buffer.raw = ours.bytes
        return 0

    driver = SimpleNamespace(cuDeviceGet=lambda device, index: 0, cuDeviceGetUuid_v2=get_uuid)
    monkeypatch.setattr(probe, "_driver", lambda: driver)
    assert probe.device_uuid() == str(ours)


def test_a_batch_from_the_disk_cannot_push_the_host_past_its_limit():
    assert max(placement._budget(worker_with(64 * GB, 32 * GB)).bytes_each) < (0.95 - 0.7) * 32 * GB


def test_states_count_where_they_are(card, emulator, monkeypatch):
    scans, after = [], Scan.after
    monkeypatch.setattr(Scan, "after", lambda *both: scans.append(after(*both)) or scans[-1])
    mg.cumsum(da.ones((64, 500), chunks=(32, -1)), axis=0, device="cuda").compute(scheduler="sync")
    (scan,) = scans

    spilling.dask_setup(worker_with(GB))
    on_gpu = sys.modules["dask_cuda.is_device_object"].is_device_object
    for value in (scan, scan.before, State((), Counts(500, 0))):
        assert on_gpu(value)
        assert sizeof({(0, 0): value}) > 8 * 500
        assert not on_gpu(pickle.loads(pickle.dumps(value)))
    assert not on_gpu(Scan(scan.request, scan.settings))


def test_workers_that_join_later_are_set_up_or_left_alone(tmp_path):
    (tmp_path / "mgreduce.py").write_text("raise ModuleNotFoundError('mgreduce')")
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        mg.sum(lazy())
        worker = (*DASK, "worker", cluster.scheduler_address, *ON_LOOPBACK, "--no-nanny")
        with running(*worker), running(*worker, cwd=tmp_path):
            client.wait_for_workers(2)
            question = f"{spilling.__name__!r} in __import__('sys').modules"
            answers = [
                client.submit(eval, question, workers=[address], pure=False).result()
                for address in client.nthreads()
            ]
            assert sorted(answers) == [False, True]


def test_a_frozen_worker_does_not_hold_up_the_others(client, monkeypatch):
    monkeypatch.setattr(spilling, "GRACE_SECONDS", 1)
    with frozen(client, min(client.nthreads())):
        spilling.prepare(client)
    wait_until(
        lambda: all(
            client.run(lambda dask_worker: "mgreduce-spilling" in dask_worker.plugins).values()
        )
    )


@pytest.mark.parametrize(
    ("found", "declared"),
    [
        *((each, wide) for each in ("f4", ml_dtypes.bfloat16, "f2") for wide in ("f8", "c16")),
        ("c8", "c16"),
        ("f4", "c8"),
        (ml_dtypes.bfloat16, "f4"),
    ],
)
def test_a_narrower_chunk_keeps_its_subnormals(cuda, found, declared):
    limits = ml_dtypes.finfo(found)
    sizes = [limits.smallest_subnormal, limits.smallest_normal / 2, limits.smallest_normal, 0, 1]
    values = np.array([[sign * float(size) for size in (*sizes, np.inf)] for sign in (1, -1)])
    values = values.astype(found)
    if values.dtype.kind == "c":
        values.imag = values.real[::-1, ::-1]
    for chunk in (values, values.T[::2], values[0, 0, ...], values[:0]):
        wide = pieces.as_declared(cuda.put(chunk), np.dtype(declared))
        assert to_host(wide).tobytes() == chunk.astype(declared).tobytes()

    tiny = values[0, :2]
    x = da.from_array(tiny, chunks=1).map_blocks(cuda.put, meta=cuda.put(np.empty(0, declared)))
    assert_same(to_host(mg.sum(x).compute(scheduler="sync")), tiny.astype(declared).sum())

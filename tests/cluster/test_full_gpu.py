"""More data than a real GPU has room for, and what survives a spill or a move."""

import contextlib
import subprocess

import dask.array as da
import distributed
import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.clusters.local import LOOPBACK
from mgreduce.clusters.workers import SPILL_AT, survey
from tests.cluster.processes import DEPLOY, address_in, certificates, member_of, running
from tests.cluster.samples import batches, wild
from tests.oracle import assert_same

pytestmark = pytest.mark.gpu

ROOM = 4 << 30  # What the worker is left of the card.
ROWS, COLUMNS, REPEATS = 32, 64, 1 << 14
CHUNK_BYTES = 4 * ROWS * COLUMNS * REPEATS


def upload(chunk):
    import cupy

    return cupy.asarray(chunk)


def repeated(chunk):
    return np.tile(upload(chunk), (1, REPEATS))


def persisted(nbytes):
    """An array of this size on the workers, and the table whose columns it repeats."""
    table = wild((nbytes // CHUNK_BYTES * ROWS, COLUMNS)).astype(np.float32)
    x = da.from_array(table, chunks=(ROWS, -1), name=False).map_blocks(
        repeated, chunks=(ROWS, COLUMNS * REPEATS), meta=upload(table[:0, :0])
    )
    distributed.wait(x := x.persist())
    return x, table


def checks(x, table):
    """Lazy results and their true values. Scaling by a power of two does not round."""
    yield mg.sum(x), mg.sum(table, device="cpu") * REPEATS
    yield mg.sum(x * x), mg.sum(table * table, device="cpu") * REPEATS
    yield mg.std(x, axis=0), np.tile(mg.std(table, axis=0, device="cpu"), REPEATS)


def spill_at(nbytes, dask_worker):
    dask_worker.data.device_buffer.n = nbytes
    dask_worker.data.device_buffer.evict_until_below_target()


def spilled(dask_worker):
    return dask_worker.data.device_keys - dask_worker.data.device.keys()


@contextlib.contextmanager
def small_card(client, free=ROOM):
    """Hold the rest of the card here, outside any pool, and size the worker to `ROOM`."""
    from cupy.cuda import runtime

    client.run(spill_at, int(SPILL_AT * ROOM))
    held = runtime.malloc(runtime.memGetInfo()[0] - free)
    try:
        yield
    finally:
        runtime.free(held)


def assert_reduced(client, x, table):
    assert all(client.run(spilled).values())
    for result, expected in checks(x, table):
        assert len(batches(result)) > 1
        assert_same(to_host(result.compute()), expected)


@contextlib.contextmanager
def our_cluster(folder):
    with mg.cluster(1, device="cuda") as client:
        yield client


@contextlib.contextmanager
def recipe(folder, *options):
    env, file = certificates(folder / "tls"), folder / "scheduler.json"
    where = ("--host", "127.0.0.1", "--scheduler-file", file)
    with (
        running(DEPLOY / "scheduler.sh", *where, "--port", "0", **env),
        running(DEPLOY / "worker.sh", *where, *options, CUDA_VISIBLE_DEVICES="0", **env),
        distributed.Client(address_in(file), security=member_of(folder / "tls")) as client,
    ):
        client.wait_for_workers(1)
        yield client


@contextlib.contextmanager
def own_cluster(**options):
    from dask_cuda import LocalCUDACluster

    with (
        LocalCUDACluster(n_workers=1, **LOOPBACK, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def assert_corners(x, table):
    """Dask alone brings every chunk back."""
    corners = x.map_blocks(lambda chunk: chunk[:1, :1].get(), chunks=(1, 1), meta=table[:0, :0])
    assert_same(corners.compute(), table[::ROWS, :1])


@pytest.mark.parametrize("start", [our_cluster, recipe])
def test_our_workers_are_ready_before_the_first_call(start, tmp_path):
    with start(tmp_path) as client, small_card(client):
        x, table = persisted(ROOM * 5 // 4)
        assert_corners(x, table)
        assert_reduced(client, x, table)


def test_a_users_workers_that_spilled_before_the_first_call():
    bits = np.arange(1 << 12, dtype=np.uint16)
    with own_cluster() as client, small_card(client):
        halves = da.from_array(bits.view(ml_dtypes.bfloat16), name=False)
        halves = halves.map_blocks(upload, meta=upload(halves._meta)).persist()
        distributed.wait(halves)
        assert_reduced(client, *persisted(ROOM * 5 // 4))
        found = to_host(halves.compute())
        assert found.dtype == ml_dtypes.bfloat16
        assert_same(found.view(np.uint16), bits)


def test_an_rmm_pool_that_holds_most_of_the_card(tmp_path):
    pytest.importorskip("rmm")
    with recipe(tmp_path, "--rmm-pool-size", ROOM) as client, small_card(client, ROOM // 4):
        assert_reduced(client, *persisted(ROOM * 5 // 4))


@pytest.fixture(scope="module")
def pair():
    with mg.cluster(2, device="cuda") as client:
        yield client


LAYOUTS = {
    "C": lambda a: a,
    "F": lambda a: a.T,
    "strided": lambda a: a[::-2, 1::3],
    "scalar": lambda a: a[0, 1, ...],
    "empty": lambda a: a[:0],
}


def laid_out(chunk, layout):
    return LAYOUTS[layout](upload(chunk))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.complex128, np.int8])
def test_pair_keeps_chunks_through_a_spill_and_a_move(pair, dtype, layout):
    values = np.arange(512, dtype=np.uint16).reshape(8, 64).view(dtype)  # with subnormals
    first, second = pair.nthreads()
    chunk = pair.submit(laid_out, values, layout, workers=[first], pure=False)
    distributed.wait(chunk)
    pair.run(spill_at, -1)
    assert chunk.key in pair.run(spilled)[first]
    pair.run(spill_at, ROOM)
    expected = LAYOUTS[layout](values)
    for found in (pair.submit(to_host, chunk, workers=[w], pure=False) for w in (first, second)):
        found = found.result()
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()


class SpillEverything(distributed.WorkerPlugin):
    name = "spill"

    def setup(self, worker):
        self.worker, self.seen = worker, set()
        spill_at(0, worker)

    def transition(self, key, start, finish, **kwargs):
        self.seen |= {str(key) for key in spilled(self.worker)}

    def teardown(self, worker):
        spill_at(ROOM, worker)


def test_pair_spills_states_and_carries(pair):
    table = wild((4096, 100))
    x = da.from_array(table, chunks=(1024, -1), name=False).map_blocks(upload, meta=upload(table))
    pair.register_plugin(SpillEverything())
    try:
        for function in (mg.std, mg.cumsum):
            found = to_host(function(x, axis=0).compute())
            assert_same(found, function(table, axis=0, device="cpu"))
        seen = str(pair.run(lambda dask_worker: dask_worker.plugins["spill"].seen))
    finally:
        pair.unregister_worker_plugin("spill")
    assert "mgreduce-partial" in seen
    assert "mgreduce-carry" in seen


def test_pair_names_its_gpus_as_nvidia_smi_does(pair):
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    for worker in survey(pair).values():
        assert f"-{worker.gpu_id})" in listing

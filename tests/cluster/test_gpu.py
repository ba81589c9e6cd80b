"""dask-cuda workers on a real GPU, alone and beside CPU workers."""

import json
import os
import signal

import dask.array as da
import distributed
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import probe
from mgreduce.backends.cuda.probe import gpu_available
from mgreduce.clusters.workers import summarize, survey
from tests.cluster.processes import (
    DEPLOY,
    MGREDUCE,
    PATIENCE,
    address_in,
    certificates,
    further_worker,
    listening_hosts,
    member_of,
    run,
    running,
    wait_until,
)
from tests.cluster.samples import SUM, VALUES, batches, lazy, spread, tasks, tiled, true_sum
from tests.oracle import assert_same

pytestmark = pytest.mark.gpu

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
TABLE, ROWS = VALUES.reshape(200, 30), np.arange(200)


def upload_if_possible(chunk):
    if not gpu_available():
        return chunk
    import cupy

    return cupy.asarray(chunk)


def resident(x):
    return x.map_blocks(upload_if_possible, meta=upload_if_possible(x._meta))


def table():
    return da.from_array(TABLE, chunks=(10, 16), name=False)


def reduce_file(folder, scheduler, **env):
    """From a client that has no GPU."""
    np.save(folder / "x.npy", VALUES)
    options = ("--stat", "sum", "--json", "--device", "cuda", "--scheduler", scheduler)
    return run(*MGREDUCE, "reduce", folder / "x.npy", *options, **NO_GPU, **env)


def assert_summed(result):
    assert result.returncode == 0, result.stderr
    assert list(json.loads(result.stdout).values()) == [{"sum": SUM}]


@pytest.fixture(scope="module", params=[1, 2], ids=["one", "two"])
def client(request):
    with mg.cluster(request.param) as client:
        assert len(client.nthreads()) == request.param
        yield client


def test_the_cluster_is_on_gpus_and_on_loopback(client):
    description = summarize(survey(client))
    assert description.startswith(f"cuda ({probe.device_name()}")
    assert ("sharing" in description) == (len(client.nthreads()) > probe.device_count())
    assert listening_hosts(os.getpid()) == {"127.0.0.1"}


def test_batches_on_the_gpu_equal_the_cpu(client):
    x = spread(client, lambda: resident(table()))
    total = mg.sum(x)
    assert len(batches(total)) == len(client.nthreads())
    assert type(total.compute()).__module__.startswith("cupy")
    assert_same(to_host(total.compute()), SUM)
    assert_same(mg.submit(mg.sum, x * 2).result(), 2 * SUM)
    assert_same(mg.submit(mg.sum, x, axis=0).result(), [true_sum(row) for row in TABLE.T])
    assert mg.submit(mg.argmax, x).result() == TABLE.argmax()
    found = mg.submit(mg.describe, x).result()
    assert type(found["std"]) is np.float64
    for stat, expected in mg.describe(TABLE, device="cpu").items():
        assert_same(found[stat], expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **how: mg.covariance(x, x * x, 0, **how),
        lambda x, **how: mg.correlation(x, np.cos(ROWS)[:, None], 0, **how),
        lambda x, **how: mg.trend(x, ROWS, 0, **how)[0],
        lambda x, **how: mg.groupby(x, (ROWS // 50, ROWS % 12), "mean", axis=0, **how)[0],
        lambda x, **how: mg.groupby(x, ROWS % 12, "argmax", axis=0, **how)[0],
        lambda x, **how: mg.groupby(x, ROWS % 12, "median", axis=0, **how)[0],
    ],
    ids=["covariance", "correlation", "trend", "two keys", "positions", "medians"],
)
def test_pairs_and_groups_take_few_tasks(client, call):
    x = spread(client, lambda: resident(da.from_array(TABLE, (2, 30), name=False)))
    found = call(x)
    assert len(tasks(found)) <= 2 * len(client.nthreads())
    assert_same(to_host(found.compute()), call(TABLE, device="cpu"))


def test_host_chunks_reach_the_gpu(client):
    for x in (lazy(), spread(client), VALUES):
        assert_same(mg.submit(mg.sum, x, device="cuda").result(), SUM)


def test_a_client_without_a_gpu(client, tmp_path):
    assert_summed(reduce_file(tmp_path, client.scheduler.address))
    result = run(*MGREDUCE, "doctor", "--scheduler", client.scheduler.address, **NO_GPU)
    assert result.returncode == 0, result.stdout
    assert f"cuda ({probe.device_name()}), threads 1" in result.stdout


def test_a_cpu_worker_beside_the_gpu_workers(client):
    workers = set(client.nthreads())
    with further_worker(client, **NO_GPU):
        client.wait_for_workers(len(workers) + 1, PATIENCE)
        assert summarize(survey(client)).endswith(" + cpu, 1 worker")
        x = spread(client, lambda: table().map_blocks(upload_if_possible, meta=TABLE[:0, :0]))
        kinds = {future.type.__module__ for future in distributed.futures_of(x)}
        assert len(kinds) == 2
        assert batches(mg.sum(x))
        assert_same(mg.sum(x).compute(), SUM)
        assert_same(mg.std(x, axis=0).compute(), mg.std(TABLE, axis=0, device="cpu"))
        del x
    wait_until(lambda: set(client.nthreads()) == workers)


def test_a_gpu_worker_killed(client):
    total = mg.sum(spread(client, lambda: resident(lazy())))
    workers = client.run(os.getpid)
    os.kill(min(workers.values()), signal.SIGKILL)
    assert_same(to_host(total.compute()), SUM)
    client.wait_for_workers(len(workers))


def limit_gpu_memory(size):
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=size)


def test_the_recipe_for_hosts_with_spilling_and_a_full_gpu(tmp_path):
    env, file = certificates(tmp_path / "tls"), tmp_path / "scheduler.json"
    where = ("--host", "127.0.0.1", "--scheduler-file", file)
    with (
        running(DEPLOY / "scheduler.sh", *where, "--port", "0", **env),
        running(DEPLOY / "worker.sh", *where, "--device-memory-limit", "10MB", **env),
        distributed.Client(address_in(file), security=member_of(tmp_path / "tls")) as client,
    ):
        client.wait_for_workers(1)
        client.run(limit_gpu_memory, 1)
        result = reduce_file(tmp_path, file, **env)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert "GPU" in result.stderr
        assert "memory" in result.stderr

        client.run(limit_gpu_memory, 40_000_000)
        assert_summed(reduce_file(tmp_path, file, **env))
        x, expected = tiled(150)  # 72 MB
        distributed.wait(x := resident(x).persist())
        assert batches(mg.sum(x))
        assert_same(mg.submit(mg.sum, x).result(), expected)


def test_reduce_on_a_local_gpu_worker(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    options = ("--stat", "sum", "--json", "--device", "cuda", "--workers", "1")
    result = run(*MGREDUCE, "reduce", tmp_path / "x.npy", *options)
    assert_summed(result)
    assert result.stderr == ""

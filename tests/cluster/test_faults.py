"""Workers die, come and go: the answer has the same bits, or there is a clear error."""

import contextlib
import os
import signal

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.clusters import watchdog, workers
from mgreduce.clusters.run import run_on_cluster
from tests.cluster.processes import (
    DASK,
    ON_LOOPBACK,
    PATIENCE,
    address_in,
    further_worker,
    running,
    wait_until,
)
from tests.cluster.samples import SUM, VALUES, holdings, lazy, spread
from tests.oracle import assert_same


@pytest.fixture(autouse=True)
def _two_workers(request):
    if "client" in request.fixturenames:
        request.getfixturevalue("client").wait_for_workers(2)


def kill(client, worker):
    """Its nanny then starts another."""
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
    wait_until(lambda: worker not in client.nthreads())


class DieOnce(distributed.WorkerPlugin):
    """Kills the first worker that starts a task with several inputs."""

    name = "die-once"

    def __init__(self, marker):
        self.marker = marker

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **kwargs):
        if finish == "executing" and len(self.worker.state.tasks[key].dependencies) > 1:
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_killed_before_the_reduction(client):
    x = spread(client)
    planned_before = mg.sum(x)
    kill(client, min(holdings(client, x)))
    planned_after = mg.sum(x)
    assert_same(planned_before.compute(), SUM)
    assert_same(planned_after.compute(), SUM)


def test_a_worker_killed_during_a_batch(client, tmp_path):
    x = spread(client)
    client.register_plugin(DieOnce(tmp_path / "died"))
    try:
        assert_same(mg.submit(mg.sum, x).result(), SUM)
    finally:
        client.unregister_worker_plugin(DieOnce.name)
    assert (tmp_path / "died").exists()


def test_a_worker_killed_during_a_lazy_reduction(client, gate):
    future = mg.submit(mg.sum, gate.hold(lazy()))
    wait_until(gate.reached)
    kill(client, min(worker for worker, tasks in client.processing().items() if tasks))
    gate.open()
    assert_same(future.result(), SUM)


@contextlib.contextmanager
def frozen(client, worker):
    process = client.run(os.getpid, workers=[worker])[worker]
    os.kill(process, signal.SIGSTOP)
    try:
        with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            yield
    finally:
        os.kill(process, signal.SIGCONT)


def test_a_frozen_worker_is_named(client, gate, monkeypatch):
    monkeypatch.setattr(watchdog, "TCP_TIMEOUTS", 0)
    total = mg.sum(gate.hold(lazy()))
    worker = min(client.nthreads())
    with (
        distributed.Client(client.cluster, set_as_default=False) as first,  # with a new watchdog
        distributed.Client(client.cluster, set_as_default=False) as unchecked,
        first.as_current(),
    ):
        workers.require_workers(first)
        with frozen(client, worker):
            future = mg.submit(lambda x: x, total)
            with pytest.raises(distributed.CancelledError, match=f"{worker} has stopped answering"):
                future.result()
            with pytest.raises(RuntimeError, match=f"{worker}; it is frozen or cut off"):
                workers.require_workers(unchecked)
    gate.open()
    assert_same(mg.submit(mg.sum, lazy()).result(), SUM)


def test_lost_data_that_cannot_be_made_again_is_an_error(client):
    worker = min(client.nthreads())
    parts = client.scatter(np.split(VALUES, 4), workers=[worker], hash=False)
    x = da.concatenate([da.from_delayed(part, (1500,), float) for part in parts])
    total = mg.sum(x)
    kill(client, worker)
    with pytest.raises(ConnectionError, match="lost with a worker"):
        run_on_cluster(client, total)


def test_workers_added_rebalanced_and_retired(client, request):
    client.amm.stop()  # It drops copies every 2 s, and so races with `replicate` and `rebalance`.
    request.addfinalizer(client.amm.start)
    x = spread(client)
    total, first_holdings = mg.sum(x), holdings(client, x)
    with further_worker(client):
        client.wait_for_workers(3, PATIENCE)
        (added,) = set(client.nthreads()) - set(first_holdings)
        assert_same(total.compute(), SUM)

        client.replicate(x)  # Every chunk is now in three places, and must count once.
        assert_same(mg.sum(x).compute(), SUM)
        client.replicate(x, n=1)
        client.rebalance(x)
        assert_same(mg.sum(x).compute(), SUM)

        y = spread(client)
        planned_before = mg.sum(y)
        others = mg.sum(y * 2, where=y != 0), mg.cumsum(y)[-1], mg.median(-y)
        assert added in client.retire_workers([added])
        assert_same(planned_before.compute(), SUM)
        assert_same(mg.sum(y).compute(), SUM)
        assert_same(dask.compute(*others), [2 * SUM, SUM, mg.median(-VALUES)])


def test_a_worker_whose_restart_is_slow_is_kept():
    """Any restart is slow for this setting, by which Dask would close the worker's nanny."""
    impatient = {"distributed.deploy.lost-worker-timeout": "1ms"}
    with dask.config.set(impatient), mg.cluster(1, device="cpu") as client:
        kill(client, min(client.nthreads()))
        client.wait_for_workers(1, PATIENCE)
        assert client.submit(abs, -1).result() == 1


def test_losing_every_worker_and_then_the_scheduler(tmp_path, gate, monkeypatch):
    file = tmp_path / "scheduler.json"
    with (
        running(*DASK, "scheduler", *ON_LOOPBACK, "--port", "0", "--scheduler-file", file) as head,
        running(*DASK, "worker", "--scheduler-file", file, *ON_LOOPBACK, "--no-nanny") as worker,
        distributed.Client(address_in(file)) as client,
    ):
        client.wait_for_workers(1)
        # Without TLS, a frozen worker's connection is made and then waits for ever.
        with frozen(client, min(client.nthreads())), monkeypatch.context() as patch:
            patch.setattr(workers, "GRACE_SECONDS", 2)
            with pytest.raises(TimeoutError, match="has stopped answering"):
                mg.submit(mg.sum, VALUES)
        total = mg.sum(gate.hold(lazy()))
        with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            future = mg.submit(lambda x: x, total)
            wait_until(gate.reached)
            worker.kill()
            with pytest.raises(distributed.CancelledError, match="every worker has left"):
                future.result()

        future = mg.submit(lambda x: x, total)
        head.kill()
        with pytest.raises(distributed.CancelledError, match="lost the connection"):
            future.result()

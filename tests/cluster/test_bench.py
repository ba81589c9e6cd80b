"""The cluster benchmarks, and the answers that they and the demo check against."""

import math
import sys
from fractions import Fraction
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from click.testing import CliRunner
from distributed import get_task_stream

from mgreduce.backends.arrays import on_gpu
from mgreduce.bench import cluster, cluster_calls, model, readings, results, workers
from mgreduce.bench.readings import Readings
from mgreduce.cli import main
from mgreduce.clusters.workers import Worker
from tests.oracle import assert_same


def test_readings_are_the_same_in_any_chunks_and_know_their_answer():
    data = Readings(4 * 25_000, on_gpu=False)
    values = data.array(1).compute(scheduler="sync")
    assert_same(data.array(7).compute(scheduler="sync"), values)
    total = np.float32(float(sum(map(Fraction, values.tolist()))))
    data.check({"sum": total, "max": values.max()})
    for wrong in (*np.nextafter(total, np.float32([-np.inf, np.inf])), np.nan):
        with pytest.raises(ArithmeticError, match="wrong"):
            data.check({"sum": wrong})


def test_workers_with_a_gpu_of_their_own_come_first(monkeypatch):
    gpus = {"a": "0", "b": "0", "c": "1"}
    found = {name: Worker("H", ("host", gpu), None, 1, None, {}) for name, gpu in gpus.items()}
    monkeypatch.setattr(workers, "survey", lambda client: found)
    with workers.worker_pool(workers.BenchOptions("cuda", client=object()), 1) as everyone:
        assert everyone.first(2).label == "cuda (H), 2 workers"
        assert everyone.label == "cuda (H), 3 workers sharing 2 GPUs"


def test_a_slow_call_does_not_cut_the_runs_of_a_quick_one(monkeypatch):
    now = [0]

    def taking(seconds):
        now[0] += seconds
        return now[0]

    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(workers.WorkerPool, "settle", lambda _: None)
    found = workers.WorkerPool(None, False, {}, []).take_turns(
        [lambda: taking(1), lambda: taking(4)], 4
    )
    assert found == [[1, 6, 11, 12], [5, 10]]


def test_both_suites_on_a_running_cluster(client, monkeypatch, tmp_path):
    monkeypatch.setitem(workers.ENOUGH_SECONDS, "cpu", 0)
    monkeypatch.setitem(cluster.CHUNKS, "cpu", cluster.QUICK_CHUNKS)
    monkeypatch.setattr(cluster_calls, "STEPS", 512)
    monkeypatch.setattr(model, "MOST_ERROR", math.inf)  # Single runs are noisy.
    flags = [
        "--scheduler",
        client.scheduler.address,
        "--device",
        "cpu",
        "--quick",
        "--size",
        "1MiB",
    ]
    done = CliRunner().invoke(main, ["bench", "scaling", "cluster", *flags, "-o", tmp_path / "out"])
    assert (done.exit_code, done.stderr) == (0, "")
    assert "Predicted ms, by CPU workers" in done.stdout
    (run,) = results.read(tmp_path / "out")
    assert run.hardware["workers"] == "2"
    rows = run.suites["cluster"].rows
    assert [row["unit"] for row in rows] == ["ms"] * 5 + ["MiB"] + ["ms", "tasks"] * 11
    assert run.suites["cluster"].notes == []  # No form of dask.array's was left out.
    assert all(row["target"] == "at most 32" and row["met"] for row in rows[7::2])
    rows = run.suites["scaling"].rows
    assert [(row["workers"], row["bytes"]) for row in rows[:4]] == [
        *[(1, 2**20), (2, 2**20)],  # strong
        *[(1, 2**19), (2, 2**20)],  # weak
    ]
    assert all(row["kernel"] > 0 for row in rows)
    assert all((row["merge"] > 0) == (row["workers"] > 1) for row in rows)


def test_each_call_on_256_chunks_takes_few_tasks(client):
    flat, grid = Readings(2**18, on_gpu=False), cluster_calls.grid_of(2**18, on_gpu=False)
    for data, calls in ((flat, cluster_calls.on_one_axis), (grid, cluster_calls.on_a_grid)):
        x = data.dealt(256, client, list(client.nthreads()))
        for call in calls(data):
            with get_task_stream(client) as stream:
                call.check(call.ours(x).compute(), exactly=True)
            assert 0 < len(stream.data) <= 32, call.name


def test_the_rows_of_gpu_workers(client):
    """CPU workers stand in. A wrong form of dask.array's is left out, however fast."""
    data = Readings(2**16, on_gpu=False)
    call, notes = cluster_calls.on_one_axis(data)[0], []
    call = call._replace(peers={"wrong": lambda x: x[0] * 0, **call.peers})
    pool = workers.WorkerPool(client, True, {}, [])
    (row,) = cluster._compare(pool, 1, data, data.array(9).persist(), call, notes)
    assert (row["against"], row["target"]) == ("dask.array: x.sum()", "at least 8")
    assert row["ratio"] == pytest.approx(row["baseline"] / row["ours"])
    assert [note.split(",")[0] for note in notes] == ["dask.array's wrong failed"]


def test_the_calls_know_a_wrong_answer():
    flat, grid = Readings(4 * 25_000, on_gpu=False), cluster_calls.grid_of(2**18, on_gpu=False)
    with dask.config.set(scheduler="sync"):
        for data, calls in ((flat, cluster_calls.on_one_axis), (grid, cluster_calls.on_a_grid)):
            for call in calls(data):
                right = np.asarray(call.ours(data.array(3)).compute())
                call.check(right, exactly=True)
                call.check(right, exactly=False)
                off = right + 1 if right.dtype.kind == "i" else np.nextafter(right, np.inf)
                for wrong, exactly in ((off, True), (right * 1.1, False), (right[None], False)):
                    with pytest.raises(ArithmeticError):
                        call.check(wrong, exactly=exactly)


def test_a_client_with_no_gpu_never_holds_a_gpu_array(emulator, monkeypatch):
    """The tasks run here, on the emulator. Its CuPy can make chunks, but no empty array."""
    cupy = SimpleNamespace(
        asarray=emulator.upload, resize=lambda a, size: emulator.upload(np.resize(a.get(), size))
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(readings, "probe", SimpleNamespace(gpu_available=lambda: False))
    data = Readings(4 * 3000, on_gpu=True)
    x, (call, *_) = data.array(3), cluster_calls.on_one_axis(data)
    with dask.config.set(scheduler="sync"):
        assert on_gpu(x.blocks[0].persist().dask[x.blocks[0].name, 0])
        ours, theirs = call.ours(x).compute(), data.receivable(x[:9]).compute()
    assert "reduce_one" in emulator.log
    assert not on_gpu(ours)
    call.check(ours, exactly=True)
    assert_same(theirs, readings.period()[:9])

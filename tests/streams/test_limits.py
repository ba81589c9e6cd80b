"""A stream holds little, and ends soon after anything goes wrong."""

import os
import signal
import threading
import time
import tracemalloc
import weakref

import dask
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.ahead import ahead, check_wanted
from mgreduce.backends.cuda import runtime
from mgreduce.execute import batches, coalesce
from tests.oracle import assert_same
from tests.samples import sample
from tests.streams.conftest import CORES
from tests.streams.support import Spy, readers, saved

ROWS = sample("f4", (400, 64))


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Stall:
    """Holds each read from the eleventh chunk on, until it is no longer wanted."""

    def __init__(self):
        self.held = set()

    def __call__(self, key):
        if key[0].start >= 10:
            self.held.add(key[0].start)
            try:
                soon(check_wanted)
            finally:
                self.held.remove(key[0].start)


def by_season(x):
    """Dask cuts each read into a chunk for each step."""
    return np.stack([mg.mean(x[season::4], 0) for season in range(4)])[np.arange(len(x)) % 4]


NORMALS = {
    "all": lambda x: mg.mean(x),
    "columns": lambda x: mg.mean(x, 0),
    "rows": lambda x: mg.mean(x, 1, keepdims=True),
    "seasons": by_season,
}


@pytest.mark.parametrize("normal", NORMALS)
def test_anomalies_are_not_held(tmp_path, monkeypatch, normal):
    monkeypatch.setattr(batches, "HELD_BYTES", 1 << 20)
    monkeypatch.setattr(coalesce, "JOINED_BYTES", 1 << 19)
    values = np.tile(sample("f4", (8, 1024)), (32, 48))
    lazy = mg.open(saved(tmp_path, values), chunks=(8, -1))
    result, expected = (mg.std(x - NORMALS[normal](x)) for x in (lazy, values))
    result.compute()  # so that nothing is compiled below
    tracemalloc.start()
    try:
        assert_same(result.compute(num_workers=2), expected)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 3
    finally:
        tracemalloc.stop()


def test_no_more_states_wait_on_a_gpu_for_a_longer_file(gpu_worker, monkeypatch):
    test_no_more_states_wait_for_a_longer_file(monkeypatch)


def test_no_more_states_wait_for_a_longer_file(monkeypatch):
    monkeypatch.setattr(batches, "local_threads", lambda: 2)
    monkeypatch.setattr(batches, "READ_BYTES", 1 << 20)
    monkeypatch.setattr(batches, "READ_STATES", 1)
    monkeypatch.setattr(batches, "LEAST_BYTES_FOR_A_THREAD", 1)
    monkeypatch.setattr(batches, "WAITING_BYTES", 1 << 19)
    row = sample("f4", (1, 1 << 13))
    short, long = (
        mg.sum(Spy(np.broadcast_to(row, (steps, row.size))).array((16, -1)), 0)
        for steps in (256, 2560)
    )
    assert len(long.dask) == len(short.dask)
    assert_same(short.compute(), 256 * row[0])


def test_pinned_memory_is_a_piece_for_each_thread(gpu_worker, monkeypatch):
    live, most, pinned = [], [], runtime.Runtime.pinned

    def counted(gpu, size):
        buffer = pinned(gpu, size)
        live.append(weakref.ref(buffer))
        most.append(sum(each() is not None for each in live))
        return buffer

    monkeypatch.setattr(runtime.Runtime, "pinned", counted)
    assert_same(mg.std(Spy(ROWS).array((4, 64))).compute(), mg.std(ROWS))
    assert len(most) == 100  # so none was copied
    assert max(most) <= CORES + 3


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_bad_piece_ends_the_other_readers(gpu_worker, device):
    stall = Stall()

    def before(key):
        if key[0].start == 0:
            soon(lambda: stall.held)
            raise ValueError("a.npy: damaged")
        stall(key)

    with pytest.raises(ValueError, match=r"^a.npy: damaged$"):
        mg.std(Spy(ROWS, before).array((10, 64)), device=device).compute()
    assert not readers()
    assert not stall.held


def test_a_file_that_vanishes_is_named(gpu_worker, tmp_path):
    result = mg.std(mg.open(saved(tmp_path, ROWS), chunks=(10, 64)))
    (tmp_path / "a.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"a\.npy"):
        result.compute()
    assert not readers()


def test_a_full_gpu_ends_the_readers(gpu_worker, monkeypatch):
    stall, gpu = Stall(), runtime.current()
    kind = gpu.cupy.cuda.memory.OutOfMemoryError

    def full(*_):
        soon(lambda: stall.held)
        raise kind(1, 2)

    monkeypatch.setattr(runtime.Runtime, "send", full)
    with pytest.raises(MemoryError, match="the GPU is out of memory"):
        mg.std(Spy(ROWS, stall).array((10, 64))).compute()
    assert not readers()


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_cancelling_ends_a_workers_readers(gpu_worker, device):
    stall = Stall()
    file = Spy(ROWS, stall)
    future = gpu_worker.compute(mg.std(file.array((10, 64)), device=device))
    soon(lambda: stall.held and file.reads)  # Readers start in any order.
    future.cancel()
    soon(lambda: not readers())
    assert len(file.reads) == 1
    assert gpu_worker.submit(abs, -1).result() == 1


def test_ctrl_c_ends_the_tasks_on_threads(request):
    # A test run in the background inherits SIGINT as ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    stall = Stall()
    file = Spy(ROWS, stall)

    def interrupt():
        soon(lambda: stall.held and file.reads)
        os.kill(os.getpid(), signal.SIGINT)

    result = mg.std(file.array((10, 64)))
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        result.compute()
    soon(lambda: not stall.held)
    assert len(file.reads) == 1
    assert_same(dask.compute(mg.std(Spy(ROWS).array((10, 64))))[0], mg.std(ROWS))


def test_work_ahead_keeps_its_order_and_its_distance():
    started = []
    for taken, result in enumerate(ahead(lambda n: started.append(n) or -n, range(50), 3), 1):
        assert result == 1 - taken
        assert len(started) <= taken + 3
    assert np.array_equal(sorted(started), range(50))

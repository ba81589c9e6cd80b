"""The files suite's rows that are measured in one process."""

import contextlib
import ctypes
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import mgreduce as mg
from mgreduce.bench import results, streaming
from mgreduce.bench.answers import is_nearest
from mgreduce.bench.floor import Floor
from mgreduce.bench.maps import PERIOD, Maps
from mgreduce.bench.options import KIB, BenchOptions
from tests.bench.samples import run_of


class Pinned(bytearray):
    ptr = property(id)
    size = bytearray.__len__


@pytest.fixture
def sent(cupy):
    """The bytes of each copy to the GPU. CuPy's part in the floor and the peaks is imitated."""
    copies = []
    pool = SimpleNamespace(malloc=Pinned, free_all_blocks=lambda: None, total_bytes=lambda: KIB)
    cupy.get_default_memory_pool = cupy.get_default_pinned_memory_pool = lambda: pool
    vars(cupy.cuda).update(
        alloc=Pinned,
        alloc_pinned_memory=Pinned,
        set_pinned_memory_allocator=lambda allocator: allocator(2 * KIB),
        Stream=lambda non_blocking: SimpleNamespace(ptr=1, synchronize=lambda: None),
    )
    vars(cupy.cuda.runtime).update(
        memcpyHostToDevice=1,
        memcpyAsync=lambda _, source, size, *how: copies.append(ctypes.string_at(source, size)),
    )
    return copies


def series(maps, period):
    return period[np.arange(maps.steps) % PERIOD]


@pytest.mark.parametrize("name", streaming.FORMATS)
def test_a_file_holds_the_maps_and_its_floor_sends_them_all(name, sent, tmp_path):
    maps = Maps(52, (6, 10))
    stored = streaming.FORMATS[name].write(maps, tmp_path)
    values = stored.source if name == "NumPy array" else mg.open(stored.source).compute()
    assert values.tobytes() == series(maps, maps.period).tobytes()
    Floor(stored)()
    expected = series(maps, maps.packed if "packed" in name else maps.period)
    assert sorted(sent) == sorted(map(bytes, expected.reshape(len(stored.pieces), -1)))


@pytest.mark.parametrize("steps", [2, 25, 30])
def test_only_the_exact_answers_pass(steps):
    maps = Maps(steps, (2, 3))
    values = series(maps, maps.period)
    found = {job: np.asarray(call(values)) for job, call in streaming.CALLS.items()}
    exact = np.vectorize(Fraction, [object])(values.astype(float))
    assert is_nearest(found["std"][()], ((exact - exact.mean()) ** 2).mean(), squared=True)
    for job, right in found.items():
        maps.check(job, right)
        wrong = right.copy()
        wrong.flat[-1] = np.nextafter(wrong.flat[-1], np.float32(np.inf))
        with pytest.raises(ArithmeticError, match=job):
            maps.check(job, wrong)


def test_rows_have_their_targets_and_can_be_stored(sent, monkeypatch, tmp_path):
    @contextlib.contextmanager
    def one_worker(options, count):
        how = {"processes": False, "host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=count, threads_per_worker=1, **how) as client:
            yield SimpleNamespace(client=client)

    monkeypatch.setattr(streaming, "worker_pool", one_worker)
    monkeypatch.setattr(streaming, "MOST_RUNS", 1)
    suite = streaming.run(BenchOptions("cuda", 55 * KIB), only=r"array|npy: std(,|$| over)")
    assert suite.failures == []
    rows = {row["case"].replace("55 KiB ", ""): row for row in suite.rows}
    assert {case: row["target"] for case, row in rows.items() if row["unit"] == "GB/s"} == {
        "threads, .npy: std over time": "at least 1",
        "device cuda, NumPy array: std": "at least 0.5",
        "GPU worker, .npy: std": "at least 0.45",
        "GPU worker, .npy: std, beside threads": "at least 0.6",
    }
    for kind, kib in (("pinned", 2), ("GPU", 1)):
        assert rows[f"GPU worker, 550 KiB .npy: std, peak {kind} memory"]["ours"] == kib / KIB
    results.write(tmp_path / "results.json", [run_of("cuda", files=suite.rows)])
    assert results.read(tmp_path / "results.json")[0].suites["files"].rows == suite.rows

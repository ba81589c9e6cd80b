"""The CPU back end among threads and processes, and at a size past 32 bits."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.arithmetic import compiled
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda.probe import gpu_available
from tests.oracle import assert_same, exact
from tests.samples import sample

BLOCK = sample("f8", (40, 50), "wide")
LARGE = np.tile(BLOCK, (512, 1))


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_any_thread_count(monkeypatch, threads, axis):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: threads)
    monkeypatch.setattr("mgreduce.aggregations.reduction.core_count", lambda: threads)
    monkeypatch.setattr("mgreduce.backends.cpu.threads.LEAST_SHARE", 1)
    found = mg.describe(LARGE, axis, stats=("mean", "std", "argmin"))
    for stat, values in found.items():
        right = exact(stat, BLOCK, axis)
        assert_same(values, np.tile(right, 512) if axis == 1 else right)


def test_callers_in_many_threads():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(mg.std, [LARGE] * 8)) == {float(exact("std", BLOCK))}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    mg.std(LARGE)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply(mg.std, (LARGE,)), exact("std", BLOCK))


def test_an_error_stops_the_other_threads():
    started, failed = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 0:
            failed.set()
            raise KeyError(item)
        failed.wait()
        threading.Event().wait(0.01)

    with pytest.raises(KeyError):
        in_threads(work, range(1000), 3)
    assert len(started) < 1000


def test_more_than_2_to_the_32_elements():
    count, last = 2**32 + 2**20, np.zeros((4097, 1), np.int32)
    last[-1] = 7
    found = mg.describe(np.broadcast_to(last, (4097, 2**20)), stats=("count", "sum", "argmax"))
    assert found == {"count": count, "sum": 7 * 2**20, "argmax": 2**32}


def test_compiled_code_comes_from_the_disk():
    """And Numba is imported only when it is needed."""
    mg.sum(BLOCK)
    script = """if True:
        import sys, numpy, mgreduce
        from mgreduce.backends.cpu.proved.shares import REDUCERS
        from mgreduce.backends.cpu.threads import core_count
        total, cores = mgreduce.sum, core_count()
        print("numba" in sys.modules, total(numpy.ones(3)))
        stats = REDUCERS["sums"].dispatcher.stats
        print(len(stats.cache_hits), len(stats.cache_misses), cores == core_count())
        print("numba.np.arraymath" in sys.modules)  # Only compiling needs it.
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["False", "3.0", "1", "0", "True", "False"]


def test_compiled_code_is_named_for_the_source_that_was_imported(monkeypatch):
    """Or code that an upgrade replaced on disk would be stored as the new release's."""

    def twice(x):
        return 2 * x

    monkeypatch.setattr(compiled, "_source_digest", lambda: "before")
    function = compiled.compiled(twice)
    monkeypatch.setattr(compiled, "_source_digest", lambda: "after")
    assert function(2) == 4
    assert function.dispatcher.py_func.__qualname__.endswith("twice_before")


@pytest.mark.skipif(gpu_available(), reason="there is a GPU")
@pytest.mark.parametrize("array", [np.ones(3), np.ones(0), np.ones((0, 2))])
def test_cuda_without_a_gpu_is_an_error(array):
    with pytest.raises(RuntimeError, match="device 'cuda' is not available: "):
        mg.sum(array, -1, device="cuda")

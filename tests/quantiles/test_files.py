"""Quantiles along an axis of a file, which is cut the other way in bounded memory."""

import errno
import os
import tempfile
import tracemalloc

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from dask.tokenize import tokenize
from distributed import Client

import mgreduce as mg
from mgreduce.api.groups import statistics
from mgreduce.clusters.local import LOOPBACK
from mgreduce.execute import batches, disk_rechunk
from mgreduce.execute.own_reads import comes_from_files
from mgreduce.execute.reads import Readable, lazy_array
from tests.oracle import assert_same
from tests.samples import sample

VALUES = sample("f4", (24, 6, 7), "wide")
COUNTS = np.random.default_rng(0).integers(0, 9, (24, 6, 7), "i2")
MASKED = np.ma.masked_less(COUNTS, 2)
MASKED[:, 1, 1] = np.ma.masked


class InMemory(Readable):
    def __init__(self, values):
        self.values, self.shape, self.dtype, self.reads = values, values.shape, values.dtype, 0

    def read(self, key, allocate=None):
        self.reads += 1
        return self.values[key].copy()


def as_file(values, chunks=(2, -1, -1)):
    file = values if isinstance(values, Readable) else InMemory(values)
    token, meta = tokenize(file.values, chunks), file.values[(slice(0),) * file.ndim]
    return lazy_array(file, chunks, token, meta, inline=True)


def has_tasks(array, prefix):
    return any(prefix in str(key) for key in array.__dask_graph__())


@pytest.fixture(autouse=True)
def _small_chunks():
    with dask.config.set({"array.chunk-size": 240, "scheduler": "sync"}):
        yield


@pytest.fixture
def scratch_bytes(tmp_path, monkeypatch):
    """Gives the size of the open files in TMPDIR."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def size_of(name):
        try:
            return os.stat(name).st_size if os.readlink(name).startswith(str(tmp_path)) else 0
        except FileNotFoundError:  # It is not open, or another thread has just closed it.
            return 0

    def total():
        return sum(size_of(f"/proc/self/fd/{n}") for n in range(4 * psutil.Process().num_fds()))

    return total


@pytest.mark.parametrize(
    ("chunks", "axis"),
    [
        ((2, -1, -1), 0),
        (((5, 0, 1, 18), (5, 0, 1), (6, 1)), 0),
        ((-1, 1, -1), 1),
        ((-1, -1, 3), 2),
        ((-1, 4, 2), (1, 2)),
    ],
)
@pytest.mark.parametrize("values", [VALUES, MASKED, COUNTS.astype(">m8[s]")], ids=["f", "ma", "m"])
def test_values(values, chunks, axis):
    with dask.config.set({"array.chunk-size": 42 * values.itemsize}):
        lazy = mg.quantile(as_file(values, chunks), [0.3, 0.5], axis=axis)
    assert has_tasks(lazy, "mgreduce-write")
    assert_same(lazy.compute(), mg.quantile(values, [0.3, 0.5], axis=axis))


@pytest.mark.parametrize(("size", "axes"), [(240, (0,)), (8, (0,)), (8, (0, 1))])
def test_groups_even_where_one_output_is_over_the_chunk_size(size, axes):
    codes = (np.arange(24) % 3)[:, None, None]
    with dask.config.set({"array.chunk-size": size}):
        lazy = statistics(as_file(MASKED), codes, ["nanmedian"], axes, 3)["nanmedian"]
    assert has_tasks(lazy, "mgreduce-write")
    assert_same(lazy.compute(), statistics(MASKED, codes, ["nanmedian"], axes, 3)["nanmedian"])


@pytest.mark.parametrize("keepdims", [False, True])
def test_the_result_is_cut_as_the_file_is(keepdims):
    array = as_file(VALUES, (12, 1, 4))
    lazy = mg.quantile(array, [0.1, 0.9], axis=1, keepdims=keepdims)
    assert lazy.chunks == ((2,), (12, 12), *[(1,)] * keepdims, (4, 3))
    assert_same(lazy.compute(), mg.quantile(VALUES, [0.1, 0.9], axis=1, keepdims=keepdims))


def test_nothing_happens_before_compute_and_nothing_is_left_after(scratch_bytes, monkeypatch):
    sizes, read = [], disk_rechunk._Written.read
    monkeypatch.setattr(
        disk_rechunk._Written, "read", lambda *how: sizes.append(scratch_bytes()) or read(*how)
    )
    file = InMemory(VALUES)
    both = mg.median(as_file(file), axis=0), mg.quantile(as_file(file), 0.25, axis=0)
    assert (file.reads, scratch_bytes()) == (0, 0)
    for times in (1, 2):
        median, quartile = dask.compute(*both, scheduler="threads")
        assert_same(median, mg.median(VALUES, axis=0))
        assert_same(quartile, mg.quantile(VALUES, 0.25, axis=0))
        assert (file.reads, set(sizes), scratch_bytes()) == (12 * times, {VALUES.nbytes}, 0)
    assert os.listdir(tempfile.tempdir) == []


@pytest.mark.parametrize("step", ["pwrite", "preadv"])
def test_a_failure_frees_the_file_though_its_traceback_is_kept(step, scratch_bytes, monkeypatch):
    def fail_later(*arguments, real=getattr(os, step)):  # noqa: B008
        if scratch_bytes():
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, step, fail_later)
    with pytest.raises(OSError, match="No space left") as caught:
        mg.median(as_file(VALUES), axis=0).compute()
    assert ("set TMPDIR to a folder with room for 3.94 kiB" in str(caught.value)) == ("w" in step)
    assert scratch_bytes() == 0


def test_the_graph_grows_with_the_sum_of_old_and_new_chunks():
    lazy = mg.median(as_file(np.zeros((60, 50), "f4"), (1, -1)), axis=0)
    assert sum("mgreduce-write" in str(key) for key in lazy.dask) == 60
    assert sum(map(len, lazy.dask.get_all_dependencies().values())) <= 4 * (60 + 50)


def test_a_chunk_of_the_wrong_shape_or_dtype_is_refused():
    with pytest.raises(RuntimeError, match="do not have the sizes"):
        mg.median(as_file(VALUES).map_blocks(lambda c: c[:1]), axis=0).compute()
    with pytest.raises(TypeError, match="declares float32"):
        mg.median(as_file(VALUES).map_blocks(np.float64, dtype="f4"), axis=0).compute()


def test_only_arrays_that_are_still_to_be_read_count_as_files():
    array = as_file(VALUES)
    held = array.persist()
    assert all(map(comes_from_files, [array, array[1:] + 1, mg.cumsum(array, axis=1)]))
    assert not any(map(comes_from_files, [held, held + 1, mg.cumsum(held, axis=1)]))


JOBS = {
    "plain": lambda x: x,
    "anomalies": lambda x: x - mg.mean(x, axis=0),
    "of a median": lambda x: abs(x - mg.median(x, axis=0)),
    "a scan": lambda x: mg.cumsum(x, axis=0),
    "a user's step": lambda x: (x - mg.mean(x, axis=0)).map_blocks(lambda chunk: chunk + 1),
}


@pytest.mark.parametrize(("job", "width"), [*((job, -1) for job in JOBS), ("anomalies", 32)])
def test_memory_does_not_grow_with_the_file(job, width, monkeypatch):
    monkeypatch.setattr(batches, "LEAST_BYTES_FOR_A_THREAD", 1)  # as for a file of real size

    def peak(steps, cells):
        values = np.random.default_rng(0).normal(size=(steps, cells))
        chunks = (32, -1) if width == -1 else (steps // 2, width)
        lazy = mg.median(JOBS[job](as_file(values, chunks)), axis=0)
        assert has_tasks(lazy, "mgreduce-write") == (width == -1)
        expected = mg.median(JOBS[job](da.from_array(values, -1)), axis=0).compute()
        tracemalloc.start()
        try:
            assert_same(lazy.compute(scheduler="threads"), expected)
            return tracemalloc.get_traced_memory()[1], values.nbytes
        finally:
            tracemalloc.stop()

    shapes = [(256, 1024), (1024, 1024)] if width == -1 else [(1024, 256), (1024, 1024)]
    with dask.config.set({"array.chunk-size": "256KiB", "num_workers": 2}):
        (less, small), (more, large) = (peak(*shape) for shape in shapes)
    assert more - less < (large - small) / 4


def test_on_a_cluster_whether_it_was_built_before_or_for_it():
    early = mg.median(as_file(MASKED), axis=0)
    how = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with Client(**how, **LOOPBACK), dask.config.set({"array.rechunk.method": "p2p"}):
        assert_same(early.compute(), mg.median(MASKED, axis=0))
        for values, job in [(MASKED, JOBS["plain"]), (VALUES, JOBS["anomalies"])]:
            lazy = mg.median(job(as_file(values)), axis=0)
            assert has_tasks(lazy, "p2p")
            assert not has_tasks(lazy, "mgreduce-write")
            assert_same(lazy.compute(), mg.median(job(values), axis=0))


def test_on_processes(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    lazy = mg.median(mg.open(tmp_path / "a.npy"), axis=0)
    assert has_tasks(lazy, "mgreduce-write")
    assert_same(lazy.compute(scheduler="processes", num_workers=1), mg.median(VALUES, axis=0))

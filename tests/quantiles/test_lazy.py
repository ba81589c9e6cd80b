"""Dask arrays, on threads and on a cluster."""

import itertools
import os
import subprocess
import sys
import threading
import weakref

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.clusters.local import LOOPBACK
from tests.cluster.samples import batches
from tests.lazy.support import Counted, lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same
from tests.quantiles.cases import pick, random_call
from tests.quantiles.oracle import check, exact
from tests.samples import sample

VALUES = sample("f8", (40, 6), "wide")


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def test_the_median_of_cubes():
    cubes = da.from_array(np.arange(100.0) ** 3, 30)
    assert_same(mg.percentile(cubes, 50).compute(), 121324.5)


def test_random_chunkings():
    random = np.random.default_rng(0)

    def run(function, values, *arguments, **options):
        cuts = [
            [0, size, *random.integers(0, size + 1, random.integers(3))] for size in values.shape
        ]
        array = lazily(values, tuple(tuple(np.diff(sorted(each)).tolist()) for each in cuts))
        array = with_unknown_sizes(array, np.flatnonzero(random.random(array.ndim) < 0.2))
        with no_computing(), dask.config.set({"array.chunk-size": pick(random, ["64B", "1MiB"])}):
            result = function(array, *arguments, split_every=pick(random, [None, 2]), **options)
        found = result.compute()
        assert found is np.ma.masked or found.dtype == result.dtype
        assert all(a == b or np.isnan(a) for a, b in zip(result.shape, found.shape, strict=True))
        return found

    for seed in range(120):
        array, q, axis, options = random_call(seed)
        check(run, array, q, axis, **options)


@pytest.mark.parametrize("axis", [None, 0])
def test_chunks_on_a_gpu_or_sent_to_one(cuda, axis):
    on_host = da.from_array(VALUES, (25, 6))
    resident = da.from_array(cuda.put(VALUES), (25, 6), asarray=False, name=False)
    right = exact(VALUES, [0.2, 0.5], axis)
    assert_same(mg.quantile(on_host, [0.2, 0.5], axis, device="cuda").compute(), right)
    if axis is None or cuda.name == "gpu":  # joining emulated chunks would give a host array
        assert_same(mg.quantile(resident, [0.2, 0.5], axis).compute().get(), right)


def test_names_depend_on_the_question_alone():
    def names():
        array = da.from_array(VALUES, 9) + 1
        return [
            mg.quantile(array, q, axis, method=method).name
            for q in (0.1, np.float32(0.1), [0.1], 0.1 + 2**-55)
            for axis in (None, 0)
            for method in ("linear", "hazen")
        ]

    assert names() == names()
    assert len(set(names())) == 16


@pytest.mark.parametrize(("dtype", "passes"), [("u1", 1), ("f2", 1), ("f4", 2), ("f8", 4)])
def test_each_pass_reads_the_source_once(dtype, passes):
    source = Counted(sample(dtype, (40, 6)))
    found = mg.quantile(source.chunked((10, 6))[:30], [0.5, 0.99]).compute()
    assert_same(found, exact(source.values[:30], [0.5, 0.99]))
    assert source.reads == 3 * passes


def test_an_earlier_quantile_is_not_found_again():
    source = Counted(VALUES)
    array = source.chunked((10, 6))
    found = mg.median(abs(array - mg.median(array))).compute()
    assert_same(found, exact(abs(VALUES - exact(VALUES, 0.5)), 0.5))
    assert source.reads == 4 * 2 * 4


def test_annotations_hold_in_every_pass():
    with dask.annotate(retries=3):
        array = da.ones(10, chunks=5)
    layers = mg.median(array + 1).dask.layers.values()
    assert sum(layer.annotations == {"retries": 3} for layer in layers) == 4


def test_input_that_changes_is_an_error():
    turns = itertools.count()
    array = da.zeros(20, chunks=10).map_blocks(lambda x: x + next(turns), meta=np.zeros(0))
    with pytest.raises(RuntimeError, match="input changed"):
        mg.median(array).compute()


def test_random_arrays_do_not_change():
    for array in (da.random.default_rng(0).normal(size=99, chunks=40), da.random.random(99, 40)):
        assert_same(mg.median(array).compute(), exact(array.compute(), 0.5))


@pytest.mark.parametrize("axis", [None, 0])
def test_no_q_and_no_outputs(axis):
    array = da.from_array(VALUES, 9)
    assert_same(mg.quantile(array, [], axis).compute(), np.quantile(VALUES, [], axis))
    assert_same(mg.median(array[:, :0], 0).compute(), np.empty(0))


def test_mistakes():
    array = da.from_array(VALUES, 9)
    with pytest.raises(IndexError, match="no elements"):
        mg.quantile(array[array > np.inf], 0.5).compute()
    with pytest.raises(RuntimeError, match="sizes that it declares"):
        mg.median(array.map_blocks(lambda x: x[1:], dtype="f8")).compute()
    for axis in (None, 0):
        with pytest.raises(TypeError, match="declares"):
            mg.median(array.map_blocks(np.copy, dtype="f4"), axis).compute()


class Chunks:
    """Makes chunks, and tells the most that were alive at once in this process."""

    lock, alive, most = threading.RLock(), 0, 0

    @classmethod
    def array(cls, count):
        cls.most = 0
        numbers = da.arange(count, chunks=1)
        return numbers.map_blocks(cls.make, chunks=(100,), meta=np.zeros(0, "f4"))

    @classmethod
    def make(cls, number):
        chunk = np.arange(100, dtype="f4") + np.float32(100 * number[0])
        cls.add(1)
        weakref.finalize(chunk, cls.add, -1)
        return chunk

    @classmethod
    def add(cls, change):
        with cls.lock:
            cls.alive += change
            cls.most = max(cls.most, cls.alive)


def test_chunks_are_not_held_between_passes():
    array = Chunks.array(150)
    deviation = mg.median(abs(array - mg.median(array)))
    assert deviation.compute(scheduler="threads", num_workers=3) == 3750
    assert 0 < Chunks.most < 10


@pytest.fixture(scope="module")
def cluster():
    """In this process, so that its workers need not compile again."""
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with distributed.LocalCluster(**LOOPBACK, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, _one_thread):
    with distributed.Client(cluster) as client:
        yield client


def test_a_cluster_does_not_hold_chunks_between_passes(client):
    assert mg.submit(mg.median, Chunks.array(150)).result() == 7499.5
    assert 0 < Chunks.most < 30


def test_persisted_chunks_are_counted_in_batches(client):
    distributed.wait(array := da.from_array(VALUES, (2, 6)).persist())
    median = mg.median(array)
    assert 4 <= len(batches(median)) <= 8
    assert_same(median.compute(), exact(VALUES, 0.5))
    assert_same(mg.median(2 * array).compute(), exact(2 * VALUES, 0.5))


def test_a_peer_to_peer_rechunk_runs_once(client):
    array = da.from_array(VALUES, (10, 6)).rechunk((40, 2), method="p2p")
    assert_same(mg.median(-array).compute(), exact(-VALUES, 0.5))
    with dask.config.set({"array.rechunk.method": "p2p"}):
        assert_same(mg.median(array, 1).compute(), exact(VALUES, 0.5, 1))


def test_query_planning():
    script = """
import dask.array as da, numpy as np
import mgreduce as mg

values = np.arange(60.0).reshape(12, 5) ** 2

def read(chunk):
    print("read")
    return chunk + 1

array = da.from_array(values, (5, 2)).map_blocks(read, meta=values[:0, :0])
assert da.array_expr_enabled()
assert mg.median(array).compute() == np.median(values + 1)
found = mg.quantile(array, [0.25, 1], 0, keepdims=True).compute()
assert np.array_equal(found, np.quantile(values + 1, [0.25, 1], 0, keepdims=True))
assert mg.median(array.persist()).compute() == np.median(values + 1)
"""
    environment = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.count("read") == 9 * (4 + 1 + 1)

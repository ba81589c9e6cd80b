"""Histograms of Dask arrays."""

import itertools
import random
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

import mgreduce as mg
from mgreduce.api.histogram import histogram_of
from mgreduce.backends.arrays import to_host
from tests.histogram.support import assert_both, exact_densities, exact_sums, of_numpy
from tests.lazy.support import Counted, lazily, no_computing
from tests.lazy.test_graphs import in_another_process
from tests.oracle import assert_same
from tests.samples import sample

VALUES = sample("f4", (12, 20))
WEIGHTS = sample("f8", (12, 20), "wide", 1)
BINS = [(), (5, (-1, 2)), ([-1, 0, 0.1, 3],), ([1],)]


def computed(pair):
    found = dask.compute(*pair, scheduler="sync")
    assert [(a.shape, a.dtype) for a in found] == [(a.shape, a.dtype) for a in pair]
    return found


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("arguments", BINS)
def test_any_chunks(arguments, seed):
    cut = random.Random(seed)
    chunks = [
        np.diff([0, *sorted(cut.choices(range(n + 1), k=seed // 2)), n]) for n in VALUES.shape
    ]
    array = lazily(VALUES, tuple(tuple(sizes.tolist()) for sizes in chunks)) * 1
    with no_computing():
        pair = mg.histogram(array, *arguments)
    assert_both(computed(pair), of_numpy(VALUES, *arguments))


@pytest.mark.parametrize("arguments", BINS[:3])
def test_weights_and_densities(arguments):
    array = lazily(VALUES, (5, 7)) * 1
    for weights in WEIGHTS, WEIGHTS[0], WEIGHTS[:, :1], np.ma.masked_less(WEIGHTS, 0):
        for given in weights, lazily(weights, (6, 10)[-weights.ndim :]) * 1:
            sums, edges = computed(mg.histogram(array, *arguments, weights=given))
            assert_same(sums, exact_sums(VALUES, weights, edges))
    found, edges = computed(mg.histogram(array, *arguments, weights=array, density=True))
    assert_same(found, exact_densities(VALUES, VALUES, edges))


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a[a > 0],
        lambda a: a[a > 9],
        lambda a: a[:0],
        lambda a: a[3, 4],
        lambda a: (a[a > 9] * 9).astype("i2"),
        lambda a: (da if dask.is_dask_collection(a) else np).ma.masked_less(a, 0),
    ],
)
def test_unknown_sizes_empty_and_masked(change):
    array, values = change(lazily(VALUES, (5, 7))), change(VALUES)
    assert_both(computed(mg.histogram(array)), of_numpy(values))
    sums, edges = computed(mg.histogram(array, weights=array))
    assert_same(sums, exact_sums(np.asanyarray(values), np.asanyarray(values), edges))


def test_lazy_edges_and_range():
    array, edges = lazily(VALUES, 5) * 1, np.arange(-2, 3)
    assert_both(computed(mg.histogram(array, lazily(edges, 2))), of_numpy(VALUES, edges))
    expected = of_numpy(VALUES, 4, (0, VALUES.max()))
    assert_both(computed(mg.histogram(array, 4, (0, array.max()))), expected)


def test_nan_is_an_error_on_computing_unless_skipped():
    array = lazily(np.array([np.nan, np.nan, 1, 2]), 2)
    pair = mg.histogram(array)
    with pytest.raises(ValueError, match="not finite"):
        computed(pair)
    assert_both(computed(histogram_of(array, 3, None, skipna=True)), of_numpy([1.0, 2.0], 3))


@pytest.mark.parametrize(("limits", "passes"), [(None, 2), ((0, 1), 1)])
def test_how_often_the_source_is_read(limits, passes):
    source = Counted(VALUES)
    array = source.chunked((3, 20))
    computed(mg.histogram(array, 3, limits, weights=array * 2))
    assert source.reads == 4 * passes


def test_chunks_are_not_held_between_the_passes():
    made, alive = [], []

    def make(block):
        chunk = block + 1
        made.append(weakref.ref(chunk))
        alive.append(sum(each() is not None for each in made))
        return chunk

    array = da.arange(400, chunks=10).map_blocks(make, meta=np.empty(0, int))
    assert_both(computed(mg.histogram(array, weights=array // array)), of_numpy(np.arange(1, 401)))
    assert len(made) == 80
    assert max(alive) <= 3


def test_names_follow_the_arguments():
    array = lazily(VALUES, 5) * 1
    options = [
        {},
        {"bins": 11},
        {"bins": [0, 1]},
        {"bins": [0, 2]},
        {"range": (0, 0.1)},
        {"range": (0, np.float64(0.1))},
        {"density": True},
        {"weights": 2},
        {"weights": 3},
    ]
    first, second = ([mg.histogram(array, **each)[0].name for each in options] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(options)


def test_chunks_of_the_wrong_size_are_an_error():
    short = lazily(VALUES, 6).map_blocks(lambda block: block[1:], meta=VALUES[:0, :0])
    with pytest.raises(RuntimeError, match="do not have the sizes"):
        computed(mg.histogram(short, 3, (0, 1)))


@pytest.mark.parametrize("weights", [None, 2.5])
@pytest.mark.parametrize("chunks", [6, -1])
def test_a_source_that_changes_between_the_passes_is_an_error(chunks, weights):
    shifts = itertools.count()
    drifting = lazily(VALUES, chunks).map_blocks(lambda x: x + next(shifts), meta=VALUES[:0, :0])
    with pytest.raises(RuntimeError, match="changed between"):
        computed(mg.histogram(drifting, weights=weights))


def test_chunks_on_a_gpu(cuda):
    like = cuda.put(VALUES[:0, :0])
    pair = mg.histogram(lazily(VALUES, (6, 20)).map_blocks(cuda.put, meta=like))
    blocks = dask.get(dict(pair[0].dask) | dict(pair[1].dask), [(a.name, 0) for a in pair])
    assert {type(each) for each in (*blocks, pair[0]._meta, pair[1]._meta)} == {type(like)}
    assert_both(map(to_host, blocks), of_numpy(VALUES))


def test_on_a_cluster():
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, **loopback):
        persisted = (lazily(VALUES, 5) * 1).persist()
        for array in VALUES, lazily(VALUES, 5) * 1, persisted, persisted * 1:
            sums, edges = mg.submit(mg.histogram, array, weights=array).result()
            assert_same(edges, of_numpy(VALUES)[1])
            assert_same(sums, exact_sums(VALUES, VALUES, edges))


def test_query_planning():
    script = """
import dask, dask.array as da
import mgreduce as mg
from tests.histogram.support import assert_both, of_numpy
from tests.samples import sample

values = sample("f8", (12, 6))
array = da.from_array(values, (5, 4)) * 1
assert hasattr(array, "expr")
for arguments in (), (4, (0, 1)), ([0, 1, 3],):
    for weights in None, da.ones(6, dtype=int):
        pair = mg.histogram(array, *arguments, weights=weights)
        assert_both(dask.compute(*pair), of_numpy(values, *arguments))
"""
    in_another_process(script, DASK_ARRAY__QUERY_PLANNING="True")

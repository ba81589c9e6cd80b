"""Chunks with their neighbours give the bits of the whole array."""

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same
from tests.rolling.oracle import exact_rolling
from tests.samples import sample


def computed(lazy):
    lazy.dask.validate()
    return to_host(lazy.compute(scheduler="sync"))


def cut(random, length):
    """Uneven chunks, some of them empty."""
    ends = np.sort(random.integers(0, length + 1, random.integers(0, 9)))
    return tuple(np.diff([0, *ends, length]).tolist())


def test_random_chunks_and_windows(backend):
    values, random = sample("f8", (4, 30), "special"), np.random.default_rng(0)
    for window in (1, 2, 5, 12, 29, 100):
        chunks, options = ((1, 3), cut(random, 30)), {"center": window % 2 == 0, "min_count": 1}
        array = da.from_array(values, chunks).map_blocks(backend.put, meta=backend.put(values))
        lazy = mg.rolling(array, window, "mean", device=backend.device, **options)
        assert lazy.chunks == chunks
        assert_same(computed(lazy), exact_rolling(values, window, "mean", **options))


@pytest.mark.parametrize("window", [1, 4, 11, 100])
def test_unknown_sizes(window):
    values = sample("f8", (40, 2))
    keep = (values[:, 0] > 0) & (np.arange(40) // 10 != 1)
    array = da.from_array(values, (5, 1))[da.from_array(keep, 5)]
    for axis in (0, 1):
        options = {"axis": axis, "min_count": 1, "center": True}
        expected = exact_rolling(values[keep], window, "sum", **options)
        assert_same(computed(mg.rolling(array, window, "sum", **options)), expected)


def test_masks_cross_chunks():
    values = np.ma.masked_greater(sample("i2", 30), 50)
    found = computed(mg.rolling(da.from_array(values, 4), 6, "max", min_count=3))
    expected = exact_rolling(values, 6, "max", min_count=3)
    assert_same(found.mask, np.isnan(expected))
    assert_same(found.filled(np.nan), expected)


@pytest.mark.parametrize("window", [3, 25, 700, 10**6])
def test_the_graph_grows_as_the_chunks_do(window):
    array = da.ones(2000, chunks=10)
    tasks = dict(mg.rolling(array, window, "std", center=True).dask).values()
    assert sum(len(getattr(task, "dependencies", ())) for task in tasks) <= 5 * array.npartitions


def test_other_questions_have_other_names():
    array, first = da.ones(20, chunks=5), {"window": 3, "stat": "var", "min_count": 1}
    changes = [{}, {"window": 4}, {"stat": "std"}, {"min_count": 2}, {"center": True}, {"ddof": 1}]
    names = [mg.rolling(array, **first | each).name for each in [{}, *changes]]
    assert len(set(names)) == len(changes)


def test_chunks_that_are_not_as_declared():
    array = da.ones(12, chunks=4)
    with pytest.raises(RuntimeError, match="sizes that it declares"):
        computed(mg.rolling(array.map_blocks(lambda x: x[1:], dtype=float), 3, "sum"))
    with pytest.raises(TypeError, match="declares float32"):
        computed(mg.rolling(array.map_blocks(lambda x: x, dtype="f4"), 3, "sum"))

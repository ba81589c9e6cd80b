"""Weights beside a Dask array: never copied or expanded, and never paired wrongly."""

import os
import pickle

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from tests.oracle import assert_same
from tests.samples import sample

VALUES = sample("f8", (256, 256))
LAZY = da.ones(VALUES.shape, chunks=128).cumsum(0)


def sent(result):
    """The bytes that a cluster would get."""
    return pickle.dumps(result)


def mapped(path, mode="r"):
    np.save(path, VALUES)
    return np.load(path, mmap_mode=mode)


@pytest.mark.parametrize("view", [np.asanyarray, np.asarray, np.transpose, lambda a: a[::-1]])
def test_a_memory_map_is_sent_as_its_place_in_the_file(tmp_path, view):
    message = sent(mg.average(LAZY, 0, view(mapped(tmp_path / "w.npy"))))
    assert len(message) < VALUES.nbytes / 4
    assert_same(pickle.loads(message).compute(), mg.average(LAZY.compute(), 0, view(VALUES)))
    os.remove(tmp_path / "w.npy")
    with pytest.raises(FileNotFoundError, match="cannot see"):
        pickle.loads(message).compute()


@pytest.mark.parametrize("change", ["removed", "replaced", "written"])
def test_a_map_that_differs_from_its_file_is_sent_whole(tmp_path, change):
    weights = mapped(tmp_path / "w.npy", "c")
    if change == "written":
        weights[3] = 7
    else:
        os.remove(tmp_path / "w.npy")
    if change == "replaced":
        np.save(tmp_path / "w.npy", VALUES + 1)
    found = pickle.loads(sent(mg.average(LAZY, 0, weights))).compute()
    assert_same(found, mg.average(LAZY.compute(), 0, weights))


def test_maps_of_the_same_bytes_as_other_dtypes_have_other_names(tmp_path):
    weights = mapped(tmp_path / "w.npy")
    views = weights.view(">f8"), weights
    assert len({mg.average(LAZY, 0, each).name for each in views}) == 2


def test_masked_weights_are_not_expanded():
    row = np.broadcast_to(VALUES[0], VALUES.shape)
    weights = np.ma.array(row, mask=np.broadcast_to(VALUES[0] < 0, VALUES.shape))
    result = mg.average(LAZY, None, weights)
    assert len(sent(result)) < VALUES.nbytes / 4
    assert_same(result.compute(), mg.average(LAZY.compute(), None, weights))
    assert mg.average(LAZY, None, np.ma.masked).compute() is np.ma.masked


@pytest.mark.parametrize(
    "call",
    [
        lambda a, w: mg.average(a, weights=w),
        lambda a, w: mg.histogram(a, weights=w),
        lambda a, w: mg.sum(a, where=w > 0),
        mg.dot,
    ],
)
def test_a_chunk_of_unknown_size_is_not_broadcast(call):
    a = da.arange(6.0, chunks=3)
    with pytest.raises(ValueError, match="one mask"):
        dask.compute(call(a[a >= 0], a[a % 3 == 1]))


def test_dot_does_not_broadcast_against_an_unknown_length():
    a = da.arange(6.0, chunks=3)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mg.dot(a[a > 0], [2.0])


def test_empty_arrays_in_other_chunks():
    a, other = (da.zeros(0, chunks=((0,) * count,)) for count in (2, 3))
    assert mg.dot(a, other).compute() == 0
    assert mg.groupby(a, other, "count", groups=[1])[0].compute().tolist() == [0]


def test_uint64_and_int64_may_have_an_integer_dot():
    assert mg.dot(np.uint64([2**63, 1]), np.int64([-1, 1]), dtype="i8") == 1 - 2**63


@pytest.mark.parametrize("function", [mg.average, mg.histogram])
def test_an_error_in_the_weights_names_them(function):
    with pytest.raises(TypeError, match="weights must be numbers"):
        function([1, 2], weights=[1, None])

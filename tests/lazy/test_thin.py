"""Chunks that are smaller than their partials."""

import dask
import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.piece import Piece
from mgreduce.backends.settings import Settings
from mgreduce.execute import rechunk
from mgreduce.execute.coalesce import coalesced
from mgreduce.operators.request import Output, Request
from tests.core.checks import check
from tests.oracle import assert_same, exact
from tests.samples import sample


@pytest.fixture
def few_outputs_are_many(monkeypatch):
    monkeypatch.setattr(rechunk, "MANY_OUTPUTS", 1)


def task_counts(result, prefix):
    """How many inputs each task of this kind has."""
    inputs = result.dask.get_all_dependencies()
    return [len(inputs[key]) for key in inputs if key[0].startswith(prefix)]


@pytest.mark.usefixtures("few_outputs_are_many")
@pytest.mark.parametrize("axis", [0, (0, 2), None])
@pytest.mark.parametrize("dtype", ["f4", ">f8"])
def test_joined_chunks_give_the_same_values(dtype, axis):
    def run(function, array, *arguments, **options):
        lazy = da.from_array(array, ((1, 1, 2, 30, 1, 1, 1), 3, 1))
        return dask.compute(function(lazy, *arguments, **options))[0]

    array = sample(dtype, (37, 4, 2), "wide")
    stats = ("count", "sum", "std", "argmax")
    check(run, array, axis, stats=stats)
    check(run, array, axis, stats=stats[:3], where=np.arange(37)[:, None, None] % 3 > 0)


@pytest.mark.usefixtures("few_outputs_are_many")
def test_joining_keeps_masks_and_refuses_a_wrong_dtype():
    plain = da.ones((2, 3), chunks=(1, 3))
    masked = da.ma.masked_less(da.arange(6.0).reshape(2, 3).rechunk((1, 3)), 4)
    found = mg.sum(da.concatenate([plain, masked]), 0).compute()
    assert_same(found, np.array([2.0, 6.0, 7.0]))
    with pytest.raises(TypeError, match="a chunk has dtype"):
        mg.sum(plain.map_blocks(np.copy, dtype="f4"), 0).compute()


def test_time_steps_of_a_large_map_make_few_partials_and_narrow_merges():
    result = mg.std(da.ones((220, 4000, 8000), dtype="f4", chunks=(1, -1, -1)), 0)
    assert len(task_counts(result, "mgreduce-partial")) == 10
    assert max(task_counts(result, "mgreduce-merge")) == 2


def test_chunks_of_unknown_size_are_not_taken_for_thin():
    rows = da.ones((200, 10_000), chunks=(20, -1))[da.ones(200, chunks=20) > 0]
    assert task_counts(mg.sum(rows, 0), "mgreduce-partial") == [1] * 10


def test_thin_pieces_of_a_batch():
    array = sample("f8", (9, 5, 3), "wide")
    request = Request(array.dtype, (Output("std", array.dtype),))
    boxes = np.s_[:1], np.s_[1:4, :, :2], np.s_[1:4, :, 2:], np.s_[4:]
    pieces = [Piece.of(array[box], (0, 2))._replace(extent=(9, 3)) for box in boxes]
    joined = list(coalesced(pieces, 0, in_order=False))
    assert [piece.elements for piece in joined] == [18, 6, 3]
    (found,) = Reduce(request, Settings()).over(lambda: joined, False)
    assert_same(found, exact("std", array, (0, 2)))


@pytest.mark.gpu
def test_thin_chunks_on_a_gpu():
    import cupy

    block = sample("f4", (12, 50))
    lazy = da.from_array(cupy.asarray(np.tile(block, 2000)), (1, -1), asarray=False)
    assert_same(mg.std(lazy, 0).compute().get(), np.tile(exact("std", block, 0), 2000))

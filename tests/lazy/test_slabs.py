"""Groups with a few members in each chunk are gathered, if that holds no more than states would."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.execute import rechunk, slabs
from tests.lazy.support import Counted, lazily
from tests.oracle import assert_same
from tests.weighted.oracle import grouped

VALUES = np.random.default_rng(0).normal(size=(3, 24, 5)).astype("f4")
VALUES[1, ::5] = np.nan
DAYS = np.arange(24) % 6


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(rechunk, "MANY_OUTPUTS", 0)
    monkeypatch.setattr(slabs, "LEAST_OUTPUTS", 1)
    monkeypatch.setattr(slabs, "SLAB_BYTES", 2 * 24 * 4)


def is_gathered(result):
    return any("mgreduce-slab" in name for name in result.dask.layers)


@pytest.mark.parametrize("chunks", [(3, 6, 5), ((1, 0, 2), (7, 0, 1, 16), (3, 2))])
def test_the_results_are_exact_and_cut_as_the_array_is(backend, chunks):
    x = lazily(VALUES, chunks).map_blocks(backend.put)
    found, _ = mg.groupby(x, DAYS, ["nanmean", "nansum"], axis=1)
    for stat, result in found.items():
        assert is_gathered(result)
        assert result.chunks[2] == x.chunks[2]
        assert_same(to_host(result.compute()), grouped(stat, VALUES, DAYS, range(6), 1, "f4"))


def test_masks_and_weights_go_with_their_values():
    weights, x = np.arange(24.0), lazily(np.ma.masked_invalid(VALUES), (2, 5, 5))
    found, _ = mg.groupby(x, DAYS, "mean", axis=1, weights=weights)
    assert is_gathered(found)
    right = grouped("nanmean", VALUES, DAYS, range(6), 1, "f8", weights[:, None])
    assert_same(found.compute().filled(np.nan), right)


def test_lazy_chunks_stream_unless_their_states_would_be_larger():
    def climatology(x, labels):
        return mg.groupby(x, labels, "nanmean", axis=1)[0]

    read = Counted(VALUES)
    assert not is_gathered(climatology(read.chunked((3, 6, 5)), np.sort(DAYS)))
    result = climatology(read.chunked((3, 6, 5)), DAYS)
    assert is_gathered(result)
    result.compute()
    assert read.reads == 4
    long = np.zeros((1, 48, 2), "f4")
    days = np.arange(48) % 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slabs, "HELD_STATES", 1)
        assert not is_gathered(climatology(Counted(long).chunked((1, 2, 2)), days))
        assert is_gathered(climatology(lazily(long, (1, 2, 2)), days))

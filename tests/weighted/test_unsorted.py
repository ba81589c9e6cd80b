"""Groups that a CPU adds up without a sort."""

import warnings

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import groups as sorted_groups
from mgreduce.aggregations import unsorted_groups
from mgreduce.api.groups import by_groups
from mgreduce.backends.cpu import scatter, threads
from tests.core.test_proved import any_layout, ordinary
from tests.oracle import assert_same
from tests.samples import FLAVOURS, FLOATS, sample
from tests.weighted import oracle

STATS = "count", "sum", "mean", "var", "std", "min", "max"


@pytest.fixture
def sorted_labels(monkeypatch):
    """How many each sort had."""
    found, sort = [], sorted_groups.members_of
    monkeypatch.setattr(
        sorted_groups, "members_of", lambda codes, n: found.append(len(codes)) or sort(codes, n)
    )
    return found


def both_ways(call):
    """Its results and warnings must be those of the sort."""

    def outcome():
        with warnings.catch_warnings(record=True, action="always") as caught:
            return da.compute(*call(), scheduler="sync"), {str(each.message) for each in caught}

    found, warned = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scatter, "suits", lambda *_: False)
        right, expected = outcome()
    for ours, theirs in zip(found, right, strict=True):
        assert_same(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
        assert_same(np.ma.filled(ours, 0), np.ma.filled(theirs, 0))
    assert warned == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_flavour(dtype, flavour):
    array, labels = sample(dtype, (60,), flavour), np.random.default_rng(0).integers(-2, 5, 60)
    for stat in (*STATS, "nansum", "nanstd", "nanmax"):
        found, groups = mg.groupby(array, labels, stat, groups=[4, 9, -2, 0, 1])
        assert_same(found, oracle.grouped(stat, array, labels, groups, 0, found.dtype), stat)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", *FLOATS], ids=str)
def test_random_layouts_labels_masks_chunks_and_threads(monkeypatch, dtype):
    random = np.random.default_rng(np.dtype(dtype).num)
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    for seed in range(40 if dtype in FLOATS else 10):
        monkeypatch.setattr("mgreduce.execute.run.core_count", lambda seed=seed: 1 + seed % 3)
        monkeypatch.setattr(scatter, "OWN_TABLE_BYTES", int(random.choice([0, 1 << 20])))
        monkeypatch.setattr(scatter, "SLAB_ELEMENTS", int(random.choice([100, 1 << 20])))
        monkeypatch.setattr(unsorted_groups, "STRETCH", int(random.choice([7, 1 << 15])))
        monkeypatch.setattr(sorted_groups, "HOST_LABELS", int(random.choice([8, 1 << 20])))
        shape = [int(n) for n in random.integers(1, 5, random.integers(3))]
        axis, length = int(random.integers(len(shape) + 1)), int(random.choice([9, 256, 700]))
        shape.insert(axis, length)
        flavour, count = random.choice(FLAVOURS), int(random.choice([1, 3, 30, 300]))
        array = any_layout(random, lambda s: sample(dtype, s, flavour, seed), shape)  # noqa: B023
        if random.random() < 0.3:
            array = np.ma.array(array, mask=random.random(shape) < random.choice([0.2, 0.95]))
        if random.random() < 0.3:
            array = da.from_array(array, 300)
        scale, kind = [(1, "i2"), (-2, "i8"), (1000, "i4"), (0.5, "f4"), (1, "U3")][seed % 5]
        labels = (random.integers(0, count + 2, length) * scale).astype(kind)
        groups = (random.permutation(count + 1)[:count] * scale).astype(kind)
        labels = labels[(slice(None), *(None,) * (len(shape) - axis - 1))]
        stats = [s for s in STATS[: 7 if dtype in FLOATS else 5] if random.random() < 0.4] or [
            "sum"
        ]
        how = {"skipna": random.random() < 0.5, "ddof": random.choice([0, 1])}
        how["fill_value"] = random.choice([None, 7, 0.5])
        both_ways(lambda: by_groups(array, labels, stats, (axis,), groups, **how))  # noqa: B023


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ordinary_data_is_not_sorted(dtype, sorted_labels):
    random = np.random.default_rng(0)
    for array in ordinary(random, dtype, 20_000):
        array[7] = np.nan
        mg.groupby(array[:600], np.arange(600), "nanvar")
        for stat in ("sum", "nanmean", "nanstd", "max"):
            mg.groupby(array, random.integers(0, 300, len(array)), stat)
    assert not sorted_labels
    lazy = da.from_array(sample(dtype, (20_000,)), 5000)
    mg.groupby(lazy, random.integers(0, 300, lazy.size), "mean")[0].compute()
    assert not sorted_labels


@pytest.mark.parametrize("chunks", [None, 500])
def test_only_the_members_of_groups_in_doubt_are_sorted(sorted_labels, chunks):
    array, labels = np.ones(1000), np.arange(1000) % 10
    array[[3, 13, 23, 33, 43]] = 2.0**200, 2.0**100, 0.5, -(2.0**200), -(2.0**100)
    found, _ = mg.groupby(da.from_array(array, chunks) if chunks else array, labels, "sum")
    assert np.asarray(found).tolist() == [100] * 3 + [95.5] + [100] * 6
    assert sum(sorted_labels) == (50 if chunks else 100)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("first", [2**52 - 3, 2**53 - 2, 2**63 - 5])
def test_labels_around_the_last_that_a_double_holds(dtype, first):
    labels = np.array([first + step for step in (0, 1, 2, 3, 1, 2, 3, 3)], dtype)
    assert mg.groupby(np.ones(8), labels, "sum")[0].tolist() == [1, 2, 2, 3]
    assert mg.groupby(np.ones(8), labels, "sum", groups=labels[:2])[0].tolist() == [1, 2]

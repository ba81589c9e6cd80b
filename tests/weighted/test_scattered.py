"""Groups that a GPU adds up without a sort."""

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations.groups import ByGroups
from mgreduce.api.groups import by_groups
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import scatter
from tests.core.test_proved import any_layout, ordinary
from tests.core.test_proved_kernels import everywhere, only_on_a_gpu
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample
from tests.weighted import oracle
from tests.weighted.test_unsorted import STATS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def sorted_labels(monkeypatch):
    """How many each sort had, on the host or on a GPU."""
    found, sort = [], ByGroups.members

    def noted(self, piece, *keys):
        found.append(len(piece.labels))
        return sort(self, piece, *keys)

    monkeypatch.setattr(ByGroups, "members", noted)
    return found


def arranged(random, count, length, how):
    if how == "skewed":
        return np.exp(random.random(length) * np.log(count + 1)).astype(int) * 7919 % count
    labels = random.integers(0, count, length)
    return np.sort(labels) if how == "sorted" else labels


@pytest.mark.parametrize(
    ("cuda", "dtype", "weight"),
    [
        *everywhere(("f4", None), ("f8", "f4")),
        *only_on_a_gpu(("f8", None), ("f2", None), ("i2", None), ("i8", None), ("?", None)),
        *only_on_a_gpu(("f4", "f4"), ("i4", "u1")),
    ],
    indirect=["cuda"],
)
def test_random_layouts_labels_and_flavours(cuda, dtype, weight):
    random, stats = np.random.default_rng(0), STATS[: 5 if weight else 7]
    for seed, flavour in enumerate(FLAVOURS):
        shape = [int(n) for n in random.integers(1, 3, random.integers(3))]
        axis, length = int(random.integers(len(shape) + 1)), int(random.choice([9, 256, 700]))
        shape.insert(axis, length)
        array = any_layout(random, lambda s: sample(dtype, s, flavour, seed), shape)  # noqa: B023
        if array.dtype.kind == "i":
            array >>= 12 * (array.itemsize == 8)
        count, along = int(random.choice([1, 3, 30, 3000])), (-1, *[1] * (len(shape) - axis - 1))
        labels = arranged(random, count + 2, length, ("uniform", "skewed", "sorted")[seed % 3]) - 1
        labels, groups = labels[::-1].reshape(along), random.permutation(count)
        weights = weight and any_layout(random, lambda s: abs(sample(weight, s)), shape)
        how = {"skipna": seed % 2 == 0, "ddof": seed % 3 // 2, "fill_value": 0.5}
        right = by_groups(array, labels, stats, (axis,), groups, weights=weights, **how)
        resident = cuda.put(array), cuda.put(labels)
        found = by_groups(*resident, stats, (axis,), groups, weights=cuda.put(weights), **how)
        for stat, ours, theirs in zip(stats, found, right, strict=True):
            assert_same(to_host(ours), theirs, f"{stat} of {flavour}")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("how", ["uniform", "skewed", "sorted"])
@pytest.mark.parametrize("count", [2, 700, 9000, 10**6])
def test_ordinary_sums_are_not_sorted(cuda, monkeypatch, sorted_labels, dtype, how, count):
    monkeypatch.setattr("mgreduce.aggregations.scattered_groups.distinct", None)
    random, length = np.random.default_rng(count), 2_000_001 if cuda.name == "gpu" else 9001
    arrays = ordinary(random, dtype, length)
    for array in arrays if cuda.name == "gpu" else arrays[count % 5 :][:1]:
        labels = arranged(random, min(count, length), length, how) - 5
        right = mg.groupby(array, labels, "sum", device="cpu")
        del sorted_labels[:]
        found = mg.groupby(cuda.put(array), cuda.put(labels), "sum")
        assert sum(sorted_labels) < length / 1000
        for ours, theirs in zip(found, right, strict=True):
            assert_same(to_host(ours), theirs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_flavour(cuda, dtype, flavour):
    array, labels = sample(dtype, (60,), flavour), np.random.default_rng(0).integers(-2, 5, 60)
    for stat in ("sum", "nansum"):
        found, groups = map(to_host, mg.groupby(cuda.put(array), cuda.put(labels), stat))
        assert_same(found, oracle.grouped(stat, array, labels, groups, 0, found.dtype), stat)


def test_a_group_occurs_though_its_sum_is_zero_or_all_is_left_out(cuda):
    array, labels = np.array([0, 1, -1, np.nan, 2, -0.0]), np.array([0, 2, 2, 4, 6, 3000])
    for some in (5, 6):  # with and without room in a block for every row
        resident = cuda.put(array[:some]), cuda.put(labels[:some])
        found, groups = map(to_host, mg.groupby(*resident, "nansum"))
        assert_same(groups, np.unique(labels[:some]))
        assert_same(found, np.array([0, 0, 0, 2.0, 0][: some - 1]))


def test_only_the_members_of_groups_in_doubt_are_sorted(cuda, sorted_labels):
    array, labels = np.ones(1000), np.arange(1000) % 10 - 7
    array[[3, 13, 23, 33, 43]] = 1e308, 1e308, 0.5, -1e308, -1e308
    array[53:1000:10] = np.tile([2.0**200, 2.0**100, 1, -(2.0**200), -(2.0**100)], 19)
    found, _ = mg.groupby(cuda.put(array), cuda.put(labels), "sum")
    assert to_host(found).tolist() == [100] * 3 + [19.5] + [100] * 6
    assert sorted_labels == [100]


def test_many_outputs_share_one_sort(cuda, sorted_labels):
    array, labels = sample("f4", (scatter.MOST_OUTPUTS, 50)), np.arange(50) % 3
    found, groups = map(to_host, mg.groupby(cuda.put(array), cuda.put(labels), "sum"))
    assert_same(found, oracle.grouped("sum", array, labels, groups, 1, found.dtype))
    assert sorted_labels == [50]


@pytest.mark.parametrize(
    ("cuda", "dtype", "weight"),
    [*everywhere(("f8", None)), *only_on_a_gpu(("f4", None), ("i8", None), ("f4", "f8"))],
    indirect=["cuda"],
)
def test_chunks_keep_the_groups_that_lost_nothing(cuda, sorted_labels, dtype, weight):
    labels, stats = np.random.default_rng(0).integers(0, 21, 300), STATS[:5]
    for flavour in FLAVOURS:
        array, weights = sample(dtype, (2, 300), flavour), weight and abs(sample(weight, 300))
        array = array >> 12 if dtype == "i8" else array
        if flavour == "normal":  # Two terms that a pair holds, and a window does not.
            array[0, :2], labels[:2] = (2.0**-300, 2.0**-30) if dtype == "f8" else 1, 24
        how = {"skipna": flavour == "few", "weights": weights}
        right = by_groups(array, labels, stats, (1,), np.arange(26), **how)
        del sorted_labels[:]
        lazy = da.from_array(cuda.put(array), (2, 110), asarray=False, name=False)
        found = da.compute(
            *by_groups(lazy, labels, stats, (1,), np.arange(26), **how), scheduler="sync"
        )
        for stat, ours, theirs in zip(stats, found, right, strict=True):
            assert_same(to_host(ours), theirs, f"{stat} of {flavour}")
        assert flavour != "few" or weight or not sorted_labels


def test_a_label_that_is_not_among_the_groups_raises_nothing(cuda):
    labels, array = cuda.put(np.array([0, 1, 1, 2])), np.array([1, 2**62, 2**62, 3])
    assert to_host(mg.groupby(cuda.put(array), labels, "sum", groups=[0, 2])[0]).tolist() == [1, 3]


@pytest.mark.parametrize("given", [False, True])
def test_labels_beyond_int64(cuda, given):
    labels = np.array([2**63 + 2, 2**63 - 1] * 2, "u8")
    resident = cuda.put(np.arange(1.0, 5)), cuda.put(labels)
    found, groups = mg.groupby(*resident, "sum", groups=labels[1:3] if given else None)
    assert (to_host(found).tolist(), to_host(groups).tolist()) == ([6, 4], labels[1:3].tolist())


def test_rows_that_would_crowd_the_gpu_are_not_made(emulator, monkeypatch):
    monkeypatch.setattr(scatter, "SMALL_BYTES", 0)
    monkeypatch.setattr(emulator, "free_bytes", lambda: 1 << 20)
    resident = map(emulator.upload, (np.ones(3), np.array([0, 60_000, 0])))
    assert to_host(mg.groupby(*resident, "sum")[0]).tolist() == [2, 1]
    assert max(emulator.allocations, default=0) < 1 << 16

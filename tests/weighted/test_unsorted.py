"""Groups that a CPU adds up without a sort."""

import warnings

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import groups as sorted_groups
from mgreduce.aggregations import unsorted_groups
from mgreduce.api.groups import by_groups
from mgreduce.backends import labels as found_labels
from mgreduce.backends.cpu import scatter, scatter_sums, threads
from tests.core.test_proved import any_layout, ordinary
from tests.oracle import assert_same
from tests.samples import FLAVOURS, FLOATS, INTEGERS, sample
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
    """Its results, warnings and errors must be those of the sort."""

    def outcome():
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                return da.compute(*call(), scheduler="sync"), {str(each.message) for each in caught}
            except (OverflowError, ValueError) as error:
                return (), str(error)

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


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u4", "i8", "u8", *FLOATS], ids=str)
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
        stats = [stat for stat in STATS if random.random() < 0.4] or ["sum"]
        how = {"skipna": random.random() < 0.5, "ddof": random.choice([0, 1])}
        how["fill_value"] = random.choice([None, 7, 0.5])
        both_ways(lambda: by_groups(array, labels, stats, (axis,), groups, **how))  # noqa: B023
        if seed % 2 or seed > 8:
            continue
        kind, flavour = random.choice(["f8", "f4", "i8", "?"]), random.choice(FLAVOURS)
        sizes = [random.choice([1, n, n]) for n in shape]
        weights = any_layout(random, lambda s: sample(kind, s, flavour, seed + 1), sizes)  # noqa: B023
        how["weights"] = np.ma.masked_equal(weights, 1) if seed == 4 else weights
        stats = [s for s in stats if (s in STATS[5:]) == (stats[0] in STATS[5:])]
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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_flavour_with_weights(flavour):
    labels, groups = np.random.default_rng(0).integers(0, 12, 40), [4, 99, *range(5, 12)]
    odd, plain = sample("f8", (40,), flavour), abs(sample("f8", (40,), seed=1))
    for array, weights in ((odd, plain), (plain, odd)):
        for stat in ("count", "sum", "nanmean", "var", "nanstd", "max", "nanmin"):
            found, _ = mg.groupby(array, labels, stat, groups=groups, weights=weights, ddof=1)
            right = oracle.grouped(stat, array, labels, groups, 0, found.dtype, weights, 1)
            assert_same(found, right, stat)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_ordinary_weights_are_not_sorted(dtype, sorted_labels):
    """Many of the groups have one member, or weigh less than `ddof`."""
    random = np.random.default_rng(0)
    array, weights = (1000 * random.random((2, 2000))).astype(dtype)
    weights[::50] = 0
    for count in (7, 1500):
        labels = random.integers(0, count, len(array))
        for stat in ("count", "sum", "mean"):
            mg.groupby(array, labels, stat, weights=weights)
        mg.groupby(array, labels, "nanstd", weights=weights + 1, ddof=300)
    labels %= 7
    for stat in ("sum", "mean", "max"):
        mg.groupby(array, labels, stat, weights=weights)
        mg.groupby(da.from_array(array, 500), labels, stat, weights=weights)[0].compute()
    assert not sorted_labels


@pytest.mark.parametrize("dtype", ["?", *INTEGERS, ">i8", ">u8"])
def test_integers_of_every_size_are_not_sorted(dtype, sorted_labels):
    native, labels = np.dtype(dtype).newbyteorder("="), np.arange(300) % 7
    for flavour in ("few", "any bits"):
        array = sample(native, (300,), flavour).astype(dtype)
        array[:: 7 if flavour == "few" else 300] = 1  # a constant group
        for stat in ("mean", "var", "min", "max"):
            found, groups = mg.groupby(array, labels, stat)
            assert_same(found, oracle.grouped(stat, array, labels, groups, 0, found.dtype), stat)
    mg.groupby(da.from_array(array, 100), labels, "max")[0].compute()
    assert not sorted_labels


@pytest.mark.parametrize("chunks", [None, 32])
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integer_sums_up_to_the_ends_of_their_dtype(dtype, chunks, sorted_labels):
    def total(*terms):
        array = np.array([*terms, *[0] * 30], dtype)
        found, _ = mg.groupby(da.from_array(array, chunks) if chunks else array, [0] * 32, "sum")
        return int(np.asarray(found)[0])

    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for terms in ((2**53, 1), (most - 5000, 3), (most - 5000, least + 4), (least + 5000, 1)):
        assert total(*terms) == sum(terms)
    assert not sorted_labels
    assert (total(most - 1, 1), total(least, 0)) == (most, least)
    with pytest.raises(OverflowError):
        total(most, 1)


def test_the_least_scatter_of_integers_is_not_taken_for_none():
    assert mg.groupby([2**30, 2**30 + 1, 5, 5], [0, 0, 1, 1], "var")[0].tolist() == [0.25, 0]


def test_integers_that_all_weigh_nothing_have_no_extreme():
    with pytest.raises(ValueError, match="too few elements"):
        mg.groupby([1, 2, 3], [0, 0, 1], "min", weights=[1, 1, 0])


@pytest.mark.parametrize("chunks", [None, 8])
def test_products_whose_errors_underflow(chunks):
    """The first product rounds to zero, and takes the sum over a tie."""
    array, weights = np.zeros((2, 8))
    array[:3], weights[:3] = (2.0**-600, 1, 2.0**-53), (2.0**-600, 1, 1)
    given = da.from_array(array, chunks) if chunks else array
    assert np.asarray(mg.groupby(given, [0] * 8, "sum", weights=weights)[0]) == 1 + 2.0**-52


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


@pytest.mark.parametrize("step", [9, 90])
def test_labels_with_gaps_need_no_search(monkeypatch, step):
    labels = np.random.default_rng(0).integers(0, 1000, 100_000) * step
    array = sample("f4", labels.shape)
    right = mg.groupby(array, labels // step, "sum")[0]
    monkeypatch.setattr(np, "searchsorted", None)
    assert_same(mg.groupby(array, labels, "sum")[0], right)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtypes", ["f4 i4", "f4 i8", "f8 i4", "f8 i8"])
@pytest.mark.parametrize("order", ["random", "sorted", "nearly sorted", "mostly left out"])
def test_sums_of_a_vector_in_runs_and_in_shared_tables(monkeypatch, dtypes, order):
    (dtype, kind), length = dtypes.split(), 3 * scatter_sums.SIFTED + 77
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    monkeypatch.setattr(scatter, "_scatter", None)
    monkeypatch.setattr(scatter, "SORTED_PART", 1000)
    for seed, flavour in enumerate(FLAVOURS):
        random = np.random.default_rng([seed, len(order)])
        monkeypatch.setattr("mgreduce.execute.run.core_count", lambda seed=seed: 1 + seed % 5)
        monkeypatch.setattr(scatter, "OWN_TABLE_BYTES", int(random.choice([0, 200, 1 << 20])))
        array = sample(dtype, (length,), flavour, seed)
        labels = random.integers(-3, 40 if order == "mostly left out" else 7, length).astype(kind)
        if order.endswith("sorted"):
            labels.sort()
        if order == "nearly sorted":
            labels[[100, 1000, 5001]] = 4, -3, 0
        if seed % 2:
            array[labels == 2], array[random.integers(length, size=3)] = np.nan, np.nan
        groups, stat = [5, -2, 0, 1, 2, 4, 8], random.choice(["sum", "mean", "nansum", "nanmean"])
        found, _ = mg.groupby(array, labels, stat, groups=groups)
        assert_same(found, oracle.grouped(stat, array, labels, groups, 0, dtype), flavour)


@pytest.mark.parametrize("apart", [1, 8, 256], ids=["lanes", "one lane", "blocks"])
def test_what_a_run_of_one_label_has_lost(apart):
    array = np.zeros(2048)
    array[: 5 * apart : apart] = 2.0**200, 2.0**100, 0.5, -(2.0**200), -(2.0**100)
    assert mg.groupby(array, np.zeros(2048, int), "sum")[0].tolist() == [0.5]


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "i8", "u8"])
def test_labels_that_a_sample_misses(monkeypatch, dtype):
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    for name, value in {"_SAMPLE": 4, "_SLAB": 16, "_STRETCH": 7}.items():
        monkeypatch.setattr(found_labels, name, value)
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    for least in (0, 1, max(limits.min, -50), limits.min, min(limits.max, 2**63 - 2) - 120):
        for count in (1, 5, 120):
            labels = (least + random.integers(0, count, 300)).astype(dtype)
            for some in (labels, np.sort(labels), labels[::-7], np.r_[0, labels].astype(dtype)):
                found = found_labels.distinct(some, 1 + count % 7)
                assert found.dtype.name == some.dtype.name
                assert found.tolist() == sorted({*some.tolist()})


def test_a_label_that_another_thread_marks_meanwhile_ends_no_search(monkeypatch):
    class Shared(np.ndarray):
        def argmin(self):
            self[at := super().argmin()] = True
            return at

    zeros = np.zeros
    monkeypatch.setattr(found_labels, "_SAMPLE", 4)
    monkeypatch.setattr(np, "zeros", lambda *form: zeros(*form).view(Shared))
    assert found_labels.distinct(np.arange(300)).tolist() == list(range(300))

"""groupby, with and without weights."""

import datetime

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import mgreduce as mg
from mgreduce.aggregations import groups as grouped
from mgreduce.backends.arrays import to_host
from mgreduce.options import GROUP_STATS
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample
from tests.weighted import oracle

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value):RuntimeWarning")

NAMES = [*GROUP_STATS, *(f"nan{stat}" for stat in GROUP_STATS[1:])]


def skewed(size, seed=0):
    """Labels of very different frequency, some of them missing."""
    random = np.random.default_rng(seed)
    labels = random.geometric(0.5, size).astype(float)
    labels[random.random(size) < 0.1] = np.nan
    return labels


def check(backend, a, by, name, axis, weights=None, **options):
    given = None if weights is None else backend.put(weights)
    result, groups = backend(mg.groupby, a, by, name, axis=axis, weights=given, **options)
    result, by, ddof = to_host(result), to_host(by), options.get("ddof", 0)
    right = oracle.grouped(name, a, by, to_host(groups), axis, result.dtype, weights, ddof)
    assert_same(result, right, f"{name} of {a.dtype}{a.shape} along {axis}")


@pytest.mark.parametrize("name", NAMES)
def test_each_statistic_along_each_axis(backend, name):
    a = sample("f4", (2, 45, 3), "special", seed=5)
    for axis in range(3):
        check(backend, np.moveaxis(a, 1, axis), skewed(45), name, axis, groups=[3, 1, 2, 99])


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_flavour(backend, flavour):
    a, w = sample("f8", (90, 2), flavour), np.abs(sample("f8", (90, 2), flavour, seed=1))
    check(backend, a, skewed(90), "nanstd", 0, ddof=1)
    for name in ("count", "var", "nanstd"):
        check(backend, a, skewed(90), name, 0, w)


def test_weights_of_any_kind(backend):
    a, by = sample("f4", (60, 3), "special", seed=5), skewed(60)
    w = sample("f4", (60, 1), "few")
    w[3], w[4] = np.nan, 1e-45
    for name in ("nansum", "mean", "nanvar", "nanmin", "max"):
        check(backend, a, by, name, 0, w)
    check(backend, sample("i8", 60, "any bits"), by, "std", 0, sample("u8", 60, "any bits"), ddof=1)


def test_a_weight_counts_as_repeats():
    a, by, w = sample("f8", 30), np.arange(30) % 4, np.arange(30) % 3
    for name in GROUP_STATS:
        repeated, _ = mg.groupby(a.repeat(w), by.repeat(w), name, ddof=1)
        assert_same(mg.groupby(a, by, name, weights=w, ddof=1)[0], repeated, name)


def test_long_groups_and_wide_rows(backend):
    check(backend, sample("f4", 9000), backend.put(skewed(9000)), "nanmean", 0)
    check(backend, sample("f4", (70, 130))[::-1], np.arange(70) % 3, "nanmean", 0)


def test_labels_are_taken_a_slab_at_a_time(backend, monkeypatch):
    for name, value in (("HOST_LABELS", 40), ("GPU_LABELS", 40), ("LABELS_FOR_A_GROUP", 1)):
        monkeypatch.setattr(grouped, name, value)
    check(backend, sample("f8", (130, 2), "any bits"), skewed(130), "nanstd", 0)


def test_host_data_streams_to_the_gpu(cuda, monkeypatch):
    monkeypatch.setattr("mgreduce.backends.cuda.streaming.SLAB_BYTES", 1000)
    a, by = sample("f4", (200, 3)), skewed(200)
    right = mg.groupby(a, by, "mean", axis=0, device="cpu")[0]
    assert_same(mg.groupby(a, by, "mean", axis=0, device="cuda")[0], right)
    assert_same(mg.groupby(cuda.put(a), by, "mean", axis=0, device="cpu")[0].get(), right)


def test_a_million_groups():
    by = np.random.default_rng(0).permutation(2_000_000) // 2
    sums, groups = mg.groupby(by * 3, by, "sum")
    assert_same(groups, np.arange(1_000_000))
    assert_same(sums, groups * 6)


@pytest.mark.parametrize("name", NAMES)
def test_missing_labels_and_empty_groups_are_floxs(name):
    flox = pytest.importorskip("flox")
    a, by = np.array([1, 2, 3, 4, np.nan, 6]), np.array([2, 0, np.nan, 2, 5, 0])
    for groups in (None, np.array([0, 1, 2, 5]), np.array([2, 7])):
        theirs = flox.groupby_reduce(a, by, func=name, expected_groups=groups)
        for ours, right in zip(mg.groupby(a, by, name, groups=groups), theirs, strict=True):
            np.testing.assert_array_equal(ours, right, strict=True)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (["b", "a", "a", "b"], ["a", "b"]),
        (np.array(["b", "a", "a", "b"], "T"), ["a", "b"]),
        (np.array([True, False, False, True]), [False, True]),
        (np.array([2**64 - 1, 2**64 - 2, 2**64 - 2, 2**64 - 1], "u8"), [2**64 - 2, 2**64 - 1]),
        (np.array([127, -128, -128, 127], "i1"), [-128, 127]),
        (np.array([9, 0, 0, 9], ">i4"), [0, 9]),
        (np.array([1, 0.0, -0.0, 1]), [0, 1]),
        (pd.Categorical(["b", "a", "a", "b"]), ["a", "b"]),
    ],
)
def test_kinds_of_label(by, groups):
    for given in (None, groups):
        sums, found = mg.groupby([1, 2, 4, 8], by, "sum", groups=given)
        assert (sums.tolist(), found.tolist()) == ([6, 9], groups)


@pytest.mark.parametrize(
    "by",
    [
        np.array(["a", None, np.nan, "a"], object),
        pd.array(["a", pd.NA, None, "a"], "string"),
        np.array([5, "NaT", "NaT", 5], "M8[D]"),
        np.ma.array([5, 5, 6, 5], mask=[0, 1, 1, 0]),
    ],
)
def test_kinds_of_missing_label(by):
    assert mg.groupby([1, 2, 4, 8], by, "sum")[0].tolist() == [9]


def test_empty_groups_of_integers_times_and_masked_arrays():
    def result(a, stat, **options):
        return mg.groupby(a, [0, 0, 2], stat, groups=[0, 1, 2], **options)[0]

    a = np.array([1, 2, 4], "i4")
    assert_same(result(a, "sum"), np.array([3, 0, 4]))
    assert_same(result(a, "sum", fill_value=np.nan), np.array([3, np.nan, 4]))
    assert_same(result(a, "max", fill_value=np.nan), np.array([2, np.nan, 4]))
    assert_same(result(a, "max", fill_value=-1), np.array([2, -1, 4], "i4"))
    assert_same(result(a.astype("M8[D]"), "mean"), np.array([2, "NaT", 4], "M8[D]"))
    masked = np.ma.array(a, mask=[0, 0, 1])
    assert result(masked, "min").tolist() == [1, None, None]
    assert result(masked, "count").tolist() == [2, 0, 0]
    with pytest.raises(ValueError, match="give a fill_value"):
        result(a, "min")


def test_nothing_to_group(backend):
    for shape, by, right in (
        ((0, 2), [], (0, 2)),
        ((2, 0), [1, 2], (2, 0)),
        ((1,), [np.nan], (0,)),
    ):
        assert backend(mg.groupby, np.ones(shape, "f4"), by, "mean", axis=0)[0].shape == right
        assert mg.groupby(da.ones(shape, chunks=1), by, "mean", axis=0)[0].compute().shape == right


@pytest.mark.parametrize("chunks", [(1, 4), (7, 3), (40, 2), ((13, 0, 27), (1, 3))])
def test_any_chunking(chunks):
    a, by, w = sample("f8", (40, 4), "wide"), skewed(40), np.abs(sample("f8", (40, 1)))
    lazy, groups = da.from_array(a, chunks), [4, 1, 2, 77]
    for name in ("count", "std", "nanmax"):
        for labels, weights in ((by, None), (da.from_array(by, 9), w), (by, da.from_array(w, 11))):
            options = {"axis": 0, "groups": groups, "weights": weights}
            result, _ = mg.groupby(lazy, labels, name, split_every=3, **options)
            right, _ = mg.groupby(a, by, name, **options)
            assert (result.shape, result.dtype) == (right.shape, right.dtype)
            assert_same(result.compute(), right)


def test_unknown_sizes_and_thin_chunks():
    x = da.arange(10, chunks=3)
    assert mg.groupby(x[x > 2], x[x > 2] % 2, "sum", groups=[0, 1])[0].compute().tolist() == [
        18,
        24,
    ]
    a, by = sample("f4", (30, 9000)), np.arange(30) % 2
    result, _ = mg.groupby(da.from_array(a, (1, -1)), by, "mean", axis=0)
    assert_same(result.compute(), mg.groupby(a, by, "mean", axis=0)[0])


def test_a_single_position_beside_an_empty_chunk():
    x = da.from_array(np.ones(1), ((0, 1),))
    for by in ([5], da.full(1, 5)):
        assert mg.groupby(x, by, "sum", groups=[5], weights=[2])[0].compute().tolist() == [2]


def test_labels_that_repeat_in_memory():
    by = np.broadcast_to(np.uint8(0), 5)
    assert mg.groupby(da.ones(5, chunks=2), by, "sum")[0].compute().tolist() == [5]


def test_task_names_follow_the_labels():
    x, lazy = da.ones(4, chunks=2), da.arange(4, chunks=2)
    calls = [([0, 0, 1, 1], None)] * 2 + [([0, 1, 1, 1], None), (lazy, [0, 1]), (lazy, [0, 2])]
    names = [mg.groupby(x, by, "sum", groups=groups)[0].name for by, groups in calls]
    assert names[0] == names[1]
    assert len(set(names)) == 4


@pytest.mark.parametrize(
    ("error", "words", "arguments", "options"),
    [
        (ValueError, "unknown statistic", ([1], [1], "prod"), {}),
        (ValueError, "one label for each of the 2", ([1, 2], [1], "sum"), {}),
        (ValueError, "needs groups=", (da.ones(2), da.ones(2), "sum"), {}),
        (ValueError, "twice", ([1], [1], "sum"), {"groups": [1, 1]}),
        (TypeError, "cannot match", ([1], [1], "sum"), {"groups": ["1"]}),
        (TypeError, "no order", ([1, 2], np.array([1, "a"], object), "sum"), {}),
        (TypeError, "one axis", ([1], [1], "sum"), {"axis": None}),
        (TypeError, "single number", ([1], [1], "sum"), {"fill_value": "x"}),
        (TypeError, "no weighted variance", ([1j], [1], "var"), {"weights": [1]}),
        (OverflowError, "does not fit", ([2**62] * 2, [1, 1], "sum"), {}),
    ],
)
def test_refusals(error, words, arguments, options):
    with pytest.raises(error, match=words):
        mg.groupby(*arguments, **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "count"), [((1200, 20_001), 12), ((20_000_000,), 2), ((5_000_000,), 1_000_000)]
)
def test_a_full_gpu_agrees_with_the_cpu(shape, count):
    import cupy

    a, by = sample("f4", shape), np.random.default_rng(0).integers(count, size=shape[0])
    for name, w in (("mean", None), ("max", None), ("std", np.abs(a))):
        right = mg.groupby(a, by, name, axis=0, weights=w)
        found = mg.groupby(cupy.asarray(a), cupy.asarray(by), name, axis=0, weights=w)
        for ours, theirs in zip(found, right, strict=True):
            assert_same(ours.get(), theirs)


def test_a_list_of_text_may_have_gaps():
    sums, groups = mg.groupby([1, 2, 4, 8], ["b", np.nan, "a", "b"], "sum")
    assert (sums.tolist(), groups.tolist()) == ([4, 9], ["a", "b"])
    assert mg.groupby([1, 2, 4], [1, "1", 1], "sum", groups=["1", 1])[0].tolist() == [2, 5]


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_groups_may_be_times_of_pandas_or_python(unit):
    days = np.array([0, 1, 0], "M8[D]").astype(f"M8[{unit}]")
    groups = [pd.Timestamp("1970-01-02"), datetime.date(1970, 1, 1)]
    assert mg.groupby([1, 2, 4], days, "sum", groups=groups)[0].tolist() == [2, 5]
    groups = [pd.Timedelta(days=1), datetime.timedelta(0)]
    assert mg.groupby([1, 2, 4], days - days[0], "sum", groups=groups)[0].tolist() == [2, 5]


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ([0.5], pd.IntervalIndex.from_breaks([0, 1])),
        ([1], pd.Index(["1"])),
        ([pd.Timestamp(0)], np.array([0], "M8[ns]")),
        (np.array([0], "M8[ns]"), [pd.Timestamp(0, tz="UTC")]),
    ],
)
def test_groups_that_no_label_could_equal_are_refused(by, groups):
    with pytest.raises(TypeError, match="cannot match"):
        mg.groupby([1.0], by, "sum", groups=groups)


def test_a_fill_value_is_kept_or_refused():
    def filled(a, value):
        return mg.groupby(a, [0], "max", groups=[1], fill_value=value)[0][0]

    times = np.array([0], "M8[ns]")
    assert np.isnat(filled(times, pd.NaT))
    assert filled(times, pd.Timestamp(1)) == np.datetime64(1, "ns")
    with pytest.raises(OverflowError, match="fill_value"):
        filled([False], -1)
    for value in (np.ma.masked, 1j):
        with pytest.raises(TypeError, match="fill_value"):
            filled([1.0], value)


def test_labels_for_a_dask_array_are_coded_in_slabs(monkeypatch):
    monkeypatch.setattr(grouped, "HOST_LABELS", 8)
    a, by = sample("f8", (101,)), skewed(101)
    assert_same(
        mg.groupby(da.from_array(a, 30), by, "sum")[0].compute(), mg.groupby(a, by, "sum")[0]
    )

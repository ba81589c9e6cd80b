"""Several keys, bins, and what is refused."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import mgreduce as mg
from mgreduce.aggregations.group_quantiles import GroupQuantiles
from mgreduce.backends.arrays import to_host
from tests.cluster.samples import spread, tasks
from tests.groups.oracle import check
from tests.oracle import assert_same
from tests.samples import sample

YEARS, MONTHS = np.arange(60) // 25 + 2000, np.where(np.arange(60) == 7, np.nan, np.arange(60) % 4)
JOINT, MAPS = (YEARS - 2000) * 4 + MONTHS, sample("f8", (2, 60, 3), "wide")


def test_each_key_gets_an_axis(backend):
    keys, how = (backend.put(YEARS), backend.put(MONTHS)), {"axis": 1, "device": backend.device}
    found, (years, months) = mg.groupby(backend.put(MAPS), keys, "quantile", q=[0.1, 1], **how)
    assert (to_host(years).tolist(), to_host(months).tolist()) == ([2000, 2001, 2002], [0, 1, 2, 3])
    assert found.shape == (2, 2, 3, 4, 3)
    check(to_host(found).reshape(2, 2, 12, 3), "quantile", MAPS, JOINT, range(12), 1, q=[0.1, 1])


def test_lazy_keys_with_their_own_groups_and_bins():
    lazy, years = da.from_array(MAPS, (1, 17, 2)), da.from_array(YEARS, 40)
    own = {"groups": ([2002, 1999], None), "bins": (None, [-1, 1, 3]), "axis": 1}
    found, (_, ends) = mg.groupby(lazy, (years, MONTHS), ["median"], **own)
    assert (found["median"].shape, ends.tolist()) == ((2, 2, 2, 3), [[-1, 1], [1, 3]])
    codes = np.where(YEARS == 2002, MONTHS // 2, -1)
    check(found["median"].compute().reshape(2, 4, 3), "median", MAPS, codes, range(4), 1)


def test_a_tuple_of_single_labels_is_one_key():
    found, named = mg.groupby([1.0, 2, 4], ("a", "b", "a"), "median")
    assert (found.tolist(), named.tolist()) == ([2.5, 2], ["a", "b"])
    assert mg.groupby([1.0, 2, 4], (["a", "b", "a"],), "median")[1][0].tolist() == ["a", "b"]


def bin_of_each(labels, bins):
    """-1 for a label that no bin holds."""
    own = np.arange(len(labels))
    found, _ = mg.groupby(np.ones(len(own)), (own, labels), "median", bins=(None, bins))
    return [row.index(1) if 1 in row else -1 for row in found.tolist()]


BIG = 2**53
CUTS = [
    (np.float32([0.1, 0.25, 1e-45, 0, -0.0, np.nan, np.inf]), [0, 1e-45, 0.1, 0.25, np.inf]),
    (
        np.array([BIG, BIG + 1, BIG + 2, -(2**63), 2**63 - 1]),
        [-1e30, float(BIG), BIG + 2.0, 2.0**63],
    ),
    (np.array([BIG, BIG + 2.0, -np.inf, 0]), [-np.inf, 0.5, BIG + 1, BIG + 3]),
    (np.uint8([0, 1, 2, 255]), [-3, -2, 0, 1.5, 255, 256, 300]),
    (np.uint64([0, 2**64 - 1, 2**63]), [-1, 2**63 - 1, 2**64 - 1]),
]


@pytest.mark.parametrize(("labels", "edges"), CUTS)
def test_labels_meet_edges_exactly(labels, edges):
    pairs = list(itertools.pairwise(edges))
    right = [next((n for n, (a, b) in enumerate(pairs) if a < x <= b), -1) for x in labels.tolist()]
    assert bin_of_each(labels, edges) == right


def test_bins_on_a_gpu_tell_subnormals_from_zero(cuda):
    labels, edges = CUTS[0]
    found, ends = mg.groupby(cuda.put(2.0 ** np.arange(7)), cuda.put(labels), "median", bins=edges)
    assert_same(to_host(found), np.array([np.nan, 4, 1.5, 64]))
    assert to_host(ends).tolist() == [list(pair) for pair in itertools.pairwise(edges)]


def test_bins_as_pandas_takes_them():
    numbers, days = np.array([0, 1, 2.5, 3, 7, np.nan]), pd.date_range("2000-01-01", periods=6)
    left = pd.IntervalIndex.from_breaks([0, 1, 3, 7], "left")
    zoned = pd.Series(days.tz_localize("UTC"))
    for labels, bins in [(numbers, 7), (numbers * 0, 2), (numbers, left), (days, days[1::2])]:
        assert bin_of_each(labels, bins) == pd.cut(labels, bins).codes.tolist()
    assert bin_of_each(1e16 + np.array([0, 2, 4]), 2) == [0, 0, 1]  # The margin is under an ulp.
    assert bin_of_each(["b", "a", "q"], ["a", "m", "z"]) == [0, -1, 1]
    assert bin_of_each(zoned, list(zoned[1::2])) == [-1, -1, 0, 0, 1, 1]
    edges = ["1999-12-31T23", "2000-01-02T12", "2000-01-03"]
    assert bin_of_each(days.to_numpy("M8[D]"), edges) == [0, 0, 1, -1, -1, -1]
    assert bin_of_each(np.ma.masked_equal([1, 2], 2), [0, 5]) == [0, -1]


MANY = da.zeros(2, dtype=int)


@pytest.mark.parametrize(
    ("error", "words", "by", "stat", "options"),
    [
        (
            ValueError,
            "20,000 x 20,000 = 400,000,000",
            (MANY, MANY),
            "sum",
            {"groups": [range(20000)] * 2},
        ),
        (ValueError, "the keys make", (MANY, MANY), "sum", {"bins": (2**28, 2**28)}),
        (ValueError, "for each of the 2 keys", ([1, 2], [1, 2]), "sum", {"bins": [0, 1, 2]}),
        (ValueError, "one label for each", ([1, 2], [1]), "sum", {}),
        (ValueError, "not both", [1, 2], "sum", {"bins": [0, 1], "groups": [1]}),
        (ValueError, "greater than the one before", [1, 2], "sum", {"bins": [0, 1, 1]}),
        (ValueError, "none missing", [1, 2], "sum", {"bins": [0, np.nan]}),
        (ValueError, "two or more edges", [1, 2], "sum", {"bins": [0]}),
        (ValueError, "give edges", MANY, "sum", {"bins": 3}),
        (ValueError, "and the limit is", [1, 2], "sum", {"bins": 2**40}),
        (TypeError, "times, or real numbers", [1j, 2], "sum", {"bins": [0, 1]}),
        (TypeError, "cannot cut", ["a", "b"], "sum", {"bins": [0, 1]}),
        (TypeError, "of the labels' kind", np.array([1, 2], object), "sum", {"bins": ["a", "b"]}),
        (ValueError, "is for numbers, not datetime64", np.zeros(2, "M8[s]"), "sum", {"bins": 3}),
        (TypeError, "cannot cut", np.zeros(2, "M8[s]"), "sum", {"bins": [0, 1]}),
        (
            OverflowError,
            "beyond the range",
            np.zeros(2, "M8[ns]"),
            "sum",
            {"bins": ["1970", "3000"]},
        ),
        (ValueError, "stat is empty", [1, 2], [], {}),
        (TypeError, "needs q", [1, 2], ["sum", "quantile"], {}),
        (TypeError, "q and method are for", [1, 2], "median", {"q": 0.3}),
        (ValueError, "in the range", [1, 2], "quantile", {"q": 2}),
        (TypeError, "no weighted median", [1, 2], "median", {"weights": [1, 1]}),
    ],
)
def test_refusals(error, words, by, stat, options):
    with pytest.raises(error, match=words):
        mg.groupby(da.ones(2), by, stat, **options)


def test_each_key_must_pair_with_the_data():
    frame = pd.DataFrame({"x": [1.0, 2], "k": [0, 1]})
    with pytest.raises(ValueError, match="cannot be paired by position"):
        mg.groupby(frame.x, (frame.k, frame.k[::-1]), "sum")
    with pytest.raises(ValueError, match=r"by\[0\] and by\[1\] have other labels"):
        mg.groupby(np.ones(2), (frame.k, frame.k[::-1]), "sum")


def test_each_column_of_a_frame_keeps_its_dtype():
    frame = pd.DataFrame({"i": [BIG + 1, BIG + 3, 5, 7], "f": [0.5, np.nan, 1.5, 2]})
    how = {"axis": 0, "q": [0, 1], "method": "lower", "bins": (None, [0, 9])}
    found, _ = mg.groupby(frame, ([0, 0, 1, 1], [1, 2, 3, 4]), ["nanquantile", "argmax"], **how)
    assert found["argmax"].tolist() == [[[1, 1]], [[3, 3]]]
    assert found["nanquantile"][:, 0, 0].tolist() == [[BIG + 1, 0.5], [BIG + 3, 0.5]]


def test_persisted_chunks_take_few_tasks(monkeypatch):
    maps, keys = sample("f8", (300, 4)), (np.arange(300) // 100, np.arange(300) % 12)
    how = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, memory_limit=0, **how
        ) as cluster,
        Client(cluster) as client,
    ):
        lazy = spread(client, lambda: da.from_array(maps, (1, 4), name=False))

        def count(array, values, stat):
            found, _ = mg.groupby(array, keys, stat, axis=0)
            assert_same(found.compute(), mg.groupby(values, keys, stat, axis=0)[0])
            return len(tasks(found))

        assert count(lazy, maps, "argmax") <= 4
        assert count(lazy, maps, "median") <= 4
        monkeypatch.setattr(GroupQuantiles, "most_gathered", 0)
        assert count(lazy[:, 0], maps[:, 0], "median") <= 3 * 6 + 1  # for each of six passes

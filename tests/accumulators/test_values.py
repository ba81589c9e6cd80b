"""Batches in any order, of any kind, give the bits and the digest of one pass."""

import itertools
import pickle
import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.options import GROUP_STATS
from tests.oracle import assert_same, exact
from tests.samples import DTYPES, FLAVOURS, sample, stats_of
from tests.weighted.oracle import grouped, weighted

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FORMS = [((40,), None), ((30, 3), 0), ((20, 70), 0), ((12, 3, 5), (0, -1))]


def accumulable(dtype):
    return [stat for stat in stats_of(dtype) if not stat.startswith("arg")]


def in_batches(new, seed, values, **operands):
    """Two accumulators take the batches, in memory or lazily. One travels, and they are joined."""
    random, halves = np.random.default_rng(seed), [new(), new()]
    cuts = [0, *sorted(random.integers(0, len(values) + 1, 4)), len(values)]
    for start, end in random.permutation(list(itertools.pairwise(cuts))):
        batch = values[start:end]
        if random.random() < 0.3:
            batch = da.from_array(batch, [-(-size // 2) or 1 for size in batch.shape])
        own = {name: each[start:end] for name, each in operands.items()}
        with dask.config.set(scheduler="sync"):
            halves[random.integers(2)].update(batch, **own)
    total = pickle.loads(pickle.dumps(halves[0])) + halves[1]
    assert total.digest() == new().update(values, **operands).digest()
    return total


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_batches_give_the_exact_values(dtype):
    for seed, flavour in enumerate(FLAVOURS):
        (shape, axis), skipna = FORMS[seed % 4], bool(seed % 3)
        values, how = sample(dtype, shape, flavour, seed), {"skipna": skipna, "ddof": seed % 2}
        stats = accumulable(dtype) + ["prod"] * (dtype.kind in "biu")
        total = in_batches(lambda: mg.Accumulator(stats, axis=axis, **how), seed, values)  # noqa: B023
        for stat in stats:
            try:
                right = exact(stat, values, axis, **how)
            except OverflowError:
                with pytest.raises(OverflowError, match="does not fit"):
                    total.result([stat])
            else:
                assert_same(total.result([stat])[stat], right, f"{stat} of {flavour}")


@pytest.mark.parametrize("flavour", ["normal", "any bits", "special"])
@pytest.mark.parametrize("skipna", [True, False])
def test_weights(flavour, skipna):
    values, weights = sample("f8", (30, 3), flavour), abs(sample("f8", (30, 3), flavour, 1))
    weights[::4] = 0
    total = in_batches(
        lambda: mg.Accumulator(GROUP_STATS, axis=0, skipna=skipna), 0, values, weights=weights
    )
    for stat, found in total.result().items():
        if stat in ("min", "max"):
            counted = (weights != 0) & ((weights == weights) | (not skipna))
            right = exact(stat, values, 0, skipna=skipna, where=counted)
        else:
            name = "weight" if stat == "count" else stat
            right = weighted(name, values, weights, (0,), "f8", skipna)
        assert_same(found, right, stat)


@pytest.mark.parametrize("groups", [None, [9, 0, 5, 3]])
@pytest.mark.parametrize("shape", [(400,), (30, 70)])
def test_groups(groups, shape):
    values, by = sample("f8", shape, "special", 3), np.arange(shape[0]) % 7 * 3
    total = in_batches(lambda: mg.Accumulator(GROUP_STATS, axis=0, groups=groups), 1, values, by=by)
    assert total.groups.tolist() == (groups or sorted(set(by.tolist())))
    assert total.sizes.tolist() == [np.count_nonzero(by == group) for group in total.groups]
    for stat, found in total.result().items():
        name = stat if stat == "count" else f"nan{stat}"
        assert_same(found, grouped(name, values, by, total.groups, 0, found.dtype), stat)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "ü\0", "a"],
        [b"b", b"\xff", b"a"],
        [2**63 + 1, 2**64 - 1, 0],
        [0.5, 7, -np.inf],
        np.array(["2001", "2002", "1999"], "M8[D]"),
    ],
    ids=["text", "bytes", "large", "floats", "dates"],
)
def test_labels_come_as_they_occur_and_are_stored(labels):
    total = mg.Accumulator("sum")
    for value, label in enumerate(labels):
        one = np.array([label], object if isinstance(label, str) else None)
        total = mg.Accumulator.from_bytes(total.update([value + 1.0], by=one).to_bytes())
    assert list(total.groups) == sorted(labels)
    assert total.result()["sum"].tolist() == [3, 1, 2]


def test_labels_over_several_axes_or_for_a_whole_batch():
    images, classes = sample("f4", (6, 2, 5)), np.array([1, 0, 1, 1, 0, 1])
    total = mg.Accumulator("mean", axis=(0, 2)).update(images, by=classes[:, None, None])
    singly = mg.Accumulator("mean", axis=(0, 2))
    for image, label in zip(images, classes, strict=True):
        singly.update(image[None], by=label)
    assert total.digest() == singly.digest()
    assert_same(
        total.result()["mean"], [exact("mean", images[classes == c], (0, 2)) for c in (0, 1)]
    )


def test_no_axis_makes_each_batch_one_element_of_each_output():
    maps, total = sample("f4", (5, 2, 3)), mg.Accumulator("std", axis=())
    for each in maps:
        total.update(each, by="all")
    assert_same(total.result()["std"], exact("std", maps, 0)[None])


def test_missing_labels_are_left_out():
    total = mg.Accumulator("sum").update([1, 2, 4], by=[None, "a", "a"]).update([8], by=[np.nan])
    assert (total.groups.tolist(), total.result()["sum"].tolist()) == (["a"], [6])


def test_results_with_no_element():
    hidden = np.ma.MaskedArray([[1, 2], [3, 4]], [[0, 1], [0, 1]])
    found = mg.Accumulator(axis=0).update(hidden).result()
    assert [found[stat].tolist() for stat in ("count", "sum", "max")] == [
        [2, 0],
        [4, None],
        [3, None],
    ]
    found = mg.Accumulator(("sum", "min", "all"), groups=[0, 1]).update([5], by=[1]).result()
    assert [each.tolist() for each in found.values()] == [[0, 5], [None, 5], [True, True]]
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="empty"):
        mg.Accumulator("mean").update(np.array([np.nan])).result()


def test_a_sum_that_does_not_fit_can_be_had_as_a_float():
    total = mg.Accumulator().update(np.full(4, 2**62))
    with pytest.raises(OverflowError, match="dtype=float"):
        total.result()
    assert total.result(dtype=float)["sum"] == 2.0**64


def test_data_arrays_go_by_their_names():
    coords = {"lat": [0.0, 60.0]}
    field = xr.DataArray(
        sample("f8", (4, 2, 2)), coords, ("time", "lat", "lon"), attrs={"units": "K"}
    )
    area = np.cos(np.deg2rad(field.lat))
    total = mg.Accumulator("mean", axis=("time", "lat")).update(field[:1], weights=area)
    total.update(field[1:3].chunk().T, weights=area)
    total.update(field.data[3:], weights=area.data[None])
    assert_same(
        total.result()["mean"], weighted("mean", field.data, area.data[:, None], (0, 1), "f8")
    )


def test_text_beside_a_data_array_names_a_coordinate():
    days = xr.DataArray([1.0, 2, 4], {"time": pd.date_range("2001-01-30", periods=3)})
    total = mg.Accumulator("sum").update(days, by="time.month")
    assert (total.groups.tolist(), total.result()["sum"].tolist()) == ([1, 2], [3, 4])
    with pytest.raises(ValueError, match=r"no 'time\.mnth' to take as by"):
        total.update(days, by="time.mnth")


def test_the_length_of_a_batch_does_not_move_its_weights():
    total = mg.Accumulator("count", axis=0)
    for length in (3, 2, 1):
        total.update(np.ones((length, 2)), weights=[[1.0, 10]])
    assert total.result()["count"].tolist() == [6, 60]
    for length in (3, 1):
        with pytest.raises(ValueError, match="weights has shape"):
            total.update(np.ones((length, 2)), weights=[1.0, 10])


def test_sizes_of_groups_in_empty_batches_and_unknown_chunks():
    values, labels = np.arange(12.0).reshape(4, 3), np.array([1, 1, 2, 2])
    lazy, by = da.from_array(values, 2), da.from_array(labels, 2)
    total = mg.Accumulator().update(lazy[(kept := lazy[:, 0] > 0)], by=by[kept][:, None])
    total.update(values[:0], by=7).update(lazy[:0], by=8)
    assert total.digest() == mg.Accumulator().update(values[1:], by=labels[1:, None]).digest()


def test_pythons_numbers_take_the_dtype_so_far():
    total = mg.Accumulator("sum").update(np.float32(0.5)).update([1, 2]).update([]).update(np.nan)
    assert_same(total.result()["sum"], np.float32(3.5))
    with pytest.raises(ValueError, match="the dtypes differ"):
        total.update(0.1)


def test_a_product_beyond_64_bits_has_no_value():
    total = mg.Accumulator(("prod", "sum")).update([-(2**40), 2**40])
    for each in (total, pickle.loads(pickle.dumps(total))):
        with pytest.raises(OverflowError, match="prod does not fit 64 bits"):
            each.result(dtype=float)
        assert each.update([0]).result() == {"prod": 0, "sum": 0}


def test_columns_keep_every_digit():
    total = mg.Accumulator("sum").update(pd.Series([2**60 + 1, None], dtype="Int64")).update([2])
    assert_same(total.result()["sum"], np.int64(2**60 + 3))


def test_a_wider_dtype_goes_on_from_the_same_values():
    whole, rest = np.array([3, -7, 2**40]), np.array([0.1, np.inf])
    total = mg.Accumulator().update(whole).widened(float).update(rest)
    assert total.digest() == mg.Accumulator().update(np.r_[whole, rest]).digest()
    with pytest.raises(ValueError, match="does not hold the max"):
        mg.Accumulator().update([0, 2**53 + 1]).widened(float)


def test_a_finer_unit_of_time():
    early, late = np.array(["1950", "NaT", "2001"], "M8[s]"), np.array([7], "M8[ns]")
    total = mg.Accumulator(("mean", "min")).update(early).widened("M8[ns]").update(late)
    assert total.digest() == mg.Accumulator(("mean", "min")).update(np.r_[early, late]).digest()
    with pytest.raises(ValueError, match="cannot be widened"):
        total.widened("M8[s]")


def test_a_users_function_runs_once_for_each_chunk():
    calls = []
    lazy = da.ones(6, chunks=2).map_blocks(lambda x: calls.append(1) or x, meta=np.ones(0))
    assert mg.Accumulator().update(lazy, weights=2.0).result()["sum"] == 12
    assert len(calls) == 3


def test_sums_of_accumulators_change_none_of_them():
    parts = [mg.Accumulator("sum").update([value]) for value in (1e100, 1.0, -1e100)]
    assert sum([*parts, mg.Accumulator("sum")]).result() == {"sum": 1}
    assert [part.result()["sum"] for part in parts] == [1e100, 1, -1e100]

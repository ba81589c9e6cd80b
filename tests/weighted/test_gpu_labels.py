"""Labels and weights on a GPU pick the elements that they would on the host."""

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import scattered_groups
from mgreduce.api import groups as api
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import members
from mgreduce.backends.labels import codes_of
from tests.oracle import assert_same
from tests.samples import sample
from tests.weighted import oracle

TINY = np.finfo("f4").smallest_subnormal
FLOATS = [TINY, 0.0, -TINY, np.nan, -0.0, 2 * TINY, TINY, -np.nan, -1.5, np.inf]


@pytest.mark.parametrize(
    "by",
    [
        *(np.array(FLOATS, dtype) for dtype in ("f2", "f4", "f8")),
        np.array([3, -128, 127, 3, 0, -1], "i1")[::-1],
        np.array([2**64 - 1, 0, 2**63, 0], "u8"),
        np.array([True, False, True]),
        np.array([7], "i4"),
        np.array([], "f4"),
    ],
    ids=lambda by: f"{by.size} of {by.dtype}",
)
def test_labels_of_any_dtype(cuda, by):
    values = 2 ** np.arange(len(by), dtype="f4")
    found = cuda(mg.groupby, values, cuda.put(by), "sum")
    for ours, right in zip(found, mg.groupby(values, by, "sum"), strict=True):
        assert_same(to_host(ours), right)


@pytest.mark.parametrize(
    ("by", "groups", "right"),
    [
        (np.array([0, TINY, -0.0, np.nan], "f4"), np.array([TINY, 0], "f4"), [1, 0, 1, 2]),
        (np.array([2**24, 2**24 + 1], "i4"), np.array([2**24], "f4"), [0, 1]),
        (np.array([1, 2], "f2"), np.array([2, 1], ">f8"), [1, 0]),
        (np.array([1, 2], "f4"), np.array([2], np.longdouble), [1, 0]),
        (np.array([1, 2], "u1"), np.array([2, None]), [2, 0]),
        (np.array([1, 2], "u1"), np.array([-1]), [1, 1]),
    ],
)
def test_groups_of_another_dtype(cuda, by, groups, right):
    assert to_host(codes_of(cuda.put(by), groups)).tolist() == right


@pytest.mark.parametrize("dtype", ["f4", "c8", ml_dtypes.bfloat16])
def test_the_least_weight_still_counts(backend, dtype):
    least = ml_dtypes.finfo(dtype).smallest_subnormal * (1j if dtype == "c8" else 1)
    weights = backend.put(np.array([-0.0, least, 1]).astype(dtype))
    found, _ = backend(mg.groupby, np.array([3, 2, 1], "f4"), [0, 0, 0], "max", weights=weights)
    assert to_host(found).tolist() == [2]


@pytest.mark.parametrize("span", [1, 7, 3 * members.SLOTS])
def test_each_position_is_listed_once_under_its_key(cuda, span):
    length = 3_000_001 if cuda.name == "gpu" else 4500
    labels = np.random.default_rng(span).integers(-5, span - 1, 2 * length)[::-2]
    found, sizes = members.members_of(cuda.put(labels), range(-3, span - 3))
    (inside,) = np.nonzero((labels >= -3) & (labels < span - 3))
    assert_same(sizes, np.bincount(labels[inside] + 3, minlength=span))
    found = to_host(found)[: len(inside)]
    assert np.array_equal(np.sort(found), inside)
    assert np.array_equal(labels[found], np.sort(labels[inside]))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        np.array([127, -128, 126, 124], "i1"),
        np.array([2**63 + 1, 0, 2**63 - 1, 2**63 - 2], "u8"),
        np.array([2**63 + 1, 2**63, 2**63 - 1, 2**63 - 3], "u8"),
        np.array([-(2**63), 2**63 - 1, 2 - 2**63, 3 - 2**63]),
    ],
    ids=str,
)
def test_integer_labels_on_a_slow_axis(cuda, monkeypatch, values, resident):
    for module in (api, scattered_groups):
        monkeypatch.setattr(module, "FEW_LABELS", 0)
    array, labels = sample("f4", (30, 8)), values[np.arange(30) ** 2 % 7 % 4]
    labels[-1], by = values[3], cuda.put if resident else np.asarray
    for given in (None, values[[2, 0]], values[[3]] + np.arange(2, dtype=values.dtype)):
        found = mg.groupby(cuda.put(array), by(labels), "mean", axis=0, groups=given)
        result, groups = map(to_host, found)
        assert_same(groups, np.unique(labels) if given is None else given)
        assert_same(result, oracle.grouped("mean", array, labels, groups, 0, result.dtype))


def test_many_labels_on_a_slow_axis_need_no_general_sort(emulator, monkeypatch):
    monkeypatch.setattr(scattered_groups, "distinct", None)
    monkeypatch.setattr("mgreduce.aggregations.groups.codes_of", None)
    labels = np.arange(scattered_groups.FEW_LABELS + 1) % 3 * 2
    array = emulator.upload(np.ones((len(labels), 8), "f4"))
    found, groups = map(to_host, mg.groupby(array, emulator.upload(labels), "mean", axis=0))
    assert (found.tolist(), groups.tolist()) == ([[1] * 8] * 3, [0, 2, 4])


@pytest.mark.parametrize(("dtype", "flavour"), [("f4", "normal"), ("f8", "wide"), ("c8", "normal")])
def test_a_remembered_launch_takes_other_values_and_labels(cuda, monkeypatch, dtype, flavour):
    kept = []  # so that no address is used again
    for seed in range(2):
        array = sample(dtype, (24, 8), flavour, seed)
        labels = np.random.default_rng(seed).permutation([0] * 20 + [1, 1, 2, 3]) + seed
        kept.append(cuda.put(array))
        found, groups = mg.groupby(kept[-1], labels, "sum", axis=0)
        assert_same(to_host(found), oracle.grouped("sum", array, labels, groups, 0, found.dtype))
        monkeypatch.setattr("mgreduce.backends.cuda.whole.prepare", None)

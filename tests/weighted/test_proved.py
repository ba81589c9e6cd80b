"""Weighted statistics, norms, products and sorted groups whose rounding the CPU proves."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.api.weighted import vector_norm, weighted_stats
from mgreduce.backends.cpu import proved, scatter, threads
from mgreduce.backends.cpu.proved import plan
from mgreduce.execute import plan_cache
from tests.core.test_product import assert_within_an_ulp
from tests.oracle import assert_same, exact
from tests.samples import FLAVOURS, sample
from tests.weighted import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

HOW = {"keepdims": False, "device": "cpu", "strategy": None, "split_every": None}
STATS = "sum", "mean", "var", "std"


def both_ways(call):
    """Its results and warnings, which must be the same without the proofs."""

    def outcome():
        plan_cache._known.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            return call(), {str(each.message) for each in caught}

    found, warned = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proved, "takes", lambda *_: False)
        right, expected = outcome()
    plan_cache._known.clear()
    for ours, theirs in zip(found, right, strict=True):
        assert_same(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
        assert_same(np.ma.filled(ours, 0), np.ma.filled(theirs, 0))
    assert warned == expected
    return found


def check_weighted(a, w, axes, skipna=False, ddof=0):
    for stat in STATS:
        (found,) = both_ways(
            lambda stat=stat: weighted_stats([stat], a, w, axes, skipna=skipna, ddof=ddof, **HOW)
        )
        right = oracle.weighted(stat, a, w, axes, found.dtype, skipna, ddof)
        assert_same(found, right, f"{stat} over {axes}")


def in_any_layout(random, array):
    order = random.permutation(array.ndim)
    steps = tuple(slice(None, None, step) for step in random.choice([1, 1, -1, 2], array.ndim))
    room = np.empty([2 * array.shape[k] for k in order], array.dtype).transpose(np.argsort(order))
    view = room[steps][tuple(map(slice, array.shape))] if random.integers(2) else array.copy("F")
    view[...] = array
    return view


@pytest.mark.parametrize("dtypes", ["f4 f4", "f4 f8", "f8 f4", "f8 f8", "i8 u8", "f2 u1", "i4 f4"])
def test_every_flavour(dtypes):
    of_values, of_weights = dtypes.split()
    for seed, flavour in enumerate(FLAVOURS):
        a, w = sample(of_values, (3, 9), flavour, seed), sample(of_weights, (3, 9), flavour, 99)
        check_weighted(a, w, (seed % 2,), skipna=seed % 3 == 0)
        check_weighted(a, abs(sample(of_weights, (3, 1))), (1 - seed % 2,), ddof=0.25)


@pytest.mark.parametrize("seed", range(40))
def test_any_shape_layout_mask_and_threads(monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 1 + seed % 3)
    monkeypatch.setattr(threads, "LEAST_SHARE", 100)
    monkeypatch.setattr(plan, "REDONE_ELEMENTS", 3000 if seed % 4 == 0 else plan.REDONE_ELEMENTS)
    shape = tuple(
        random.permutation([[2, 3, 1100], [1, 37, 300], [3, 4, 5], [1, 2, 20_000]][seed % 4])
    )
    axes = tuple(sorted(random.choice(3, random.integers(1, 4), replace=False).tolist()))
    if math.prod(shape[k] for k in range(3) if k not in axes) > 5000:
        axes = tuple(k for k in range(3) if k not in axes)
    a = random.normal(size=shape).astype(random.choice(["f4", "f8", "f2", ">f8"]))
    a[random.random(shape) < random.choice([0, 0.001, 0.3])] = np.nan
    a[random.random(shape) < random.choice([0, 0, 0.001])] = np.inf
    w = random.integers(0, 9, np.where(random.integers(2, size=3), shape, 1))
    w = in_any_layout(
        random, (w * random.choice([1, 0.1])).astype(random.choice(["f4", "f8", "i8"]))
    )
    a, skipna = in_any_layout(random, a), bool(random.integers(2))
    plain = a
    if seed % 5 == 0:
        a = np.ma.array(a, mask=random.random(shape) < 0.3)
    for stats in (["sum"], ["mean", "count"], ["std", "mean"]):
        found = both_ways(lambda s=stats: weighted_stats(s, a, w, axes, skipna=skipna, **HOW))
    both_ways(lambda: [vector_norm(a, order, axes, skipna, **HOW) for order in (1, 2, math.inf)])
    # Fractions are slow, so only one output is checked against them.
    last = tuple(slice(None) if k in axes else slice(-1, None) for k in range(3))
    if a is plain and a[last].size < 7000:
        weights = np.broadcast_to(w, shape)[last]
        right = oracle.weighted("mean", a[last], weights, axes, found[1].dtype, skipna)
        assert_same(np.ravel(found[1])[-1:], right.ravel())


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "i2", "i8"])
def test_groups_are_read_through_their_members(monkeypatch, dtype):
    random = np.random.default_rng(np.dtype(dtype).num)
    monkeypatch.setattr(scatter, "suits", lambda *_: False)
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    for seed in range(18):
        monkeypatch.setattr("mgreduce.execute.run.core_count", lambda seed=seed: 1 + seed % 3)
        monkeypatch.setattr(plan, "REDONE_ELEMENTS", int(random.choice([20, 1 << 17])))
        monkeypatch.setattr(plan, "DOUBTFUL", seed % 2)
        shape, axis = [[9], [2, 4], [300], [3, 8]][seed % 4], seed % 2
        shape.insert(axis, int(random.choice([1, 7, 60, 20_000 // math.prod(shape)])))
        a = sample(dtype.lstrip(">"), shape, FLAVOURS[seed % 9], seed).astype(dtype)
        a = in_any_layout(random, a)
        a = np.ma.array(a, mask=random.random(shape) < 0.3) if seed % 5 == 0 else a
        labels = (random.random(shape[axis]) ** 3 * 6).astype(int)
        w = random.random(np.where(random.integers(2, size=len(shape)), shape, 1))
        how = {"axis": axis, "groups": [4, 0, 1, 2], "fill_value": 0.5, "device": "cpu"}
        for stat in ("count", "sum", "nanmean", "std", "nanvar", "min", "nanmax"):
            how["weights"] = w if random.random() < 0.3 else None
            both_ways(lambda: mg.groupby(a, labels, stat, **how)[:1])  # noqa: B023


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_beside_ties(dtype):
    """The nudge that decides each is lost from the tail, so only the bound tells of it."""
    half = float(np.finfo(dtype).eps) / 2
    rows = [
        [1 + odd * 2 * half, half, big, nudge * 2.0**-shift, -big]
        for odd in (0, 1)
        for big in (0, 2.0**-30, 2.0**30, 2.0**60)
        for nudge in (-1, 0, 1)
        for shift in (60, 107, 120)
    ]
    a = np.array(rows, dtype)
    for w in (np.ones(5, dtype), np.array([1, 1, 0.5, 1, 0.5], dtype)):
        check_weighted(a, w, (1,))
    assert_same(mg.norm(a, 1, 1), oracle.norm(a, 1, (1,), dtype))


def test_a_tie_that_is_decided_by_a_product_that_underflows():
    a = np.array([[1, 2.0**-53, 1e-200], [1, 2.0**-53, -1e-200], [0, 0, -1e-200]])
    check_weighted(a, np.array([1, 1, 1e-200]), (1,))
    assert mg.dot([1, 2.0**-53, 1e-200], [1, 1, 1e-200]) == 1 + 2.0**-52


def test_roots_beside_ties():
    """The squares add up to (1 + 2**-53)**2, or to a little more."""
    a = np.array([[1, 2.0**-26, 2.0**-53, last] for last in (0, 2.0**-90, 1e-200)])
    assert mg.norm(a, 2, 1).tolist() == [1, 1 + 2.0**-52, 1 + 2.0**-52]


@pytest.mark.parametrize("offset", [0, 1e4, 1e7, 1e12])
def test_many_outputs_that_cancel(offset):
    random = np.random.default_rng(0)
    a, w = random.normal(offset, 1, (5000, 6)), random.random((5000, 6))
    both_ways(lambda: weighted_stats(["mean", "var", "std"], a, w, (1,), **HOW))
    w[:, 3:] = -w[:, :3]
    w[:, 0] += 1e-9
    both_ways(lambda: weighted_stats(["sum", "mean", "count"], a, w, (1,), **HOW))


@pytest.mark.parametrize("skipna", [False, True])
def test_ordinary_empty_and_missing_outputs_are_not_done_again(monkeypatch, skipna):
    a, w = sample("f4", (30, 200)), abs(sample("f8", (30, 1)))
    a[:, 0], a[3, 1], a[:, 2] = np.nan, np.nan, 0
    right = {stat: oracle.weighted(stat, a[:, :5], w, (0,), "f8", skipna) for stat in STATS}
    monkeypatch.delattr(proved.Plan, "_redo")
    for stat in STATS:
        assert_same(weighted_stats([stat], a, w, (0,), skipna=skipna, **HOW)[0][:5], right[stat])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ties_of_simple_weights_are_not_done_again(monkeypatch, dtype):
    a, w = sample(dtype, (300, 3)), np.array([1, 2, 1], dtype)
    monkeypatch.delattr(proved.Plan, "_redo")
    for stat in ("sum", "mean"):
        (found,) = weighted_stats([stat], a, w, (1,), **HOW)
        assert_same(found, oracle.weighted(stat, a, w, (1,), dtype))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8"])
def test_whole_products_at_the_end_of_their_dtype(dtype):
    most = np.iinfo(dtype).max
    assert mg.dot(np.array([most - 6, 2], dtype), np.array([1, 3], dtype)) == most
    with pytest.raises(OverflowError):
        mg.dot(np.array([most - 5, 2], dtype), np.array([1, 3], dtype))


def test_the_warnings_of_averages():
    a = np.array([[np.nan, np.nan], [1, 2], [np.inf, -np.inf], [3e38, 3e38]], "f4")
    for w in np.array([[1, 1], [0, 0], [1, -0.5]], "f4"):
        for rows in (a[:1], a[1:2], a[2:3], a[3:], a):
            both_ways(lambda r=rows, w=w: mg.nanaverage(r, 1, w, True))
            both_ways(lambda r=rows, w=w: mg.average(r, 1, w, True))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_at_the_ends_of_the_range(dtype):
    info = np.finfo(dtype)
    ends = [info.max, info.smallest_normal, info.smallest_subnormal, 0, np.inf, np.nan, 1]
    factors = [*ends, -0.0, -1.5, 0.5, 0.25, 0.75, 2, -4, 1e-3]
    a = np.array([[x, y] for x in ends for y in factors], dtype)
    for stat in ("prod", "nanprod"):
        (found,) = both_ways(lambda stat=stat: [getattr(mg, stat)(a, 1)])
        assert_same(found, exact(stat, a, 1))
        for row in a:
            both_ways(lambda stat=stat, row=row: [getattr(mg, stat)(row)])


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_products_in_threads(monkeypatch, axis):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 3)
    monkeypatch.setattr(threads, "LEAST_SHARE", 100)
    a = (1 + sample("f8", (4, 600)) / 8) * np.array([[2.0**900], [-(2.0**-900)], [1], [1]])
    a[:2, ::2] = a[1::-1, ::2]
    assert_within_an_ulp(mg.prod(a, axis), exact("prod", a, axis))


def test_broadcast_weights_are_not_expanded():
    a, w = np.ones((8, 500, 500), "f4"), np.linspace(1, 2, 500)[:, None]
    mg.average(a, (1, 2), w)
    tracemalloc.start()
    found, peak = mg.average(a, (1, 2), w), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == [1] * 8
    assert peak < a.nbytes / 8


@pytest.mark.parametrize("exponent", [-201, -199, 199, 201])
@pytest.mark.parametrize("last", [3, -0.0])
def test_lanes_that_grow_and_shrink_again(exponent, last):
    a = (1 + sample("f8", (21, 33)) / 8) * 2.0 ** np.repeat([exponent, -exponent, 0], [10, 10, 1])[
        :, None
    ]
    a[-1, ::2] = last
    found, right = mg.prod(a, 0), exact("prod", a, 0)
    assert_within_an_ulp(found, right)
    assert_same(np.signbit(found), np.signbit(right))

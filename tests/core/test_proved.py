"""Results that the CPU proves from estimates: their values, flags and shares."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cpu import proved, threads
from mgreduce.backends.cpu.backend import by_rows, initial_partials
from mgreduce.backends.cpu.proved import plan, walk
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import finalize
from mgreduce.operators.request import Output
from tests.conftest import Backend
from tests.core.checks import check
from tests.core.test_partials import request_for
from tests.oracle import assert_same, exact
from tests.samples import FLAVOURS, FLOATS, INTEGERS, sample, stats_of

cpu = Backend("cpu")
ROUNDED = ("sum", "mean", "var", "std")
floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


def check_plan(piece, request, threads=1):
    """Its values, masks and flags must be those of the exact path."""
    assert proved.takes(piece, request)
    ours = proved.Plan(piece, request)(piece, threads)
    right = finalize(by_rows(piece, request), request, initial_partials(request))
    about = f"{piece.data.dtype}{piece.data.shape} {piece.data.strides} over {piece.axes}"
    for output, a, b in zip(request.outputs, ours.values, right.values, strict=True):
        assert_same(np.ma.getmaskarray(a), np.ma.getmaskarray(b), f"{output.stat} of {about}")
        assert_same(np.ma.filled(a, 0), np.ma.filled(b, 0), f"{output.stat} of {about}")
    assert ours.status == right.status, about


@pytest.fixture
def redone(monkeypatch):
    """The outputs that were redone."""
    found, redo = [], proved.Plan._redo

    def noted(self, piece, doubts, *rest):
        found.extend(doubts.tolist())
        return redo(self, piece, doubts, *rest)

    monkeypatch.setattr(proved.Plan, "_redo", noted)
    return found


def any_layout(random, make, shape):
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 1, -1, 2], len(shape))
    stored = make([shape[axis] * abs(steps[axis]) for axis in order])
    return stored.transpose(np.argsort(order))[tuple(slice(None, None, k) for k in steps)]


def any_mask(random, shape):
    sizes, share = [random.choice([1, n, n]) for n in shape], random.choice([0.1, 0.6, 0.95])
    return np.broadcast_to(any_layout(random, lambda s: random.random(s) < share, sizes), shape)


@pytest.mark.parametrize("dtype", ["?", *INTEGERS, *FLOATS], ids=str)
def test_random_shapes_layouts_masks_and_shares(monkeypatch, dtype):
    random = np.random.default_rng(np.dtype(dtype).num)
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    monkeypatch.setattr(plan, "DOUBTFUL", 0)
    for seed in range(90 if dtype in FLOATS else 25):
        monkeypatch.setattr(walk, "MOST_STEPS", int(random.choice([16, 256])))
        monkeypatch.setattr(walk, "WIDEST", int(random.choice([16, 1024])))
        monkeypatch.setattr(plan, "REDONE_ELEMENTS", int(random.choice([200, 1 << 17])))
        rank, flavour = random.integers(1, 5), random.choice(FLAVOURS)
        shape = [int(n) for n in 6000 ** (random.dirichlet(np.ones(rank)) * random.uniform(0.5, 1))]
        array = any_layout(random, lambda s: sample(dtype, s, flavour, seed), shape)  # noqa: B023
        if seed % 5 == 4 and array.dtype.kind != "V":
            array = array.astype(array.dtype.newbyteorder())
        axes = tuple(np.flatnonzero(random.random(rank) < 0.5).tolist())
        where, hidden = (any_mask(random, shape) if random.random() < 0.3 else None for _ in "ab")
        stats = [stat for stat in stats_of(dtype) if random.random() < 0.5] or ["count"]
        request = request_for(dtype, stats, skipna=random.random() < 0.5)
        request = replace(request, masked=hidden is not None, ddof=random.choice([0, 0, 1, 2.5]))
        piece = Piece.of(array, axes, where)._replace(hidden=hidden)
        check_plan(piece, request, int(random.choice([1, 1, 3])))


def ordinary(random, dtype, shape):
    normal = random.standard_normal(shape)
    kinds = normal, 288 + 3 * normal, normal.round(1), np.exp(3 * normal), np.exp(-16 * normal**2)
    return [each.astype(dtype) for each in kinds]


@floats
@pytest.mark.parametrize("length", [2, 3, 4, 7])
def test_millions_of_short_outputs_and_few_are_redone(dtype, length, redone):
    """Over two million in all. Many lie exactly on ties."""
    request = request_for(dtype, ROUNDED)
    for axis, array in enumerate(ordinary(np.random.default_rng(length), dtype, (length, 15_000))):
        del redone[:]
        check_plan(Piece.of(array.T.copy() if axis % 2 else array, (axis % 2,)), request)
        assert len(redone) < 15_000 * 0.06


@floats
@pytest.mark.parametrize("axis", [0, 1])
def test_missing_constant_and_offset_outputs_are_not_redone(dtype, axis, redone):
    array = sample(dtype, (200, 200), "offset") - sample(dtype, (200, 200), "normal", 1)
    array[:, :20], array[:, 20:40], array[:9, 40:60], array[:, 60:80] = np.nan, 0, np.nan, 0.1
    array = array.T.copy() if axis else array
    for skipna in (False, True):
        check_plan(Piece.of(array, (axis,)), request_for(dtype, stats_of(dtype), skipna))
    assert not redone


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16], ids=str)
def test_every_half_is_read_and_written(dtype):
    halves = np.arange(1 << 16, dtype="u2").view(dtype)
    request = request_for(dtype, ("sum", "mean", "std", "max"))
    check_plan(Piece.of(np.stack([halves, np.roll(halves, 1)]), (0,)), request)
    check_plan(Piece.of(halves[::-1, None], (1,)), request)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_integers_around_the_last_that_a_double_holds(backend, dtype):
    near = [2**53 + step for step in range(-3, 4)] + [0, 1, 2**52, 2**52 + 1]
    near += [-each for each in near if dtype == "i8"]
    check(backend, np.array(list(itertools.product(near, repeat=2)), dtype), 1)


@pytest.mark.parametrize(("dtype", "initial"), [("f4", -0.0), ("f4", -np.inf), ("i2", 1)])
@pytest.mark.parametrize("stat", ["min", "max"])
def test_an_initial_extreme(dtype, initial, stat):
    array, where = sample(dtype, (2, 90), "few"), sample("f4", (2, 90)) > 0
    output = Output(stat, np.dtype(dtype), np.dtype(dtype).type(initial))
    check_plan(Piece.of(array, (0,), where), replace(request_for(dtype), outputs=(output,)))


@pytest.mark.parametrize(
    ("dtype", "result"), [("f4", "f2"), ("f4", "f4"), ("f8", "f4"), ("f8", "f8")]
)
@pytest.mark.parametrize("count", [3, 4, 7, 64])
def test_sums_and_means_on_and_beside_ties(backend, dtype, result, count):
    top = 2.0 ** (np.finfo(result).nmant + 1)
    nudges = [0, *(sign * 2.0**-bits for sign in (1, -1) for bits in (10, 29, 31, 50, 54, 110))]
    scales = [
        1,
        -1,
        float(np.finfo(result).smallest_subnormal) / 2,
        np.finfo(result).max / top / 128,
    ]
    cases = itertools.product([1, count], [1, 3, -0.5, 0], nudges, map(float, scales))
    array = np.array([np.array([top * n, half * n, nudge]) * by for n, half, nudge, by in cases])
    array = np.pad(array, [(0, 0), (0, count - 3)]).astype(dtype)
    check(backend, array, 1, stats=("sum", "mean"), dtype=result)
    check(backend, array.T.copy(), 0, stats=("sum", "mean"), dtype=result)


@floats
def test_spreads_on_and_beside_ties(backend, dtype):
    """The `std` of a and -b, however often repeated, is their mean."""
    eps = np.finfo(dtype).eps
    ends = [(1 + k * eps, -1) for k in range(8)] + [(2, -eps * (1 + k * eps)) for k in (-1, 0, 1)]
    for repeats in (1, 2, 40):
        check(backend, np.tile(np.array(ends, dtype), repeats), 1, stats=("var", "std"))
    tie, least = 2 + 2.0**-23, float(np.finfo("f8").smallest_subnormal)
    beside = np.array([(tie, k * by) for k in (-1, 0, 1) for by in (2.0**-60, least)])
    check(backend, beside, 1, stats=("std",), dtype="f4")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4"])
@pytest.mark.parametrize("length", [2040, 2048, 4100])
def test_the_first_extreme_of_integers_at_every_step_of_a_block(dtype, length):
    info, places = np.iinfo(dtype), np.arange(length - 1, 0, -7)
    array = np.where(np.arange(length) < places[:, None], info.min, info.max).astype(dtype)
    assert_same(mg.argmax(array, 1), places)
    assert_same(mg.argmin(~array.T.copy(), 0), places)


@pytest.mark.parametrize("where", [True, np.arange(70) > 0], ids=["remembered", "planned"])
def test_a_call_that_is_mostly_in_doubt_goes_the_exact_way_at_once(monkeypatch, redone, where):
    monkeypatch.setattr(plan, "REDONE_ELEMENTS", 100)
    array = sample("f4", (9, 70))
    array[0, 5:] = np.inf
    assert_same(mg.sum(array, 0, where=where), exact("sum", np.where(where, array, 0), 0))
    assert not redone


@pytest.mark.parametrize("size", [1e-150, 1e200])
@pytest.mark.parametrize("odd", [0.3, np.nan])
@pytest.mark.parametrize("width", [9, 15, 21])
def test_an_output_that_is_in_doubt_only_beside_its_later_neighbours(size, odd, width):
    array = np.full((2, width), size)
    array[0, -1] *= odd
    check_plan(Piece.of(array, (0,)), request_for("f8", ["mean"]))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_any_byte_but_zero_is_true(axis):
    """As in the arrays of Pillow's one-bit images."""
    odd = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], "u1"), (50, 90)).view(bool)
    plain, x = odd.view("u1") != 0, sample("f4", odd.shape)
    calls = [
        lambda a, stat=stat: getattr(mg, stat)(a, axis) for stat in (*ROUNDED, "argmax", "max")
    ]
    calls += [lambda a: mg.average(x, axis, a), lambda a: mg.norm(a, axis=axis)]
    calls += [lambda a: mg.groupby(a[0], np.arange(90) % 4, "sum")[0]]
    for call in calls:
        assert_same(call(odd), call(plain))
        assert_same(call(odd[::-1, ::-1]), call(plain[::-1, ::-1]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_long_sums_of_the_ends_of_integers(dtype):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    array = np.repeat(np.array(ends * 8, dtype)[:, None], 5000, axis=1)
    assert (
        mg.sum(array, 1).tolist()
        == mg.sum(array.T.copy(), 0).tolist()
        == [5000 * e for e in ends * 8]
    )


def test_half_a_distance_that_is_a_tie_in_a_narrower_range():
    array = np.array([[2.0**-24, -(2.0**-100)], [3 * 2.0**-24, 2.0**-100]], ml_dtypes.bfloat16)
    assert mg.std(array, 1, dtype="f2").tolist() == [2.0**-24] * 2


def test_extreme_arguments():
    assert mg.sum(np.array([np.inf, 1]).reshape((1,) * 63 + (2,))) == np.inf
    assert np.isnan(mg.nansum(np.ones(3), min_count=10**400))
    assert mg.max(np.arange(1 << 18) + 2**60) == 2**60 + (1 << 18) - 1


def test_a_thread_gets_a_share_only_if_that_repays_waking_it():
    sizes = [10**5, 10**6, 10**7, 10**9]
    assert [threads.repaid(16, size) for size in sizes] == [1, 2, 8, 16]


@pytest.mark.parametrize("order", ["C", "F"])
def test_results_lie_in_memory_as_numpys_do(order):
    array = np.ones((3, 4, 5), order=order)
    assert mg.sum(array, 1).strides == np.sum(array, 1).strides

"""A host table's pairs of doubles: what they hold, what they pass on, and how they round."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from mgreduce.aggregations.groups import ByGroups, Fill
from mgreduce.backends.cpu import backend, matrices, pair_results, pairs, proved, table
from mgreduce.backends.cpu.table import HostTable, takes_thin
from mgreduce.backends.piece import Groups, Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.finalize import finalize
from mgreduce.operators.request import Output
from tests.core.states import canonical, fraction
from tests.core.test_partials import request_for
from tests.oracle import assert_same, exact, rounded
from tests.samples import FLAVOURS, sample

ALL = ("count", "sum", "mean", "var", "std", "min", "max")
floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


def table_of(request, *arrays, axes=(0,), where=None, threads=1):
    pieces = [Piece.of(array, axes, where) for array in arrays]
    found = HostTable(request, int(np.prod(pieces[0].output_shape)))
    for piece in pieces:
        found.add(piece, Settings(threads=threads))
    found.settle()
    return found


def merged(*tables):
    total = HostTable(tables[0].request, tables[0].rows)
    for each in tables:
        total.merge(each)
    return total


def finished(found):
    return found.finish(found.request, [None] * len(found.request.outputs), False)


def check_table(found, array, axes=(0,), where=None):
    """Its state, values and flags must be those that the loops over rows give."""
    request = found.request
    right = backend.by_rows(Piece.of(array, axes, where), request)
    ours, theirs = finished(found), finalize(right, request, [None] * len(request.outputs))
    assert ours.status == theirs.status
    for output, a, b in zip(request.outputs, ours.values, theirs.values, strict=True):
        assert_same(a, b.ravel(), output.stat)
    assert canonical(found.partial()) == canonical(right)


def check_values(found, array):
    request = found.request
    for (stat, dtype, _), values in zip(request.outputs, finished(found).values, strict=True):
        wanted = dtype if stat in ("sum", "mean", "var", "std") else None
        options = {"skipna": request.skipna, "ddof": request.ddof, "dtype": wanted}
        assert_same(values, exact(stat, array, 0, **options), stat)


def mixed(dtype, height, each=8):
    kinds = [sample(dtype, (height, each), kind, seed) for kind in FLAVOURS for seed in (0, 1)]
    constants = np.tile(np.array([0, -0.0, np.nan, np.inf, 0.1], dtype), (height, 1))
    return np.hstack([*kinds, constants])


@floats
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("stats", [ALL, ("mean",), ("count",), ("min", "max")], ids=str)
def test_every_kind_of_column_by_every_route(dtype, skipna, stats):
    array, request = mixed(dtype, 30), request_for(dtype, stats, skipna)
    parts = np.split(array, [1, 3, 10, 18])
    tables = [table_of(request, part) for part in parts]
    before = [pickle.dumps(each) for each in tables]
    check_table(table_of(request, *parts), array)
    check_table(merged(merged(*tables[:2]), merged(*map(pickle.loads, before[2:]))), array)
    check_values(merged(*tables[::-1]), array)
    assert [pickle.dumps(each) for each in tables] == before


@floats
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_columns_of_one_kind(dtype, flavour):
    """One wild column sends its neighbours the slow way, so here they are all alike."""
    array = sample(dtype, (43, pairs.TILE + 67), flavour)
    for stats in (("sum", "mean"), ALL):
        request = request_for(dtype, stats, skipna=True)
        check_table(merged(*(table_of(request, each) for each in np.split(array, [21]))), array)


@floats
@pytest.mark.parametrize("stat", ["sum", "var"])
def test_every_spread_around_the_limits_of_a_band(dtype, stat):
    request, random = request_for(dtype, [stat]), np.random.default_rng(0)
    for spread in range(18, 60):
        array = random.uniform(1.9, 2, (8, 64)).astype(dtype)
        array[random.integers(0, 8, 64), np.arange(64)] *= 2.0**-spread * 0.55
        array[:, 32:] *= random.choice([-1, 1], (8, 32))
        check_table(table_of(request, array), array)


@floats
def test_every_scale(dtype):
    info, request = np.finfo(dtype), request_for(dtype, ALL)
    significands = np.random.default_rng(0).uniform(-2, 2, (9, 64))
    ends = [info.minexp - info.nmant, info.minexp, info.maxexp - 4]
    limits = [-540, -511, -480, -400, -200, 200, 400, 508] if dtype == "f8" else [-75, 63]
    for scale, step in itertools.product(ends + limits, range(-2, 4)):
        array = np.ldexp(significands, scale + step).clip(-info.max, info.max).astype(dtype)
        check_table(table_of(request, array), array)


@pytest.mark.parametrize("result", ["f4", "f8"])
@pytest.mark.parametrize("count", [3, 4, 6, 7, 2**24 + 1, 2**32 + 2])
@pytest.mark.parametrize("stat", ["sum", "mean"])
def test_sums_and_means_on_and_beside_ties(result, count, stat):
    """More elements than fit in memory, so the count is set."""
    divisor = count if stat == "mean" else 1
    request = replace(request_for("f8"), outputs=(Output(stat, np.dtype(result)),))
    top = 2.0 ** (np.finfo(result).nmant + 1)
    nudges = [0, *(sign * 2.0**-bits for sign in (1, -1) for bits in (10, 29, 31, 50, 54, 300))]
    middles = [(top, 1), (top, 3), (top, -0.5), (top, 0)]
    scales = [1, -1, 2.0**-151, 2.0**-1000, 2.0**103]
    cases = itertools.product(middles, nudges, scales)
    array = np.array(
        [np.array([a * divisor, b * divisor, c]) * d for (a, b), c, d in cases]
    ).T.copy()
    found = table_of(request, array)
    found._planes[0] += count - len(array)
    right = [rounded(sum(map(Fraction, each.tolist())) / divisor, result) for each in array.T]
    assert_same(finished(found).values[0], np.array(right, result))


@floats
@pytest.mark.parametrize("ddof", [0, 1, 0.1, 2, -3, 1e300])
def test_spreads_on_ties_and_after_cancellation(dtype, ddof):
    """Half the distance between two values is their `std`, and is often a tie."""
    request = replace(request_for(dtype, ("var", "std")), ddof=float(ddof))
    two, bits = sample(dtype, (2, 200)), np.finfo(dtype).nmant
    offset = sample(dtype, (5, 2 * bits)) + np.exp2(np.arange(2 * bits) // 2 + 3).astype(dtype)
    nearly_constant = np.tile(two[0], (5, 1))
    nearly_constant[0, ::2] = np.nextafter(nearly_constant[0, ::2], 0)
    for array in (two, np.hstack([offset, nearly_constant])):
        check_values(table_of(request, array), array)
        check_table(table_of(request, array), array)


@floats
def test_ordinary_data_needs_no_limbs_to_be_held_or_rounded(dtype, monkeypatch):
    array = sample(dtype, (30, 300)) + 8
    array[:, :20], array[:, 20:40], array[3, 40:60] = np.nan, 0, np.nan
    if dtype == "f4":
        array[:, 60:80] = -1.8
    request = request_for(dtype, ("sum", "mean", "std"), skipna=True)
    found = merged(table_of(request, array[:7], array[7:14]), table_of(request, array[14:]))
    monkeypatch.setattr(table, "finalize", None)
    check_values(found, array)
    assert found.nbytes == 300 * (40 if dtype == "f4" else 56)


def test_a_wild_column_costs_only_itself_and_only_once():
    array, request = sample("f8", (80, 1000)), request_for("f8", ("mean",))
    array[0, 17], array[1, 17] = 1e300, 1e-300
    array[np.arange(2, 80, 2), np.arange(100, 139)] = np.inf
    found = table_of(request, *np.split(array, 40))
    assert len(pickle.dumps(found)) < 30 * 1000
    assert found._planes[0, 17] >= 76
    check_table(merged(found), array)


def test_a_count_past_2_to_the_32():
    array, request = sample("f4", (3, 64)), request_for("f4", ("count", "mean", "std"))
    found = table_of(request, array)
    for _ in range(32):
        found = merged(found, found)
    count, mean, std = finished(found).values
    assert (count == 3 << 32).all()
    assert_same(mean, exact("mean", array, 0))
    assert_same(std, exact("std", array, 0))
    assert (
        fraction(found.partial().states[1][1], 0)
        == sum(map(Fraction, array[:, 0].tolist())) * 2**32
    )


@pytest.mark.parametrize(
    "dtype", ["f2", ml_dtypes.bfloat16, ">f4", ">f8", "?", "u1", "i2", "i4", "u4"], ids=str
)
def test_dtypes_that_are_copied(dtype):
    native = np.dtype(dtype).newbyteorder("=") if dtype in (">f4", ">f8") else np.dtype(dtype)
    request = request_for(native, ALL[:5] if native.kind in "biu" else ALL)
    array = np.hstack([sample(native, (11, 40), each) for each in ("any bits", "special", "huge")])
    found = table_of(request, *np.split(array.astype(dtype), [4]))
    assert takes_thin(request)
    assert found._planes is not None
    check_table(found, array)


@pytest.mark.parametrize(("dtype", "stat"), [("i8", "sum"), ("c8", "sum"), ("f4", "argmax")])
def test_what_pairs_cannot_hold_does_not_take_thin_pieces(dtype, stat):
    assert not takes_thin(request_for(dtype, [stat]))


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_layouts_masks_and_threads(monkeypatch, skipna, threads):
    monkeypatch.setattr(matrices, "COPIED_ELEMENTS", 700)
    monkeypatch.setattr(matrices, "SLAB_ROWS", 5)
    monkeypatch.setattr(matrices, "SLAB_ELEMENTS", 1)
    monkeypatch.setattr(table, "LEAST_SHARE", 1)
    monkeypatch.setattr(table, "LEFT_ELEMENTS", 20)
    request, cube = request_for("f4", ALL, skipna), mixed("f4", 6 * 4).reshape(6, 4, -1)
    some = np.random.default_rng(0).random(cube.shape) < 0.6
    views = cube, cube[::-1], cube[::2, :, 3:], cube[..., ::-2], np.asfortranarray(cube), cube.T
    for array, axes in itertools.product(views, [(0,), (1,), (0, 1)]):
        check_table(table_of(request, array, axes=axes, threads=threads), array, axes)
    for where in (some, some & (cube == cube)):
        check_table(table_of(request, cube, where=where, threads=threads), cube, where=where)
        masked = np.ma.MaskedArray(cube, ~where)
        check_table(table_of(replace(request, masked=True), masked, threads=threads), masked)


@pytest.mark.parametrize("min_count", [1, 4])
def test_min_count(min_count):
    array = mixed("f4", 4)
    request = replace(request_for("f4", ["sum"], skipna=True), min_count=min_count)
    check_table(table_of(request, array), array)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_groups_on_a_slow_axis(monkeypatch, axis):
    monkeypatch.setattr(matrices, "SLAB_ROWS", 5)
    monkeypatch.setattr(matrices, "SLAB_ELEMENTS", 1)
    labels = np.array([3] * 9 + [0, 1, 0, 3, 1, 2, 2, 4, 0, 0, 0, 1])  # 4 is left out.
    array = np.ascontiguousarray(np.moveaxis(mixed("f4", 42).reshape(21, 2, -1), 0, axis))
    request = request_for("f4", ("mean", "std", "max"), skipna=True)
    by_groups = ByGroups(request, Settings(), axis, 4, None, (Fill(np.dtype("f4"), np.nan),) * 3)
    whole = Piece.of(array, (axis,), labels=labels.reshape((-1,) + (1,) * (2 - axis)))
    pieces = [whole.cut(box) for box in whole.boxes((axis,), 7)]
    states = [by_groups.state_of(pieces[2:]), by_groups.state_of(pieces[:2])]
    assert all(state.store._planes is not None for state in states)
    found = by_groups.finished(by_groups.merged(states), False)
    for output, values in zip(request.outputs, found, strict=True):
        groups = (array.compress(labels == label, axis) for label in range(4))
        right = [exact(output.stat, each, axis, skipna=True) for each in groups]
        assert_same(values, np.stack(right, axis))


def test_a_stretch_of_another_table_and_threads_that_merge_and_finish(monkeypatch):
    monkeypatch.setattr(table, "LEAST_SHARE", 1)
    monkeypatch.setattr(pair_results, "STRETCH", 50)
    array, request = mixed("f8", 9, 20), request_for("f8", ALL, skipna=True)
    some = HostTable(request, 250)
    for part in np.split(array, 3):
        some.merge(table_of(request, part), first=70, threads=3)
    check_table(some, array[:, 70:320])
    in_threads = some.finish(request, [None] * len(ALL), False, threads=3)
    for ours, theirs in zip(in_threads.values, finished(some).values, strict=True):
        assert_same(ours, theirs)


def test_reading_from_many_threads_and_adding_afterwards():
    array, request = mixed("f4", 12), request_for("f4", ALL)
    found = table_of(request, array[:6])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check_table(found, array[:6]), range(8)))
    found.add(Piece.of(array[6:], (0,)), Settings())
    check_table(found, array)


def test_a_table_survives_the_network():
    array, buffers = mixed("f8", 9), []
    found = table_of(request_for("f8", ALL), array)
    header = pickle.dumps(found, 5, buffer_callback=buffers.append)
    arrived = pickle.loads(header, buffers=[bytes(buffer) for buffer in buffers])
    check_table(arrived, array)
    check_table(merged(arrived, arrived), np.vstack([array, array]))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", ["f4", ">f4"])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_whole_array_of_such_columns(monkeypatch, threads, dtype, grouped):
    monkeypatch.setattr("mgreduce.backends.cpu.threads.LEAST_SHARE", 1)
    array = mixed("f4", 14 * 4, 24).reshape(14, 4, -1).astype(dtype)
    request, piece = request_for("f4", ALL, skipna=True), Piece.of(array, (0,))
    if grouped:
        groups = Groups(np.array([[0, 9], [9, 4]]), np.arange(14)[::-1], 9)
        piece = Piece.of(np.broadcast_to(array, (2, *array.shape)), (1,))._replace(groups=groups)
    initials = [None] * len(ALL)
    right = finalize(backend.by_rows(piece.gathered(), request), request, initials)
    found = proved.Plan(piece, request)(piece, threads)
    assert found.status == right.status
    for ours, theirs in zip(found.values, right.values, strict=True):
        assert_same(ours, theirs)

"""Results that a GPU proves from enclosures: their values, flags and redos."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.backend import by_rows, initial_partials
from mgreduce.backends.cuda import estimates, many_outputs, reports, tuning, whole
from mgreduce.backends.piece import Piece
from mgreduce.operators.finalize import FLOATING_POINT, finalize
from mgreduce.operators.request import Output, Request
from mgreduce.operators.weighted import Weighted
from tests.core.checks import check
from tests.core.test_partials import request_for
from tests.core.test_product import assert_within_an_ulp
from tests.core.test_proved import ROUNDED, any_layout, any_mask, ordinary
from tests.oracle import assert_same, exact
from tests.samples import FLAVOURS, sample, stats_of

floats = pytest.mark.parametrize("dtype", ["f4", "f8"])


@pytest.fixture
def fitted(monkeypatch):
    """Every array gets the kernels of a large one."""
    monkeypatch.setattr(tuning, "LEAST_FITTED", 0)


@pytest.fixture
def lost(monkeypatch):
    """Zero, then how many outputs each report that was read had lost."""
    found, read = [0], reports.read

    def noted(*arguments):
        found.append((report := read(*arguments))[1])
        return report

    monkeypatch.setattr(reports, "read", noted)
    return found


def check_proof(cuda, piece, request):
    """Its values and flags must be those of the exact path."""
    assert estimates.takes(request)
    initials, resident = initial_partials(request), piece.mapped(cuda.put)
    prepared = whole.prepare(resident, request, "auto")
    prepared._waits = True
    values, status = prepared(resident.data)
    right = finalize(by_rows(piece, request), request, initials)
    about = f"{piece.data.dtype}{piece.data.shape} {piece.data.strides} over {piece.axes}"
    for output, ours, theirs in zip(request.outputs, values, right.values, strict=True):
        assert_same(to_host(ours), theirs, f"{output.stat} of {about}")
    assert status & ~FLOATING_POINT == right.status & ~FLOATING_POINT, about


def only_on_a_gpu(*cases):
    """Each is another kernel, which the emulator would take too long to build."""
    return [pytest.param("gpu", *case, marks=pytest.mark.gpu) for case in cases]


def everywhere(*cases):
    return [*(("emulator", *case) for case in cases), *only_on_a_gpu(*cases)]


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("cuda", "dtype", "lengths", "masked"),
    [
        *everywhere(("f4", (2, 3), True), ("f8", (4,), False), ("f2", (300,), False)),
        *only_on_a_gpu(("f8", (2,), True), ("f4", (), False), ("f4", (32,), False)),
        *only_on_a_gpu(("f2", (7,), True), ("u1", (16,), False), ("i8", (3,), False)),
        *only_on_a_gpu(("i2", (3, 300), True), ("i4", (3, 70), False), ("?", (600,), False)),
        *only_on_a_gpu((ml_dtypes.bfloat16, (8,), False), ("u8", (50,), True)),
    ],
    indirect=["cuda"],
    ids=str,
)
def test_random_layouts_masks_and_flavours(cuda, dtype, lengths, masked):
    random = np.random.default_rng(sum(lengths))
    for seed, flavour in enumerate(FLAVOURS):
        kept = [int(random.integers(2, 3000 // max(np.prod(lengths), 4) + 3))]
        kept += [3] * (cuda.name == "gpu" and seed % 2)
        order = random.permutation(len(kept) + len(lengths))
        shape, axes = [[*kept, *lengths][at] for at in order], np.flatnonzero(order >= len(kept))
        array = any_layout(random, lambda s: sample(dtype, s, flavour, seed), shape)  # noqa: B023
        request = request_for(dtype, stats_of(dtype), skipna=seed % 3 == 2)
        request = replace(request, ddof=random.choice([0, 0, 1, 2.5, -1]))
        where = any_mask(random, shape) if masked else None
        check_proof(cuda, Piece.of(array, tuple(axes.tolist()), where), request)


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("cuda", "dtypes", "length"),
    [
        *everywhere(("f4 f4", 3)),
        *only_on_a_gpu(("f8 f8", 2), ("f8 f4", 70), ("f2 u1", 300), ("i8 i4", 5), ("f4 f4", 40)),
    ],
    indirect=["cuda"],
)
def test_weights(cuda, dtypes, length):
    element, weight = map(np.dtype, dtypes.split())
    result = np.result_type(element, weight, np.float32)
    outputs = tuple(Output(stat, result) for stat in (*ROUNDED, "weight"))
    request = Request(element, outputs, weight=weight, operator=Weighted(element, weight, 2))
    for seed, flavour in enumerate(FLAVOURS):
        array = sample(element, (length, 9), flavour, seed)
        for weights in (sample(weight, array.shape, flavour, 99), abs(sample(weight, (length, 1)))):
            own = replace(request, skipna=seed % 2 and cuda.name == "gpu", ddof=seed % 3 / 2)
            check_proof(cuda, Piece.of(array, (0,), weights=weights), own)


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("cuda", "dtype", "stat", "length"),
    [
        *everywhere(("f4", "mean", 3), ("f8", "std", 2)),
        *only_on_a_gpu(
            *((d, s, n) for d in ("f2", "f4", "f8") for s in ROUNDED for n in (2, 4, 7))
        ),
        *only_on_a_gpu(("f4", "std", 40), ("f8", "mean", 40)),
    ],
    indirect=["cuda"],
)
def test_millions_of_short_outputs_and_few_are_redone(cuda, lost, dtype, stat, length):
    """On a GPU, 38 million in all. Many lie exactly on ties."""
    outputs = 200_000 if cuda.name == "gpu" else 2000
    with np.errstate(over="ignore"):
        arrays = ordinary(np.random.default_rng(length), dtype, (length, outputs))
    for array in arrays:
        check_proof(cuda, Piece.of(array, (0,)), request_for(dtype, [stat]))
    # A float64 variance of two can be a tie of more bits than its enclosure has.
    assert max(lost) < outputs * (0.03 if (dtype, stat, length) == ("f8", "var", 2) else 0.01)


@floats
@pytest.mark.parametrize("axis", [0, 1])
def test_missing_infinite_and_offset_outputs_are_not_redone(cuda, lost, dtype, axis):
    array = (288 + sample(dtype, (200, 100))).astype(dtype)
    array[:, :20], array[:, 20:40], array[:9, 40:60], array[7, 60:80] = np.nan, 0, np.nan, np.inf
    array[:, 80:90] = 0.1 if dtype == "f4" else 7
    array = array.T.copy() if axis else array
    for skipna in (False, True):
        check_proof(cuda, Piece.of(array, (axis,)), request_for(dtype, stats_of(dtype), skipna))
    assert set(lost) == {0}


@pytest.mark.parametrize("long", [False, True], ids=["waiting", "not waiting"])
@pytest.mark.parametrize("axis", [0, 1])
def test_many_doubts_are_redone_in_windows_and_the_rest_in_full(
    cuda, monkeypatch, lost, axis, long
):
    monkeypatch.setattr(whole, "LONG_BYTES", 0 if long else whole.LONG_BYTES)
    monkeypatch.setattr(many_outputs, "MOST_REDONE", 4)
    array = sample("f8", (3, 2500))
    array[:, ::2] = array[0, ::2] * 2.0**600  # Their squares overflow.
    array[0, ::500] = 2.0**-600
    array = array.T.copy() if axis else array
    assert_same(cuda(mg.std, array, axis), exact("std", array, axis))
    assert max(lost) == (0 if long else 1250)


@pytest.mark.parametrize(("dtype", "initial"), [("f2", -0.0), ("f8", -np.inf), ("i2", -1)])
@pytest.mark.parametrize("stat", ["min", "max"])
@pytest.mark.gpu
@pytest.mark.parametrize("cuda", ["gpu"], indirect=True)
def test_an_initial_extreme(cuda, dtype, initial, stat):
    array, where = sample(dtype, (2, 90), "few"), sample("f4", (2, 90)) > 0
    output = Output(stat, np.dtype(dtype), np.dtype(dtype).type(initial))
    check_proof(cuda, Piece.of(array, (0,), where), replace(request_for(dtype), outputs=(output,)))


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("cuda", "dtype", "length"),
    [*everywhere(("f4", 5)), *only_on_a_gpu(("f8", 31), ("f2", 300), ("f4", 2))],
    indirect=["cuda"],
)
def test_products(cuda, dtype, length):
    for array in (np.exp(sample(dtype, (length, 9)) / 4), sample(dtype, (length, 9), "tiny")):
        assert_within_an_ulp(cuda(mg.prod, array, 0), exact("prod", array, 0))


def test_results_lie_in_memory_as_the_input_does(cuda):
    array = sample("f4", (3, 4, 5, 6)).transpose(2, 0, 3, 1)
    check(cuda, array, 2)
    found = mg.describe(cuda.put(array), 2, stats=stats_of("f4"))["sum"]
    assert found.strides == (4, 80, 20)


def test_a_remembered_call_reads_its_new_operands(cuda):
    array = sample("f4", (5, 40))
    for seed in (1, 2):
        where, weights = sample("f4", array.shape, seed=seed) > 0, sample("f4", 5, seed=seed)
        right = mg.sum(array, 0, where=where), mg.average(array, 0, weights)
        assert_same(cuda(mg.sum, array, 0, where=cuda.put(where)), right[0])
        assert_same(cuda(mg.average, array, 0, cuda.put(weights)), right[1])
        assert_same(cuda(mg.dot, array[:, 0], cuda.put(weights)), mg.dot(array[:, 0], weights))
    for initial in (0.0, -0.0):
        assert_same(cuda(mg.max, -abs(array), 0, initial=initial), np.full(40, initial, "f4"))


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    ("cuda", "dtype", "stat", "size"),
    [*everywhere(("f4", "nanstd", 4)), *only_on_a_gpu(("f8", "max", 2), ("f2", "mean", 11))],
    indirect=["cuda"],
)
def test_small_groups_on_a_slow_axis(cuda, dtype, stat, size):
    labels = np.random.default_rng(0).permutation(5 * size)[1:] // size
    array = sample(dtype, (len(labels), 70), "special")
    with np.errstate(all="ignore"):
        right = mg.groupby(array, labels, stat, axis=0)[0]
    assert_same(to_host(mg.groupby(cuda.put(array), cuda.put(labels), stat, axis=0)[0]), right)


@pytest.mark.parametrize("each", [0, 8], ids=["in another launch", "by the last block"])
@pytest.mark.parametrize("shape", [(40_000,), (3, 20_000), (3000, 40)])
def test_blocks_that_share_outputs_are_merged(cuda, monkeypatch, shape, each):
    monkeypatch.setattr(tuning, "SHARES_EACH", each)
    for seed in (0, 1):  # The second call finds the counts of arrivals as the first left them.
        piece = Piece.of(sample("f4", shape, seed=seed), (int(np.argmax(shape)),))
        check_proof(cuda, piece, request_for("f4"))


@pytest.mark.parametrize(
    ("cuda", "dtype"), [*everywhere(("f8",)), *only_on_a_gpu(("f4",))], indirect=["cuda"]
)
@pytest.mark.parametrize("skipna", [False, True])
def test_extremes_among_zeros_infinities_and_gaps(cuda, dtype, skipna):
    random = np.random.default_rng(0)
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1], dtype)
    pairs = np.array(np.meshgrid(values, values)).reshape(2, -1, 1)
    array = np.where(random.random((64, 19)) < 0.15, *pairs)
    array[:, -1] = np.where(np.isnan(array).all(axis=1), 0, array[:, -1])
    check_proof(cuda, Piece.of(array, (1,)), request_for(dtype, skipna=skipna))

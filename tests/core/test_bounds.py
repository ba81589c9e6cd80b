"""Inputs on which the CPU's estimates err by nearly as much as their bounds allow.

Each test of a bound must fail if that is 2**10 times too small. Those that Python works out are
also made so here.
"""

from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.arithmetic import enclosure
from mgreduce.arithmetic.compiled import compiled
from mgreduce.backends.cpu import pair_results, pairs, proved
from mgreduce.backends.cpu.proved import unweighted
from mgreduce.backends.piece import Piece
from tests.core.test_partials import request_for
from tests.oracle import exact
from tests.weighted.oracle import weighted


def lost_beside_a_tie(dtype):
    """The estimate is just under a tie, and the terms that it loses take the truth over it."""
    eps, lost = float(np.finfo(dtype).eps), 2.0**-53 if dtype == "f4" else 2.0**-107
    columns = [[1, eps / 2, -2 * k * lost, *[0.49 * lost] * 29] for k in range(1, 17)]
    return np.array(columns, dtype).T.copy()


def left_by_cancellation(dtype):
    array = np.random.default_rng(0).uniform(1, 2, (8, 50 * 16))
    array[0] = np.exp2(20 + np.arange(array.shape[1]) // 16)
    array[-1] = -array[0]
    return array.astype(dtype)


def with_no_pivot(dtype):
    """NaN lies wherever one is sought, so the offset cancels. Equal terms all round one way."""
    least, width = 10 if dtype == "f4" else 20, 120
    offsets = np.exp2(np.linspace(least, least + 4, width))
    array = np.repeat(np.random.default_rng(0).standard_normal((4, 2, width)) + offsets, 64, axis=1)
    array[:, ::4] = np.nan
    return array.astype(dtype).swapaxes(0, 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("stat", "make", "bound"),
    [
        ("sum", lost_beside_a_tie, "relative_error"),
        ("mean", lost_beside_a_tie, "relative_error"),
        ("sum", left_by_cancellation, "exact_ratio"),
        ("mean", left_by_cancellation, "exact_ratio"),
        ("var", with_no_pivot, "spread_error"),
    ],
)
def test_a_bound_holds_and_a_far_tighter_one_does_not(monkeypatch, dtype, stat, make, bound):
    piece, request = Piece.of(make(dtype), (0,)), request_for(dtype, [stat], skipna=True)
    right = exact(stat, piece.data, 0, skipna=True)

    def errors():
        return np.count_nonzero(proved.Plan(piece, request)(piece, 1).values[0] != right)

    assert errors() == 0
    true, factor = getattr(unweighted, bound), 2.0 ** (10 if bound == "exact_ratio" else -10)
    monkeypatch.setattr(unweighted, bound, lambda *given: true(*given) * factor)
    assert errors() > 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_what_a_weighted_sum_has_lost(monkeypatch, dtype):
    array = left_by_cancellation(dtype)

    def errors():
        found = mg.average(array, 0, np.ones_like(array), device="cpu")
        return np.count_nonzero(found != exact("mean", array, 0))

    assert errors() == 0
    monkeypatch.setattr(enclosure, "LOSS_FACTOR", enclosure.LOSS_FACTOR / 2**10)
    assert errors() > 0


@pytest.mark.parametrize(
    ("stat", "cancelling"),
    [
        *[(stat, None) for stat in ("sum", "mean")],
        *[(stat, "elements") for stat in ("sum", "mean")],
        *[(stat, "weights") for stat in ("count", "mean", "var")],
    ],
)
def test_what_a_group_has_lost(monkeypatch, stat, cancelling):
    """With weights, `cancelling` names the factors that are large and of opposite signs."""
    array, weights = left_by_cancellation("f8"), None
    labels = np.arange(array.size) % array.shape[1]
    right = None if cancelling else exact(stat, array, 0)
    if cancelling:
        others = np.random.default_rng(1).uniform(1, 2, array.shape)
        others[-1] = others[0]
        array, weights = (array, others) if cancelling == "elements" else (others, array)
        right = weighted("weight" if stat == "count" else stat, array, weights, (0,), "f8")
        weights = weights.ravel()

    def errors():
        found, _ = mg.groupby(array.ravel(), labels, stat, weights=weights, device="cpu")
        return np.count_nonzero(found != right)

    assert errors() == 0
    monkeypatch.setattr(enclosure, "LOSS_FACTOR", enclosure.LOSS_FACTOR / 2**10)
    assert errors() > 0


@pytest.mark.parametrize("sum_at", [0, 1], ids=["of the elements", "of their squares"])
def test_what_the_sums_of_a_spread_have_lost(sum_at):
    """Real data would need groups of millions to lose as much, so it is taken from the tails."""
    array = np.random.default_rng(0).uniform(1, 9, (5, 300))
    request, right = request_for("f8", ["var"]), exact("var", array, 0)
    layout, lost = pairs.layout_of(request), np.zeros((2, 300))
    planes, lost[sum_at] = layout.zeros(300), 2.0**-53
    planes[0] = len(array)
    for k in (1, 2):
        sums = [sum(Fraction(x) ** k for x in column) for column in array.T.tolist()]
        planes[2 * k - 1 : 2 * k + 1] = np.transpose(list(map(as_pair, sums)))
    planes[2 + 2 * sum_at] -= lost[sum_at]

    def errors(admitted):
        doubts = np.zeros(300, bool)
        (found,) = pair_results.finish(planes, layout, request, doubts, 1, admitted).values
        return np.count_nonzero((found != right) & ~doubts)

    assert errors(lost) == 0 < errors(lost / 2**10)


def as_pair(x):
    return float(x), float(x - Fraction(float(x)))


def check_tight(enclosures, truths, power=1):
    """Each holds its truth, and some would not with a radius 2**10 times smaller."""

    def holds(found, truth, factor):
        (high, low), radius = found
        middle, radius = Fraction(high) + Fraction(low), Fraction(radius) * factor
        return (middle - radius) ** power <= truth <= (middle + radius) ** power

    both = list(zip(enclosures, truths, strict=True))
    assert all(holds(*each, 1) for each in both)
    assert not all(holds(*each, Fraction(1, 2**10)) for each in both)


@compiled
def quotient(total, count):
    return enclosure.quotient(total, count)


@compiled
def spread(total, squares, count, root):
    return enclosure.spread(total, squares, count, 1.0, root, enclosure.SPREAD_SLACK)


@compiled
def ratio(total, weight):
    return enclosure.ratio(total, weight)


@compiled
def weighted_spread(total, weight, cubes, root):
    return enclosure.weighted_spread(total, weight, cubes, 0.5, root)


def blurred(x, share):
    """An enclosure with x at one end, if `share` of it is far more than a pair's own error."""
    found = as_pair(x * (1 + Fraction(share)))
    return found, float(abs(sum(map(Fraction, found)) - x)) * (1 + 2.0**-50)


@pytest.mark.parametrize("shares", [(0, 0), (1e-20, 0), (0, 1e-20), (0.1, -0.1)])
def test_the_radius_of_a_ratio(shares):
    numbers = np.random.default_rng(0).standard_normal((300, 2, 2)) * [1, 2.0**-54]
    cases = [[sum(map(Fraction, each)) for each in case] for case in numbers.tolist()]
    found = [ratio(*map(blurred, case, shares)) for case in cases]
    check_tight(found, [total / weight for total, weight in cases])


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("shares", [(0, 0, 0), (1e-20, 0, 0), (0, 1e-20, 0), (0, 0, 1e-20)])
def test_the_radius_of_a_weighted_spread(root, shares):
    enclosures, truths = [], []
    for seed in range(300):
        x, w = np.random.default_rng(seed).random((2, 3 + seed % 9)) + np.array([[seed % 50], [1]])
        pairs = list(zip(map(Fraction, x.tolist()), map(Fraction, w.tolist()), strict=True))
        sums = total, weight, cubes = [sum(b * a**k for a, b in pairs) for k in (1, 0, 2)]
        enclosures.append(weighted_spread(*map(blurred, sums, shares), root))
        truths.append((weight * cubes - total**2) / (weight * (weight - Fraction(1, 2))))
    check_tight(enclosures, truths, 1 + root)


def test_the_radius_of_a_quotient():
    random = np.random.default_rng(0)
    totals = [tuple(each) for each in random.standard_normal((300, 2)) * [1, 2.0**-53]]
    cases = list(zip(totals, random.integers(1, 10**6, 300).tolist(), strict=True))
    truths = [sum(map(Fraction, total)) / count for total, count in cases]
    check_tight([quotient(total, float(count)) for total, count in cases], truths)


@pytest.mark.parametrize("root", [False, True])
def test_the_radius_of_a_spread(root):
    enclosures, truths = [], []
    for seed in range(400):
        values = np.random.default_rng(seed).standard_normal(count := 3 + seed % 9) + seed % 50
        total, squares = (sum(Fraction(x) ** k for x in values.tolist()) for k in (1, 2))
        enclosures.append(spread(as_pair(total), as_pair(squares), float(count), root))
        truths.append((count * squares - total**2) / (count * (count - 1)))
    check_tight(enclosures, truths, 1 + root)

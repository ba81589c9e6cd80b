"""Inputs on which the CPU's estimates err by nearly as much as their bounds allow.

Each test of a bound must fail if that is 2**10 times too small. Those that Python works out are
also made so here.
"""

from fractions import Fraction

import numpy as np
import pytest

from mgreduce.backends.cpu import estimates, proved
from mgreduce.backends.piece import Piece
from mgreduce.exact import enclosure
from mgreduce.exact.compiled import compiled
from tests.core.test_partials import request_for
from tests.oracle import exact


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
    true, factor = getattr(estimates, bound), 2.0 ** (10 if bound == "exact_ratio" else -10)
    monkeypatch.setattr(estimates, bound, lambda *given: true(*given) * factor)
    assert errors() > 0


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

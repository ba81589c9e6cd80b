"""`histogram2d` and `bincount` give NumPy's results, with exact weights."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import mgreduce as mg
from mgreduce.api.counts import histogram2d_of
from mgreduce.backends.arrays import to_host
from tests.histogram.support import assert_both
from tests.lazy.support import lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same, rounded
from tests.samples import sample

X, Y = sample("f4", 900), sample("f4", 900, seed=1)
WEIGHTS = sample("f4", 900, "wide", seed=2)
WHOLE = np.random.default_rng(0).integers(0, 50, 900).astype("i4")
CHUNKS = ((200, 0, 1, 699),)


def fractions_by(places, weights, shape):
    sums = np.full(shape, Fraction(0))
    for place, weight in zip(places, weights.tolist(), strict=True):
        sums[place] += Fraction(weight)
    return sums


def as_floats(fractions):
    return np.array([rounded(each, "f8") for each in fractions.flat]).reshape(fractions.shape)


def joint_sums(edges):
    """For edges that span the data."""
    places = (e[:-1].searchsorted(v, "right") - 1 for e, v in zip(edges, (X, Y), strict=True))
    return fractions_by(zip(*places, strict=True), WEIGHTS, [len(each) - 1 for each in edges])


def joint(backend, x, y, *arguments, weights=None, **options):
    weights = weights if weights is None else backend.put(weights)
    options |= {"weights": weights, "device": backend.device}
    return [*map(to_host, mg.histogram2d(backend.put(x), backend.put(y), *arguments, **options))]


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ((3, 40),),
        ([-1, 0, 0, 2],),
        ([np.array([-1, 0.1, np.inf]), 4], [None, (0, 0)]),
        (5, [[-1, 1], np.array([0, 2], "f4")]),
    ],
)
def test_bins_and_ranges_are_numpys(backend, arguments):
    assert_both(joint(backend, X, Y, *arguments), np.histogram2d(X, Y, *arguments))


@pytest.mark.parametrize("y", [Y.astype(">f8"), WHOLE, WHOLE > 9, np.ones(900, "f4")])
def test_the_edges_have_the_dtype_of_both(y):
    assert_both(mg.histogram2d(X, y), np.histogram2d(X, y))
    assert_both(mg.histogram2d(X[:0], y[:0]), np.histogram2d(X[:0], y[:0]))


def test_a_pair_counts_only_if_both_are_there(backend):
    x, y = sample("f4", 900, "special"), np.ma.array(Y, mask=WHOLE < 9)
    limits, kept = [[-1, 1], [-2, 2]], ~y.mask
    right = np.histogram2d(x[kept], Y[kept], 4, limits)
    assert_both(joint(backend, x.reshape(30, -1), y.reshape(30, -1), 4, limits), right)
    gaps = [np.nan, 1, 2, 3], [2, np.nan, 2, 5]
    found = histogram2d_of(*gaps, 2, None, skipna=True)
    assert_both(found, np.histogram2d(*gaps, 2, [[1, 3], [2, 5]]))


@pytest.mark.parametrize("bins", [(3, 5), (100, 90)])
def test_joint_weights_and_densities(backend, bins):
    found, *edges = joint(backend, X, Y, bins, weights=WEIGHTS)
    sums = joint_sums(edges)
    assert_same(found, as_floats(sums))
    areas = np.outer(*(np.diff([*map(Fraction, each.tolist())]) for each in edges))
    found = joint(backend, X, Y, bins, weights=WEIGHTS, density=True)[0]
    assert_same(found, as_floats(sums / areas / sums.sum()))


def test_either_coordinate_may_be_lazy(backend):
    x, y = lazily(X, CHUNKS), lazily(Y, 250)
    unknown = [with_unknown_sizes(lazily(each, CHUNKS), [0]) for each in (X, Y)]
    right = np.histogram2d(X, Y, (3, 5))
    for pair in (x, y), (x, Y), (X, y), unknown:
        with no_computing():
            lazy = mg.histogram2d(*pair, (3, 5), device=backend.device)
        assert_both(da.compute(*lazy), right)
    sums = mg.histogram2d(x, y, (3, 5), weights=WEIGHTS, device=backend.device)[0]
    assert_same(sums.compute(), as_floats(joint_sums(right[1:])))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"y": Y[1:]}, ValueError, "same shape"),
        ({"y": Y + 1j}, TypeError, "no order"),
        ({"y": WHOLE.astype("M8[s]")}, TypeError, "convert the times"),
        ({"y": Y * np.nan}, ValueError, "not finite"),
        ({"bins": (3, 0)}, ValueError, "positive"),
        ({"bins": 2.5}, TypeError, "integer"),
        ({"bins": "auto"}, TypeError, "has no bins='auto'"),
        ({"bins": [3]}, ValueError, "each of x and y"),
        ({"bins": [3, 2, 1]}, ValueError, "monotonically"),
        ({"bins": 4097}, ValueError, "at most 16777216 bins"),
        ({"range": [(0, 1)]}, ValueError, "each of x and y"),
        ({"range": [(1, 0), None]}, ValueError, "max must be larger"),
        ({"range": [(0, np.inf), None]}, ValueError, "not finite"),
        ({"weights": Y[1:]}, ValueError, "do not broadcast"),
        ({"weights": Y + 1j}, TypeError, "real numbers"),
        ({"x": pd.Series(X), "y": pd.Series(Y)[::-1]}, ValueError, "x and y have other labels"),
    ],
)
def test_bad_pairs(options, error, message):
    with pytest.raises(error, match=message):
        mg.histogram2d(**{"x": X, "y": Y} | options)


@pytest.mark.parametrize("minlength", [0, 7, 200])
def test_bincount(backend, minlength):
    for x in WHOLE, WHOLE[::-2], WHOLE[:0]:
        assert_same(backend(mg.bincount, x, None, minlength), np.bincount(x, None, minlength))


@pytest.mark.parametrize("stretch", [1, 200])
def test_bincount_sums_its_weights_exactly(backend, stretch):
    x = WHOLE * stretch
    right = as_floats(fractions_by(x, WEIGHTS, x.max() + 1))
    assert_same(backend(mg.bincount, x, backend.put(WEIGHTS)), right)
    assert_same(mg.bincount(lazily(x, CHUNKS), WEIGHTS, device=backend.device).compute(), right)


def test_bincount_takes_what_numpy_takes():
    assert_same(mg.bincount([]), np.bincount([]))
    assert_same(mg.bincount([True, False, True]), np.array([1, 2]))
    assert_same(mg.bincount(np.ma.array(WHOLE - 1, mask=WHOLE == 0)), np.bincount(WHOLE)[1:])
    assert_same(mg.bincount(WHOLE[:3] * 0, [2**62, 1, -(2**62)]), np.ones(1))


def test_a_lazy_bincount_knows_its_length_only_from_minlength():
    x = lazily(WHOLE, CHUNKS)
    with no_computing():
        unknown, known, short = (mg.bincount(x, minlength=each) for each in (0, 60, 49))
    assert np.isnan(unknown.shape[0])
    assert known.shape == (60,)
    assert_both(da.compute(unknown, known), (np.bincount(WHOLE), np.bincount(WHOLE, None, 60)))
    with pytest.raises(ValueError, match="minlength=49 is the length of a lazy bincount"):
        short.compute()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, -1],), ValueError, "negative elements"),
        (([[1]],), ValueError, "a vector"),
        ((3,), ValueError, "a vector"),
        ((X,), TypeError, "takes integers"),
        (([1], [1, 2]), ValueError, "the shape of x"),
        (([1], [1j]), TypeError, "real numbers"),
        (([1], None, -1), ValueError, "must not be negative"),
        (([1], None, None), TypeError, "must be an integer"),
        (([2**40],), ValueError, "at most 268435456 bins"),
        (([1], None, 2**40), ValueError, "at most 268435456 bins"),
    ],
)
def test_bad_bincounts(arguments, error, message):
    with pytest.raises(error, match=message):
        mg.bincount(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("bins", [10, 100, 1000])
def test_a_full_gpu(bins):
    import cupy

    repeats, whole = 1 << 15, WHOLE * bins
    x, y, many, weights = (cupy.tile(cupy.asarray(each), repeats) for each in (X, Y, whole, Y))
    counts = np.histogram2d(X, Y, bins)[0]
    assert_same(mg.histogram2d(x, y, bins)[0].get(), counts * repeats)
    sums = mg.histogram2d(X, Y, bins, weights=Y)[0]
    assert_same(mg.histogram2d(x, y, bins, weights=weights)[0].get(), sums * repeats)
    assert_same(mg.bincount(many).get(), np.bincount(whole) * repeats)
    assert_same(mg.bincount(many, weights).get(), mg.bincount(whole, Y) * repeats)

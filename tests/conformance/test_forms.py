"""The call forms that code written for NumPy and dask.array uses."""

import inspect
import warnings
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import mgreduce as mg
from mgreduce.aggregations import spread_about
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same, exact, rounded
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("error")

GRID = sample("f8", (6, 5), "wide")
# The middle of these is just over a tie of float32, and is that tie in float64.
NEAR_A_TIE = np.array([2.0**-80, 2 + 2.0**-23])
ROUNDED_ONCE = np.float32(1 + 2.0**-23)


def never(chunk):
    raise AssertionError("it was computed")


def unready(values):
    return da.from_array(np.asarray(values), 1).map_blocks(never, meta=np.asarray(values))


def messages(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **options)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("name", [name for name in mg.__all__ if hasattr(np, name)])
def test_numpys_arguments_have_their_places(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (mg, np))
    placed = [key for key, each in theirs.items() if each.kind is not each.KEYWORD_ONLY]
    assert list(ours)[: len(placed)] == placed
    assert all(ours[key].kind is ours[key].POSITIONAL_OR_KEYWORD for key in placed)
    assert set(theirs) - {"interpolation"} <= set(ours)


def test_arguments_by_position():
    out = np.empty((1, 5))
    assert mg.std(GRID, 0, None, out, 1, True) is out
    assert_same(out, exact("std", GRID, 0, ddof=1, keepdims=True))
    assert mg.sum([1.0, 2.0], None, None, None, False, 10, [True, False]) == 11
    assert mg.percentile([1.0, 2.0], 50, None, None, False, "lower") == 1
    assert mg.histogram([0.0, 1.0], 2, None, False, [3.0, 4.0])[0].tolist() == [3, 4]
    assert mg.cov([1.0, 3.0], None, True, True) == 1
    with pytest.raises(TypeError, match="out must be a Dask array"):  # dask.array's `keepdims`
        mg.sum(da.from_array(GRID), 0, None, True)


def test_options_that_change_nothing():
    values, lazy = GRID.copy(), da.from_array(GRID, 3)
    assert_same(mg.median(values, 0, overwrite_input=True), mg.median(GRID, 0))
    assert_same(values, GRID)
    assert mg.percentile(lazy, 5, internal_method="tdigest").name == mg.percentile(lazy, 5).name
    assert mg.cumsum(lazy, 0, method="blelloch").name == mg.cumsum(lazy, 0).name
    assert_same(mg.cov(GRID[:2], fweights=None, aweights=None, dtype=float), mg.cov(GRID[:2]))
    assert mg.bincount(da.arange(3, chunks=1), split_every=2).compute().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "message"),
    [
        ("cumsum", (), {"method": "fast"}, ValueError, "unknown method 'fast'"),
        ("percentile", (5,), {"internal_method": "x"}, ValueError, "unknown internal_method"),
        ("cov", (), {"aweights": np.ones(5)}, TypeError, "takes no weights"),
        ("corrcoef", (), {"dtype": "f4"}, TypeError, "is of float64"),
        ("cumsum", (), {"out": np.empty((6, 5))}, ValueError, r"has shape \(30,\)"),
        ("cummax", (0,), {"out": np.empty((6, 5), int)}, TypeError, "cannot hold"),
        ("quantile", ([0.5], 0), {"out": np.empty(5)}, ValueError, r"has shape \(1, 5\)"),
        ("median", (), {"out": np.empty((), int)}, TypeError, "cannot hold"),
        ("var", (1,), {"mean": np.zeros(5)}, ValueError, "keepdims=True"),
        ("std", (), {"mean": 1j}, TypeError, "real numbers"),
    ],
)
def test_refusals(name, arguments, options, error, message):
    with pytest.raises(error, match=message):
        getattr(mg, name)(GRID, *arguments, **options)


def test_out_is_rounded_once(backend):
    def written(function, array, *arguments, shape=()):
        out = backend.put(np.zeros(shape, "f4"))
        assert function(backend.put(array), *arguments, out=out, device=backend.device) is out
        return to_host(out)

    assert_same(written(mg.median, NEAR_A_TIE), ROUNDED_ONCE)
    assert_same(written(mg.percentile, NEAR_A_TIE, [50], shape=1), [ROUNDED_ONCE])
    assert_same(written(mg.cumsum, NEAR_A_TIE / 2, shape=2)[1], ROUNDED_ONCE)
    assert_same(written(mg.dot, NEAR_A_TIE, backend.put(np.full(2, 0.5))), ROUNDED_ONCE)


def test_out_of_elements_that_are_picked():
    out, how = np.zeros(2, "f4"), {"method": "inverted_cdf", "weights": np.array([1.0, 3.0])}
    assert mg.quantile(np.array([1.0, 2.0]), [0.25, 0.5], out=out, **how).tolist() == [1, 2]
    assert mg.cummin([2.0, 1.0], out=out).tolist() == [2, 1]


def test_out_is_lazy_for_a_dask_array():
    lazy, out = da.from_array(NEAR_A_TIE, 1), da.zeros((), dtype="f4")
    assert mg.nanmedian(lazy, out=out) is out
    assert_same(out.compute(), ROUNDED_ONCE)
    mg.cumsum(lazy, out=lazy)
    assert_same(lazy.compute(), mg.cumsum(NEAR_A_TIE))


def spread(array, centres, ddof=0, root=False, dtype="f8"):
    """Of each row, without NaN."""
    found = []
    for row, centre in zip(array.tolist(), np.broadcast_to(centres, (len(array), 1)), strict=True):
        squares = [(Fraction(x) - Fraction(float(centre[0]))) ** 2 for x in row if x == x]
        found.append(rounded(sum(squares) / (len(squares) - ddof), dtype, root))
    return np.array(found, dtype)


def test_the_spread_about_a_given_mean(backend, monkeypatch):
    monkeypatch.setattr(spread_about, "OUTPUTS_TOGETHER", 4)
    values = np.concatenate([GRID, 1e15 + np.arange(5.0)[None] ** 2 / 8])
    centres = mg.mean(values, 1, keepdims=True)
    found = backend(mg.std, values, 1, ddof=1, mean=backend.put(centres))
    assert_same(found, spread(values, centres, 1, root=True))
    values[0, 0] = np.nan
    assert_same(backend(mg.nanvar, values, 1, mean=0.1), spread(values, 0.1))


def test_a_given_mean_in_other_forms():
    centres = GRID[:, :1] / 3
    assert mg.var(unready(GRID), 1, mean=unready(centres), keepdims=True).shape == (6, 1)
    for lazy in (da.from_array(GRID, (4, 2)), da.from_array(GRID, (2, 5))):
        found = mg.var(lazy, 1, mean=da.from_array(centres, 1))
        assert_same(found.compute(), spread(GRID, centres))
    kept = np.broadcast_to([True, False, True, True, False], GRID.shape)
    wanted = spread(GRID[:, kept[0]], centres)
    assert_same(mg.var(GRID, 1, mean=centres, where=kept), wanted)
    assert_same(mg.var(np.ma.array(GRID, mask=~kept), 1, mean=centres).filled(), wanted)
    assert mg.var([[1.0], [2.0]], 1, mean=np.ma.masked_equal([[0.0], [9]], 9)).tolist() == [1, None]
    assert [mg.var(np.array([1.0, 3.0]), mean=each) for each in (0.0, 2.0, 0.0)] == [5, 1, 5]
    assert mg.var(pd.DataFrame({"a": [1.0, 3.0]}), 0, mean=pd.Series({"a": 0.0})).tolist() == [5]
    assert messages(mg.var, [1.0], ddof=1, mean=0.0) == ["Degrees of freedom <= 0 for slice"]


def test_a_given_mean_beside_infinities(backend):
    inf, nan = np.inf, np.nan
    values = np.array([[1, inf], [-inf, inf], [1, 2], [1, -inf], [nan, inf], [1, 3], [1, inf]])
    centres = np.array([[0], [0], [-inf], [inf], [0], [0], [inf]])
    found = backend(mg.var, values[:-1], 1, mean=backend.put(centres[:-1]))
    assert_same(found, [inf, inf, inf, inf, nan, 5])
    with np.errstate(invalid="ignore"):
        lazy = mg.nanvar(da.from_array(values, (4, 1)), 1, ddof=1, mean=centres, device="cpu")
        with pytest.warns(RuntimeWarning, match="Degrees of freedom"):
            assert_same(lazy.compute(scheduler="sync"), [inf, inf, inf, inf, nan, 10, nan])
    assert mg.std([1.0, inf], mean=2.0, device=backend.device) == inf


@pytest.mark.parametrize("name", ["var", "nanstd"])
@pytest.mark.parametrize("mean", [0.5, np.float64(0.5), np.full(1, 0.5, "f4")])
def test_a_given_mean_has_its_part_in_the_dtype(name, mean):
    values = np.ones(3, "f4")
    found = getattr(mg, name)(da.from_array(values), mean=mean)
    assert found.dtype == getattr(np, name)(values, mean=mean).dtype


@pytest.mark.parametrize(("axis", "chunks"), [(None, 4), (0, (2, 5)), (1, (2, 5))])
def test_a_lazy_q(axis, chunks):
    lazy, q = da.from_array(GRID, chunks), np.array([[10, 55], [0, 99]])
    wanted = mg.percentile(GRID, q, axis)
    assert mg.percentile(lazy, unready(q), axis).shape == wanted.shape
    assert_same(mg.percentile(lazy, da.from_array(q, 1), axis).compute(), wanted)
    assert_same(mg.percentile(GRID, da.from_array(q, 1), axis), wanted)


def test_a_lazy_q_in_other_forms():
    lazy, third = da.from_array(GRID, 4), da.ones(()) / 3
    assert mg.quantile(lazy, [unready(0.5), 1]).shape == (2,)
    assert_same(mg.quantile(lazy, [third, 1]).compute(), mg.quantile(GRID, [1 / 3, 1]))
    how = {"weights": abs(GRID), "method": "inverted_cdf"}
    assert_same(mg.quantile(lazy, third, **how).compute(), mg.quantile(GRID, 1 / 3, **how))
    with pytest.raises(ValueError, match="in the range"):
        mg.quantile(lazy, third * 4).compute()
    with pytest.raises(ValueError, match="unknown size"):
        mg.quantile(lazy, lazy[lazy > 0])


def test_lazy_edges_in_a_list():
    lazy = da.from_array(np.arange(6.0), 4)
    assert mg.histogram(lazy, [0, unready(1.0), 9])[0].shape == (2,)
    assert mg.histogram(lazy, [0, mg.mean(lazy) + 1, 9])[0].compute().tolist() == [4, 2]


@pytest.mark.parametrize("name", ["average", "nanaverage"])
def test_weights_that_add_up_to_zero(name, backend):
    values, weights, average = np.ones((2, 2)), np.array([[1.0, -1], [1, 1]]), getattr(mg, name)
    with pytest.raises(ZeroDivisionError) as numpys:
        np.average(values, 1, weights)
    for array in (values, da.from_array(values, 1)):
        with pytest.warns(RuntimeWarning, match=f"^{numpys.value}$"):
            found = np.asarray(average(array, 1, weights, device=backend.device))
        assert_same(found, [np.nan, 1])
    for _ in range(2):  # The second call is remembered.
        assert messages(average, backend.put(values), 1, backend.put(weights)) == [
            str(numpys.value)
        ]
    assert_same(to_host(average(backend.put(values), 1, backend.put(values))), [1.0, 1.0])
    assert np.isnan(mg.average([np.nan, 1], weights=[1.0, 1.0], device=backend.device))
    assert messages(mg.nanaverage, [np.nan], weights=[1.0], device=backend.device) == [
        "Mean of empty slice"
    ]


def test_a_warning_for_each_of_a_few_quantiles_of_nan():
    gaps = np.array([[np.nan, np.nan, 1.0]])
    assert messages(mg.nanmedian, gaps, 0) == messages(np.nanmedian, gaps, 0)
    assert len(messages(mg.nanquantile, np.full((1, 99), np.nan), [0.1, 0.2], 0)) == 10


def test_an_array_of_objects_is_read_as_a_list_is():
    assert_same(mg.percentile(np.array([1, 2.5, True], object), 75), np.float64(1.75))
    assert mg.average([1.0, 2.0], weights=np.array([3, 1.0], object)) == 1.25
    assert mg.sum(np.array([2**60 + 1, 0.5, -(2**60)], object)) == 1.5
    with pytest.raises(TypeError, match="dtype object"):
        mg.sum(np.array([1, "2"], object))

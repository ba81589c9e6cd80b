"""Values, dtypes, warnings and errors, on every back end."""

import warnings

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.api.quantiles import find_quantiles
from tests.oracle import assert_same
from tests.quantiles.cases import REAL, random_call
from tests.quantiles.oracle import METHODS, check, exact
from tests.samples import FLAVOURS, sample

INF, NAN = np.inf, np.nan


def test_random_calls(backend, algorithm):
    for seed in range(120 if backend.name == "cpu" else 30):
        array, q, axis, options = random_call(seed, rearranged=backend.name != "emulator")
        check(backend, array, q, axis, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
def test_ranks_are_numpys_for_every_count(backend, method, dtype):
    values = np.where(np.tri(21), np.arange(21.0) ** 3, NAN)
    q = np.array([0, 1e-7, 0.1, 0.25, 0.3, 1 / 3, 0.5, 0.7, 0.9, 1], dtype)
    check(backend, values, q, 1, method=method, skipna=True)


def test_a_narrow_q_does_not_miscount_many_elements(backend):
    """NumPy would find the index in float16, whose values are 2 apart here."""
    assert backend(mg.quantile, np.arange(4100.0), np.float16(0.75)) == 3074.25


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u8", "m8[s]"])
def test_the_point_between_two_values_is_rounded_once(backend, dtype):
    pairs = np.concatenate([sample(dtype, (6, 2), flavour) for flavour in FLAVOURS])
    for q in (0.5, 0.3, 2.0**-12, 2.0**-13, 5e-324, 1 - 2.0**-53):
        check(backend, pairs, q, 1)


@pytest.mark.parametrize(
    ("values", "q", "right"),
    [
        ([-1.7e308, 1.7e308], 0.5, 0.0),
        ([1.7e308, 1.5e308], 0.5, 1.6e308),
        ([-1.7e308, -5e-324], 5e-324, -1.7e308),
        ([5e-324, 2.0**1023], 5e-324, 2.0**-51),
        ([1.0, 2.0, INF], 0.5, 2.0),
        ([1.0, 2.0, INF], 0.51, INF),
        ([-INF, 1.0, 2.0], 0.49, -INF),
        ([INF, INF], 0.5, INF),
        ([0.0, -0.0, 0.0], 0.0, -0.0),
        ([-0.0, 0.0, -0.0], 1.0, 0.0),
        ([0.0, -0.0], 0.25, 0.0),
        ([-0.0, -0.0], 0.25, -0.0),
        ([1.0, -NAN, 2.0], 0.0, NAN),
        (np.float32([1e-45, 4e-45]), 0.5, np.float32(3e-45)),
        ([2**62 + 511, 2**62 + 514], 0.5, 2.0**62 + 1024),
        ([2**62 + 1, 2**62 + 3], 1, 2**62 + 3),
        (np.int8([-128, 127]), 0.5, -0.5),
        (np.array(["2200-01-01", "2200-01-03"], "M8[ns]"), 0.5, np.datetime64("2200-01-02", "ns")),
    ],
)
def test_hard_cases(backend, algorithm, values, q, right):
    assert_same(backend(mg.quantile, np.array(values), q), right)


def test_every_function(backend):
    values = np.array([[4.0, 1.0, NAN, 2.0], [8.0, 1.0, 4.0, 2.0]])
    for function, q, right in [
        (mg.median, (), [NAN, 3]),
        (mg.nanmedian, (), [2, 3]),
        (mg.quantile, (0.25,), [NAN, 1.75]),
        (mg.nanquantile, (0.25,), [1.5, 1.75]),
        (mg.percentile, (75,), [NAN, 5]),
        (mg.nanpercentile, (75,), [3, 5]),
    ]:
        assert_same(backend(function, values, *q, [1]), np.array(right, float))


@pytest.mark.parametrize("dtype", [each for each in REAL if each.kind in "iufm"], ids=str)
def test_dtypes_are_numpys(dtype):
    values = np.arange(5).astype(dtype)
    assert mg.median(values).dtype == np.median(values).dtype
    for q in (1, 0.5, True, [1], [0.5], np.float64(0.5), np.float32(0.5), np.float16([0.5])):
        for method in METHODS:
            for ours, theirs in ((mg.quantile, np.quantile), (mg.percentile, np.percentile)):
                found, right = (f(values, q, method=method) for f in (ours, theirs))
                assert (type(found), found.dtype) == (type(right), right.dtype), (q, method)


def test_booleans(backend):
    values = np.array([0, 2, 255, 0], np.uint8).view(bool)
    assert_same(backend(mg.median, values), 0.5)
    assert_same(backend(mg.quantile, values, [0.3, 0.7], method="lower"), [False, True])


def test_lists_scalars_and_no_q():
    assert_same(mg.median([[1, 2], [3, 9]], 1), [1.5, 6.0])
    assert_same(mg.quantile(3.0, [0.1, 0.9], keepdims=True), [3.0, 3.0])
    assert_same(mg.quantile(np.ones((2, 3)), [], 0), np.empty((0, 3)))
    assert mg.median(np.ma.masked_all(3)) is np.ma.masked


def test_outputs_without_values(backend, algorithm):
    values = np.array([[NAN, NAN], [1, NAN]])
    with pytest.warns(RuntimeWarning, match="All-NaN slice") as caught:
        assert_same(backend(mg.nanmedian, values, 1), [NAN, 1.0])
    assert [each.filename.endswith("conftest.py") for each in caught] == [True]
    with warnings.catch_warnings(action="error"):
        assert_same(backend(mg.median, values, 1), [NAN, NAN])
        array = backend.put(values)
        find_quantiles("median", array, 0.5, 1, skipna=True, quiet=True, device=backend.device)
        masked = np.ma.MaskedArray([[NAN, 1, 2]] * 3, [[1, 0, 0], [0, 1, 1], [1, 1, 1]])
        found = backend(mg.median, masked, 1)
    assert_same(found.filled(7), [1.5, NAN, 7])


def test_no_elements(backend):
    empty = np.empty((2, 0), np.int32)
    assert_same(backend(mg.quantile, empty, [0.5], 0), np.empty((1, 0)))
    with pytest.raises(IndexError, match="no elements"):
        backend(mg.quantile, empty, 0.5, 1)
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        assert_same(backend(mg.median, empty, 1), [NAN, NAN])
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        assert_same(backend(mg.nanquantile, empty, [0.5], method="lower"), [NAN])


def test_opposite_infinities_warn_on_the_host(backend):
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert_same(mg.median([INF, -INF], device=backend.device), NAN)


@pytest.mark.parametrize(
    ("values", "q", "options", "error", "words"),
    [
        ([1.0], 1.5, {}, ValueError, r"range \[0, 1\]"),
        ([1.0], [0.5, NAN], {}, ValueError, "range"),
        ([1.0], [[[0.5]]], {}, ValueError, "2 dimensions"),
        ([1.0], "half", {}, TypeError, "q must"),
        ([1.0], 0.5, {"method": "cubic"}, ValueError, "unknown method 'cubic'"),
        ([1.0], 0.5, {"axis": 1}, np.exceptions.AxisError, "axis 1"),
        ([1.0], 0.5, {"device": "tpu"}, ValueError, "unknown device"),
        ([1.0], 0.5, {"split_every": 1}, ValueError, "at least 2"),
        ([1j], 0.5, {}, TypeError, "real numbers"),
        ([True], 0.5, {}, TypeError, "booleans"),
        (["a"], 0.5, {}, TypeError, "cannot reduce"),
    ],
)
def test_bad_arguments(values, q, options, error, words):
    with pytest.raises(error, match=words):
        mg.quantile(values, q, **options)


def test_percentiles_have_their_own_range():
    assert_same(mg.percentile(np.arange(100.0) ** 3, 50), exact(np.arange(100.0) ** 3, 0.5))
    with pytest.raises(ValueError, match=r"\[0, 100\]"):
        mg.percentile([1.0], 101)

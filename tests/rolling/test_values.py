"""Every window against exact integers. Kernels and loops are dear to build, so dtypes are few."""

import math

import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.api.rolling import STATS
from mgreduce.backends.cpu import rolling as cpu
from mgreduce.backends.cuda import rolling as cuda
from tests.oracle import assert_same
from tests.rolling.oracle import exact_rolling
from tests.samples import FLAVOURS, sample


def check(run, values, window, stat, **options):
    found = run(mg.rolling, values, window, stat, **options)
    with np.errstate(over="ignore"):
        expected = exact_rolling(values, window, stat, **options)
    assert_same(np.ma.getdata(found), expected, f"{stat} of {window} with {options}")
    return found


@pytest.mark.parametrize(
    ("dtype", "stat"),
    [("f4", "mean"), ("f8", "mean"), ("f4", "var"), ("f8", "std"), ("f4", "min")],
)
def test_data_that_is_hard_on_sums(backend, dtype, stat):
    for seed, flavour in enumerate(FLAVOURS):
        values = sample(dtype, (2, 45), flavour, seed)
        values[0, 20:23] = np.nan
        for window in (2, 4, 19):
            ddof = {"ddof": [0, 1, 0.5][seed % 3]} if stat in ("var", "std") else {}
            check(backend, values, window, stat, min_count=1, center=bool(seed % 2), **ddof)


@pytest.mark.parametrize(
    ("shape", "windows"),
    [
        ((1, 2300, 1), [1, 17, 700, 2100]),
        ((70, 9, 1), [3, 9, 10**30]),
        ((2, 70, 3), [8, 33]),
        ((1, 300, 17), [5, 270]),
    ],
)
def test_segments_and_parts_in_every_layout(backend, shape, windows):
    values = sample("f8", shape)
    values[values > 1.5] = np.nan
    for at, window in enumerate(windows):
        check(backend, values, window, "mean", axis=1, min_count=1, center=at % 2 == 0)
    check(backend, values[:, ::-2].T, windows[0], "mean", axis=1)


def test_spreads_over_several_parts(backend):
    check(backend, sample("f8", 2500) + 1e9, 2100, "std", min_count=2, ddof=1)


@pytest.mark.parametrize("visitor", [1e300, 1.7e308, np.inf, -np.inf])
def test_a_value_leaves_no_trace(backend, visitor):
    values = sample("f8", 60)
    visited = np.where(np.arange(60) // 2 == 5, visitor, values)
    for stat in ("mean", "std"):
        assert_same(
            check(backend, visited, 7, stat)[18:], backend(mg.rolling, values, 7, stat)[18:]
        )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_means_on_and_beside_ties(backend, dtype):
    """Of windows of n - 3 equal values, and three that move their mean to a tie, or just off it."""
    step, random = float(np.finfo(dtype).eps), np.random.default_rng(0)
    for n in (3, 5, 7, 49):
        base = 1 + step * 2 * random.integers(0, 2**18, 24)
        offsets = np.resize([0, 1, -1], 24) * step ** random.choice([1.5, 2, 2.2, 4], 24)
        last = np.stack([np.full(24, n * step / 2) * np.resize([1, 3], 24), offsets], axis=1)
        values = np.c_[np.zeros((24, n - 3)), n * base, last].astype(dtype)
        check(backend, values, n, "mean")


def test_the_bound_of_a_spread_is_needed(monkeypatch):
    """The std of two values that take turns is half their difference, which is often a tie."""
    values, run = np.tile(sample("f8", (300, 2)), 3), lambda f, *given: f(*given)
    check(run, values, 6, "std")
    monkeypatch.setattr(cpu.states, "SPREAD_SLACK", cpu.states.SPREAD_SLACK * 2.0**-20)
    with pytest.raises(AssertionError):
        check(run, values, 6, "std")


def test_ordinary_data_needs_no_exact_sums(backend, monkeypatch):
    monkeypatch.setattr(cpu, "redo", None)
    monkeypatch.setattr(cuda, "redo_source", None)
    normal = sample("f8", 300)
    gaps = np.where(normal > 0.5, np.nan, normal)
    for values in (gaps, normal.round(1), normal + 1e12, np.exp(-16 * normal**2), 0 * normal + 0.1):
        check(backend, values, 6, "mean", min_count=1)
        check(backend, values, 31, "std", min_count=1)
    check(backend, normal, 2, "std")


def test_integers_that_no_float_holds(backend):
    for flavour in ("normal", "any bits", "huge"):
        values = sample("i8", 40, flavour)
        check(backend, values, 3, "std")
        check(backend, np.ma.masked_array(values, values % 3 == 0), 3, "sum", min_count=1)
    check(lambda f, *given: f(*given), sample("u8", 40, "huge"), 5, "var")


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "f2", "bfloat16", ">f4"])
def test_other_dtypes_on_the_cpu(dtype):
    for stat in STATS:
        for flavour in ("normal", "any bits"):
            values = sample(dtype.lstrip(">"), 30, flavour).astype(dtype)
            check(lambda f, *given: f(*given), values, 4, stat)


def test_halves_and_counts(backend):
    check(backend, sample("f2", 50, "tiny"), 4, "max")
    check(backend, sample("f4", 50, "special"), 4, "count", min_count=3)


def test_masked_elements_are_skipped_and_missing_results_masked(backend):
    values = np.ma.masked_greater(sample("f8", (3, 20)), 0.3)
    found = check(backend, values, 4, "mean", min_count=2)
    assert_same(found.mask, np.isnan(found.data))
    assert 0 < found.count() < found.size


def test_misaligned_repeated_and_empty_arrays(backend):
    odd = np.frombuffer(b"." + sample("f8", 30).tobytes(), "f8", offset=1)
    for values in (odd, np.broadcast_to(odd.copy(), (3, 30)), np.ones((0, 4)), np.ones((4, 0))):
        check(backend, values, 3, "mean")


@pytest.mark.parametrize("stat", STATS)
def test_windows_and_gaps_are_xarrays(stat):
    """Multiples of 60 have means that xarray does not round."""
    values = 60.0 * sample("i1", (3, 11))
    values[values % 7 == 0] = np.nan
    for window, least, center in [(4, None, False), (4, 2, True), (5, 1, True), (1, 1, True)]:
        theirs = xr.DataArray(values).rolling(dim_1=window, min_periods=least, center=center)
        expected = getattr(theirs, stat)().values
        found = mg.rolling(values, window, stat, min_count=least, center=center)
        if stat == "std":
            expected = np.sqrt(theirs.var().values)
        assert_same(found, np.where(np.isnan(expected), np.nan, expected))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"window": 2.0}, TypeError, "window must be a whole number"),
        ({"window": True}, TypeError, "window must be a whole number"),
        ({"stat": "median"}, ValueError, "no rolling 'median'"),
        ({"min_count": 0}, ValueError, "min_count must be at least 1"),
        ({"min_count": 4}, ValueError, "only 3 elements"),
        ({"center": "no"}, TypeError, "center"),
        ({"axis": None}, TypeError, "one axis"),
        ({"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ({"ddof": 1}, ValueError, "ddof is for var and std"),
        ({"stat": "std", "ddof": math.nan}, ValueError, "ddof must be finite"),
        ({"a": np.ones(3, complex)}, TypeError, "real numbers"),
        ({"a": np.broadcast_to(1.0, 2**29), "window": 2**29}, ValueError, "can hold up to"),
    ],
)
def test_bad_arguments(changes, error, words):
    with pytest.raises(error, match=words):
        mg.rolling(**{"a": np.ones(5), "window": 3, "stat": "mean"} | changes)

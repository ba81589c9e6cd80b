"""The kinds of input, times as x, laziness, and what is refused."""

import datetime
import tracemalloc

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mgreduce as mg
from tests.conftest import Backend
from tests.covariance.oracle import exact
from tests.covariance.support import STATS, expected, results
from tests.lazy.support import lazily, no_computing, with_unknown_sizes
from tests.oracle import assert_same
from tests.samples import sample

FIELD, INDEX = sample("f8", (12, 4)), sample("f8", (12, 1), seed=1)
DAYS = np.array([0, 1, 3, 30, 31, 59, 200, 365, 366, 900, 901, 5000])


def assert_all_same(found, right):
    for pair in zip(found, right, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("name", STATS)
def test_either_may_be_the_larger_or_lazy(name):
    kinds = np.asarray, lambda each: lazily(each, 5)
    for a, b in (FIELD, INDEX), (INDEX, FIELD), (INDEX[:, None], FIELD[:1, :, None]):
        right = expected(name, a, b, (0, 1) if a.ndim == 3 else 0)
        for first, second in kinds, kinds[::-1], kinds[1:] * 2:
            given = first(a), second(b), (0, 1) if a.ndim == 3 else 0
            with no_computing():
                found = getattr(mg, name)(*given)
            assert isinstance(found[0] if name == "trend" else found, da.Array)
            assert_all_same(results(name, *given), right)


def test_the_smaller_goes_to_the_larger(cuda):
    right = exact("correlation", FIELD, INDEX, 0)
    assert_same(mg.correlation(INDEX, cuda.put(FIELD), 0).get(), right)
    found = mg.correlation(cuda.put(INDEX), FIELD, 0)
    assert isinstance(found, np.ndarray)
    assert_same(found, right)


def test_a_repeated_call_reads_its_own_arrays(cuda):
    for seed in range(3):
        a, b = sample("f8", (12, 4), seed=seed), sample("f8", (12, 1), seed=seed + 9)
        for pair in (a, b), (b, a), (a, a), (a, a[::-1].copy()):
            found = mg.correlation(*map(cuda.put, pair), 0)
            assert_same(found.get(), exact("correlation", *pair, 0))


@pytest.mark.parametrize("lazy", [False, True])
def test_masked_elements_are_left_out(lazy):
    field, index = np.ma.masked_greater(FIELD, 1), np.ma.masked_less(INDEX, -0.5)
    field[:, 0] = np.ma.masked
    for a, b in (field, INDEX), (index, field), (index, field[:1]):
        (found,) = results("covariance", *(lazily(x, 5) if lazy else x for x in (a, b)), 0)
        assert found.mask[0]
        assert_same(found.filled(np.nan), exact("covariance", a, b, 0))


def test_unknown_chunk_sizes():
    y, x = (with_unknown_sizes(lazily(a, ((5, 0, 7), -1)), [0]) for a in (FIELD, INDEX))
    assert_all_same(results("trend", y, x, 0), expected("trend", FIELD, INDEX, 0))
    assert_all_same(results("trend", y, None, 0), expected("trend", FIELD, None, 0))
    with pytest.raises(ValueError, match="length is unknown"):
        mg.covariance(y, INDEX)


def test_a_broadcast_view_beside_a_lazy_array():
    view = np.broadcast_to(FIELD[:, :1], FIELD.shape)
    assert_all_same(results("trend", view, lazily(INDEX, 5), 0), expected("trend", view, INDEX, 0))


def test_nothing_is_expanded():
    y, rows = sample("f4", 1 << 20), sample("f8", (32, 1 << 10))
    for call, *given in (mg.trend, y), (mg.covariance, rows[:, None], rows, -1):
        call(*given, device="cpu")
        tracemalloc.start()
        call(*given, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < y.nbytes / 10


@pytest.mark.parametrize(
    ("x", "tick"),
    [
        (np.datetime64("2290-01-01") + DAYS, 86400 * 10**9),  # beyond datetime64[ns]
        (np.datetime64("2020-01-01", "ns") + DAYS * (10**12 + 1), 1),  # which no double holds
        (DAYS.astype("m8[h]"), 1),
    ],
)
@pytest.mark.parametrize("skipna", [False, True])
def test_times(x, tick, skipna):
    x = np.where((DAYS == 30) & skipna, x.dtype.type("NaT"), x)
    right = expected("trend", FIELD, x[:, None], 0, tick=tick, skipna=skipna)
    for given in x, lazily(x, 5):
        assert_all_same(results("trend", FIELD, given, 0, skipna=skipna), right)
    x[0] = "NaT"
    assert np.isnan([mg.trend(FIELD, x, 0), results("trend", FIELD, lazily(x, 5), 0)]).all()


@pytest.mark.gpu
def test_times_beside_a_gpus_array():
    x = np.datetime64("2020-01-01", "ns") + DAYS * (10**12 + 1)
    x[3] = "NaT"
    found = results("trend", Backend("gpu").put(FIELD), x, 0, skipna=True)
    assert_all_same(found, expected("trend", FIELD, x[:, None], 0, skipna=True))


def test_every_kind_of_date_gives_the_line_of_polyfit():
    dates = (np.datetime64("2001-01") + DAYS % 100).astype("M8[s]")
    right = mg.trend(FIELD, dates, 0)
    field = xr.DataArray(FIELD, {"time": dates}, ("time", "cell"))
    assert np.allclose(right, field.polyfit("time", 1).polyfit_coefficients, rtol=1e-9, atol=0)
    in_cftime = [cftime.DatetimeGregorian(*each.timetuple()[:3]) for each in dates.tolist()]
    for x in dates.astype("M8[M]"), pd.DatetimeIndex(dates), field.time, dates.tolist(), in_cftime:
        assert_all_same(mg.trend(FIELD, x, 0), right)


def test_pythons_dates_may_have_zones_and_gaps():
    zones = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (0, 5, -3)]
    dates = [datetime.datetime(1970, 1, 2, tzinfo=zone) for zone in zones]
    right = mg.trend([1, 2, 4], np.array([24, 19, 27], "M8[h]"))
    assert_all_same(mg.trend([1, 2, 4, 9], [*dates, None], skipna=True), right)
    assert np.isnan(mg.trend([1, 2, 4, 9], [*dates, None])).all()


def test_a_calendar_keeps_its_own_lengths():
    start = cftime.Datetime360Day(1971, 1, 1)
    dates = xr.CFTimeIndex([start + datetime.timedelta(each) for each in DAYS.tolist()])
    assert_all_same(mg.trend(FIELD, dates, 0), mg.trend(FIELD, (360 + DAYS).astype("M8[D]"), 0))


def test_each_column_of_a_frame_keeps_its_digits():
    frame = pd.DataFrame({"large": 2**60 + DAYS, "real": INDEX[:, 0]})
    columns = [frame[name].to_numpy() for name in frame]
    right = [exact("covariance", each, FIELD[:, at], 0) for at, each in enumerate(columns)]
    assert_same(mg.covariance(frame, FIELD[:, :2], 0), right)


def test_warnings():
    with pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        assert np.isnan(mg.covariance([1.0], [2.0], ddof=1))
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert np.isnan(mg.correlation([1, np.inf], [2.0, 3]))
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert mg.covariance([1e200, -1e200], [1e200, -1e200]) == np.inf
    # What is undefined is NaN in silence, as much of a map may be.
    assert np.isnan([mg.correlation([0.1, 0.1], [2.0, 3]), *mg.trend([np.nan], skipna=True)]).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.covariance(FIELD, DAYS, 0), ValueError, r"\(12, 4\) and b of shape \(12,\)"),
        (lambda: mg.correlation(lazily(FIELD, 5), FIELD.T), ValueError, "do not broadcast"),
        (lambda: mg.trend(FIELD, DAYS), ValueError, "x has length 12, .* has 4 along axis 1"),
        (lambda: mg.trend(FIELD, axis=None), ValueError, "one axis, not 2; give x"),
        (lambda: mg.trend(FIELD, axis=2), np.exceptions.AxisError, "out of bounds"),
        (lambda: mg.covariance(FIELD, FIELD * 1j), TypeError, "b must hold real numbers"),
        (lambda: mg.covariance(FIELD, None), TypeError, "b must hold real numbers"),
        (lambda: mg.trend(DAYS.astype("M8[D]")), TypeError, "y must hold real numbers,"),
        (lambda: mg.trend([1, 2], ["a", "b"]), TypeError, "x must hold real numbers or times"),
        (lambda: mg.trend(DAYS, DAYS.astype("M8[ps]")), TypeError, "from nanoseconds"),
        (lambda: mg.covariance(DAYS, DAYS, ddof=np.nan), ValueError, "ddof must be finite"),
        (lambda: mg.trend(pd.Series(DAYS), pd.Series(DAYS, DAYS)), ValueError, "y and x have oth"),
    ],
)
def test_refusals(call, error, words):
    with no_computing(), pytest.raises(error, match=words):
        call()

"""Daily maps for examples/anomalies.py, and its results from exact fractions."""

import functools

import numpy as np
import xarray as xr

from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same
from tests.rolling.oracle import exact_rolling
from tests.weighted.oracle import grouped, weighted


def _field():
    """With a leap year, a cell of land, a gap, and a cell of subnormal numbers."""
    values = np.random.default_rng(0).normal(290, 9, (470, 2, 3)).astype("f4")
    values[:, 0, 1] = values[400:403, 1, 0] = np.nan
    values[:, 1, 2] *= 1e-42
    time = xr.date_range("1999-10-05", periods=len(values))
    return xr.DataArray(values, {"time": time, "lat": [-61.5, 10], "lon": [0, 120, 240]}, name="t")


FIELD = _field()


@functools.cache
def exact_results():
    def means(values, labels):
        return grouped("nanmean", values, labels, np.unique(labels), 0, values.dtype)

    def running(values):
        return exact_rolling(values, 31, "mean", axis=0, center=True)

    day, year = FIELD.time.dt.dayofyear.data, FIELD.time.dt.year.data
    climatology, area = means(FIELD.data, day), np.cos(np.deg2rad(FIELD.lat.data))[:, None]
    anomalies = FIELD.data - climatology[day - 1]
    series = weighted("mean", anomalies, area, (1, 2), "f8", skipna=True)
    return {
        "climatology": climatology,
        "series": series,
        "smooth": running(series),
        "yearly": means(running(series), year),
        "yearly_maps": means(running(anomalies), year),
    }


def assert_exact(results):
    for name, right in exact_results().items():
        assert_same(to_host(results[name].data), right, name)

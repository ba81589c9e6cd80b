"""The daily maps of the `script` suite, and the checks of its results."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import xarray as xr

from mgreduce.backends.cpu.threads import core_count, in_threads
from mgreduce.bench.answers import is_nearest
from mgreduce.bench.long_arithmetic import exact_sum

FIRST_YEAR = 1991
SAMPLES = 5  # along each axis of each result
REACH = 15  # of the running mean, on each side


def days_in(years: int) -> int:
    return len(pd.date_range(str(FIRST_YEAR), f"{FIRST_YEAR + years - 1}-12-31"))


def grid_of(nbytes: int, years: int) -> tuple[int, int]:
    rows = max(math.isqrt(nbytes // 4 // days_in(years) // 2), 2)
    return rows, 2 * rows


def values(shape: tuple[int, ...]) -> np.ndarray:
    """Temperatures with seasons and noise. About three cells in ten are land, and NaN."""
    days, rows, columns = shape
    north, east = np.ogrid[-1.5 : 1.5 : rows * 1j, 0 : 6 : columns * 1j]  # type: ignore[misc]
    is_land = np.sin(2 * east + 3 * north) + np.cos(4 * north - east) > 0.55
    mean = np.where(is_land, np.nan, 272 + 28 * np.cos(north)).astype(np.float32)
    found = np.empty(shape, np.float32)

    def fill(day: int) -> None:
        np.random.default_rng(day).standard_normal(dtype=np.float32, out=found[day])
        found[day] += mean + np.float32(4 * math.sin(day / 58.13)) * north.astype(np.float32)

    in_threads(fill, range(days), core_count())
    return found


def labelled(data: np.ndarray) -> xr.DataArray:
    days, rows, columns = data.shape
    coords = {
        "time": pd.date_range(str(FIRST_YEAR), periods=days),
        "lat": (np.arange(rows) + 0.5) * 180 / rows - 90,
        "lon": np.arange(columns) * 360 / columns,
    }
    return xr.DataArray(data, coords, name="temperature")


def check(field: xr.DataArray, found: xr.Dataset) -> None:
    """Raise unless samples of each result are the exact means of the step before, rounded once."""
    data, climatology, series = field.data, found.climatology.data, found.series.data
    day, year = field.time.dt.dayofyear.data - 1, field.time.dt.year.data - FIRST_YEAR
    area = np.broadcast_to(np.cos(np.deg2rad(field.lat.data))[:, None], data.shape[1:])
    for at in _spaced(len(data)):
        _require(series[at], data[at] - climatology[day[at]], area)
        window = series[max(at - REACH, 0) : at + REACH + 1]
        _require(found.smooth.data[at], window if len(window) > 2 * REACH else window[:0])
        _require(found.yearly.data[year[at]], found.smooth.data[year == year[at]])
    for row, column in zip(*map(_spaced, data.shape[1:]), strict=True):
        cell, normal = data[:, row, column], climatology[:, row, column]
        for at in _spaced(len(normal)):
            _require(normal[at], cell[day == at])
        if "yearly_maps" in found:
            last = (cell - normal[day])[np.argmax(year) - REACH :]
            _require(found.yearly_maps.data[-1, row, column], _running_means(last))


def check_same(right: xr.Dataset, found: xr.Dataset) -> None:
    if not found.equals(right) or found.dtypes != right.dtypes:
        raise ArithmeticError("the results differ from those without chunks; please report this")


def check_close(right: xr.Dataset, found: xr.Dataset) -> None:
    for name, each in right.items():
        if not np.allclose(found[name].transpose(*each.dims), each, 0, 0.01, equal_nan=True):
            raise ArithmeticError(f"its {name} is off by over 0.01")


def _spaced(length: int) -> list[int]:
    return [(length - 1) * at // (SAMPLES - 1) for at in range(SAMPLES)]


def _require(value: np.floating, terms: np.ndarray, weights: np.ndarray | None = None) -> None:
    kept = ~np.isnan(terms)
    if kept.any():
        factors = np.ones(kept.sum()) if weights is None else weights[kept]
        is_right = is_nearest(value, exact_sum(np, terms[kept], factors) / exact_sum(np, factors))
    else:
        is_right = np.isnan(value)
    if not is_right:
        raise ArithmeticError("a mean is not the exact value; please report this")


def _running_means(line: np.ndarray) -> np.ndarray:
    """Of the full windows of one cell, which is NaN on every day or on none."""
    if np.isnan(line).any():
        return line[:0]
    width, totals = 2 * REACH + 1, np.cumsum([0, *map(Fraction, line.tolist())])
    return np.array([_nearest(total / width) for total in totals[width:] - totals[:-width]])


def _nearest(truth: Fraction) -> np.float32:
    close = np.float32(truth)
    beside = np.nextafter(close, np.array([-np.inf, np.inf], np.float32))
    return next(each for each in (close, *beside) if is_nearest(each, truth))

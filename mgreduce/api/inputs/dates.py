"""cftime's dates, which are objects, as durations that a back end can read."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.api.inputs.kinds import is_a, is_lazy

_DURATION = np.dtype("m8[us]")


def origin_of(array: Any) -> Any:
    """1970 in the calendar of these dates, or None if they are not cftime's.

    As in xarray, a Dask array of objects computes its first element to tell.
    """
    is_array = type(array) is np.ndarray or is_lazy(array)
    if not is_array or array.dtype.kind != "O" or "cftime" not in sys.modules:
        return None
    for part in (array[(*[slice(1)] * array.ndim, ...)], array):
        for each in np.asarray(part).flat:
            if not _is_gap(each):
                return _new_year(each) if is_a(each, "cftime", "datetime") else None
    return None


def as_durations(dates: Any, origin: Any) -> Any:
    """In microseconds, with NaT for None and NaN."""
    if is_lazy(dates):
        return dates.map_blocks(as_durations, origin, meta=np.empty((0,) * dates.ndim, _DURATION))
    since = [None if _is_gap(each) else each - origin for each in np.asarray(dates).flat]
    return np.array(since, _DURATION).reshape(np.shape(dates))


def as_dates(durations: Any, origin: Any) -> Any:
    """With NaN for NaT, as xarray marks missing objects."""
    if is_lazy(durations):
        return durations.map_blocks(as_dates, origin, meta=np.empty((0,) * durations.ndim, object))
    since = np.ravel(durations).tolist()
    dates = [np.nan if each is None else origin + each for each in since]
    return np.array(dates, object).reshape(np.shape(durations))


def of_dates(function: Callable[[Any], Any], dates: Any, origin: Any) -> Any:
    """The function's result for the dates as durations: as dates, if it is durations too."""
    found = function(as_durations(dates, origin))
    return as_dates(found, origin) if found.dtype.kind == "m" else found


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _new_year(date: Any) -> Any:
    return date.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)

"""Times as the x of a trend. As in xarray's `polyfit`, dates count nanoseconds from 1970."""

import datetime
import functools
from typing import Any

import numpy as np

from mgreduce.api.inputs import as_array, is_lazy, unboxed
from mgreduce.api.inputs.kinds import is_a
from mgreduce.api.inputs.lossless import with_gaps
from mgreduce.operators.dtypes import NOT_A_TIME

MOST_CONVERTED = 1 << 20  # A longer x is not worth a copy.


def as_coordinate(x: Any) -> tuple[Any, int]:
    """x as numbers or NumPy's times, and how many of the slope's units each of its steps is."""
    if x.dtype.kind == "O" and not is_lazy(x):
        x = _from_objects(x)
    if x.dtype.kind not in "mM":
        return x, 1
    if x.dtype.kind == "M" and np.datetime_data(x.dtype)[0] in ("Y", "M", "generic"):
        x = x.astype("M8[D]")  # Those have no one length.
    tick = _nanoseconds(x.dtype) if x.dtype.kind == "M" else 1
    return _as_floats(x) if type(x) is np.ndarray and x.size <= MOST_CONVERTED else x, tick


@functools.cache
def _nanoseconds(dates: np.dtype) -> int:
    unit, count = np.datetime_data(dates)
    tick = count * int(np.timedelta64(1, unit).astype("m8[ns]").astype(np.int64))  # type: ignore[call-overload]
    if not 0 < tick <= 2**53:
        raise TypeError(f"x cannot have dtype {dates}; use a plain unit from nanoseconds to years")
    return tick


def _from_objects(x: np.ndarray) -> np.ndarray:
    """Python's times, or cftime's, which keep their distance from 1970 in their own calendar."""
    is_gap = np.frompyfunc(lambda each: each is None or each != each, 1, 1)
    gaps = np.ma.getmaskarray(x) | np.asarray(is_gap(np.ma.getdata(x)), bool)
    items = np.ma.getdata(x)[~gaps].tolist()
    if items and all(is_a(each, "cftime", "datetime") for each in items):
        origin = _origin(items[0])
        times = np.datetime64(0, "us") + np.array([each - origin for each in items], "m8[us]")
    elif items and all(isinstance(each, datetime.date | datetime.timedelta) for each in items):
        times = as_array([unboxed(_in_utc(each)) for each in items])
    else:
        return x
    return with_gaps(times, gaps.ravel()).reshape(x.shape)


def _in_utc(time: Any) -> Any:
    """Without its zone, if it has one."""
    if getattr(time, "tzinfo", None) is None:
        return time
    return time.astimezone(datetime.UTC).replace(tzinfo=None)


def _origin(date: Any) -> Any:
    return date.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)


def _as_floats(times: np.ndarray) -> np.ndarray:
    """If those hold them exactly, as they do whole seconds. The quick paths take only numbers."""
    ticks = times.astype(np.int64)
    floats = ticks.astype(np.float64)
    if floats.max(initial=0) == 2.0**63 or (floats.astype(np.int64) != ticks).any():
        return times
    floats[ticks == NOT_A_TIME] = np.nan
    return floats

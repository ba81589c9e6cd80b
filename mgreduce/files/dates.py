"""The year, month and so on of dates: NumPy's, numbers in a CF calendar, or text."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import CalendarError, FileError, require
from mgreduce.files.model import Variable
from mgreduce.files.written_dates import Spelling

FIELDS = ("year", "season", "month", "day", "hour", "dayofyear", "dayofweek")
TIME_ZONE = "_TimeZone"  # An attribute of our own: the zone of times that are stored in UTC.

_SEASONS = {"flag_values": [0, 1, 2, 3], "flag_meanings": "DJF MAM JJA SON"}
_IN_CFTIME = {"dayofyear": "dayofyr", "dayofweek": "dayofwk"}


def are_stored(variable: Variable) -> bool:
    """Whether a variable holds dates that need no parsing."""
    return variable.build is not None and (variable.dtype.kind == "M" or are_dates(variable.attrs))


def field_of(file: str, variable: Variable, field: str, spelling: Spelling) -> Variable:
    """Integers, masked where there is no date."""
    where = f"{file}: {variable.name!r}"
    read: Callable[[str, np.ndarray], np.ndarray]
    if variable.dtype.kind == "O":
        read = functools.partial(spelling.field, where)
    elif variable.dtype.kind == "M":
        read = functools.partial(_of_numpy, variable.attrs.get(TIME_ZONE))
    elif are_dates(variable.attrs):
        require("cftime", file)
        calendar = str(variable.attrs.get("calendar", "standard"))
        read = functools.partial(_of_numbers, where, variable.units, calendar)
    else:
        raise FileError(
            f"{where} has no {field}: it holds no dates, and has no units such as "
            "'days since 2000-01-01'"
        )
    meta = np.ma.zeros((), np.int64)
    found = variable.mapped(functools.partial(_field, read, field), meta)
    return dataclasses.replace(found, attrs=_SEASONS) if field == "season" else found


def _field(read: Callable[..., np.ndarray], field: str, chunk: np.ndarray) -> np.ndarray:
    values = np.ma.getdata(chunk)
    known = ~np.ma.getmaskarray(chunk) & (values == values)
    found = np.ma.masked_array(np.zeros(values.shape, np.int64), True)
    found[known] = read("month" if field == "season" else field, values[known])
    if field == "season":
        found.data[...] = found.data % 12 // 3
    return found


def _of_numpy(zone: str | None, field: str, times: np.ndarray) -> np.ndarray:
    if zone:
        import pyarrow as pa
        import pyarrow.compute as pc

        zoned = pa.array(times, pa.timestamp(np.datetime_data(times.dtype)[0], zone))
        times = pc.local_timestamp(zoned).to_numpy(zero_copy_only=False)

    def since(start: str, unit: str) -> np.ndarray:
        return (times.astype(f"M8[{unit}]") - times.astype(f"M8[{start}]")).astype(np.int64)

    if field == "year":
        return times.astype("M8[Y]").astype(np.int64) + 1970
    if field == "dayofweek":  # NumPy counts from a Thursday, and Monday is 0.
        return (times.astype("M8[D]").astype(np.int64) + 3) % 7
    if field == "hour":
        return since("D", "h")
    return since(*{"month": "YM", "day": "MD", "dayofyear": "YD"}[field]) + 1


def _of_numbers(where: str, units: str, calendar: str, field: str, times: np.ndarray) -> np.ndarray:
    import cftime

    distinct, places = np.unique(times, return_inverse=True)
    try:
        dates = cftime.num2date(distinct, units, calendar) if len(distinct) else []
        found = [getattr(date, _IN_CFTIME.get(field, field)) for date in dates]
    except (ValueError, TypeError, OverflowError, AttributeError) as error:
        raise CalendarError(
            f"{where}: its dates, in {units!r} and the calendar {calendar!r}, "
            f"cannot be decoded ({error})"
        ) from error
    return np.array(found, np.int64)[places]

"""The year, month and so on of dates: NumPy's, numbers in a CF calendar, or text."""

import contextlib
import dataclasses
import datetime
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.files.decoding import MISSING_WORDS, are_dates
from mgreduce.files.errors import CalendarError, FileError, require
from mgreduce.files.model import Variable

FIELDS = ("year", "season", "month", "day", "hour", "dayofyear", "dayofweek")
TIME_ZONE = "_TimeZone"  # An attribute of our own: the zone of times that are stored in UTC.

_SEASONS = {"flag_values": [0, 1, 2, 3], "flag_meanings": "DJF MAM JJA SON"}
_IN_CFTIME = {"dayofyear": "dayofyr", "dayofweek": "dayofwk"}
# Spellings other than ISO 8601's that can be read in only one way.
_NUMBERED = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y")
_NAMED = ("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_FORMS = (*(day + clock for day in (*_NUMBERED, *_NAMED) for clock in _CLOCKS), "%Y-%m")


def are_stored(variable: Variable) -> bool:
    """Whether a variable holds dates that need no parsing."""
    return variable.build is not None and (variable.dtype.kind == "M" or are_dates(variable.attrs))


def field_of(file: str, variable: Variable, field: str, form: str | None) -> Variable:
    """Integers, masked where there is no date. Text has the `strptime` format `form`, if given."""
    where = f"{file}: {variable.name!r}"
    read: Callable[[str, np.ndarray], np.ndarray]
    if variable.dtype.kind == "O":
        read = functools.partial(_of_text, where, form)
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


def _of_text(where: str, form: str | None, field: str, cells: np.ndarray) -> np.ndarray:
    """The clock is taken as it is written, whatever its offset from UTC."""
    forms, words = [form] if form else list(_FORMS), cells.tolist()
    found: dict[Any, int] = dict.fromkeys(words, -1)
    for word in found:
        if word is not None and word not in MISSING_WORDS and word != "NaT":
            date = _parsed(word, forms, is_iso=not form)
            if date is None:
                raise FileError(f"{where}: {_advice(word, form)}")
            found[word] = _of_date(date, field)
    return np.ma.masked_less(np.fromiter(map(found.get, words), np.int64, len(words)), 0)


def _parsed(word: str, forms: list[str], is_iso: bool) -> datetime.datetime | None:
    """The form that fits is moved to the front, to be tried first on the next cell."""
    if is_iso:
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(word)
    for at, form in enumerate(forms):
        with contextlib.suppress(ValueError):
            date = datetime.datetime.strptime(word, form)
            forms.insert(0, forms.pop(at))
            return date
    return None


def _of_date(date: datetime.datetime, field: str) -> int:
    if field == "dayofyear":
        return date.timetuple().tm_yday
    return date.weekday() if field == "dayofweek" else getattr(date, field)


def _advice(word: str, form: str | None) -> str:
    if form:
        return f"{word[:40]!r} is not a date like {form!r}; check --date-format, or pass --missing"
    return (
        f"{word[:40]!r} is not a date, or may be read in several ways; "
        "pass its form, such as --date-format '%d/%m/%Y' or '%m/%d/%Y %H:%M', or pass --missing"
    )

"""Dates that are written as text. The clock is taken as written, whatever its offset from UTC."""

import contextlib
import dataclasses
import datetime
import functools
import re
from collections.abc import Iterable, Iterator

import dask
import numpy as np

from mgreduce.files.decoding import MISSING_WORDS
from mgreduce.files.errors import FileError, require
from mgreduce.files.model import Variable

_NO_DATE = frozenset([None, "NaT", *MISSING_WORDS])
# pandas is given the day alone: it has no form for `3:04 PM`, and takes one offset for a column.
_CLOCK = re.compile(
    r"[T, ]+(?P<hour>[01]?\d|2[0-3]):[0-5]\d?(:([0-5]\d?|60)([.,]\d+)?)?(?!\d)"
    r"( ?(?P<half>[AP])\.?M\.?)? ?(Z|UTC|[A-Z]{2,3}T)?([-+]\d\d(:?\d\d)?)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4})\b")  # Day and month, either way.
_ASK = "pass its form, such as --date-format '%d/%m/%Y' or '%m/%d/%Y %H:%M'"


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How a whole column writes its dates, so that every chunk reads them alike."""

    form: str | None = None  # The user's, as for `strptime`.
    example: str = ""  # A date that shows which comes first, as 17/01/2024 does.

    @classmethod
    def of(cls, columns: Iterable[Variable]) -> "Spelling":
        """Reads only as far as the first date that leaves no doubt."""
        for word in _words(columns):
            match = _YEAR_LAST.match(word)
            if not match:
                break
            if max(int(match[1]), int(match[3])) > 12:
                return cls(example=word)
        return cls()

    @property
    def overturns_points(self) -> bool:
        """Whether it puts the month first in 05.01.2024, which is otherwise read day first."""
        shown = _YEAR_LAST.match(self.example)
        return bool(shown and shown[2] == "." and int(shown[1]) <= 12)

    def field(self, where: str, field: str, cells: np.ndarray) -> np.ndarray:
        words = cells.tolist()
        found = dict.fromkeys(words, -1)
        for word in found:
            if word not in _NO_DATE:
                values = {_of_date(date, field) for date in self._readings(word)}
                if len(values) != 1:
                    raise FileError(f"{where}: {self._advice(word, len(values))}")
                [found[word]] = values
        return np.ma.masked_less(np.fromiter(map(found.get, words), np.int64, len(words)), 0)

    def _readings(self, word: str) -> list[datetime.datetime]:
        try:
            if self.form:
                return [datetime.datetime.strptime(word, self.form)]
            return [datetime.datetime.fromisoformat(word)]
        except ValueError:
            if self.form:
                return []
        hour = 0
        if clock := _CLOCK.search(word):
            word, hour = f"{word[: clock.start()]} {word[clock.end() :]}", int(clock["hour"])
            if clock["half"]:
                hour = hour % 12 + 12 * (clock["half"] in "Pp")
        return [day.replace(hour=hour) for day in _days(word.strip(), self.example)]

    def _advice(self, word: str, readings: int) -> str:
        shown = repr(word[:40])
        if self.form:
            return (
                f"{shown} is not a date like {self.form!r}; check --date-format, or pass --missing"
            )
        if self.example and not readings:
            return f"{shown} is not a date like {self.example!r}; {_ASK}, or pass --missing"
        doubt = f"{shown} is not a date, or may be read in several ways; {_ASK}"
        return doubt if readings else f"{doubt}, or pass --missing"


def _words(columns: Iterable[Variable]) -> Iterator[str]:
    for column in columns:
        for block in column.array().to_delayed().flat:
            cells = dict.fromkeys(np.ravel(block.compute(scheduler=dask.get)).tolist())
            yield from (cell for cell in cells if cell not in _NO_DATE)


@functools.lru_cache(maxsize=1 << 16)
def _days(text: str, example: str) -> tuple[datetime.datetime, ...]:
    """Every day that the text may mean."""
    spellings = [text.title()]  # pandas knows Jan, but not JAN.
    if match := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = match.groups()
        spellings = [f"{year}-{second}-{first}", f"{year}-{first}-{second}"]
        if (shown := _YEAR_LAST.match(example)) and shown[2] == separator:
            del spellings[int(shown[1]) > 12]
        elif separator == ".":  # Those who write points put the day first.
            del spellings[1]
        return tuple(day for each in spellings for day in _parsed(each, "%Y-%m-%d"))
    pandas = require("pandas", "Dates in text")
    form = pandas.tseries.api.guess_datetime_format(spellings[0]) or ""
    is_plain = re.fullmatch(r"%Y\W%m(\W%d)?", form) or ("%b" in form.lower() and "%Y" in form)
    return tuple(_parsed(spellings[0], form)) if is_plain else ()


def _parsed(text: str, form: str) -> Iterator[datetime.datetime]:
    with contextlib.suppress(ValueError):
        yield datetime.datetime.strptime(text, form)


def _of_date(date: datetime.datetime, field: str) -> int:
    if field == "dayofyear":
        return date.timetuple().tm_yday
    return date.weekday() if field == "dayofweek" else getattr(date, field)

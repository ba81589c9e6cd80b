"""The files' coordinates, compared by what they mean: across epochs, and within their rounding."""

import dataclasses
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import numpy as np

from mgreduce.files.attributes import decode_text
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import require
from mgreduce.files.model import Dataset, Variable
from mgreduce.files.summaries import Summary, ends_of, summary_of

_CALENDARS = {  # Other names. The proleptic calendar differs only before 1582.
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_DEGREES = re.compile(r"^degrees?_?([ne])[a-z]*$")  # CF has six spellings of each.
_FLOAT32_EPSILON = 2.0**-23
_MONTH = 30 * 86400  # Seconds, in the one calendar whose months can be counted.
_MOST_HELD = 1 << 23  # Bytes of values. Beyond this they are read again, if they are needed.
_ALWAYS_HELD = 1 << 12


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """A coordinate in one file. Only those on the same `scale` can be compared."""

    scale: str
    summary: Summary
    read: Callable[[], np.ndarray]
    slack: float = 0  # How far from a value rounding may have put its equal.
    as_float: bool = False
    clock: tuple[float, float] | None = None  # Its epoch and its unit, in seconds.
    is_traced: bool = False  # Whether a state has kept only its summary.
    _verdicts: dict["Labels", bool] = dataclasses.field(default_factory=dict, init=False)

    def values(self) -> np.ndarray:
        """Flat, and masked where missing. This may read the file."""
        return self._on_scale(self.read())

    @property
    def ends(self) -> np.ndarray:
        return self._on_scale(self.summary.ends)

    def _on_scale(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64) if self.as_float else values
        return values * self.clock[1] + self.clock[0] if self.clock else values

    def same(self, other: "Labels") -> bool:
        if other not in self._verdicts:
            self._verdicts[other] = self._compare(other, max(self.slack, other.slack))
        return self._verdicts[other]

    def _compare(self, other: "Labels", slack: float) -> bool:
        if self.scale != other.scale or self.summary.size != other.summary.size:
            return False
        if (self.summary.digest, self.clock) == (other.summary.digest, other.clock):
            return True
        if self.is_traced or other.is_traced:
            return False
        if len(self.ends) != len(other.ends) or not _match(self.ends, other.ends, slack).all():
            return False
        ours, theirs = self.values(), other.values()
        if not np.array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs)):
            return False
        return bool(np.ma.filled(_match(ours, theirs, slack), True).all())

    @property
    def counts_rows(self) -> bool:
        """Whether these merely number a file's own rows, from 0 or from 1."""
        return not self.scale and not self.as_float and self.summary.counts_from_start


class Coordinates:
    """Summarises each coordinate once, however many variables have it, and holds the small ones."""

    def __init__(self) -> None:
        self._values: dict[int, np.ndarray] = {}
        self._room = _MOST_HELD
        self._summaries: dict[int, Summary] = {}
        self._labels: dict[tuple[int, ...], list[Labels]] = {}

    def labels(self, coordinates: Sequence[Variable]) -> list[Labels]:
        """One coordinate in several files, on one scale where they allow it."""
        key = tuple(map(id, coordinates))
        if key not in self._labels:
            self._labels[key] = _comparable(coordinates, list(map(self._unscaled, coordinates)))
        return self._labels[key]

    def _unscaled(self, coordinate: Variable) -> Labels:
        def read() -> np.ndarray:
            return _plain(self.values(coordinate))

        if coordinate.trace and coordinate.trace.summary:
            return Labels("", coordinate.trace.summary, read, is_traced=True)
        if id(coordinate) not in self._summaries:
            self._summaries[id(coordinate)] = summary_of(read())
        return Labels("", self._summaries[id(coordinate)], read)

    def values(self, coordinate: Variable) -> np.ndarray:
        if id(coordinate) in self._values:
            return self._values[id(coordinate)]
        values = np.ma.ravel(coordinate.values())
        values = np.ma.masked_where(values != values, values, copy=False)
        if values.nbytes <= max(self._room, _ALWAYS_HELD):
            self._values[id(coordinate)] = values
            self._room -= values.nbytes
        return values

    def ends(self, coordinates: Sequence[Variable]) -> list[Labels]:
        """As `labels`, but only the least and the greatest of each part that is read."""
        ends = [_plain(self._ends(coordinate)) for coordinate in coordinates]
        return _comparable(coordinates, [Labels("", summary_of(e), e.view) for e in ends])

    def _ends(self, coordinate: Variable) -> np.ndarray:
        if (trace := coordinate.trace) and trace.summary:
            return trace.summary.ends[: 2 * trace.is_near]
        parts = map(np.ma.compressed, self._parts(coordinate))
        ends = (ends_of(part[part == part]) for part in parts)
        return np.concatenate([np.zeros(0, coordinate.dtype), *ends])

    def _parts(self, coordinate: Variable) -> Iterable[np.ndarray]:
        """Its values if they are held already, or else a chunk at a time, which are not kept."""
        if id(coordinate) in self._values:
            return [self._values[id(coordinate)]]
        return (block.compute(scheduler=dask.get) for block in coordinate.array().blocks.ravel())

    def differ(self, coordinates: Sequence[Variable]) -> bool:
        first, *others = self.labels(coordinates)
        return not all(map(first.same, others))


def coordinate_along(dataset: Dataset, variable: Variable, dim: str) -> Variable | None:
    """The coordinate that tells the places along a dimension apart."""
    found = dataset.coordinate(variable, dim)
    return found if found and found.is_coordinate else None


def is_time(variable: Variable) -> bool:
    attrs = variable.attrs
    names = (posixpath.basename(variable.name).lower(), str(attrs.get("standard_name")))
    is_declared = "time" in names or str(attrs.get("axis")) == "T"
    return is_declared or variable.dtype.kind == "M" or are_dates(attrs)


def calendar_of(variable: Variable) -> str:
    name = str(variable.attrs.get("calendar", "standard")).lower()
    return _CALENDARS.get(name, name)


def find_shared(labels: Sequence[Labels]) -> tuple[int, int, int] | None:
    """Two files that have a label in common, and its position in the second."""
    by_scale = defaultdict(list)
    for index in touching(labels, max((each.slack for each in labels), default=0)):
        by_scale[labels[index].scale].append(index)
    for files in by_scale.values():
        held = [labels[n].values() for n in files]
        places = [np.flatnonzero(~np.ma.getmaskarray(each)) for each in held]
        owners = np.repeat(files, list(map(len, places)))
        values = np.concatenate(list(map(np.ma.compressed, held)))
        order = np.argsort(values, kind="stable")
        before, after = order[:-1], order[1:]
        slacks = np.array([each.slack for each in labels])[owners]
        close = _match(values[before], values[after], np.maximum(slacks[before], slacks[after]))
        shared = close & (owners[before] != owners[after])
        if shared.any():
            ours, theirs = sorted(order[shared.argmax() :][:2])
            return int(owners[ours]), int(owners[theirs]), int(np.concatenate(places)[theirs])
    return None


def ranks(labels: Sequence[Labels]) -> np.ndarray:
    """For the files' labels in turn, numbers that are equal where they are; -1 if missing."""
    held = [each.values() for each in labels]
    known = ~np.concatenate(list(map(np.ma.getmaskarray, held)))
    values = np.concatenate(list(map(np.ma.compressed, held)))
    order = np.argsort(values)
    is_new = np.ones(len(values), bool)
    is_new[1:] = ~_match(values[order[:-1]], values[order[1:]], max(x.slack for x in labels))
    found = np.full(len(known), -1)
    found[np.flatnonzero(known)[order]] = np.cumsum(is_new)
    return found


def are_apart(labels: Sequence[Labels]) -> bool:
    """Whether each file covers its own stretch of the coordinate, as tiles do."""
    if len({each.scale for each in labels}) > 1 or not all(x.ends.size for x in labels):
        return False
    return not touching(labels, slack=0)


def touching(labels: Sequence[Labels], slack: float) -> list[int]:
    """The files whose stretch of the coordinate comes within `slack` of another's."""
    ends = [each.ends for each in labels]
    ranges = sorted((labels[n].scale, e[0], e[1], n) for n, e in enumerate(ends) if e.size)
    found = set()
    furthest: dict[str, tuple[Any, int]] = {}  # On each scale: the last label so far, and its file.
    for scale, low, high, file in ranges:
        reach, other = furthest.setdefault(scale, (high, file))
        if other != file and (low <= reach or _match(low, reach, slack)):
            found |= {file, other}
        furthest[scale] = max((reach, other), (high, file))
    return sorted(found)


def _match(ours: Any, theirs: Any, slack: Any) -> Any:
    if not np.any(slack):
        return ours == theirs
    with np.errstate(invalid="ignore"):
        return (ours == theirs) | (abs(ours - theirs) <= slack)


def _comparable(coordinates: Sequence[Variable], unscaled: list[Labels]) -> list[Labels]:
    stated = next((coordinate.units for coordinate in coordinates if coordinate.units), "")
    scales = [_DEGREES.sub(r"\1", (c.units or stated).lower()) for c in coordinates]
    labels = [dataclasses.replace(x, scale=s) for x, s in zip(unscaled, scales, strict=True)]
    kinds = {each.ends.dtype.kind for each in labels}
    if not kinds <= set("biuf"):
        return [dataclasses.replace(x, scale=f"{x.ends.dtype.kind} {x.scale}") for x in labels]
    clocks = _clocks(coordinates) if len(set(scales)) > 1 else None
    if "f" not in kinds and not clocks:
        return labels
    is_mixed = bool(clocks) or len({each.ends.dtype.type for each in labels}) > 1
    labels = [
        dataclasses.replace(each, as_float=True, slack=_slack(coordinate, each.summary, is_mixed))
        for coordinate, each in zip(coordinates, labels, strict=True)
    ]
    return list(map(_in_seconds, labels, clocks)) if clocks else labels


def _plain(values: np.ndarray) -> np.ndarray:
    """With text of any kind as NumPy's own."""
    if values.dtype.kind not in "SOT":
        return values
    words = np.ma.getdata(values).tolist()
    return np.array([decode_text(word) if isinstance(word, bytes) else word for word in words], str)


def _slack(coordinate: Variable, summary: Summary, is_mixed: bool) -> float:
    """Two roundings to float32, but always well under the grid's step."""
    largest = summary.largest
    slack = 2 * _FLOAT32_EPSILON * largest
    if not (is_mixed and summary.ends.dtype.type is np.float32):
        # Times are large numbers with small steps; and no two whole numbers are one label.
        # A lone value, such as a Julian day, shows no step, so it gets only what degrees need.
        most = 0.25 if summary.finite > 1 else 1e-4
        slack = 4 * math.ulp(largest) if is_time(coordinate) else min(slack, most)
    if len(coordinate.dims) != 1:
        return slack
    return min(slack, summary.step / 8)


def _in_seconds(labels: Labels, clock: tuple[float, float]) -> Labels:
    start, step = clock
    largest = np.abs(labels.ends * step + start).max(initial=0) + abs(start)
    slack = labels.slack * step + 2 * math.ulp(largest)
    return dataclasses.replace(labels, scale="seconds", slack=slack, clock=clock)


def clock_of(coordinate: Variable) -> tuple[str, float, float] | None:
    """A scale that starts in 1970, and the epoch and the unit of its dates on that, in seconds."""
    unit = coordinate.units.split(" since ")[0]
    attrs = {**coordinate.attrs, "units": f"{unit} since 1970-01-01"}
    clocks = _clocks([dataclasses.replace(coordinate, attrs=attrs), coordinate])
    by_month = unit.strip().lower().removesuffix("s") in ("month", "year")
    return ("seconds" + " of 360_day" * by_month, *clocks[1]) if clocks else None


def _clocks(coordinates: Sequence[Variable]) -> list[tuple[float, float]] | None:
    """Each file's epoch and unit in seconds since the first file's epoch, if they are dates."""
    if not all(are_dates(coordinate.attrs) for coordinate in coordinates):
        return None
    cftime = require("cftime", coordinates[0].name)
    units, epochs = zip(*(c.units.split(" since ", 1) for c in coordinates), strict=True)
    units = tuple(unit.strip().lower().removesuffix("s") for unit in units)
    steps = {"nanosecond": 1e-9, "month": _MONTH, "year": 12 * _MONTH}
    by_month = [unit in ("month", "year") for unit in units]
    if any(by_month) and not all(by_month):
        return None
    clocks = []
    try:
        for coordinate, unit, epoch in zip(coordinates, units, epochs, strict=True):
            name = "360_day" if all(by_month) else coordinate.attrs.get("calendar", "standard")
            counted = f"{'seconds' if unit in steps else coordinate.units.split()[0]} since {epoch}"
            zero, one = cftime.num2date([0, 1], counted, name)
            start = zero - cftime.num2date(0, f"seconds since {epochs[0]}", name)
            clocks.append((start.total_seconds(), steps.get(unit, (one - zero).total_seconds())))
    except (ValueError, OverflowError):
        return None
    return clocks

"""The files' coordinates, compared by what they mean: across epochs, and within their rounding."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np

from mgreduce.files.attributes import decode_text
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import require
from mgreduce.files.model import Dataset, Variable

_CALENDARS = {  # Other names. The proleptic calendar differs only before 1582.
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_DEGREES = re.compile(r"^degrees?_?([ne])[a-z]*$")  # CF has six spellings of each.
_FLOAT32_EPSILON = 2.0**-23
_MONTH = 30 * 86400  # Seconds, in the one calendar whose months can be counted.


class Labels(NamedTuple):
    """A coordinate's values in one file. Only those on the same `scale` can be compared."""

    scale: str
    values: np.ndarray  # Flat, and masked where missing.
    slack: float = 0  # How far from a value rounding may have put its equal.

    def same(self, other: "Labels") -> bool:
        ours, theirs = (np.ma.getmaskarray(labels.values) for labels in (self, other))
        if self.scale != other.scale or not np.array_equal(ours, theirs):
            return False
        slack = max(self.slack, other.slack)
        return bool(np.ma.filled(_match(self.values, other.values, slack), True).all())

    @property
    def counts_rows(self) -> bool:
        """Whether these merely number a file's own rows, from 0 or from 1."""
        if self.scale or self.values.dtype.kind not in "iu":
            return False
        return any(np.array_equal(self.values, np.arange(len(self.values)) + n) for n in (0, 1))


class Coordinates:
    """Reads each coordinate once, however many variables have it."""

    def __init__(self) -> None:
        self._values: dict[int, np.ndarray] = {}
        self._labels: dict[tuple[int, ...], list[Labels]] = {}

    def labels(self, coordinates: Sequence[Variable]) -> list[Labels]:
        """One coordinate's values in several files, on one scale where they allow it."""
        key = tuple(map(id, coordinates))
        if key not in self._labels:
            self._labels[key] = _comparable(coordinates, list(map(self.values, coordinates)))
        return self._labels[key]

    def values(self, coordinate: Variable) -> np.ndarray:
        if id(coordinate) not in self._values:
            values = np.ma.ravel(coordinate.values())
            self._values[id(coordinate)] = np.ma.masked_where(values != values, values)
        return self._values[id(coordinate)]

    def ends(self, coordinates: Sequence[Variable]) -> list[Labels]:
        """As `labels`, but only the least and the greatest of each part that is read."""
        return _comparable(coordinates, list(map(self._ends, coordinates)))

    def _ends(self, coordinate: Variable) -> np.ndarray:
        ends = [np.zeros(0, coordinate.dtype)]
        for part in self._parts(coordinate):
            known = np.ma.compressed(part)
            if (known := known[known == known]).size:
                ends.append(known[[known.argmin(), known.argmax()]])
        return np.concatenate(ends)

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
    for index, each in enumerate(labels):
        by_scale[each.scale].append(index)
    for files in by_scale.values():
        places = [np.flatnonzero(~np.ma.getmaskarray(labels[n].values)) for n in files]
        owners = np.repeat(files, list(map(len, places)))
        values = np.concatenate([np.ma.compressed(labels[n].values) for n in files])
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
    known = ~np.concatenate([np.ma.getmaskarray(each.values) for each in labels])
    values = np.concatenate([np.ma.compressed(each.values) for each in labels])
    order = np.argsort(values)
    is_new = np.ones(len(values), bool)
    is_new[1:] = ~_match(values[order[:-1]], values[order[1:]], max(x.slack for x in labels))
    found = np.full(len(known), -1)
    found[np.flatnonzero(known)[order]] = np.cumsum(is_new)
    return found


def are_apart(labels: Sequence[Labels]) -> bool:
    """Whether each file covers its own stretch of the coordinate, as tiles do."""
    if len({each.scale for each in labels}) > 1 or not all(np.ma.count(x.values) for x in labels):
        return False
    return not touching(labels, slack=0)


def touching(labels: Sequence[Labels], slack: float) -> list[int]:
    """The files whose stretch of the coordinate comes within `slack` of another's."""
    known = [np.ma.compressed(each.values) for each in labels]
    ranges = sorted((labels[n].scale, min(v), max(v), n) for n, v in enumerate(known) if v.size)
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


def _comparable(coordinates: Sequence[Variable], values: list[np.ndarray]) -> list[Labels]:
    stated = next((coordinate.units for coordinate in coordinates if coordinate.units), "")
    scales = [_DEGREES.sub(r"\1", (c.units or stated).lower()) for c in coordinates]
    kinds = {each.dtype.kind for each in values}
    if not kinds <= set("biuf"):
        plain = [_as_text(v) if v.dtype.kind in "SOT" else v for v in values]
        return [Labels(f"{v.dtype.kind} {s}", v) for s, v in zip(scales, plain, strict=True)]
    clocks = _clocks(coordinates) if len(set(scales)) > 1 else None
    if "f" not in kinds and not clocks:
        return list(map(Labels, scales, values))
    is_mixed = bool(clocks) or len({each.dtype.type for each in values}) > 1
    labels = [
        Labels(scale, each.astype(np.float64), _slack(coordinate, each, is_mixed))
        for scale, coordinate, each in zip(scales, coordinates, values, strict=True)
    ]
    return list(map(_in_seconds, labels, clocks)) if clocks else labels


def _as_text(values: np.ndarray) -> np.ndarray:
    words = np.ma.getdata(values).tolist()
    return np.array([decode_text(word) if isinstance(word, bytes) else word for word in words], str)


def _slack(coordinate: Variable, values: np.ndarray, is_mixed: bool) -> float:
    """Two roundings to float32, but always well under the grid's step."""
    known = np.ma.masked_invalid(values.astype(np.float64)).compressed()
    largest = float(abs(known).max(initial=0))
    slack = 2 * _FLOAT32_EPSILON * largest
    if not (is_mixed and values.dtype.type is np.float32):
        # Times are large numbers with small steps; and no two whole numbers are one label.
        # A lone value, such as a Julian day, shows no step, so it gets only what degrees need.
        most = 0.25 if known.size > 1 else 1e-4
        slack = 4 * math.ulp(largest) if is_time(coordinate) else min(slack, most)
    if len(coordinate.dims) != 1:
        return slack
    return min(slack, float(np.diff(np.unique(known)).min(initial=np.inf)) / 8)


def _in_seconds(labels: Labels, clock: tuple[float, float]) -> Labels:
    start, step = clock
    seconds = labels.values * step + start
    largest = np.abs(np.ma.filled(seconds, 0)).max(initial=0) + abs(start)
    return Labels("seconds", seconds, labels.slack * step + 2 * math.ulp(largest))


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

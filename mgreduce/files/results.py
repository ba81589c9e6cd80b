"""Statistics with the names, units and coordinates that make sense of them."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from mgreduce.files.conventions import referenced
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import CalendarError
from mgreduce.files.model import Dataset, Variable
from mgreduce.operators.statistics import STATISTICS, Units


@dataclasses.dataclass(frozen=True)
class Coordinate:
    dims: tuple[str, ...]
    values: np.ndarray
    attrs: dict[str, Any]

    def labels(self) -> list[str]:
        """As people read them: dates where the calendar is known, and otherwise as stored."""
        units = str(self.attrs.get("units", ""))
        if are_dates(self.attrs):
            try:
                import cftime

                calendar = self.attrs.get("calendar", "standard")
                return list(map(str, cftime.num2date(self.values, units, calendar)))
            except (ImportError, ValueError, TypeError, OverflowError):
                pass
        return list(map(as_text, self.values))


@dataclasses.dataclass(frozen=True)
class Result:
    variable: Variable
    dims: tuple[str, ...]  # Those that remain.
    reduced: tuple[str, ...]
    stats: dict[str, np.ndarray]
    missing: np.ndarray | None  # How many values each output left out.
    coordinates: dict[str, Coordinate]
    by: tuple[str, ...] = ()  # The dimensions along which groups lie, side by side.
    weights: Variable | None = None
    met: np.ndarray | None = None  # Along those: which groups occur, and so get a row in tables.

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.stats.values())).shape

    @property
    def listed(self) -> np.ndarray:
        """For each output, whether a table has a row for it."""
        if self.met is None:
            return np.broadcast_to(True, self.shape)
        after = len(self.dims) - self.dims.index(self.by[-1]) - 1
        return np.broadcast_to(self.met.reshape(self.met.shape + (1,) * after), self.shape)

    def labels(self, dim: str) -> list[str]:
        if (coordinate := self.coordinates.get(dim)) and coordinate.dims == (dim,):
            return coordinate.labels()
        return list(map(str, range(self.shape[self.dims.index(dim)])))

    def units_of(self, stat: str) -> str:
        units, of_weights = self.variable.units, self.weights.units if self.weights else ""
        step, since, _ = units.partition(" since ")
        match STATISTICS[stat].units if stat in STATISTICS else Units.SAME:  # as for p99
            case Units.SQUARE if units:
                return f"{step}^2" if step.isalpha() else f"({step})^2"
            case Units.PRODUCT if units and not since:
                return f"{units} {of_weights}" if of_weights else units
            case Units.WEIGHTS:
                return of_weights
            case Units.DIFFERENCE:
                return step
            case Units.SAME:
                return units
        return ""


@dataclasses.dataclass(frozen=True)
class BinCounts:
    variable: Variable
    counts: np.ndarray  # Sums of weights, if there are any.
    edges: np.ndarray
    missing: int
    weights: Variable | None

    @property
    def title(self) -> str:
        units = self.variable.units
        return self.variable.name + (f" ({units})" if units else "")

    def as_table(self) -> Result:
        columns = {"from": self.edges[:-1], "to": self.edges[1:], "count": self.counts}
        return Result(self.variable, ("bin",), (), columns, None, {}, weights=self.weights)


def coordinates_of(
    dataset: Dataset, variable: Variable, dims: Sequence[str]
) -> dict[str, Coordinate]:
    """The variable's coordinates that still apply once only `dims` remain."""
    sizes = variable.sizes
    found = [dataset.coordinate(variable, dim) for dim in dims]
    found += [dataset.variables[n] for n in referenced(variable, "coordinates", dataset.variables)]
    coordinates = {}
    for c in found:
        if c and c.build and c.dims and set(c.dims) <= set(dims):
            fits = c.shape == tuple(sizes[dim] for dim in c.dims)
            if fits and (values := _values(c)) is not None:
                coordinates[c.name.rpartition("/")[2]] = Coordinate(c.dims, values, c.attrs)
    return coordinates


def _values(coordinate: Variable) -> np.ndarray | None:
    try:
        return _decoded(coordinate.values())
    except CalendarError as error:
        warnings.warn(f"{error}; the results go without them", stacklevel=1)
        return None


def _decoded(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "SOT":
        return np.array([as_text(value) for value in values.flat], object).reshape(values.shape)
    return values if np.ma.is_masked(values) else np.ma.getdata(values)


def as_text(value: Any) -> str:
    """The shortest text that reads back to the same value in its own type."""
    if value is np.ma.masked:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return re.sub(r"^\((.*j)\)$", r"\1", str(value)) if np.iscomplexobj(value) else str(value)


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


@dataclasses.dataclass(frozen=True)
class Grid:
    """Results as one long table: a row for each output of each variable."""

    results: Sequence[Result]

    @property
    def dims(self) -> list[str]:
        return list(dict.fromkeys(dim for result in self.results for dim in result.dims))

    @property
    def stats(self) -> list[str]:
        widest_first = sorted(self.results, key=lambda result: -len(result.stats))
        return list(dict.fromkeys(stat for result in widest_first for stat in result.stats))

    @property
    def header(self) -> list[str]:
        tallied = any(result.missing is not None for result in self.results)
        return ["variable", "units", *self.dims, *self.stats, *["missing"] * tallied]

    def rows(self, most: int | None = None) -> Iterator[tuple[list[str], list[str]]]:
        """Each row's labels, which are the user's text, and its numbers: `most` for a variable."""
        dims, stats = self.dims, self.stats
        for result in self.results:
            places = itertools.product(*map(result.labels, result.dims))
            columns = [result.stats.get(stat) for stat in stats]
            columns += [] if result.missing is None else [result.missing]
            cells = [itertools.repeat("") if c is None else map(as_text, c.flat) for c in columns]
            listed = itertools.compress(zip(places, *cells, strict=False), result.listed.flat)
            for place, *numbers in itertools.islice(listed, most):
                where = dict(zip(result.dims, place, strict=True))
                labels = [result.variable.name, result.variable.units]
                yield labels + [where.get(dim, "") for dim in dims], numbers

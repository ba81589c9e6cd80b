"""How one variable's files fit together: along what differs between them, and never twice."""

import dataclasses
import functools
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mgreduce.files import duplicates
from mgreduce.files.conventions import cell_measures, referenced
from mgreduce.files.coordinates import (
    Coordinates,
    are_apart,
    calendar_of,
    coordinate_along,
    find_shared,
    is_time,
)
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import FileError
from mgreduce.files.model import ROWS, Dataset, Variable, default_dims
from mgreduce.files.observations import Observations, Overlap
from mgreduce.files.results import as_text

_UNNAMED_DIMS = frozenset(default_dims(64))  # Two variables that have one need not share it.
FILES = "file"  # The new dimension of a variable that every file holds on the same grid.


@dataclasses.dataclass(frozen=True)
class Part:
    dataset: Dataset
    variable: Variable


class Join(NamedTuple):
    """Along one of the variable's axes, or with none, stacked along a new dimension."""

    axis: int | None = None
    new_dim: str = FILES
    notes: tuple[str, ...] = ()


def mismatch(first: Part, part: Part, what: str, ours: object, theirs: object) -> FileError:
    return FileError(
        f"{part.dataset.name}: {part.variable.name!r} has {what} {theirs}, "
        f"but {ours} in {first.dataset.name}; reduce these files separately"
    )


def other_grid(first: Part, part: Part, dim: str) -> FileError:
    return FileError(
        f"{part.dataset.name}: {part.variable.name!r} has other coordinates along "
        f"{dim!r} than in {first.dataset.name}; reduce these files separately"
    )


class Alignment:
    """What differs between some files. It is worked out once for all the variables they share."""

    def __init__(self, files: Sequence[Dataset], coordinates: Coordinates) -> None:
        self._files, self._coordinates = files, coordinates
        self._overlaps: dict[tuple[str, str], Overlap | None] = {}  # By group and dimension.

    def join_for(self, parts: list[Part]) -> Join | None:
        """None if the files only repeat the variable, as they do a grid's cell areas."""
        join = self._join(parts)
        if join is None or join.axis is None:
            return join
        overlap = self._shared_rows(parts, parts[0].variable.dims[join.axis])
        if overlap is None:
            return join
        ours, theirs = parts[overlap.ours], parts[overlap.theirs]
        if overlap.is_repeat:
            raise self._twice(ours, theirs, overlap.times, overlap.position)
        names = f"{ours.dataset.name} and {theirs.dataset.name}"
        note = f"{names} have rows with the same time and coordinates but other values; all count"
        return join._replace(notes=(note,))

    def _join(self, parts: list[Part]) -> Join | None:
        first = parts[0].variable
        odd = {a: p for a in range(len(first.dims)) if (p := self._odd_one(parts, a))}
        if odd:
            return Join(self._differing_axis(parts, odd))
        unlabelled = [dim for dim in first.dims if not self._is_fixed(parts, dim)]
        for dim in sorted(unlabelled, key=lambda dim: not self._grows(dim)):
            if self._grows(dim) or dim in self._series:
                return Join(first.dims.index(dim))
        return self._join_on_one_grid(parts, unlabelled)

    def _join_on_one_grid(self, parts: list[Part], unlabelled: list[str]) -> Join | None:
        first, variables = parts[0].variable, [part.variable for part in parts]
        stamps = {name for name in self._scalars if self._has_scalar(first, name)}
        if stamps.intersection(self._differing_scalars):
            return Join(new_dim=self._scalar_dim(parts))
        is_timed = any(self._is_time(parts[0], dim) for dim in first.dims)
        is_timed |= any(is_time(self._scalars[name][0]) for name in stamps)
        if is_timed and not first.skip and self._hold_the_same_variables:
            self._refuse_copies(parts)
            return Join()
        # Whether the files step through something, such as time, that this variable lacks.
        others = self._series - _UNNAMED_DIMS - set(first.dims)
        may_be_static = is_timed or bool(others or self._differing_scalars)
        if not may_be_static and first.dims and first.dims[0] in unlabelled:
            return Join(0)
        if first.is_coordinate or first.name in self._scalars:
            if not self._coordinates.differ(variables):
                return None
        elif may_be_static and duplicates.are_identical(variables):
            return None
        return Join(new_dim=self._scalar_dim(parts)) if self._differing_scalars else Join()

    def _differing_axis(self, parts: list[Part], odd: dict[int, Part]) -> int:
        first, dims = parts[0], parts[0].variable.dims
        axis = min(odd, key=lambda a: (not self._is_time(first, dims[a]), not self._grows(dims[a])))
        dim, coordinates = dims[axis], self._along(parts, dims[axis])
        labels = self._coordinates.labels(coordinates) if coordinates else []
        for part, coordinate, each in zip(
            self._labelled(parts, dim), coordinates, labels, strict=True
        ):
            if each.scale != labels[0].scale and not are_dates(coordinate.attrs):
                units = repr(coordinates[0].units), repr(coordinate.units)
                raise mismatch(first, part, f"{dim!r} in", *units)
        is_series = self._grows(dim) or self._is_time(first, dim)
        is_tiled = len(labels) == len(parts) and are_apart(labels)
        # Snapshots of different times are not the tiles of one grid.
        is_snapshot = labels and not is_series and self._scalar_times_differ
        if (axis == 0 or is_series or is_tiled) and not is_snapshot:
            del odd[axis]
        for other, part in odd.items():
            if part.variable.shape[other] != first.variable.shape[other]:
                raise mismatch(first, part, "shape", first.variable.shape, part.variable.shape)
            raise other_grid(first, part, dims[other])
        if self._is_time(first, dim) or not all(each.counts_rows for each in labels):
            self._refuse_overlap(self._labelled(parts, dim), coordinates)
        return axis

    def _refuse_overlap(self, parts: list[Part], coordinates: list[Variable]) -> None:
        """Files of different stations, levels or members may share their times."""
        for part, coordinate in zip(parts, coordinates, strict=True):
            calendars = calendar_of(coordinates[0]), calendar_of(coordinate)
            if are_dates(coordinate.attrs) and calendars[0] != calendars[1]:
                raise mismatch(parts[0], part, "the calendar", *map(repr, calendars))
        labels = self._coordinates.labels(coordinates) if coordinates else []
        if not find_shared(labels):
            return
        others = [
            self._scalars[name]
            for name in self._differing_scalars
            if not is_time(self._scalars[name][0]) and "forecast" not in name
        ]
        places = {id(file): n for n, file in enumerate(self._files)}
        series = defaultdict(list)
        for index, part in enumerate(parts):
            scalars = (each[places[id(part.dataset)]] for each in others)
            series[str([self._coordinates.values(s).tolist() for s in scalars])].append(index)
        for members in series.values():
            if shared := find_shared([labels[n] for n in members]):
                ours, theirs, at = members[shared[0]], members[shared[1]], shared[2]
                raise self._twice(parts[ours], parts[theirs], coordinates[theirs], at)

    def _shared_rows(self, parts: list[Part], dim: str) -> Overlap | None:
        """A table's rows may repeat, and a dimension with its own labels has been checked."""
        labels = self._coordinates.labels(self._along(parts, dim))
        if dim == ROWS or dim in _UNNAMED_DIMS or not all(each.counts_rows for each in labels):
            return None
        key = posixpath.dirname(parts[0].variable.name), dim
        if key not in self._overlaps:
            self._overlaps[key] = Observations(self._files, *key, self._coordinates).overlap()
        return self._overlaps[key]

    def _twice(self, ours: Part, theirs: Part, coordinate: Variable, at: int) -> FileError:
        value = f"{as_text(self._coordinates.values(coordinate)[at])} {coordinate.units}".strip()
        return FileError(
            f"{theirs.dataset.name}: its {coordinate.name} {value} is also in {ours.dataset.name}, "
            f"so {ours.variable.name!r} would count twice there; leave one out, or reduce these "
            "files separately"
        )

    def _refuse_copies(self, parts: list[Part]) -> None:
        for ours, theirs, *_ in self._copies:
            raise FileError(
                f"{self._files[theirs].name}: it has the same times and values as "
                f"{self._files[ours].name}, so {parts[0].variable.name!r} would count twice; "
                "leave one out"
            )

    def _scalar_dim(self, parts: list[Part]) -> str:
        """The scalar coordinate that tells every file apart, a time by preference."""
        steps = {name: self._scalars[name] for name in self._differing_scalars}
        ranked = sorted(steps, key=lambda n: (_leaf(n) != "time", not is_time(steps[n][0])))
        if is_time(steps[ranked[0]][0]):
            self._refuse_overlap(parts, steps[ranked[0]])
        unique = (n for n in ranked if not find_shared(self._coordinates.labels(steps[n])))
        return next((_leaf(n) for n in unique if _leaf(n) not in parts[0].variable.dims), FILES)

    def _odd_one(self, parts: list[Part], axis: int) -> Part | None:
        """A part whose length or labels along an axis are not the first's."""
        first, dim = parts[0].variable, parts[0].variable.dims[axis]
        if odd := next((p for p in parts if p.variable.shape[axis] != first.shape[axis]), None):
            return odd
        labelled = self._labelled(parts, dim)
        labels = self._coordinates.labels(self._along(parts, dim)) if labelled else []
        return next(
            (p for p, x in zip(labelled, labels, strict=True) if not labels[0].same(x)), None
        )

    def _along(self, parts: list[Part], dim: str) -> list[Variable]:
        return [c for p in parts if (c := coordinate_along(p.dataset, p.variable, dim))]

    def _labelled(self, parts: list[Part], dim: str) -> list[Part]:
        return [part for part in parts if self._along([part], dim)]

    def _is_fixed(self, parts: list[Part], dim: str) -> bool:
        """Whether labels that are alike mean the same places, and are not just row numbers."""
        coordinates = self._along(parts, dim)
        if coordinates and self._grows(dim) and not self._is_time(parts[0], dim):
            return not self._coordinates.labels(coordinates)[0].counts_rows
        return bool(coordinates)

    def _grows(self, dim: str) -> bool:
        return dim in self._files[0].growing

    def _is_time(self, part: Part, dim: str) -> bool:
        coordinate = part.dataset.coordinate(part.variable, dim)
        return dim.lower() == "time" or (coordinate is not None and is_time(coordinate))

    def _in_all(self, name: str) -> list[Variable] | None:
        """A variable in each file, if all can be read and have the same dimensions."""
        found = [file.variables[name] for file in self._files if name in file.variables]
        is_alike = all(each.build and each.dims == found[0].dims for each in found)
        return found if is_alike and len(found) == len(self._files) else None

    def _has_scalar(self, variable: Variable, name: str) -> bool:
        """Whether a scalar coordinate applies to a variable. One that none lists applies to all."""
        named = self._files[0].variables
        if variable.skip or variable.name in (name, *cell_measures(named)):
            return False
        listing = [v.name for v in named.values() if name in referenced(v, "coordinates", named)]
        return not listing or variable.name in listing

    @functools.cached_property
    def _series(self) -> set[str]:
        """The named dimensions along which the files may continue: time, and those that differ."""
        series = set(self._files[0].growing)
        for name, first in self._files[0].variables.items():
            if not (variables := self._in_all(name)):
                continue
            parts = list(map(Part, self._files, variables))
            for axis, dim in enumerate(first.dims):
                is_new = dim not in series and dim not in _UNNAMED_DIMS
                if is_new and (self._is_time(parts[0], dim) or self._odd_one(parts, axis)):
                    series.add(dim)
            if first.is_coordinate and len(first.dims) == 1 and self._coordinates.differ(variables):
                series.add(first.dims[0])
        return series

    @functools.cached_property
    def _scalars(self) -> dict[str, list[Variable]]:
        """The scalar coordinates, in each file. Writers often leave `time` unlisted."""
        named = self._files[0].variables
        has_named_dims = any(v.dims != default_dims(len(v.dims)) for v in named.values())
        return {
            name: variables
            for name, first in named.items()
            if not first.dims
            if first.is_coordinate or (has_named_dims and _leaf(name).lower() == "time")
            if (variables := self._in_all(name))
        }

    @functools.cached_property
    def _differing_scalars(self) -> list[str]:
        return [name for name, each in self._scalars.items() if self._coordinates.differ(each)]

    @property
    def _scalar_times_differ(self) -> bool:
        return any(is_time(self._scalars[name][0]) for name in self._differing_scalars)

    @functools.cached_property
    def _hold_the_same_variables(self) -> bool:
        return all(file.variables.keys() == self._files[0].variables.keys() for file in self._files)

    @functools.cached_property
    def _copies(self) -> list[list[int]]:
        """The members of an ensemble share their times too, but not all of their values."""
        data = [self._in_all(n) for n, first in self._files[0].variables.items() if not first.skip]
        compared = [each for each in data if each and duplicates.are_comparable(each)]
        return duplicates.identical(list(zip(*compared, strict=True)))


def _leaf(name: str) -> str:
    return posixpath.basename(name)

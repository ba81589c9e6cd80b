"""Rows that two files both hold, where the times are not a dimension's own: `time(obs)`."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import dask
import numpy as np
from dask.tokenize import tokenize

from mgreduce.files.coordinates import Coordinates, Labels, are_apart, is_time, ranks
from mgreduce.files.model import Dataset, Variable


class Row(NamedTuple):
    file: int
    position: int


class Observations:
    """The rows of some files along one dimension."""

    def __init__(self, files: Sequence[Dataset], dim: str, coordinates: Coordinates) -> None:
        self._files, self._dim, self._coordinates = files, dim, coordinates
        # Each variable that identifies a row, in every file. The first holds the times.
        self._columns = [
            [file.variables.get(name, Variable(name)) for file in files]
            for name in _identifying(files[0], dim)
        ]

    @property
    def times(self) -> list[Variable]:
        return self._columns[0]

    def may_overlap(self) -> bool:
        """Most files each have their own period, and their rows need not be held to see that."""
        is_known = self._columns and all(
            each.build and each.dims == column[0].dims
            for column in self._columns
            for each in column
        )
        return bool(is_known) and not are_apart(self._coordinates.ends(self.times))

    def repeated(self) -> tuple[Row, Row] | None:
        """A row of one file, and its like in a later one."""
        by_place = defaultdict(list)
        for index, file in enumerate(self._files):
            by_place[self._place(file)].append(index)
        found = (self._repeated_among(files) for files in by_place.values() if len(files) > 1)
        return next(filter(None, found), None)

    def _place(self, file: Dataset) -> str:
        """Stands for the coordinates that hold for all rows, such as a station's position."""
        fixed = (v for v in file.variables.values() if v.is_coordinate and self._dim not in v.dims)
        return tokenize([v.values() if v.build else file.name for v in fixed if not is_time(v)])

    def _repeated_among(self, files: list[int]) -> tuple[Row, Row] | None:
        flat = [[column[n] for n in files] for column in self._columns if len(column[0].dims) == 1]
        labels = list(map(self._coordinates.labels, flat))
        if any(len({each.scale for each in column}) > 1 for column in labels):
            return None
        if not (pair := _equal_rows(labels)):
            return None
        ours, theirs = (Row(files[row.file], row.position) for row in pair)
        # A swath's latitudes, or a name in characters, may yet tell the two apart.
        wide = (column for column in self._columns if len(column[0].dims) > 1)
        agree = (self._cells(column, ours) == self._cells(column, theirs) for column in wide)
        return (ours, theirs) if all(agree) else None

    def _cells(self, column: list[Variable], row: Row) -> str:
        variable = column[row.file]
        key = tuple(row.position if dim == self._dim else slice(None) for dim in variable.dims)
        return tokenize(variable.array()[key].compute(scheduler=dask.get))


def _identifying(file: Dataset, dim: str) -> list[str]:
    """The dimension's own coordinate, if it has one, only numbers each file's rows."""
    named = file.variables.values()
    along = [each for each in named if dim in each.dims and posixpath.basename(each.name) != dim]
    series = [each for each in along if each.dims == (dim,)]
    if times := [each for each in series if each.is_coordinate and is_time(each)]:
        # `instance_dimension` marks the station of each row, in CF's ragged arrays.
        along = [each for each in along if each.is_coordinate or "instance_dimension" in each.attrs]
    else:  # Where the time is not listed as a coordinate, a station's name may not be either.
        times = [each for each in series if posixpath.basename(each.name).lower() == "time"]
    return list(dict.fromkeys(each.name for each in (*times, *along))) if times else []


def _equal_rows(columns: list[list[Labels]]) -> tuple[Row, Row] | None:
    """Two in different files that agree in every column, and have a value in the first."""
    lengths = [len(each.values) for each in columns[0]]
    owners, starts = np.repeat(range(len(lengths)), lengths), np.cumsum([0, *lengths])
    keys = list(map(ranks, columns))
    order = np.lexsort(keys)
    before, after = order[:-1], order[1:]
    equal = (owners[before] != owners[after]) & (keys[0][before] >= 0)
    for key in keys:
        equal &= key[before] == key[after]
    if not equal.any():
        return None
    ours, theirs = (
        Row(int(owners[n]), int(n - starts[owners[n]])) for n in order[equal.argmax() :][:2]
    )
    return ours, theirs

"""Rows that two files both hold, where the times are not a dimension's own: `time(obs)`.

Stations and instruments share times, so a row is repeated only if all that is said of it agrees.
The suspects are narrowed a variable at a time, and most sets of files have none from the start.
"""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from mgreduce.files import duplicates
from mgreduce.files.coordinates import Coordinates, calendar_of, is_time, ranks, touching
from mgreduce.files.model import Dataset, Variable

MOST_IN_A_PLACE = 1 << 12  # Elements of a variable that may say where the rows are from.
_CELLS_AT_ONCE = 1 << 22


class Overlap(NamedTuple):
    """A time at which two files have a row with the same coordinates."""

    ours: int
    theirs: int
    times: Variable  # theirs
    position: int
    is_repeat: bool  # If not, it may be another instrument's.


class _Suspects(NamedTuple):
    """Rows in the order of their files. Those with one key are alike so far."""

    files: np.ndarray
    positions: np.ndarray
    keys: np.ndarray

    def narrowed(self, cells: np.ndarray) -> "_Suspects":
        """Those that are still like a row of another file, if these must agree too."""
        order = np.lexsort((cells, self.keys))
        differs = (np.diff(self.keys[order]) != 0) | (np.diff(cells[order]) != 0)
        keys = np.empty(len(order), np.int64)
        keys[order] = np.cumsum(np.append(False, differs))
        in_two = keys[order[1:]][~differs & (np.diff(self.files[order]) != 0)]
        kept = np.isin(keys, in_two)
        return _Suspects(self.files[kept], self.positions[kept], keys[kept])

    def pair(self) -> tuple[int, int, int]:
        """Two files, and the row's position in the second."""
        other = np.argmax((self.keys == self.keys[0]) & (self.files != self.files[0]))
        return int(self.files[0]), int(self.files[other]), int(self.positions[other])


class Observations:
    """The rows of some files along one dimension of one group."""

    def __init__(self, files: Sequence[Dataset], group: str, dim: str, known: Coordinates) -> None:
        self._dim, self._coordinates = dim, known
        self._variables = [
            {n: v for n, v in file.variables.items() if v.build and posixpath.dirname(n) == group}
            for file in files
        ]
        self._times = {n: t for n in range(len(files)) if (t := self._time_in(n))}

    def overlap(self) -> Overlap | None:
        """A repeat, if there is one."""
        by_place = defaultdict(list)
        for file in self._touching(list(self._times)):
            by_place[self._place(file)].append(file)
        found = [
            each
            for files in by_place.values()
            if len(files) > 1 and (each := self._overlap_among(files))
        ]
        return max(found, key=lambda each: each.is_repeat, default=None)

    def _time_in(self, file: int) -> Variable | None:
        times = (v for v in self._variables[file].values() if v.dims == (self._dim,) and is_time(v))
        return max(times, key=lambda each: each.is_coordinate, default=None)

    def _touching(self, files: list[int]) -> list[int]:
        ends = self._coordinates.ends([self._times[n] for n in files])
        slack = max((each.slack for each in ends), default=0)
        return [files[at] for at in touching(ends, slack)]

    def _place(self, file: int) -> tuple[Any, ...]:
        """What holds for all of a file's rows, such as a station's name or a forecast's start."""
        fixed = {  # As text, 0.1 is the same in float32 and float64.
            (name, each.units, *map(str, np.ravel(each.values())))
            for name, each in self._variables[file].items()
            if self._dim not in each.dims and 0 < math.prod(each.shape) <= MOST_IN_A_PLACE
            if "sample_dimension" not in each.attrs
        }
        return calendar_of(self._times[file]), frozenset(fixed)

    def _overlap_among(self, files: list[int]) -> Overlap | None:
        times = [self._times[n] for n in files]
        labels = self._coordinates.labels(times)
        if len({each.scale for each in labels}) > 1:
            return None
        if not self._coordinates.differ(times):  # An ensemble's members may start alike.
            columns = self._columns(files)
            copies = duplicates.identical([[self._variables[n][c] for c in columns] for n in files])
            same = [files[n] for group in copies for n in group]
            return self._found(same[0], same[1], 0, True) if same else None
        lengths, moments = [each.summary.size for each in labels], ranks(labels)
        positions = np.concatenate(list(map(np.arange, lengths)))
        known = moments >= 0
        rows = _Suspects(np.repeat(files, lengths)[known], positions[known], moments[known])
        rows = rows.narrowed(self._stations(rows))
        rows = self._alike(rows, in_data=False)
        if not len(rows.keys):
            return None
        if self._dim.lower().startswith("time"):  # A model's step, which a restart may rewrite.
            return self._found(*rows.pair(), True)
        if len((repeats := self._alike(rows, in_data=True)).keys):
            return self._found(*repeats.pair(), True)
        return self._found(*rows.pair(), False) if times[0].is_coordinate else None

    def _alike(self, rows: _Suspects, in_data: bool) -> _Suspects:
        """Those that agree in the data variables too, or else in all the others."""
        for name in self._columns(np.unique(rows.files).tolist()):
            if len(rows.keys) and self._is_data(name, rows.files[0]) == in_data:
                rows = rows.narrowed(self._cells(name, rows))
        return rows

    def _found(self, ours: int, theirs: int, position: int, is_repeat: bool) -> Overlap:
        return Overlap(ours, theirs, self._times[theirs], position, is_repeat)

    def _columns(self, files: list[int]) -> list[str]:
        """What all these files say of each row, beside its time and number. The narrowest first."""
        said = [
            {
                (math.prod(n for dim, n in each.sizes.items() if dim != self._dim), name)
                for name, each in self._variables[file].items()
                if self._dim in each.dims and posixpath.basename(name) != self._dim
                if each is not self._times[file] and each.skip != "cell bounds"
            }
            for file in files
        ]
        return [name for size, name in sorted(set.intersection(*said or [set()])) if size]

    def _is_data(self, name: str, file: int) -> bool:
        variable = self._variables[file][name]
        return not variable.skip and "instance_dimension" not in variable.attrs

    def _stations(self, rows: _Suspects) -> np.ndarray:
        """CF's contiguous ragged arrays count each station's rows, in place of a column."""
        stations = np.zeros(len(rows.keys), np.int64)
        for file, own in _by_file(rows):
            for sizes in self._variables[file].values():
                if sizes.attrs.get("sample_dimension") == self._dim:
                    ends = np.cumsum(np.ma.filled(sizes.values(), 0))
                    stations[own] = ends.searchsorted(rows.positions[own], "right")
        return stations

    def _cells(self, name: str, rows: _Suspects) -> np.ndarray:
        """A hash of what each row holds in a variable."""
        variables = {file: self._variables[file][name] for file, _ in _by_file(rows)}
        is_mixed = len({each.dtype for each in variables.values()}) > 1
        hashes: list[int] = []
        for file, own in _by_file(rows):
            variable, positions = variables[file], rows.positions[own]
            array = da.moveaxis(variable.array(), variable.dims.index(self._dim), 0)
            step = max(1, _CELLS_AT_ONCE // math.prod(array.shape[1:]))
            for some in np.split(positions, np.flatnonzero(np.diff(positions // step)) + 1):
                slab = array[some[0] : some[-1] + 1].compute(scheduler=dask.get)
                hashes += _hashes(slab[some - some[0]].reshape(len(some), -1), is_mixed)
        return np.array(hashes)


def _by_file(rows: _Suspects) -> Iterator[tuple[int, slice]]:
    for file, start, count in zip(*np.unique(rows.files, True, return_counts=True), strict=True):
        yield int(file), slice(start, start + count)


def _hashes(rows: np.ndarray, any_width: bool) -> Iterator[int]:
    """With `any_width`, a number has one hash in float32 and float64, or in any integer type."""
    if rows.dtype.kind in "SUOT":
        return map(hash, map(tuple, rows.tolist()))
    if any_width and rows.dtype.kind in "biuf":
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float32 if rows.dtype.kind == "f" else np.int64)
    rows = np.ascontiguousarray(np.ma.filled(rows))
    return map(hash, rows.view(f"V{rows[0].nbytes}").ravel().tolist())

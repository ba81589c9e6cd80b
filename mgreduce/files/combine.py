"""Many files as one data set: each variable is joined along the dimension in which they differ."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import dask.array as da
import numpy as np

from mgreduce.files.chunking import Chunking
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import CalendarError, FileError, require
from mgreduce.files.model import Dataset, Variable

FILES = "file"  # The new dimension of a variable that every file holds on the same grid.


@dataclasses.dataclass(frozen=True)
class Part:
    dataset: Dataset
    variable: Variable


def combine(datasets: Sequence[Dataset]) -> Dataset:
    if len(datasets) == 1:
        return datasets[0]
    grids = Grids()
    variables = {}
    for name in dict.fromkeys(name for dataset in datasets for name in dataset.variables):
        parts = [Part(d, d.variables[name]) for d in datasets if name in d.variables]
        try:
            variable = _join(parts, grids)
        except FileError as error:  # Kept for later: the user may not want this variable.
            reasons = [part.variable.skip for part in parts]
            skip = reasons[0] if all(reasons) else None
            variable = Variable(name, parts[0].variable.dims, skip=skip, problem=error)
        if len(parts) < len(datasets):
            absent = next(d.name for d in datasets if name not in d.variables)
            note = f"in {len(parts)} of {len(datasets)} files; not in {absent}"
            variable = dataclasses.replace(variable, notes=(*variable.notes, note))
        variables[name] = variable
    notes = tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes))
    name = f"{datasets[0].name} and {len(datasets) - 1} more"
    return Dataset(name, variables, notes=notes, files=tuple(datasets))


class Grids:
    """The files' coordinates, each read once."""

    def __init__(self) -> None:
        self._known: dict[int, np.ndarray] = {}

    def labels(self, part: Part, dim: str) -> tuple[str, np.ndarray] | None:
        coordinate = part.dataset.coordinate(part.variable, dim)
        if coordinate is None or not coordinate.is_coordinate:
            return None
        if id(coordinate) not in self._known:
            self._known[id(coordinate)] = np.ma.getdata(coordinate.values())
        return coordinate.units, self._known[id(coordinate)]

    def differ(self, first: Part, other: Part, axis: int) -> bool:
        if first.variable.shape[axis] != other.variable.shape[axis]:
            return True
        return self.differ_along(first, other, first.variable.dims[axis])

    def differ_along(self, first: Part, other: Part, dim: str) -> bool:
        ours, theirs = (self.labels(part, dim) for part in (first, other))
        if ours is None or theirs is None:
            return False
        return ours[0] != theirs[0] or not _same_labels(ours[1], theirs[1])

    def continues(self, parts: list[Part], dim: str) -> bool:
        """Whether each file covers its own stretch of a coordinate, as tiles do."""
        labels = [self.labels(part, dim) for part in parts]
        ranges = sorted((min(v[1]), max(v[1])) for v in labels if v and v[1].size)
        apart = all(a[1] < b[0] for a, b in itertools.pairwise(ranges))
        return len(ranges) == len(parts) and apart


def _same_labels(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.dtype.kind == theirs.dtype.kind == "f" and ours.itemsize != theirs.itemsize:
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == theirs.dtype.kind == "f")


def _join(parts: list[Part], grids: Grids) -> Variable:
    first = parts[0].variable
    if len(parts) == 1 or all(part.variable.build is None and part.variable.skip for part in parts):
        return first
    for part in parts:
        check_alike(parts[0], part)
    axis = _joining_axis(parts, grids)
    if axis is None and first.is_coordinate:
        return first
    return joined(parts, axis)


def joined(parts: list[Part], axis: int | None) -> Variable:
    """The parts one after another along an axis, or with none, stacked along a new one."""
    first, dtype = parts[0].variable, _common_dtype(parts)
    notes = [note for part in parts for note in part.variable.notes]
    if axis is None:
        dims, shape = (FILES, *first.dims), (len(parts), *first.shape)
        notes.append(f"the files are stacked along a new dimension, {FILES!r}")
    else:
        length = sum(part.variable.shape[axis] for part in parts)
        dims, shape = first.dims, (*first.shape[:axis], length, *first.shape[axis + 1 :])
    return dataclasses.replace(
        first,
        dims=dims,
        shape=shape,
        dtype=dtype,
        build=functools.partial(_concatenate, parts, axis, dtype),
        skip=first.skip if all(part.variable.skip for part in parts) else None,
        notes=tuple(dict.fromkeys(notes)),
        joined=dims[axis or 0],
    )


def check_alike(first: Part, part: Part) -> None:
    ours, theirs = first.variable, part.variable
    if theirs.build is None or (theirs.problem is None) != (ours.problem is None):
        raise FileError(str(theirs.problem or ours.problem))
    if theirs.dims != ours.dims:
        raise _mismatch(first, part, "dimensions", ours.dims, theirs.dims)
    if ours.units and theirs.units and ours.units != theirs.units and not _are_dates(ours, theirs):
        raise _mismatch(first, part, "units", repr(ours.units), repr(theirs.units))


def _are_dates(*variables: Variable) -> bool:
    return all(are_dates(variable.attrs) for variable in variables)


def _mismatch(first: Part, part: Part, what: str, ours: object, theirs: object) -> FileError:
    return FileError(
        f"{part.dataset.name}: {part.variable.name!r} has {what} {theirs}, "
        f"but {ours} in {first.dataset.name}; reduce these files separately"
    )


def _joining_axis(parts: list[Part], grids: Grids) -> int | None:
    """None if the files repeat one grid, as snapshots and the members of an ensemble do."""
    first, dims = parts[0], parts[0].variable.dims
    growing = [axis for axis, dim in enumerate(dims) if dim in first.dataset.growing]
    odd = {a: p for a in range(len(dims)) for p in parts[:0:-1] if grids.differ(first, p, a)}
    if not odd:
        if growing:
            return growing[0]
        return 0 if dims and grids.labels(first, dims[0]) is None else None
    axis = next((a for a in odd if a in growing), min(odd))
    if axis in (0, *growing) or _is_time(first, dims[axis]) or grids.continues(parts, dims[axis]):
        del odd[axis]
    for other, part in odd.items():
        if part.variable.shape[other] != first.variable.shape[other]:
            raise _mismatch(first, part, "shape", first.variable.shape, part.variable.shape)
        raise FileError(
            f"{part.dataset.name}: {part.variable.name!r} has other coordinates along "
            f"{dims[other]!r} than in {first.dataset.name}; reduce these files separately"
        )
    return axis


def _is_time(part: Part, dim: str) -> bool:
    coordinate = part.dataset.coordinate(part.variable, dim)
    return dim.lower() == "time" or (coordinate is not None and _are_dates(coordinate))


def _common_dtype(parts: list[Part]) -> np.dtype:
    first = parts[0]
    for part in parts:
        ours, theirs = first.variable.dtype, part.variable.dtype
        if ours.kind != theirs.kind and {ours.kind, theirs.kind} & set("mM"):
            raise _mismatch(first, part, "type", ours, theirs)
    if any(_needs_new_epoch(first, part) for part in parts):
        return np.dtype(np.float64)
    filled = [part for part in parts if part.variable.skip != "empty"] or parts
    return np.result_type(*(part.variable.dtype for part in filled))


def _needs_new_epoch(first: Part, part: Part) -> bool:
    ours, theirs = first.variable, part.variable
    return _are_dates(ours, theirs) and ours.units != theirs.units


def _concatenate(
    parts: list[Part], axis: int | None, dtype: np.dtype, chunking: Chunking
) -> da.Array:
    each = chunking if chunking.is_size else Chunking()
    arrays = [part.variable.array(each) for part in parts]
    masked = dtype.kind in "biu" and any(np.ma.isMaskedArray(array._meta) for array in arrays)
    for index, (part, array) in enumerate(zip(parts, arrays, strict=True)):
        convert = _Convert(part.dataset.name, part.variable.name, dtype, masked)
        if _needs_new_epoch(parts[0], part):
            calendar = str(part.variable.attrs.get("calendar", "standard"))
            epochs = (part.variable.units, parts[0].variable.units, calendar)
            convert = dataclasses.replace(convert, epochs=epochs)
        if convert.epochs or array.dtype != dtype or np.ma.isMaskedArray(array._meta) != masked:
            meta = np.zeros((0,) * array.ndim, dtype)
            meta = np.ma.masked_array(meta) if masked else meta
            arrays[index] = array.map_blocks(convert, dtype=dtype, meta=meta)
    joined = da.stack(arrays) if axis is None else da.concatenate(arrays, axis)
    dims = (FILES,) * (axis is None) + parts[0].variable.dims
    return joined if chunking.is_size else joined.rechunk(chunking.lengths(dims))


@dataclasses.dataclass(frozen=True)
class _Convert:
    """Brings one file's chunks to the type and the epoch of the whole."""

    file: str
    name: str
    dtype: np.dtype
    masked: bool
    epochs: tuple[str, str, str] | None = None

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        values = chunk.astype(self.dtype)
        if chunk.dtype.kind in "iu" and self.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                changed = np.ma.filled(values.astype(chunk.dtype) != chunk, False)
            if changed.any():
                raise FileError(
                    f"{self.file}: {self.name!r} holds {chunk[changed][0]}, which {self.dtype}, "
                    "the type that all the files share, would round; reduce them separately"
                )
        if self.masked:
            return np.ma.masked_array(values)
        values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
        return self._move_epoch(values, *self.epochs) if self.epochs else values

    def _move_epoch(self, values: np.ndarray, old: str, new: str, calendar: str) -> np.ndarray:
        cftime = require("cftime", self.file)
        known = np.isfinite(values)
        try:
            dates = cftime.num2date(values[known], old, calendar)
            values[known] = cftime.date2num(dates, new, calendar)
        except (ValueError, OverflowError) as error:
            raise CalendarError(
                f"{self.file}: the dates of {self.name!r} cannot be moved to {new!r} ({error})"
            ) from error
        return values

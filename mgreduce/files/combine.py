"""Many files as one data set: each variable is joined along the dimension in which they differ."""

import dataclasses
import functools
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence

import dask.array as da
import numpy as np

from mgreduce.backends.arrays import sendable
from mgreduce.files.alignment import FILES, Alignment, Join, Part, mismatch
from mgreduce.files.chunking import Chunking
from mgreduce.files.conventions import cell_measures
from mgreduce.files.coordinates import Coordinates
from mgreduce.files.decoding import are_dates
from mgreduce.files.errors import CalendarError, FileError, require
from mgreduce.files.model import Dataset, Variable


def combine(datasets: Sequence[Dataset], known: Coordinates | None = None) -> Dataset:
    if len(datasets) == 1:
        return datasets[0]
    notes = tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes))
    name = f"{datasets[0].name} and {_count(datasets) - 1} more"
    variables = _JoinedVariables(datasets, known or Coordinates())
    return Dataset(name, variables, notes=notes, files=tuple(datasets))


def _count(files: Iterable[Dataset]) -> int:
    return sum(file.stands_for for file in files)


class _JoinedVariables(Mapping[str, Variable]):
    """Joins each variable when it is first wanted, since that may take reading its values."""

    def __init__(self, files: Sequence[Dataset], coordinates: Coordinates) -> None:
        self._files, self._coordinates = files, coordinates
        self._alignments: dict[tuple[int, ...], Alignment] = {}
        self._variables: dict[str, Variable | None] = {
            name: None for file in files for name in file.variables
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __getitem__(self, name: str) -> Variable:
        variable = self._variables[name] = self._variables[name] or self._combine(name)
        return variable

    def _combine(self, name: str) -> Variable:
        parts = [Part(file, file.variables[name]) for file in self._files if name in file.variables]
        try:
            variable = self._join(parts)
        except FileError as error:  # Kept for later: the user may not want this variable.
            reasons = [part.variable.skip for part in parts]
            skip = reasons[0] if all(reasons) else None
            variable = Variable(name, parts[0].variable.dims, skip=skip, problem=error)
        if len(parts) < len(self._files):
            absent = next(file.name for file in self._files if name not in file.variables)
            holders = _count(part.dataset for part in parts)
            note = f"in {holders} of {_count(self._files)} files; not in {absent}"
            variable = dataclasses.replace(variable, notes=(*variable.notes, note))
        return variable

    def _join(self, parts: list[Part]) -> Variable:
        first, files = parts[0].variable, [part.dataset for part in parts]
        if len(parts) == 1 or all(p.variable.build is None and p.variable.skip for p in parts):
            return first
        for part in parts:
            check_alike(parts[0], part)
        key = tuple(map(id, files))
        alignment = self._alignments.setdefault(key, Alignment(files, self._coordinates))
        join = alignment.join_for(parts)
        return first if join is None else joined(parts, join)


def joined(parts: list[Part], join: Join) -> Variable:
    first, axis, dtype = parts[0].variable, join.axis, _common_dtype(parts)
    notes = [note for part in parts for note in part.variable.notes] + list(join.notes)
    if axis is None:
        dims, shape = (join.new_dim, *first.dims), (len(parts), *first.shape)
        if join.new_dim == FILES:
            notes.append(f"the files are stacked along a new dimension, {FILES!r}")
    else:
        length = sum(part.variable.shape[axis] for part in parts)
        dims, shape = first.dims, (*first.shape[:axis], length, *first.shape[axis + 1 :])
    return dataclasses.replace(
        first,
        dims=dims,
        shape=shape,
        dtype=dtype,
        build=functools.partial(_concatenate, parts, axis, dims, dtype),
        skip=first.skip if all(part.variable.skip for part in parts) else None,
        notes=tuple(dict.fromkeys(notes)),
        joined=dims[axis or 0],
        trace=None,
    )


def stacked_alone(dataset: Dataset, variable: Variable, dims: Sequence[str]) -> Variable:
    """If one file has it, with the first of `dims` that a second file could add, of length 1."""
    file, *others = holders(dataset, variable)
    for dim in (dim for dim in dims if dim not in variable.dims and not others):
        if (found := next(file.near(variable, dim), None)) and not found.dims:
            is_possible = found.is_coordinate or posixpath.basename(dim).lower() == "time"
            is_possible &= variable.name not in cell_measures(file.variables)
        else:
            is_lone = dim == FILES and file is dataset
            is_possible = is_lone and all(dim not in each.dims for each in file.variables.values())
        if is_possible:
            return joined([Part(file, variable)], Join(new_dim=posixpath.basename(dim)))
    return variable


def holders(dataset: Dataset, variable: Variable) -> list[Dataset]:
    return [file for file in dataset.files or (dataset,) if variable.name in file.variables]


def check_alike(first: Part, part: Part) -> None:
    ours, theirs = first.variable, part.variable
    if theirs.build is None or (theirs.problem is None) != (ours.problem is None):
        raise FileError(str(theirs.problem or ours.problem))
    if theirs.dims != ours.dims:
        raise mismatch(first, part, "dimensions", ours.dims, theirs.dims)
    if ours.units and theirs.units and ours.units != theirs.units and not _are_dates(ours, theirs):
        raise mismatch(first, part, "units", repr(ours.units), repr(theirs.units))


def _are_dates(*variables: Variable) -> bool:
    return all(are_dates(variable.attrs) for variable in variables)


def _common_dtype(parts: list[Part]) -> np.dtype:
    first = parts[0]
    for part in parts:
        ours, theirs = first.variable.dtype, part.variable.dtype
        if ours.kind != theirs.kind and {ours.kind, theirs.kind} & set("mM"):
            raise mismatch(first, part, "type", ours, theirs)
    if any(_needs_new_epoch(first, part) for part in parts):
        return np.dtype(np.float64)
    filled = [part for part in parts if part.variable.skip != "empty"] or parts
    return np.result_type(*(part.variable.dtype for part in filled))


def _needs_new_epoch(first: Part, part: Part) -> bool:
    ours, theirs = first.variable, part.variable
    return _are_dates(ours, theirs) and ours.units != theirs.units


def _concatenate(
    parts: list[Part], axis: int | None, dims: tuple[str, ...], dtype: np.dtype, chunking: Chunking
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
        if chunk.dtype.kind in "mM":  # A finer unit has a shorter range, and wraps round.
            lost = (values.astype(chunk.dtype) != chunk) & ~np.isnat(chunk)
            if lost.any():
                raise FileError(
                    f"{self.file}: {self.name!r} holds {chunk[lost][0]}, which {self.dtype}, "
                    "the type that all the files share, cannot hold; reduce them separately"
                )
        if self.masked:
            return sendable(np.ma.masked_array(values))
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

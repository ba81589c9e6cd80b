"""Labels and weights: variables that go with another, file by file and by dimension name."""

import dataclasses
import functools
from collections.abc import Callable

import dask.array as da
import numpy as np

from mgreduce.files import selection
from mgreduce.files.alignment import Join, Part
from mgreduce.files.chunking import Chunking
from mgreduce.files.combine import check_alike, holders, joined
from mgreduce.files.coordinates import Coordinates, coordinate_along
from mgreduce.files.duplicates import are_identical
from mgreduce.files.errors import FileError, MisfitError
from mgreduce.files.model import ROWS, Dataset, Variable

# From a file and a variable, to that file's companion for it, if it has one.
Finder = Callable[[Dataset, Variable], Variable | None]


def by_name(name: str) -> Finder:
    return lambda file, variable: next(file.near(variable, name), selection.find(file, name))


def in_each_file(dataset: Dataset, variable: Variable, find: Finder, name: str) -> list[Part]:
    """A companion for each file that has the variable. One file may serve all, as of cell areas."""
    files = dataset.files or (dataset,)
    found = [Part(file, each) for file in files if (each := find(file, variable))]
    if not found:
        raise selection.unknown(dataset, name)
    own = {id(part.dataset): part for part in found}
    parts = []
    for holder in _holders(dataset, variable):
        part = own.get(id(holder.dataset), found[0])
        if part.dataset is not holder.dataset:
            if len(found) > 1 or {variable.joined, ROWS} & set(part.variable.dims):
                raise MisfitError(f"{holder.dataset.name} has no {name!r}")
            _check_grid(holder, part)
        parts.append(part)
    return parts


def as_one(dataset: Dataset, variable: Variable, parts: list[Part]) -> Variable:
    """The files' companions together. Its dimensions are among the variable's, and as long."""
    owners, first = _holders(dataset, variable), parts[0].variable
    for holder, part in zip(owners, parts, strict=True):
        _check_fit(holder.variable, part.variable)
        check_alike(parts[0], part)
    if variable.joined in first.dims:
        return joined(parts, Join(first.dims.index(variable.joined)))
    # A scalar, such as each file's time, labels the files even if it is the same in all.
    if (first.dims or not variable.joined) and are_identical([part.variable for part in parts]):
        return first
    if variable.joined is None:
        raise MisfitError(f"it is the same in every file, but {first.name!r} is not")
    lengths = (holder.variable.sizes.get(variable.joined, 1) for holder in owners)
    pairs = zip(parts, lengths, strict=True)
    return joined([_repeated(part, variable.joined, length) for part, length in pairs], Join(0))


def broadcastable(array: da.Array, dims: tuple[str, ...], to: tuple[str, ...]) -> da.Array:
    """With its dimensions where they are in `to`, and the others of length 1."""
    places = [to.index(dim) for dim in dims]
    index = tuple(slice(None) if axis in places else None for axis in range(len(to)))
    return array.transpose(np.argsort(places).tolist())[index]


def _holders(dataset: Dataset, variable: Variable) -> list[Part]:
    return [Part(file, file.variables[variable.name]) for file in holders(dataset, variable)]


def _check_fit(variable: Variable, companion: Variable) -> None:
    for dim, size in companion.sizes.items():
        if dim not in variable.dims:
            raise MisfitError(f"no dimension {dim}, which {companion.name!r} has")
        if variable.dims.count(dim) > 1 or companion.dims.count(dim) > 1:
            raise MisfitError(f"two dimensions are called {dim}")
        if variable.sizes[dim] != size:
            raise MisfitError(f"{companion.name!r} has another length along {dim}, {size}")


def _check_grid(holder: Part, lender: Part) -> None:
    for dim in set(lender.variable.dims) & set(holder.variable.dims):
        ours, theirs = (coordinate_along(p.dataset, p.variable, dim) for p in (holder, lender))
        if ours and theirs and Coordinates().differ([ours, theirs]):
            raise FileError(
                f"{lender.dataset.name}: {lender.variable.name!r} has other coordinates along "
                f"{dim!r} than {holder.variable.name!r} in {holder.dataset.name}"
            )


def _repeated(part: Part, dim: str, length: int) -> Part:
    """Along a new first dimension."""
    old = part.variable

    def build(chunking: Chunking) -> da.Array:
        array = old.array(chunking)[None]
        repeat, chunks = functools.partial(_repeat, length), ((length,), *array.chunks[1:])
        return array.map_blocks(repeat, chunks=chunks, meta=array._meta)

    new = dataclasses.replace(old, dims=(dim, *old.dims), shape=(length, *old.shape), build=build)
    return Part(part.dataset, new)


def _repeat(length: int, chunk: np.ndarray) -> np.ndarray:
    return stretched(chunk, (length, *chunk.shape[1:]))


def stretched(chunk: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As `np.broadcast_to`, which would drop a mask."""
    values, mask = np.broadcast_to(chunk, shape), np.ma.getmask(chunk)
    if not np.ma.isMaskedArray(chunk):
        return values
    return np.ma.masked_array(values, np.broadcast_to(mask, shape) if mask.any() else np.ma.nomask)

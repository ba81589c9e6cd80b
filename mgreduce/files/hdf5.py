"""HDF5, and netCDF 4, which is HDF5 with conventions.

Read with h5py alone: importing xarray takes as long as reducing a gigabyte.
"""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from mgreduce.backends.piece import Allocate, new_bytes
from mgreduce.files import buffers, collector, hdf5_chunks
from mgreduce.files.attributes import plain_attrs
from mgreduce.files.chunking import Storage
from mgreduce.files.conventions import assign_roles, attrs_in_force, note_fill, with_default_fill
from mgreduce.files.errors import FileError, changed
from mgreduce.files.hdf5_links import linked_sources
from mgreduce.files.model import Dataset, Options, Variable, default_dims, unreadable
from mgreduce.files.source import Source
from mgreduce.files.stored import Box, ReadBox, Snapshot, Stored, variables_of
from mgreduce.files.strided import Strided, dense_strides

_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"  # A netCDF variable that has a dimension's name but not its shape.
_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST")


def read(source: Source, options: Options) -> Dataset:
    variables: list[Variable] = []
    growing: set[str] = set()
    with _open(source) as file:
        nodes = list(_walk(file, "", {file.id}))
        shapes = _netcdf_shapes({p: n for p, _, n in nodes if isinstance(n, h5py.Dataset)})
        for path, link, node in nodes:
            if not isinstance(node, h5py.Dataset):
                variables.append(unreadable(source.name, path, "a link to no array"))
            elif not _is_bare_dimension(node):
                found = list(_variables(source, path, node, shapes.get(path, node.shape), options))
                if isinstance(link, h5py.SoftLink):
                    found = [dataclasses.replace(v, skip=f"link to {link.path}") for v in found]
                variables += found
                limits = zip(_dims(node), node.maxshape or (), strict=True)
                growing.update(dim for dim, limit in limits if limit is None)
        attrs = _attrs(file)
    return Dataset(source.name, assign_roles(variables, attrs), frozenset(growing))


@contextlib.contextmanager
def _open(source: Source) -> Iterator[h5py.File]:
    with contextlib.ExitStack() as stack:
        if source.is_url:
            stack.enter_context(collector.paused())
        target = source.path if source.is_plain else stack.enter_context(source.open())
        yield stack.enter_context(h5py.File(target, "r"))


def _walk(group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any, Any]]:
    """Every array and broken link, with its path. `seen` stops groups that hold themselves."""
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink) and group.file.driver == "fileobj":
            node = None  # HDF5 would look for the target in this very stream.
        else:
            node = group[name] if isinstance(link, h5py.HardLink) else group.get(name)
        if isinstance(node, h5py.Group):
            if node.id not in seen and not isinstance(link, h5py.SoftLink):
                seen.add(node.id)
                yield from _walk(node, f"{prefix}{name}/", seen)
        elif not isinstance(node, h5py.Datatype):
            yield prefix + name, link, node


def _is_bare_dimension(array: h5py.Dataset) -> bool:
    name = array.attrs.get("NAME")
    return isinstance(name, bytes) and name.startswith(_BARE_DIMENSION)


def _netcdf_shapes(arrays: dict[str, h5py.Dataset]) -> dict[str, tuple[int, ...]]:
    """netCDF extends only the variable that is written; an unlimited dimension is its longest."""
    unlimited: dict[str, list[str | None]] = {}
    lengths: dict[str | None, int] = defaultdict(int)
    for path, array in arrays.items():
        if None in (array.maxshape or ()) and _is_netcdf(array):
            scales = zip(_scales(array), array.maxshape, strict=True)
            unlimited[path] = [scale if limit is None else None for scale, limit in scales]
            for scale, length in zip(unlimited[path], array.shape, strict=True):
                lengths[scale] = max(lengths[scale], length)
    return {
        path: tuple(lengths[s] if s else n for s, n in zip(scales, arrays[path].shape, strict=True))
        for path, scales in unlimited.items()
    }


def _variables(
    source: Source, path: str, array: h5py.Dataset, shape: tuple[int, ...], options: Options
) -> Iterator[Variable]:
    name = path.replace(_RENAMED, "")
    if array.shape is None:
        yield unreadable(source.name, name, "empty")
        return
    try:
        linked = linked_sources(source, array)
    except LookupError as error:
        yield Variable(name, problem=f"{source.name}: {name!r} is made from {error}")
        return
    dtype, extra = array.dtype.base, array.dtype.shape
    dims = _dims(array) + default_dims(array.ndim + len(extra))[array.ndim :]
    attrs = attrs_in_force(_attrs(array), name, dims, options)
    if _is_netcdf(array):
        attrs = with_default_fill(attrs, array.dtype, options)
    storage = Storage(dtype.itemsize, (array.chunks or (1,) * array.ndim) + extra)
    read_box = _reader(source, path, array, linked)
    stored = Stored(source, name, dims, shape + extra, dtype, read_box, storage, attrs)
    snapshot = getattr(read_box, "snapshot", functools.partial(Snapshot, repr(linked)))
    stored = dataclasses.replace(stored, snapshot=snapshot)
    if shape != array.shape:
        padded = _Padded(read_box, array.shape + extra, dtype)
        stored = dataclasses.replace(stored, read=padded, masks=dtype.kind not in "SO")
    for variable in variables_of(stored, options.missing):
        undeclared = dtype.kind in "iuf" and not extra and "_FillValue" not in attrs
        if undeclared and not _is_netcdf(array):
            variable = note_fill(variable, array.fillvalue, options.missing)
        yield variable


def _is_netcdf(array: h5py.Dataset) -> bool:
    marks = ("_Netcdf4Dimid", "_Netcdf4Coordinates")
    return "_NCProperties" in array.file.attrs or any(mark in array.attrs for mark in marks)


def _attrs(node: Any) -> dict[str, Any]:
    attrs = {}
    for key in node.attrs:
        if key not in _BOOKKEEPING and not key.startswith("_Netcdf4"):
            with contextlib.suppress(TypeError):  # An HDF5 type that NumPy does not have.
                attrs[key] = node.attrs[key]
    return plain_attrs({k: v for k, v in attrs.items() if not isinstance(v, h5py.Empty)})


def _dims(array: h5py.Dataset) -> tuple[str, ...]:
    names = list(default_dims(array.ndim))
    for axis, scale in enumerate(_scales(array)):
        label = "" if array.is_scale else array.dims[axis].label
        names[axis] = label or posixpath.basename(scale or names[axis])
    return tuple(names)


def _scales(array: h5py.Dataset) -> list[str | None]:
    """The path of each dimension's scale, which tells it from others of that name."""
    scales: list[str | None] = [None] * array.ndim
    for axis in range(array.ndim):
        if array.is_scale:
            scales[0] = array.name
        else:
            # Tools that copy an array out of its file leave it pointing at scales that are gone.
            with contextlib.suppress(RuntimeError, IndexError, KeyError):
                scales[axis] = array.dims[axis][0].name
    return scales


def _reader(source: Source, path: str, array: h5py.Dataset, linked: tuple[Source, ...]) -> ReadBox:
    """h5py lets one thread read at a time, so go round it where the bytes are NumPy's own."""
    library = _Library(source, path, linked)
    if linked or (source.is_plain and array.file.filename != source.path):
        return library
    is_plain = array.dtype.kind in "iuf" and array.id.get_type() == h5py.h5t.py_create(array.dtype)
    if array.chunks:
        return hdf5_chunks.reader(source, array, library, is_plain)
    if is_plain and array.id.get_storage_size() == array.nbytes and array.id.get_offset():
        dtype = np.dtype(array.dtype.str)
        strides = dense_strides(array.shape, dtype.itemsize)
        return Strided(source, array.id.get_offset(), dtype, strides)
    return library


@dataclasses.dataclass(frozen=True)
class _Padded:
    """Reads beyond the part of an array that was written, where numbers are masked."""

    read: ReadBox
    written: tuple[int, ...]
    dtype: np.dtype

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        if all(side.stop <= length for side, length in zip(box, self.written, strict=True)):
            values = self.read(box, allocate)
            return values if self.dtype.kind in "SO" else np.ma.masked_array(values)
        shape = [side.stop - side.start for side in box]
        if self.dtype.kind in "SO":
            values = np.full(shape, b"", self.dtype)
        else:
            values = np.ma.masked_array(_zeros(shape, self.dtype, allocate), True)
        inside = tuple(
            slice(s.start, min(s.stop, n)) for s, n in zip(box, self.written, strict=True)
        )
        if all(side.start < side.stop for side in inside):
            written = self.read(inside, new_bytes)
            values[tuple(slice(side.stop - side.start) for side in inside)] = written
        return values


def _zeros(shape: list[int], dtype: np.dtype, allocate: Allocate) -> np.ndarray:
    values = buffers.new_array(shape, dtype, allocate)
    values[...] = np.zeros((), dtype)
    return values


@dataclasses.dataclass(frozen=True)
class _Library:
    source: Source
    path: str
    linked: tuple[Source, ...]  # The other files that hold its values.

    def __call__(self, box: Box, allocate: Allocate) -> np.ndarray:
        with self.opened() as array:
            if array.dtype.kind not in "iufc" or not array.ndim:
                within: Any = (..., *box[array.ndim :])
                values = self._with_filters(array, lambda: array[box[: array.ndim]])
                return buffers.moved(np.asarray(values)[within], allocate)
            # HDF5 leaves the memory as it is, for an unwritten part that has no fill value.
            values = _zeros([side.stop - side.start for side in box], array.dtype, allocate)
            self._with_filters(array, lambda: array.read_direct(values, box))
            return values

    @contextlib.contextmanager
    def opened(self) -> Iterator[h5py.Dataset]:
        with contextlib.ExitStack() as stack:
            for other in self.linked:
                stack.enter_context(other.unchanged())
            array = stack.enter_context(_open(self.source))[self.path]
            known = (each.path for each in (self.source, *self.linked))
            if self.linked and os.path.realpath(array.file.filename) not in known:
                raise changed(self.source.name)  # A link now leads elsewhere.
            yield array

    def _with_filters(self, array: h5py.Dataset, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except OSError:
            self._load_filters(array)
            return read()

    def _load_filters(self, array: h5py.Dataset) -> None:
        for code in itertools.filterfalse(h5py.h5z.filter_avail, hdf5_chunks.filters_of(array)):
            try:
                importlib.import_module("hdf5plugin")
            except ImportError:
                raise FileError(
                    f"{self.source.name}: {self.path!r} is compressed with HDF5 filter {code}, "
                    "which is not installed; run: pip install hdf5plugin"
                ) from None

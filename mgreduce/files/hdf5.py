"""HDF5, and netCDF 4, which is HDF5 with conventions.

Read with h5py alone: importing xarray takes as long as reducing a gigabyte.
"""

import contextlib
import dataclasses
import importlib
import itertools
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from mgreduce.files import deflated
from mgreduce.files.attributes import plain_attrs
from mgreduce.files.chunking import Storage
from mgreduce.files.conventions import assign_roles, attrs_in_force, note_fill, with_default_fill
from mgreduce.files.errors import FileError
from mgreduce.files.model import Dataset, Options, Variable, default_dims, unreadable
from mgreduce.files.source import Source
from mgreduce.files.stored import Box, Stored, variables_of
from mgreduce.files.strided import Strided, dense_strides

_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"  # A netCDF variable that has a dimension's name but not its shape.
_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST")


def read(source: Source, options: Options) -> Dataset:
    variables: list[Variable] = []
    growing: set[str] = set()
    with _open(source) as file:
        for path, link, node in _walk(file, "", {file.id}):
            if not isinstance(node, h5py.Dataset):
                variables.append(unreadable(source.name, path, "a link to no array"))
            elif not _is_bare_dimension(node):
                found = list(_variables(source, path, node, options))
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
        target = source.path if source.is_plain else stack.enter_context(source.open())
        yield stack.enter_context(h5py.File(target, "r"))


def _walk(group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any, Any]]:
    """Every array and broken link, with its path. `seen` stops groups that hold themselves."""
    for name in group:
        link = group.get(name, getlink=True)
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


def _variables(
    source: Source, path: str, array: h5py.Dataset, options: Options
) -> Iterator[Variable]:
    name = path.replace(_RENAMED, "")
    if array.shape is None:
        yield unreadable(source.name, name, "empty")
        return
    if absent := _absent_source(array):
        problem = f"{source.name}: {name!r} is made from {absent}, which is not there"
        yield Variable(name, problem=problem)
        return
    dtype, extra = array.dtype.base, array.dtype.shape
    dims = _dims(array) + default_dims(array.ndim + len(extra))[array.ndim :]
    attrs = attrs_in_force(_attrs(array), name, dims, options)
    if _is_netcdf(array):
        attrs = with_default_fill(attrs, array.dtype, options)
    storage = Storage(dtype.itemsize, (array.chunks or (1,) * array.ndim) + extra)
    read_box = _reader(source, path, array)
    stored = Stored(source, name, dims, array.shape + extra, dtype, read_box, storage, attrs)
    for variable in variables_of(stored, options.missing):
        undeclared = dtype.kind in "iuf" and not extra and "_FillValue" not in attrs
        if undeclared and not _is_netcdf(array):
            variable = note_fill(variable, array.fillvalue, options.missing)
        yield variable


def _absent_source(array: h5py.Dataset) -> str | None:
    """HDF5 would read the fill value, often 0, in place of a virtual array's lost files."""
    if not array.is_virtual:
        return None
    layout = array.id.get_create_plist()
    folders = (os.path.dirname(array.file.filename), "", os.environ.get("HDF5_VDS_PREFIX", ""))
    for name in map(layout.get_virtual_filename, range(layout.get_virtual_count())):
        places = [os.path.join(f, n) for f in folders for n in (name, os.path.basename(name))]
        if name != "." and "%b" not in name and not any(map(os.path.exists, places)):
            return name
    return None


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
    for axis in range(array.ndim):
        if array.is_scale:
            names[0] = posixpath.basename(array.name)
        elif label := array.dims[axis].label:
            names[axis] = label
        else:
            # Tools that copy an array out of its file leave it pointing at scales that are gone.
            with contextlib.suppress(RuntimeError, IndexError, KeyError):
                names[axis] = posixpath.basename(array.dims[axis][0].name or names[axis])
    return tuple(names)


def _reader(source: Source, path: str, array: h5py.Dataset) -> Callable[[Box], np.ndarray]:
    """h5py lets one thread read at a time, so go round it where the bytes are NumPy's own."""
    if array.dtype.kind not in "iuf" or array.id.get_type() != h5py.h5t.py_create(array.dtype):
        return _Library(source, path)
    is_here = array.file.filename == source.path and array.id.get_storage_size() == array.nbytes
    if is_here and (offset := array.id.get_offset()) is not None:
        dtype = np.dtype(array.dtype.str)
        return Strided(source, offset, dtype, dense_strides(array.shape, dtype.itemsize))
    return _Library(source, path, deflated.applies(array))


@dataclasses.dataclass(frozen=True)
class _Library:
    source: Source
    path: str
    is_deflated: bool = False

    def __call__(self, box: Box) -> np.ndarray:
        with _open(self.source) as file:
            array = file[self.path]
            if self.is_deflated:
                return deflated.read(array, box)
            try:
                values = array[box[: array.ndim]]
            except OSError:
                self._load_filters(array)
                values = array[box[: array.ndim]]
            within: Any = (..., *box[array.ndim :])
            return np.asarray(values)[within]

    def _load_filters(self, array: h5py.Dataset) -> None:
        for code in itertools.filterfalse(h5py.h5z.filter_avail, deflated.filters_of(array)):
            try:
                importlib.import_module("hdf5plugin")
            except ImportError:
                raise FileError(
                    f"{self.source.name}: {self.path!r} is compressed with HDF5 filter {code}, "
                    "which is not installed; run: pip install hdf5plugin"
                ) from None

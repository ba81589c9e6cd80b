"""Zarr 2 and 3: a bare array or a tree of groups, with or without xarray's conventions."""

import base64
import dataclasses
import functools
import json
import struct
import warnings
from collections.abc import Iterator
from typing import Any

import zarr
from zarr.storage import StorePath

from mgreduce.files import zarr_chunks
from mgreduce.files.chunking import Storage
from mgreduce.files.conventions import assign_roles, attrs_in_force, note_fill
from mgreduce.files.errors import FileError
from mgreduce.files.model import UNNAMED, Dataset, Options, Variable, default_dims, unreadable
from mgreduce.files.source import Source
from mgreduce.files.stored import Stored, variables_of
from mgreduce.files.zarr_bytes import MetadataStore

_DIMS = "_ARRAY_DIMENSIONS"


def read(source: Source, options: Options) -> Dataset:
    root = zarr.open(MetadataStore(source), mode="r")
    if isinstance(root, zarr.Array):
        return Dataset(source.name, {v.name: v for v in _variables(source, UNNAMED, root, options)})
    return Dataset(source.name, assign_roles(_walk(source, root, options), root.attrs))


def _walk(source: Source, group: zarr.Group, options: Options) -> Iterator[Variable]:
    children = _children(group)
    nodes = source.reach.map(functools.partial(_opened, group), children)
    for child, node in zip(children, nodes, strict=True):
        path = f"{group.path}/{child}".lstrip("/")
        if isinstance(node, ValueError):  # One array of Python objects must not hide the others.
            yield unreadable(source.name, path, f"Zarr cannot open it: {str(node)[:80]}")
        elif isinstance(node, zarr.Group):
            yield from _walk(source, node, options)
        elif node is not None:
            yield from _variables(source, path, node, options)


def _opened(group: zarr.Group, child: str) -> Any:
    try:
        return group.get(child)
    except (json.JSONDecodeError, FileError):
        raise
    except ValueError as error:
        return error


def _children(group: Any) -> list[str]:
    if consolidated := group.metadata.consolidated_metadata:
        return sorted(consolidated.metadata)
    return sorted(group.store.folders(group.path))


def _variables(source: Source, name: str, array: Any, options: Options) -> Iterator[Variable]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its advice on types is for those who write them.
        metadata = array.metadata.to_dict()
    codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
    if "pickle" in repr(codecs).lower():
        problem = f"{source.name}: {name!r} is pickled, and pickles are never loaded"
        yield Variable(name, skip="pickled", problem=problem)
        return
    attrs = _attrs(array)
    named = metadata.get("dimension_names") or attrs.pop(_DIMS, None) or [None] * array.ndim
    dims = tuple(a or b for a, b in zip(named, default_dims(array.ndim), strict=True))
    attrs = attrs_in_force(attrs, name, dims, options)
    storage = Storage(array.dtype.itemsize, array.chunks)
    store = array.store.for_chunks(array)
    checked = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))
    read_box = zarr_chunks.reader(checked, metadata)
    stored = Stored(source, name, dims, array.shape, array.dtype, read_box, storage, attrs)
    stored = dataclasses.replace(stored, snapshot=functools.partial(store.snapshot, checked))
    for variable in variables_of(stored, options.missing):
        if "_FillValue" not in attrs and not array.dtype.names:
            variable = note_fill(variable, array.fill_value, options.missing)
        elif "_FillValue" not in array.attrs and attrs.get("_FillValue") == 0:
            note = "zeros count as missing, as in xarray, since its fill_value is 0"
            variable = dataclasses.replace(variable, notes=(*variable.notes, note))
        yield variable


def _attrs(array: Any) -> dict[str, Any]:
    """With `_FillValue` as netCDF has it. xarray keeps it in a different way in each version."""
    attrs = dict(array.attrs)
    fill = attrs.get("_FillValue")
    if _DIMS in attrs and fill is None and array.metadata.fill_value is not None:
        if array.metadata.zarr_format == 2:
            attrs["_FillValue"] = array.metadata.fill_value
    elif array.dtype.kind == "f" and isinstance(fill, str) and fill.endswith("="):
        attrs["_FillValue"] = _from_base64(fill)
    elif array.dtype.kind == "c" and isinstance(fill, list):
        attrs["_FillValue"] = complex(*map(_from_base64, fill))
    return attrs


def _from_base64(text: str) -> float:
    return struct.unpack("<d", base64.b64decode(text))[0]

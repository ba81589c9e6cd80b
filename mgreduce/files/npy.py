"""NumPy's .npy and .npz. Only headers are parsed, so nothing is ever unpickled."""

import dataclasses
import functools
import math
import struct
import zipfile
from collections.abc import Callable
from typing import IO, Any

import dask.array as da
import numpy as np

from mgreduce.files.chunking import Chunking, Storage
from mgreduce.files.errors import FileError, reading, truncated
from mgreduce.files.model import UNNAMED, Dataset, Options, Variable, default_dims, unreadable
from mgreduce.files.source import Source
from mgreduce.files.stored import Stored, variables_of
from mgreduce.files.strided import Strided, dense_strides
from mgreduce.files.wrappers import zip_member

_MAX_HEADER = 1 << 20
_MAX_DEFLATE_RATIO = 1032
_PICKLED = "pickled Python objects, which are never loaded; save a numeric array instead"


def read_npy(source: Source, options: Options) -> Dataset:
    with source.open() as handle:
        stored = _describe(handle, source, UNNAMED, 0, source.size())
    if stored is None:
        raise FileError(f"{source.name}: holds {_PICKLED}")
    if stored.dtype.names:
        stored = dataclasses.replace(stored, name="")
    return Dataset(source.name, {v.name: v for v in variables_of(stored, options.missing)})


def read_npz(source: Source, options: Options) -> Dataset:
    with source.open() as handle, zipfile.ZipFile(handle) as archive:
        found = [v for m in archive.infolist() for v in _member(source, archive, m, options)]
    return Dataset(source.name, {variable.name: variable for variable in found})


def _member(
    source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo, options: Options
) -> list[Variable]:
    name = member.filename.removesuffix(".npy")
    if name == member.filename:
        return [unreadable(source.name, name, "not an array")]
    in_place = member.compress_type == zipfile.ZIP_STORED
    most = member.compress_size * (1 if in_place else _MAX_DEFLATE_RATIO)
    if member.file_size > most and member.compress_type <= zipfile.ZIP_DEFLATED:
        raise truncated(source.name, member.file_size, most)
    holder = source if in_place else source.through(zip_member, member.filename)
    start = _data_offset(source, member) if in_place else 0
    with archive.open(member) as handle:
        stored = _describe(handle, holder, name, start, member.file_size)
    if stored is None:
        return [unreadable(source.name, name, _PICKLED)]
    variables = list(variables_of(stored, options.missing))
    if not in_place:
        return variables
    check = functools.cache(functools.partial(_verify, source, member.filename))
    return [
        dataclasses.replace(v, build=v.build and functools.partial(_checked, check, v.build))
        for v in variables
    ]


def _describe(handle: IO[bytes], source: Source, name: str, start: int, size: int) -> Stored | None:
    """The array whose .npy bytes lie at `start` in `source`; None if it is pickled."""
    shape, fortran, dtype = _header(handle)
    if dtype.hasobject:
        return None
    if min(shape, default=0) < 0:
        raise FileError(f"{source.name}: corrupt: its header gives the shape {shape}")
    needed = handle.tell() + math.prod(shape) * dtype.itemsize
    if needed > size:
        raise truncated(source.name, needed, size)
    if needed < size:
        raise FileError(
            f"{source.name}: {size - needed:,} bytes follow the array that its header describes; "
            "it is corrupt, or several arrays were saved to one file (use numpy.savez)"
        )
    strides = dense_strides(shape, dtype.itemsize, fortran)
    storage = Storage(dtype.itemsize, fortran=fortran)
    read = Strided(source, start + handle.tell(), dtype, strides)
    return Stored(source, name, default_dims(len(shape)), shape, dtype, read, storage)


def _header(handle: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(handle)
    if major == 1:
        return np.lib.format.read_array_header_1_0(handle, _MAX_HEADER)
    shape, fortran, dtype = np.lib.format.read_array_header_2_0(handle, _MAX_HEADER)
    if major == 3 and dtype.names:  # Version 3 is version 2 with its field names in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    return shape, fortran, dtype


def _data_offset(source: Source, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow a header of 30 bytes, which ends with two more lengths."""
    lengths = struct.unpack("<26xHH", source.read(member.header_offset, 30))
    return member.header_offset + 30 + sum(lengths)


def _verify(source: Source, name: str) -> None:
    """Reading in place would pass by the checksum, which zipfile tests at a member's end."""
    with reading(source.name), source.open() as handle, zip_member(handle, name) as member:
        while member.read(1 << 20):
            pass


def _checked(
    check: Callable[[], None], build: Callable[[Chunking], da.Array], chunking: Chunking
) -> da.Array:
    check()
    return build(chunking)

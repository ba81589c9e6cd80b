"""Classic netCDF. SciPy reads the header; tasks then read the bytes where they lie."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from scipy.io import netcdf_file

from mgreduce.files.attributes import decode_text, plain_attrs
from mgreduce.files.chunking import Storage
from mgreduce.files.conventions import assign_roles, attrs_in_force, with_default_fill
from mgreduce.files.errors import FileError
from mgreduce.files.model import Dataset, Options
from mgreduce.files.source import Source
from mgreduce.files.stored import Stored, variables_of
from mgreduce.files.strided import Strided

_MAX_REMOTE_HEADER = 8 << 20


class _Header(netcdf_file):
    """SciPy makes each attribute a member, so one named `mode` or `data` would replace its own."""

    def _read_att_array(self) -> dict[str, Any]:
        return {"netcdf_attrs": super()._read_att_array()}


def _attrs(node: Any) -> dict[str, Any]:
    return plain_attrs(node.netcdf_attrs)


def read(source: Source, options: Options) -> Dataset:
    if source.head(4) == b"CDF\x05":
        raise FileError(
            f"{source.name}: netCDF's CDF-5 variant is not supported; "
            "convert it with: nccopy -k netCDF-4 IN OUT"
        )
    with _mappable(source) as handle:
        try:
            file = _Header(handle, mmap=True)
        except (ValueError, IndexError) as error:  # SciPy's own words are about reshaping.
            raise FileError(
                f"{source.name}: truncated or corrupt: it does not hold what its header describes"
            ) from error
        arrays = [_describe(source, name, array, options) for name, array in file.variables.items()]
        growing = frozenset(_name(dim) for dim, length in file.dimensions.items() if length is None)
        attrs = _attrs(file)
        file.close()
    variables = [v for stored in arrays for v in variables_of(stored, options.missing)]
    return Dataset(source.name, assign_roles(variables, attrs), growing)


@contextlib.contextmanager
def _mappable(source: Source) -> Iterator[IO[bytes]]:
    """SciPy loads all of a file that it cannot map, so show it a sparse copy of the header."""
    if source.is_plain:
        with source.open() as handle:
            yield handle
        return
    with tempfile.TemporaryFile() as copy:
        copy.write(source.head(_MAX_REMOTE_HEADER))
        copy.truncate(source.size())
        copy.seek(0)
        yield copy


def _describe(source: Source, name: str, array: Any, options: Options) -> Stored:
    data = whole_file = array.data
    while isinstance(whole_file.base, np.ndarray):
        whole_file = whole_file.base
    offset = data.ctypes.data - whole_file.ctypes.data
    # A record variable is interleaved with the others, so reading it passes over them too.
    spacing = data.strides[0] * len(data) // data.size if data.ndim and data.size else 0
    name, dims = _name(name), tuple(map(_name, array.dimensions))
    attrs = attrs_in_force(_attrs(array), name, dims, options)
    return Stored(
        source,
        name,
        dims,
        data.shape,
        data.dtype,
        Strided(source, offset, data.dtype, data.strides),
        Storage(max(data.itemsize, spacing)),
        with_default_fill(attrs, data.dtype, options),
    )


def _name(name: str) -> str:
    """The format's names are UTF-8, which SciPy decodes as Latin-1."""
    return decode_text(name.encode("latin-1"))

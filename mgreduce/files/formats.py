"""Which reader a file needs. Its first bytes decide; its name only helps to explain a failure."""

import codecs
import dataclasses
import importlib
import pathlib
import re
import zipfile

from mgreduce.files.errors import FileError, reading, require
from mgreduce.files.locate import ZARR_MARKERS
from mgreduce.files.model import Dataset, Options
from mgreduce.files.source import Source
from mgreduce.files.wrappers import compression_of, decompressed, zip_member


@dataclasses.dataclass(frozen=True)
class Format:
    module: str
    function: str = "read"
    library: str | None = None


NPY = Format("npy", "read_npy")
NPZ = Format("npy", "read_npz")
HDF5 = Format("hdf5", library="h5py")
NETCDF3 = Format("netcdf3", library="scipy")
ZARR = Format("zarr_store", library="zarr")
PARQUET = Format("parquet", library="pyarrow")
TEXT = Format("text", library="pyarrow")

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, *(512 << n for n in range(8)))  # It may follow a block of the user's own.
_MAX_LAYERS = 3

_SIGNATURES = {
    b"\x93NUMPY": NPY,
    b"PAR1": PARQUET,
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), NETCDF3),
}
_SPREADSHEET = "a spreadsheet is not supported; save it as CSV"
_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle is never loaded",
    rb"\xd0\xcf\x11\xe0": _SPREADSHEET,
    rb"\x0e\x03\x13\x01": "HDF4 is not supported; convert it with h4toh5",
    # These would otherwise pass for tables, with some of their numbers in columns.
    rb'\s*(\{\s*"|\[\s*([\[{]|-?[\d.]+,))': "JSON is not supported; save it as CSV",
    rb"(?i)\s*<(!doctype|\?xml|html)": "HTML or XML, not data; if it was downloaded, check the URL",
    rb"version \S+git-lfs": "a Git LFS pointer, not the data; run: git lfs pull",
}
_TEXT_OPTIONS = ("delimiter", "decimal", "header", "skip_rows", "skip_footer", "encoding")
_BINARY_SUFFIXES = (".npy", ".npz", ".nc", ".nc4", ".h5", ".hdf5", ".parquet", ".zarr")


def read(source: Source, options: Options) -> Dataset:
    with reading(source.name), source.unchanged():
        source, kind = _identify(source)
        if kind is not TEXT:
            _refuse_text_options(source, options)
        if kind.library:
            require(kind.library, source.name)
        module = importlib.import_module(f"{__package__}.{kind.module}")
        return getattr(module, kind.function)(source, options)


def _identify(source: Source) -> tuple[Source, Format]:
    if source.is_folder:
        return source, ZARR
    if len(source.layers) > _MAX_LAYERS:
        raise FileError(f"{source.name}: compressed more than {_MAX_LAYERS} times over")
    head = source.head(_HDF5_OFFSETS[-1] + len(_HDF5_SIGNATURE))
    if not head:
        raise FileError(f"{source.name}: the file is empty")
    if compression := compression_of(head):
        return _identify(source.through(decompressed, compression))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _identify_zip(source)
    return source, _by_signature(source, head)


def _by_signature(source: Source, head: bytes) -> Format:
    for signature, kind in _SIGNATURES.items():
        # A table may well start with a column named PAR1, but it has no zero bytes.
        if head.startswith(signature) and (kind is not PARQUET or b"\0" in head):
            return kind
    if any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS):
        return HDF5
    for signature, reason in _REFUSED.items():
        if re.match(signature, head.removeprefix(codecs.BOM_UTF8)):
            raise FileError(f"{source.name}: {reason}")
    suffix = pathlib.PurePath(source.name.removesuffix("?***")).suffix.lower()
    if suffix in _BINARY_SUFFIXES:
        raise FileError(f"{source.name}: corrupt, or not a {suffix} file: it starts {head[:12]!r}")
    return TEXT


def _identify_zip(source: Source) -> tuple[Source, Format]:
    with source.open() as handle, zipfile.ZipFile(handle) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
    if any(name.endswith(".npy") for name in names):
        return source, NPZ
    if any(marker in names for marker in ZARR_MARKERS):
        return source, ZARR
    if len(names) == 1:
        return _identify(source.through(zip_member, names[0]))
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise FileError(f"{source.name}: {_SPREADSHEET}")
    raise FileError(
        f"{source.name}: an archive of {len(names)} files; "
        f"name those to read, as in 'zip://*.csv::{source.name if source.is_url else source.path}'"
    )


def _refuse_text_options(source: Source, options: Options) -> None:
    for name in _TEXT_OPTIONS:
        if getattr(options, name) is not None:
            flag = name.replace("_", "-")
            raise FileError(f"{source.name}: --{flag} is for text files, and this is not one")

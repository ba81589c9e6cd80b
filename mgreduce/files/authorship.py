"""Mark what mgreduce saves and know it again, so that a rerun replaces nothing else.

An attribute alone would not do for netCDF and Zarr: xarray copies it into whatever a user derives
from a result. So those two carry a digest of their contents.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

PICTURE_CREATOR = "mgreduce reduce --histogram"

_SEAL = b"\nmgreduce sha256 "  # HDF5 ignores what follows the end that its header records.
_DIGEST_ATTRIBUTE = "mgreduce_sha256"
_ZARR_ROOT = "zarr.json"
# .npy has no field for a mark, but every reader accepts more padding in its header.
_NPY_PADDING = b" " * 11 * 64
_NPY_HEADER_END = re.compile(rb"\}%b {0,127}\n\Z" % _NPY_PADDING)
_CSV_HEADER = re.compile(rb"variable,units,(.*,missing|bin,from,to,count)\r\n", re.DOTALL)


def netcdf_seal(content: memoryview) -> bytes:
    """What to append to a netCDF-4 file."""
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def sealed_store(files: dict[str, bytes]) -> dict[str, bytes]:
    """The files of a Zarr store, with their digest among its attributes."""
    root = json.loads(files[_ZARR_ROOT])
    root["attributes"][_DIGEST_ATTRIBUTE] = _store_digest(sorted(files.items()))
    return {**files, _ZARR_ROOT: json.dumps(root, indent=2).encode()}


def marked_npy(content: memoryview) -> list[bytes | memoryview]:
    """The pieces of the same .npy file, with its header padded further."""
    width = 2 if content[6] == 1 else 4  # Of the header's length, by the format's version.
    start, length = 8 + width, int.from_bytes(content[8 : 8 + width], "little")
    padding = _NPY_PADDING if length + len(_NPY_PADDING) < 256**width else b""
    longer, newline = (length + len(padding)).to_bytes(width, "little"), start + length - 1
    return [content[:8], longer, content[start:newline], padding, content[newline:]]


def is_ours(path: Path, suffix: str) -> bool:
    """Whether `mgreduce reduce` saved this, in the format of that suffix."""
    try:
        if suffix == ".zarr":
            return _is_our_store(path)
        with path.open("rb") as file:
            if suffix == ".nc":
                return _is_our_netcdf(file)
            if suffix == ".npy":
                return bool(_NPY_HEADER_END.search(file.read(12) + file.readline(1 << 24)))
            if suffix == ".csv":
                return bool(_CSV_HEADER.fullmatch(file.readline(1 << 24)))
            return PICTURE_CREATOR.encode() in file.read()
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _is_our_netcdf(file: io.BufferedReader) -> bool:
    length = file.seek(-len(netcdf_seal(memoryview(b""))), os.SEEK_END)
    if not (seal := file.read()).startswith(_SEAL):
        return False
    file.seek(0)
    return seal == netcdf_seal(memoryview(file.read(length)))


def _is_our_store(path: Path) -> bool:
    digest = json.loads((path / _ZARR_ROOT).read_bytes())["attributes"][_DIGEST_ATTRIBUTE]
    keys = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    return bool(digest == _store_digest((key, (path / key).read_bytes()) for key in keys))


def _store_digest(files: Iterable[tuple[str, bytes]]) -> str:
    digest = hashlib.sha256()
    for key, content in files:
        if key != _ZARR_ROOT:
            digest.update(os.fsencode(key) + hashlib.sha256(content).digest())
    return digest.hexdigest()

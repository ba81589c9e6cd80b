"""Streams that undo compression and archiving. See `Source.through`."""

import bz2
import contextlib
import gzip
import lzma
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from mgreduce.files.errors import require

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
}


def compression_of(head: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head)), None)


def decompressed(stream: IO[bytes], kind: str) -> Any:
    if kind == "zstd":
        return require("pyarrow", "Zstandard").CompressedInputStream(stream, kind)
    return {"gzip": gzip, "bz2": bz2, "xz": lzma}[kind].open(stream)


@contextlib.contextmanager
def zip_member(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive, archive.open(name) as member:
        yield member

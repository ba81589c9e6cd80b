"""The envelope of every stored state: a version, a JSON header, blobs, and a checksum.

docs/accumulators.md specifies it.
"""

import hashlib
import itertools
import json
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mgreduce.replace import replacing

MAGIC = b"\x89MGR\r\n\x1a\n"
VERSION = 1

_START = struct.Struct("<8sIIQ")  # the magic, the version, how many blobs, the header's length
_LENGTH = struct.Struct("<Q")
_CHECKSUM = hashlib.sha256().digest_size

Header = dict[str, Any]
PathLike = str | os.PathLike[str]


def damaged(cause: str) -> ValueError:
    return ValueError(f"the state is damaged: {cause}")


def sealed(header: Header, blobs: Sequence[Any]) -> bytes:
    text = json.dumps(header, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    lengths = [_LENGTH.pack(len(blob)) for blob in blobs]
    parts = [_START.pack(MAGIC, VERSION, len(blobs), len(text)), *lengths, text, *blobs]
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


def checksum_of(data: bytes) -> str:
    return data[-_CHECKSUM:].hex()


def opened(data: Any) -> tuple[Header, list[memoryview]]:
    """Raises ValueError for anything but a whole state of a version that is known."""
    view = memoryview(data).cast("B")
    if view[: len(MAGIC)] != MAGIC:
        raise ValueError("this is not a state of mgreduce, or its start is damaged")
    if len(view) < _START.size + _CHECKSUM:
        raise damaged("it is cut short")
    _, version, count, length = _START.unpack_from(view)
    body, is_whole = (
        view[:-_CHECKSUM],
        hashlib.sha256(view[:-_CHECKSUM]).digest() == view[-_CHECKSUM:],
    )
    if version > VERSION:
        raise ValueError(
            f"the state has format version {version}, which is newer than {VERSION}"
            + ("; upgrade mgreduce" if is_whole else ", or it is damaged")
        )
    if not is_whole:
        raise damaged("its checksum does not match, so it was changed or cut short")
    first = _START.size + _LENGTH.size * count
    if not version or first > len(body):
        raise damaged("its header claims more than it holds" if version else "it has no version")
    lengths = [length, *(each for (each,) in _LENGTH.iter_unpack(body[_START.size : first]))]
    ends = list(itertools.accumulate(lengths, initial=first))
    if ends[-1] != len(body):
        raise damaged(f"its header claims {ends[-1]:,} bytes, and it holds {len(body):,}")
    text, *blobs = (body[start:end] for start, end in itertools.pairwise(ends))
    try:
        header = json.loads(bytes(text))
    except (ValueError, RecursionError):
        raise damaged("its header is not JSON") from None
    if not isinstance(header, dict) or not isinstance(header.get("kind"), str):
        raise damaged("its header has no kind")
    return header, blobs


def read(path: PathLike) -> tuple[Header, list[memoryview]]:
    with Path(path).open("rb") as file:
        start = file.read(len(MAGIC))  # Another kind of file may be of any size.
        try:
            return opened(start + file.read() if start == MAGIC else start)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None


def save(path: PathLike, data: bytes) -> None:
    """Whole or not at all, even if the power fails. It replaces only a state or an empty file."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder for {os.fspath(path)}")
    if target.exists() and not _may_replace(target):
        raise FileExistsError(f"{os.fspath(path)} is not a state of mgreduce; choose another name")
    with replacing(target) as draft, draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))

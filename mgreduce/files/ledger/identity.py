"""Which file a source is, and which version of it, in terms that may be kept for years."""

import contextlib
import dataclasses
import hashlib
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask

from mgreduce.files import remote
from mgreduce.files.errors import changed
from mgreduce.files.locate import ZARR_MARKERS
from mgreduce.files.redaction import redacted_url
from mgreduce.files.source import Source
from mgreduce.files.version import Version

Compute = Callable[[list[Any]], Sequence[Any]]

_PIECE = 1 << 26  # Bytes that one task hashes. It is part of the stored form.
_READ = 1 << 20
# The parameters of a URL that admit the reader, and may differ from one day to the next. To take
# another for one of these would confuse two files, so they are few. Both are in the stored form.
_SECRET = re.compile(
    r"x-(amz|goog)-.*|(.*[-_])?(sig|auth|jwt|pwd|hmac)"
    r"|.*(signature|token|secret|passw(or)?d|credentials?|authorization|(api|access|auth)[-_]?key)"
)
_BESIDE_A_SIGNATURE = re.compile(
    r"s([eiprstv]|rt|pr|ip|es|dd|k[estv]|k[ot]id|[au]oid|cid)|rsc[cdelt]|response-.*"
    r"|expires|policy|key-pair-id|.*access(key)?id"
)
_CLOCK_STEPS = (1, 100, 10**3, 10**6, 10**9)  # Nanoseconds, of file systems and archives.


@dataclasses.dataclass(frozen=True)
class Identity:
    path: str  # Absolute and without links, or a URL without its secrets.
    stamp: str
    size: int
    query: str = ""  # A digest of the parameters that choose a URL's contents.
    # The others are known of local files only.
    host: str = ""
    inode: int = 0
    written: int = 0  # In nanoseconds since 1970. A move keeps it.
    digest: str = ""  # Of its bytes, once they have been read.

    @classmethod
    def of(cls, source: Source) -> "Identity":
        if source.is_url:
            return _of_url(source)
        own = os.stat(source.path)
        stamp, size, written = source.stamp, own.st_size, own.st_mtime_ns
        if source.is_folder:
            found = list(_members(source.path))
            versions = {name: Version.of_status(status) for name, status in found}
            max(versions.values(), key=lambda version: version.written or 0).settle()
            stamp, size = _joint_stamp(versions), sum(status.st_size for _, status in found)
            written = max(status.st_mtime_ns for _, status in found)
        return cls(source.path, stamp, size, "", socket.gethostname(), own.st_ino, written)

    @property
    def is_local(self) -> bool:
        return not remote.is_url(self.path)

    @property
    def contents(self) -> tuple[str, ...]:
        """Equal for the same bytes."""
        return (self.digest,) if self.digest else (self.path, self.query, self.stamp)

    @property
    def times(self) -> set[int]:
        """What a move may leave of its time of writing: tar keeps only the seconds."""
        return {self.written - self.written % step for step in _CLOCK_STEPS}

    def is_linked_to(self, other: "Identity") -> bool:
        """Whether both paths lead to one file now."""
        with contextlib.suppress(OSError):
            return self.inode == other.inode and os.path.samefile(self.path, other.path)
        return False

    def may_have_become(self, other: "Identity") -> bool:
        """Whether `other` is this file after a move, if their bytes agree. A copy is not."""
        if self.size != other.size or other.written not in self.times or not self.is_local:
            return False
        paths = self.path, other.path
        has_its_name = os.path.basename(self.path) == os.path.basename(other.path)
        return self.inode == other.inode or (has_its_name and not all(map(os.path.exists, paths)))


def with_digests(files: Sequence[tuple[Source, Identity]], compute: Compute) -> list[Identity]:
    """Reads the local files that have none. An error if one is no longer that version."""
    wanted = {n: each for n, (_, each) in enumerate(files) if each.is_local and not each.digest}
    lazy = [list(_pieces(files[n][0], each.size)) for n, each in wanted.items()]
    identities = [each for _, each in files]
    for n, pieces in zip(wanted, compute(lazy) if lazy else (), strict=True):
        source = files[n][0]
        with source.unchanged():
            if source.is_folder and Identity.of(source).stamp != wanted[n].stamp:
                raise changed(source.name)
        digest = hashlib.sha256(b"".join(pieces)).hexdigest()
        identities[n] = dataclasses.replace(wanted[n], digest=digest)
    return identities


def _pieces(source: Source, size: int) -> Iterator[Any]:
    sizes = {"": size}
    if source.is_folder:
        sizes = {name: status.st_size for name, status in _members(source.path)}
    for name in sorted(sizes, key=os.fsencode):
        for start in range(0, sizes[name] or 1, _PIECE):
            yield dask.delayed(_piece_digest, name="digest")(source.path, name, start)


def _piece_digest(root: str, name: str, start: int) -> bytes:
    digest = hashlib.sha256(os.fsencode(name) + b"\0")
    with open(os.path.join(root, name) if name else root, "rb") as file:
        file.seek(start)
        for _ in range(_PIECE // _READ):
            digest.update(file.read(_READ))
    return digest.digest()


def _members(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """A store's files. Hidden ones that are not Zarr's belong to a file manager or the like."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _members(entry.path, f"{prefix}{entry.name}/")
            elif entry.name.startswith(".z") or not entry.name.startswith("."):
                yield prefix + entry.name, entry.stat()


def _joint_stamp(versions: dict[str, Version]) -> str:
    lines = sorted(os.fsencode(f"{name} {each.stamp}\n") for name, each in versions.items())
    return hashlib.sha256(b"".join(lines)).hexdigest()


def _of_url(source: Source) -> Identity:
    url, stamp, size = source.path, source.stamp, source.remote_size or 0
    if source.is_folder:
        versions = _documents(url) if remote.is_web(url) else remote.versions_under(url)
        stamp, size = _joint_stamp(versions), sum(each.size or 0 for each in versions.values())
    return Identity(address_of(url), stamp, size, query_digest(url))


def query_digest(url: str) -> str:
    """Of the parameters that choose its contents, or empty if there are none."""
    parameters = (p for query in re.findall(r"\?((?:(?!::).)*)", url) for p in query.split("&"))
    names = {each: each.partition("=")[0].lower() for each in parameters}
    is_signed = any(name.endswith(("sig", "signature")) for name in names.values())
    choosing = sorted(
        each
        for each, name in names.items()
        if not (_SECRET.fullmatch(name) or (is_signed and _BESIDE_A_SIGNATURE.fullmatch(name)))
    )
    return hashlib.sha256(os.fsencode("&".join(choosing))).hexdigest()[:16] if choosing else ""


def address_of(url: str) -> str:
    """Without its user, its password and its query. A local archive gets its real path."""
    chain, link, last = url.rpartition("::")
    if link and not remote.is_url(last := last.removeprefix("file://")):
        url = chain + link + os.path.realpath(os.path.expanduser(last))
    return redacted_url(url).replace("***@", "").replace("?***", "").rstrip("/")


def _documents(url: str) -> dict[str, Version]:
    """A web server need not list a store, so its metadata has to stand for it."""
    versions = {}
    for name in ZARR_MARKERS:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            digest = hashlib.sha256(remote.read(remote.child(url, name), None, None))
            versions[name] = Version(None, digest.hexdigest(), None)
    return versions

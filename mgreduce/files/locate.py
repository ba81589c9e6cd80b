"""From the paths, globs and URLs that a user gives to the files that they mean."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable

from mgreduce.files import remote
from mgreduce.files.errors import FileError
from mgreduce.files.redaction import redacted_url
from mgreduce.files.remote import is_url, is_web
from mgreduce.files.source import Source
from mgreduce.files.table_logs import refuse_logged
from mgreduce.files.version import Version, local_version

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
# The names that writers give to Parquet parts. Hive's and Trino's have no suffix.
_MAY_BE_PART = re.compile(r"(?i)(/[^/.?]+|\.(parq|parquet|pq|pqt)(\.(gz|gzip|snappy|zstd?))?)$")


def locate(paths: Paths) -> list[Source]:
    """Keep the order given; the matches of one glob come in natural order (2 before 10)."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise ValueError("no file was given")
    names = [name for pattern in patterns for name in _expand(os.fspath(pattern))]
    return [part for name in names for part in _parts(_source(name))]


def _expand(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    if not _is_pattern(pattern):
        return [pattern]
    if not (names := _matches(pattern)):
        raise FileNotFoundError(errno.ENOENT, "no file matches this pattern", _shown(pattern))
    _refuse_logged(pattern, os.path.dirname(re.split(r"[*?\[]", pattern)[0]), names)
    return names


def _is_pattern(name: str) -> bool:
    if not is_url(name):
        return glob.has_magic(name) and not os.path.lexists(name)
    first = name.partition("::")[0]
    # On the web, a question mark starts the query.
    return "*" in first.partition("?")[0] if is_web(first) else glob.has_magic(first)


def _matches(pattern: str) -> list[str]:
    names = remote.glob(pattern) if is_url(pattern) else glob.glob(pattern, recursive=True)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(32), name))


def _shown(name: str) -> str:
    return redacted_url(name) if is_url(name) else name


def _source(name: str) -> Source:
    if is_url(name):
        return _remote(name)
    if name == "-" and not os.path.exists(name):
        raise FileError("-: standard input cannot be read in parts; save it to a file")
    mode = os.stat(name).st_mode
    if stat.S_ISDIR(mode):
        return Source(os.path.realpath(name), name, "", is_folder=True)
    if not stat.S_ISREG(mode):
        raise FileError(f"{name}: a pipe or device cannot be read in parts; save it to a file")
    version = local_version(name)
    version.settle()
    return Source(os.path.realpath(name), name, version.stamp)


def _remote(url: str) -> Source:
    # A web server need not answer for a folder, so the name has to tell.
    if is_web(url) and re.fullmatch(r"(?i)[^?]*(/|\.zarr/?(\?.*)?)", url):
        return Source(url, redacted_url(url), "", is_folder=True)
    info = remote.info(url)
    if info["type"] == "directory":
        return Source(url, redacted_url(url), "", is_folder=True)
    version = Version.of_info(info)
    if _can_read_in_parts(url, version):
        return Source(url, redacted_url(url), version.stamp, remote_size=version.size)
    return Source.downloaded(url)


def _can_read_in_parts(url: str, version: Version) -> bool:
    """That needs ranges, and a version by which to tell that the parts belong together."""
    if not version.size or not version.tag or url.startswith(("zip://", "tar://")):
        return False
    if is_web(url) and not remote.serves_ranges(url):
        return False
    version.settle()
    # Some servers give the time of each request as the time of writing.
    return not is_web(url) or remote.version(url).stamp == version.stamp


def _parts(source: Source) -> list[Source]:
    """A folder is one Zarr store, or a table in Parquet parts as Spark and Dask write it."""
    if not source.is_folder or any(_holds(source.path, marker) for marker in ZARR_MARKERS):
        return [source]
    folder = source.path if source.is_url else source.name
    root = folder.partition("::")[0].rstrip("/")
    paths = {name: name.partition("::")[0] for name in _matches(_inside(folder, "**/*"))}
    # A leading underscore or dot marks a writer's own files, such as its unfinished attempts.
    names = [
        name
        for name, path in paths.items()
        if _MAY_BE_PART.search(path) and not re.search("/[_.]", path.removeprefix(root))
    ]
    _refuse_logged(folder, root, names)
    parts = [
        part
        for name, part in zip(names, map(_source, names), strict=True)
        if not part.is_folder and (paths[name].endswith(".parquet") or part.head(4) == b"PAR1")
    ]
    if not parts:
        raise FileError(
            f"{source.name}: a folder that is neither Zarr nor Parquet; "
            f"name its files, as in '{source.name.rstrip('/')}/*.nc'"
        )
    return parts


def _refuse_logged(given: str, root: str, names: list[str]) -> None:
    _, chained, rest = given.partition("::") if is_url(given) else ("", "", "")
    parts = [name.removesuffix(chained + rest) for name in names]
    if not is_url(given):
        root, parts = os.path.abspath(root), list(map(os.path.abspath, parts))
    tables = [part for part in parts if part.endswith(".parquet")]
    refuse_logged(_shown(given), root, tables, lambda at, log: _holds(at + chained + rest, log))


def _inside(folder: str, pattern: str) -> str:
    if is_url(folder):
        return remote.child(folder, pattern)
    return os.path.join(glob.escape(folder), pattern)


def _holds(folder: str, pattern: str) -> bool:
    if not is_url(folder):
        return bool(glob.glob(_inside(folder, pattern)))
    first, _, rest = pattern.partition("/")
    try:
        remote.info(_inside(folder, first))
    except (FileNotFoundError, PermissionError):  # A bucket may deny what it does not hold.
        return False
    return not rest or bool(_matches(_inside(folder, pattern)))

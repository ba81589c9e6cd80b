"""From the paths, globs and URLs that a user gives to the files that they mean."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable

from mgreduce.files.errors import FileError
from mgreduce.files.source import Source, filesystem_of, is_url

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
_STAMP_FIELDS = ("size", "mtime", "created", "updated", "LastModified", "ETag", "etag")


def locate(paths: Paths) -> list[Source]:
    """Keep the order given; the matches of one glob come in natural order (2 before 10)."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise ValueError("no file was given")
    names = [name for pattern in patterns for name in _expand(os.fspath(pattern))]
    return [part for name in names for part in _parts(_source(name))]


def _expand(pattern: str) -> list[str]:
    pattern = pattern.removeprefix("file://")
    if is_url(pattern):
        return _expand_url(pattern)
    pattern = os.path.expanduser(pattern)
    if os.path.lexists(pattern) or not glob.has_magic(pattern):
        return [pattern]
    return _in_order(pattern, glob.glob(pattern, recursive=True))


def _expand_url(url: str) -> list[str]:
    first, chained, rest = url.partition("::")
    # On the web, a question mark starts the query.
    if not ("*" in first.partition("?")[0] if _is_web(first) else glob.has_magic(first)):
        return [url]
    filesystem, path = filesystem_of(url)
    matches = [filesystem.unstrip_protocol(match) for match in filesystem.glob(path)]
    return _in_order(url, [match + chained + rest for match in matches])


def _in_order(pattern: str, names: list[str]) -> list[str]:
    if not names:
        raise FileNotFoundError(errno.ENOENT, "no file matches this pattern", pattern)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(32), name))


def _is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _source(name: str) -> Source:
    if is_url(name):
        return _remote(name)
    if name == "-" and not os.path.exists(name):
        raise FileError("-: standard input cannot be read in parts; save it to a file")
    status = os.stat(name)
    is_folder = stat.S_ISDIR(status.st_mode)
    if not is_folder and not stat.S_ISREG(status.st_mode):
        raise FileError(f"{name}: a pipe or device cannot be read in parts; save it to a file")
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return Source(os.path.realpath(name), name, stamp, is_folder)


def _remote(url: str) -> Source:
    filesystem, path = filesystem_of(url)
    # A web server need not answer for a folder, so the name has to tell.
    if _is_web(url) and url.lower().endswith(("/", ".zarr")):
        return Source(url, url, "", is_folder=True)
    try:
        info = filesystem.info(path)
    except FileNotFoundError as error:
        cause = str(error.__cause__ or "No such file or directory")
        raise FileNotFoundError(errno.ENOENT, cause, url) from error
    stamp = str([info.get(field) for field in _STAMP_FIELDS])
    if info["type"] == "directory":
        return Source(url, url, stamp, is_folder=True)
    in_parts = _serves_ranges(url) if _is_web(url) else not url.startswith(("zip://", "tar://"))
    return Source(url, url, stamp, remote_size=info.get("size") if in_parts else None)


def _serves_ranges(url: str) -> bool:
    filesystem, path = filesystem_of(url)
    try:
        with filesystem.open(path, "rb", cache_type="none") as handle:
            handle.seek(1)
            handle.read(1)
    except ValueError:
        return False
    return True


def _parts(source: Source) -> list[Source]:
    """A folder is one Zarr store, or a table in Parquet parts as Spark and Dask write it."""
    if not source.is_folder or any(_holds(source, marker) for marker in ZARR_MARKERS):
        return [source]
    folder = source.name.rstrip("/")
    try:
        names = _expand(f"{folder if source.is_url else glob.escape(folder)}/**/*.parquet")
    except FileNotFoundError:
        raise FileError(
            f"{source.name}: a folder that is neither Zarr nor Parquet; "
            f"name its files, as in '{folder}/*.nc'"
        ) from None
    # A leading underscore marks a writer's own files, such as its unfinished attempts.
    parts = [_source(name) for name in names if "/_" not in name.removeprefix(folder)]
    return [part for part in parts if not part.is_folder]


def _holds(folder: Source, name: str) -> bool:
    if not folder.is_url:
        return os.path.exists(os.path.join(folder.path, name))
    filesystem, path = filesystem_of(folder.path)
    return bool(filesystem.exists(f"{path.rstrip('/')}/{name}"))

"""Every call to fsspec. Each is retried, and fails with its true cause and no password."""

import asyncio
import concurrent.futures
import errno
import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

from mgreduce.backends.ahead import check_wanted
from mgreduce.files.errors import FileError, one_line, require
from mgreduce.files.per_process import per_process
from mgreduce.files.redaction import redacted_text, redacted_url
from mgreduce.files.version import Version

Result = TypeVar("Result")

MOST_IN_FLIGHT = 64  # Requests of one process.
_ATTEMPTS = 5
_FIRST_WAIT = 0.2  # Seconds. It doubles each time.
_GLANCE = 0.05  # Seconds between looks at whether a wait is still wanted.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def is_url(path: str) -> bool:
    return "://" in path


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def child(url: str, name: str) -> str:
    """What lies in a folder. The name goes before a web query, and before the rest of a chain."""
    folder, *rest = re.split(r"(\?|::(?![^/]*\]))" if is_web(url) else "(::)", url, maxsplit=1)
    return "".join([folder.removesuffix("/"), "/", name, *rest])


def info(url: str) -> dict[str, Any]:
    return _call(url, functools.partial(_ask, "info"))


def version(url: str) -> Version:
    return Version.of_info(info(url))


def read(url: str, start: int | None, end: int | None) -> bytes:
    return _call(url, functools.partial(_ask, "cat_file", start=start, end=end))


def download(url: str, consume: Callable[[IO[bytes]], Result]) -> Result:
    """`consume` is called again, with a new stream, if the connection breaks."""

    def attempt(filesystem: Any, path: str) -> Result:
        with filesystem.open(path, "rb", block_size=0) as stream:
            return consume(stream)

    return _call(url, attempt)


def entries(url: str) -> list[dict[str, Any]]:
    return _call(url, lambda filesystem, path: filesystem.ls(path, detail=True))


def versions_under(url: str) -> dict[str, Version]:
    """Of the files at any depth, by their names within the folder."""

    def attempt(filesystem: Any, path: str) -> dict[str, Version]:
        found, root = filesystem.find(path, detail=True), f"{path.rstrip('/')}/"
        return {name.removeprefix(root): Version.of_info(each) for name, each in found.items()}

    return _call(url, attempt)


def glob(url: str) -> list[str]:
    _, chained, rest = url.partition("::")

    def attempt(filesystem: Any, path: str) -> list[str]:
        return [
            filesystem.unstrip_protocol(name) + chained + rest for name in filesystem.glob(path)
        ]

    return _call(url, attempt)


def serves_ranges(url: str) -> bool:
    def attempt(filesystem: Any, path: str) -> bool:
        try:
            # Given a size, it does not spend a request on asking for one.
            with filesystem.open(path, "rb", cache_type="none", size=2) as handle:
                handle.seek(1)
                handle.read(1)
        except ValueError:
            return False
        return True

    return _call(url, attempt)


def _call(url: str, action: Callable[[Any, str], Result]) -> Result:
    name = redacted_url(url)
    fsspec, tenacity = require("fsspec", name), require("tenacity", name)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_exponential(_FIRST_WAIT),
        sleep=_sleep,
        reraise=True,
    )
    try:
        return retrying(functools.partial(_attempt, fsspec, url, action))
    except (FileError, MemoryError):
        raise
    except Exception as error:
        failure = _explained(url, _cause(error))
    # Outside the handler, so that no traceback leads to the library's error, which quotes the URL.
    raise failure


def _attempt(fsspec: Any, url: str, action: Callable[[Any, str], Result]) -> Result:
    filesystem, path = fsspec.core.url_to_fs(url)
    filesystem.invalidate_cache()  # Object stores would answer from an old listing.
    slots = _slots()
    check_wanted()
    while not slots.acquire(timeout=_GLANCE):
        check_wanted()
    try:
        return action(filesystem, path)
    finally:
        slots.release()


@per_process
def _slots() -> threading.Semaphore:
    return threading.Semaphore(MOST_IN_FLIGHT)


def _ask(method: str, filesystem: Any, path: str, **arguments: Any) -> Any:
    """Call a method. If it only waits for a coroutine, give that up once it is not wanted."""
    blocking, coroutine = getattr(filesystem, method), getattr(filesystem, f"_{method}", None)
    if coroutine is None or getattr(blocking, "__wrapped__", None) != coroutine:
        return blocking(path, **arguments)
    answer = asyncio.run_coroutine_threadsafe(coroutine(path, **arguments), filesystem.loop)
    try:
        while not concurrent.futures.wait([answer], _GLANCE).done:
            check_wanted()
        return answer.result()
    finally:
        answer.cancel()


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_wanted()
        time.sleep(min(left, _GLANCE))


def _forget_connections() -> None:
    """A child closes the ones that it inherits, after which its parent would wait on them."""
    if module := sys.modules.get("fsspec.asyn"):
        for kind in module.AsyncFileSystem.__subclasses__():
            kind.clear_instance_cache()


os.register_at_fork(after_in_parent=_forget_connections)


def _cause(error: BaseException) -> BaseException:
    """fsspec reports any failure to describe a web address as a missing file."""
    cause = error.__cause__
    return (
        cause if isinstance(error, FileNotFoundError) and _is_from_web(cause) and cause else error
    )


def _is_from_web(error: BaseException | None) -> bool:
    return type(error).__module__.startswith("aiohttp") or isinstance(error, TimeoutError)


def _may_pass(error: BaseException) -> bool:
    cause = _cause(error)
    if status := getattr(cause, "status", None):
        return status in _PASSING_STATUSES
    is_broken = _is_from_web(cause) or isinstance(cause, ConnectionError)
    return is_broken and not isinstance(cause, ValueError)  # Such as a malformed address.


def _explained(url: str, error: BaseException) -> Exception:
    name, status = redacted_url(url), getattr(error, "status", None)
    cause = (
        f"the server answered {status} {getattr(error, 'message', '')}" if status else str(error)
    )
    cause = one_line(redacted_text(cause, url)) or type(error).__name__
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return FileNotFoundError(
            errno.ENOENT, cause if status else "No such file or directory", name
        )
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError(errno.EACCES, cause, name)
    if isinstance(error, ImportError):
        return ImportError(f"{name}: {cause}")
    return FileError(f"{name}: cannot fetch it: {cause}")

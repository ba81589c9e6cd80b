"""Failures that name their file, whichever library raised them."""

import contextlib
import errno
import importlib
import os
from collections.abc import Iterator
from types import ModuleType

_NAMED_ALREADY = (FileNotFoundError, PermissionError)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FROM_DAMAGE = (errno.EINVAL, errno.EOVERFLOW)  # What the system says to an absurd offset.
# HDF5 also marks a file that is being written, and for that has no error number.
_MARKED_BY_WRITER = "already open for write"


class FileError(ValueError):
    """A file cannot be read as asked. The message starts with the file's name."""


class CalendarError(FileError):
    """Dates cannot be decoded, which matters only to work that needs them."""


class MisfitError(ValueError):
    """Labels or weights do not suit one variable, though they may suit others."""


class NoRowsError(FileError):
    """A table has only its header. Among other files that is no fault: a day with no sales."""


@contextlib.contextmanager
def reading(name: str, what: str = "the file") -> Iterator[None]:
    """Name the file in whatever fails within: on damage, parsers raise errors of every type."""
    try:
        yield
    except (FileError, ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, _NAMED_ALREADY) and error.filename:
            raise
        raise FileError(f"{name}: {_failure(error, what)}") from error


def _failure(error: Exception, what: str) -> str:
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, BlockingIOError) or _MARKED_BY_WRITER in str(error):
        return "locked by a program that is writing it; read it once that has closed it"
    if code in _NO_ROOM:  # Reading writes nowhere else.
        return (
            f"no room for a temporary copy ({os.strerror(code)}); "
            "make room in TMPDIR, or set it to another folder"
        )
    if code and code in errno.errorcode and code not in _FROM_DAMAGE:
        return f"cannot read {what}: {os.strerror(code)}"
    cause = one_line(str(error)) or type(error).__name__
    return f"cannot read {what}, which may be truncated or corrupt ({cause})"


def one_line(message: str) -> str:
    return " ".join(message.split())[:300]


def changed(name: str) -> FileError:
    return FileError(
        f"{name}: it has changed since it was opened; open it again once it is no longer written"
    )


def truncated(name: str, needed: int, held: int) -> FileError:
    return FileError(
        f"{name}: truncated: its header describes {needed:,} bytes, but it holds {held:,}"
    )


def require(module: str, name: str, extra: str = "files") -> ModuleType:
    """Import a library of an extra, which the file `name` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{name}: needs {error.name or module}, which is not installed; "
            f"in mgreduce's checkout, run: pip install '.[{extra}]'"
        ) from error

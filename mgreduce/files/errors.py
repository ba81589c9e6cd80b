"""Failures that name their file, whichever library raised them."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType

_NAMED_ALREADY = (FileNotFoundError, PermissionError)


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
    """Blame the file for whatever fails within: on damage, parsers raise errors of every type."""
    try:
        yield
    except (FileError, ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, _NAMED_ALREADY) and error.filename:
            raise
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        message = f"{name}: cannot read {what}, which may be truncated or corrupt ({cause})"
        raise FileError(message) from error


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

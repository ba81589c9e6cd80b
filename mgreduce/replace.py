"""Put a file or folder in place whole, or not at all."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` if the block succeeds. Nothing else is left."""
    folder = tempfile.TemporaryDirectory(prefix=".mgreduce-", dir=path.parent)
    try:
        draft = Path(folder.name, "new")
        yield draft
        _publish(draft, path, Path(folder.name, "old"))
    finally:
        uninterrupted(folder.cleanup)


def uninterrupted(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the function to its end, even after Ctrl-C, which only the main thread receives."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **kwargs).result()


def _publish(draft: Path, path: Path, aside: Path) -> None:
    if path.exists() and path.is_dir() == draft.is_dir():
        draft.chmod(path.stat().st_mode)
    try:
        if path.exists() and (path.is_dir() or draft.is_dir()):  # A rename replaces only files.
            path.rename(aside)
        draft.replace(path)
    finally:
        if aside.exists() and not path.exists():
            aside.rename(path)

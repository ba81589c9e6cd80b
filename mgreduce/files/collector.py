"""Keeps Python's garbage collector out of threads that another is waiting for.

h5py holds its one lock while it reads a URL, which fsspec's thread fetches. If the collector ran
there and freed any h5py object, which takes that lock, both threads would wait for ever.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator

_lock = threading.Lock()
_was_enabled: list[bool] = []  # One for each pause, so the first is the program's own setting.


@contextlib.contextmanager
def paused() -> Iterator[None]:
    with _lock:
        _was_enabled.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            if _was_enabled.pop():
                gc.enable()
        gc.collect(1)  # Other threads' pauses may overlap for as long as a computation lasts.

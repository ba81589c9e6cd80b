"""Reading many parts of a file: one after another from a disk, and many at once from a server."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from mgreduce.backends.ahead import ahead, check_wanted

T = TypeVar("T")
R = TypeVar("R")


class Reach(NamedTuple):
    """What suits the place where a file lies."""

    gap: int  # Fewer unwanted bytes than this cost less than another read does.
    most: int  # Bytes in one read.
    threads: int

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Stops between items once the work is no longer wanted."""
        if self.threads > 1 and len(items := list(items)) > 1:
            return list(ahead(function, items, self.threads))
        results = []
        for item in items:
            check_wanted()
            results.append(function(item))
        return results


DISK = Reach(gap=1 << 16, most=1 << 23, threads=1)
SERVER = Reach(gap=1 << 18, most=1 << 22, threads=32)

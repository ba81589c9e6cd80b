"""Reading many parts of a file: one after another from a disk, and many at once from a server."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from mgreduce.backends.ahead import ahead, check_wanted

T = TypeVar("T")
R = TypeVar("R")
Spanning = TypeVar("Spanning", bound=tuple[Any, ...])  # It begins with a start and a stop.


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


def of_server(url: str) -> Reach:
    """Where each thread has to log in for itself, servers allow few."""
    return SERVER._replace(threads=4) if re.search(r"(^|::)(s?ftp|ssh|smb)://", url) else SERVER


def runs(spans: Iterable[Spanning], reach: Reach) -> Iterator[list[Spanning]]:
    """Those that lie close enough together for one read, in the file's order."""
    run: list[Spanning] = []
    for span in sorted(spans, key=lambda span: span[:2]):
        if run and not (
            0 <= span[0] - run[-1][1] < reach.gap and span[1] - run[0][0] <= reach.most
        ):
            yield run
            run = []
        run.append(span)
    if run:
        yield run

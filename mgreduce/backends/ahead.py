"""Work that threads do ahead of its user, and that ends soon once nobody wants it."""

import contextvars
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Any of these may say that this thread's work is no longer wanted.
UNWANTED = contextvars.ContextVar[tuple[Callable[[], bool], ...]]("unwanted", default=())


class Cancelled(BaseException):
    """Not an `Exception`, so that no reader takes it for damage to its file."""


def check_wanted() -> None:
    """Long work calls this between its steps."""
    if any(is_unwanted() for is_unwanted in UNWANTED.get()):
        raise Cancelled


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Map in order, with up to `threads` items under way while a result is in use.

    After a failure, or once it is closed, no item is started, and those under way end at their next
    `check_wanted`. Its threads do not outlive it.
    """
    ended, failures = threading.Event(), list[BaseException]()

    def work(item: T) -> R:
        UNWANTED.set((*UNWANTED.get(), ended.is_set))
        try:
            check_wanted()
            return function(item)
        except BaseException as error:
            failures.append(error)
            ended.set()
            raise

    with ThreadPoolExecutor(threads, "mgreduce-reader") as pool:
        try:
            futures = (pool.submit(contextvars.copy_context().run, work, item) for item in items)
            waiting = deque(itertools.islice(futures, threads))
            while waiting:
                if waiting[0].exception():
                    raise failures[0]  # The others may only have been cancelled by it.
                waiting.extend(itertools.islice(futures, 1))
                yield waiting.popleft().result()
        finally:
            ended.set()

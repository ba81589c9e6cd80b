"""Let Ctrl-C, SIGTERM and SIGHUP unwind a command, so that it removes what it has made."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextlib.contextmanager
def as_interrupts() -> Iterator[list[int]]:
    """Raise KeyboardInterrupt for each of them. Yields the list of those that have come."""
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> None:
        received.append(number)
        if not _is_interrupt(sys.exception()):  # A second one must not cut the cleaning short.
            raise KeyboardInterrupt

    def repeat_if_dropped(lost: Any) -> None:
        """Python drops an exception that is raised in a finalizer or in a callback from C."""
        if received and _is_interrupt(lost.exc_value):
            again = threading.Timer(0.05, signal.pthread_kill, (main.ident, received[0]))
            again.daemon = True
            again.start()
        else:
            usual_hook(lost)

    main, usual_hook = threading.main_thread(), sys.unraisablehook
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is main:
            sys.unraisablehook = repeat_if_dropped
            stack.callback(setattr, sys, "unraisablehook", usual_hook)
            for number in ENDING:
                if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                    stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


def _is_interrupt(error: BaseException | None) -> bool:
    if error is None:
        return False
    return isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__)

"""Errors, warnings and notes: one line each, on standard error."""

import contextlib
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

import click

_DIRECTION_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    return "".join(ascii(c)[1:-1] if _is_control(c) else c for c in text)


def _is_control(character: str) -> bool:
    return (
        unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or character in _DIRECTION_CONTROLS
    )


def report(kind: str, message: str) -> None:
    line = " ".join(part.strip() for part in message.strip().split("\n"))
    click.echo(f"mgreduce: {kind}: {printable(line)}", err=True)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each distinct warning once, without the source line that raised it."""
    shown: set[str] = set()

    def show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            report("warning", str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def naming(variable: str) -> Iterator[None]:
    """Say which variable an argument was refused for."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{variable}: {error}") from error

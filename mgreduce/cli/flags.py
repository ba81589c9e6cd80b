"""The kinds of value that flags take, and the flags that several commands share."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from mgreduce.options import DEVICES, STATS

MOST_BINS = 1_000_000
NAMED_PERCENTILES = {"median": 50.0}
PICTURES = (".png", ".svg", ".pdf")  # As in files/output.py, which is slow to import.


def percent_of(stat: str) -> float | None:
    """50 for "median", 99.9 for "p99.9", and None for what is not a quantile."""
    if re.fullmatch(r"p[0-9]+(\.[0-9]+)?", stat):
        return float(stat[1:])
    return NAMED_PERCENTILES.get(stat)


class Statistic(click.Choice):
    def __init__(self) -> None:
        super().__init__((*STATS, *NAMED_PERCENTILES))

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        percent = percent_of(value)
        if percent is None and value not in self.choices:
            names = ", ".join(map(repr, self.choices))
            self.fail(f"{value!r} is not one of {names}, or a percentile such as 'p99.9'.")
        if percent is not None and percent > 100:
            self.fail(f"{value!r} is beyond the last percentile, p100.")
        return value


class Edges(click.ParamType):
    """Finite numbers that rise, separated by commas. Integers stay integers."""

    name = "edges"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        edges = tuple(map(self._number, value.split(",")))
        if any(low >= high for low, high in itertools.pairwise(edges)):
            self.fail(f"each number of {value!r} must be greater than the one before.")
        return edges

    def _number(self, text: Any) -> float:
        if re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text) and abs(int(text)) < 2**63:
            return int(text)
        number = click.FLOAT.convert(text, None, None)
        return number if math.isfinite(number) else self.fail(f"{text!r} is not finite.")


class Range(Edges):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value.count(",") != 1:
            self.fail(f"{value!r} is not two numbers, such as 0,100.")
        return super().convert(value, param, ctx)


class Bins(Edges):
    """A number of bins, or their edges."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if "," in value:
            return super().convert(value, param, ctx)
        if not (value.isdecimal() and 0 < int(value[:20]) <= MOST_BINS):
            self.fail(f"{value!r} is not a count from 1 to {MOST_BINS}, or edges such as 0,1,10.")
        return int(value)


class CommaList(click.ParamType):
    """Values separated by commas."""

    def __init__(self, item: click.ParamType, name: str) -> None:
        self.item, self.name = item, name

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        return tuple(self.item.convert(part.strip(), param, ctx) for part in value.split(","))

    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        done, comma, last = incomplete.rpartition(",")
        items = self.item.shell_complete(ctx, param, last)
        return [CompletionItem(done + comma + item.value) for item in items]


def _flatten(ctx: click.Context, param: click.Parameter, lists: Any) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item for items in lists for item in items))


def list_option(flag: str, dest: str, item: click.ParamType, name: str, help: str) -> Any:
    kind = CommaList(item, name)
    return click.option(flag, dest, type=kind, multiple=True, callback=_flatten, help=help)


def _only(ctx: click.Context, param: click.Parameter, names: Any) -> str | None:
    if len(set(names)) > 1:
        raise click.BadParameter("give it only once.")
    return names[0] if names else None


def name_option(flag: str, help: str) -> Any:
    """A flag that may be given only once. Click would keep the last in silence."""
    return click.option(flag, multiple=True, callback=_only, metavar="NAME", help=help)


def parsed_size(size: str, least: int, advice: str) -> int:
    """The bytes of `--size`."""
    from dask.utils import parse_bytes

    with contextlib.suppress(ValueError, OverflowError):
        if (nbytes := parse_bytes(size)) >= least:
            return nbytes
    raise click.BadParameter(f"give {advice} or more, such as 4GiB.", param_hint="--size")


def is_foreign(path: Path, is_ours: Callable[[Path], Any]) -> bool:
    """Whether replacing it would lose something that mgreduce did not write."""
    return path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours(path)))


def workers_option(help: str) -> Any:
    return click.option("--workers", type=click.IntRange(min=1), metavar="N", help=help)


worker_kind_option = click.option(
    "--device", type=click.Choice(DEVICES), help="The kind of worker.  [default: auto]"
)
security_option = click.option(
    "--security/--no-security",
    default=True,
    help="Whether a local cluster admits only you. Without it, any user here can run code as you.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Let -o replace a file or folder that mgreduce did not write."
)

"""`mgreduce reduce`: its flags. The work is imported only once they have been checked."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

import click
from click.shell_completion import CompletionItem

from mgreduce.options import DEFAULT_STATS, DEVICES, STATS, STRATEGIES

EXAMPLES = """\b
Examples:
  mgreduce reduce table.csv
  mgreduce reduce sst.nc --var sst --stat mean,std --ddof 1 --json
  mgreduce reduce 'years/*.nc' --dim time -o climate.nc
  mgreduce reduce s3://bucket/cube.zarr --scheduler tcp://head:8786
  mgreduce reduce export.txt --decimal , --missing=-999 --skip-rows 2
"""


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


def _list_option(flag: str, dest: str, item: click.ParamType, name: str, help: str) -> Any:
    kind = CommaList(item, name)
    return click.option(flag, dest, type=kind, multiple=True, callback=_flatten, help=help)


@click.command("reduce", epilog=EXAMPLES)
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(readable=False), metavar="FILE..."
)
@click.option(
    "--var",
    "names",
    multiple=True,
    metavar="NAME",
    help="A variable or column; may be repeated. Default: every numeric one.",
)
@_list_option(
    "--stat",
    "stats",
    click.Choice(STATS),
    "STAT,...",
    f"Any of {', '.join(STATS)}. Default: {','.join(DEFAULT_STATS)}.",
)
@_list_option("--dim", "dims", click.STRING, "NAME,...", "Dimensions to reduce. Default: all.")
@_list_option("--axis", "axes", click.INT, "N,...", "Axes to reduce, in place of --dim.")
@click.option(
    "--ddof",
    type=click.IntRange(min=0),
    default=0,
    metavar="K",
    help="var and std divide by the count less K. Default: 0.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.option("-o", "--output", type=click.Path(), help="Save as .nc, .zarr, .npy or .csv.")
@click.option("--chunks", metavar="SIZE", help="Bytes for each task. Default: 128MiB; text, 8MiB.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Start a local cluster of N workers."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use a running cluster, or a scheduler file.")
@click.option("--device", type=click.Choice(DEVICES), help="Where to compute. Default: auto.")
@click.option("--strategy", type=click.Choice(STRATEGIES), help="How a GPU merges its blocks.")
@click.option(
    "--missing",
    multiple=True,
    metavar="VALUE",
    help="A further number or word that marks missing data; may be repeated.",
)
@click.option("--delimiter", metavar="CHAR", help="Text: what separates cells; or tab, or space.")
@click.option("--decimal", type=click.Choice([".", ","]), help="Text: the decimal mark.")
@click.option(
    "--header/--no-header", default=None, help="Text: whether a row of names comes first."
)
@click.option(
    "--skip-rows", type=click.IntRange(min=0), metavar="N", help="Text: lines above the table."
)
@click.option(
    "--skip-footer", type=click.IntRange(min=0), metavar="N", help="Text: lines below the table."
)
@click.option("--encoding", metavar="NAME", help="Text: its encoding, such as cp1251.")
def command(**flags: Any) -> None:
    """Print or save exact statistics of files, leaving out missing values.

    FILE is a path, a quoted glob or a URL of .npy, .npz, Zarr, netCDF, HDF5, Parquet or delimited
    text. Several files act as one data set. How text is laid out is worked out from the file; the
    flags marked "Text" settle what is left in doubt.
    """
    if flags["dims"] and flags["axes"]:
        raise click.UsageError("give --dim or --axis, not both.")
    with _uncollected():
        from mgreduce.cli.job import Job

    Job(**flags).run()


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Imports leave little garbage, yet searching them for it takes a fifth of a short run."""
    if "dask" in sys.modules:  # Called from within another program, whose memory this is not.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

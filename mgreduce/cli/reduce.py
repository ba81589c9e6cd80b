"""`mgreduce reduce`: its flags. The work is imported only once they have been checked."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

import click

from mgreduce.cli.flags import (
    PICTURES,
    Bins,
    Range,
    Statistic,
    list_option,
    name_option,
    overwrite_option,
    percent_of,
    security_option,
    workers_option,
)
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS, DEVICES, GROUP_STATS, POSITIONS, STATS, STRATEGIES

EXAMPLES = """\b
Examples:
  mgreduce reduce table.csv
  mgreduce reduce sst.nc --var sst --stat mean,std --ddof 1 --json
  mgreduce reduce requests.parquet --var latency --stat median,p99,p99.9
  mgreduce reduce sales.csv --by region --stat count,sum,median
  mgreduce reduce sst.nc --by time.month --dim time --stat mean -o monthly.nc
  mgreduce reduce sales.csv --by date.year --by date.month --stat sum
  mgreduce reduce sst.nc --dim lat,lon --weights coslat --stat mean
  mgreduce reduce table.csv --histogram
  mgreduce reduce sst.nc --histogram --bins 60 --range 270,305 -o sst.png
  mgreduce reduce 'years/*.nc' --dim time -o climate.nc
  mgreduce reduce 'days/*.nc' --dim time --state climate.state -o climate.nc
  mgreduce reduce s3://bucket/cube.zarr --scheduler tcp://head:8786
  mgreduce reduce export.txt --decimal , --missing=-999 --skip-rows 2
"""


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
@list_option(
    "--stat",
    "stats",
    Statistic(),
    "STAT,...",
    f"Any of {', '.join(STATS)}, median, or a percentile such as p99.9. "
    f"Default: {','.join(DEFAULT_STATS)}.",
)
@list_option("--dim", "dims", click.STRING, "NAME,...", "Dimensions to reduce. Default: all.")
@list_option("--axis", "axes", click.INT, "N,...", "Axes to reduce, in place of --dim.")
@click.option(
    "--by",
    multiple=True,
    metavar="NAME",
    help="Group by a variable or column, or by a part of its dates, as in time.month: year, "
    "season, month, day, hour, dayofyear or dayofweek. May be repeated.",
)
@name_option("--weights", "Weigh by a variable or column, or by coslat, the cosine of latitude.")
@click.option(
    "--ddof",
    type=click.IntRange(min=0),
    default=0,
    metavar="K",
    help="var and std divide by the count less K. Default: 0.",
)
@click.option("--histogram", is_flag=True, help="Draw a histogram, in place of statistics.")
@click.option(
    "--bins", type=Bins(), metavar="N|EDGE,...", help="Histogram: how many bins, or their edges."
)
@click.option(
    "--range",
    "limits",
    type=Range(),
    metavar="LOW,HIGH",
    help="Histogram: what its bins span. Default: all the values.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    help="Save as .nc, .zarr, .npy or .csv; a histogram also as .png, .svg or .pdf.",
)
@overwrite_option
@click.option(
    "--state",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Keep the exact sums here, read only the files that it has not counted, and report all.",
)
@click.option("--chunks", metavar="SIZE", help="Bytes to read at a time, such as 64MiB.")
@workers_option("Start a local cluster of N workers.")
@security_option
@click.option("--scheduler", metavar="ADDRESS", help="Use a running cluster, or a scheduler file.")
@click.option("--device", type=click.Choice(DEVICES), help="Where to compute. Default: auto.")
@click.option("--strategy", type=click.Choice(STRATEGIES), help="How a GPU merges its blocks.")
@click.option(
    "--missing",
    multiple=True,
    metavar="VALUE",
    help="A further number or word that marks missing data; may be repeated.",
)
@click.option(
    "--valid-range/--no-valid-range",
    default=True,
    help="Whether values outside a variable's valid_range are missing. Default: they are.",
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
@click.option("--date-format", metavar="FORM", help="Text: how --by reads dates, as in %d/%m/%Y.")
def command(**flags: Any) -> None:
    """Print or save exact statistics of files, leaving out missing values.

    FILE is a path, a quoted glob or a URL of .npy, .npz, Zarr, netCDF, HDF5, Parquet or delimited
    text. Several files act as one data set. How text is laid out is worked out from the file; the
    flags marked "Text" settle what is left in doubt.
    """
    is_picture = (flags["output"] or "").lower().endswith(PICTURES)
    flags["histogram"] |= bool(flags["bins"] or flags["limits"] or is_picture)
    flags["by"] = tuple(dict.fromkeys(flags["by"]))
    _check_together(flags)
    with quick_imports():
        from mgreduce.cli.query import Query

        if flags["state"] is None:
            from mgreduce.cli.job import run
        else:
            from mgreduce.cli.states.updating import run

    run(Query.of(flags))


def _check_together(flags: dict[str, Any]) -> None:
    if flags["dims"] and flags["axes"]:
        raise click.UsageError("give --dim or --axis, not both.")
    if isinstance(flags["bins"], tuple) and flags["limits"]:
        raise click.UsageError("give --range or the edges of --bins, not both.")
    if flags["date_format"] is not None and not any("." in name for name in flags["by"]):
        raise click.UsageError("--date-format is for a part of a date, as in --by date.month.")
    for name, flag in {"stats": "--stat", "dims": "--dim", "axes": "--axis", "by": "--by"}.items():
        if flags["histogram"] and flags[name]:
            raise click.UsageError(f"a histogram counts all of a variable, so it takes no {flag}.")
    if flags["state"] is not None:
        _check_accumulable(flags)
    choices, grouped = ", ".join(GROUP_STATS), (*GROUP_STATS, *POSITIONS)
    for stat in flags["stats"]:
        if flags["weights"] is not None and stat not in GROUP_STATS:
            raise click.UsageError(f"{stat} has no weighted form; --weights takes {choices}.")
        if flags["by"] and stat not in grouped and percent_of(stat) is None:
            names = ", ".join(grouped)
            raise click.UsageError(f"groups have no {stat}; --by takes {names}, median, pNN.")


def _check_accumulable(flags: dict[str, Any]) -> None:
    if flags["histogram"]:
        raise click.UsageError("a histogram cannot be kept in a state; leave out --state.")
    if len(flags["by"]) > 1:
        raise click.UsageError("a state keeps the groups of one --by; give one, or no --state.")
    for stat in flags["stats"]:
        if percent_of(stat) is not None or STATISTICS[stat].kind is Kind.POSITION:
            cause = "positions" if percent_of(stat) is None else "values"
            raise click.UsageError(f"{stat} needs all the {cause}, which --state does not keep.")


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Imports are most of a short run. Spare them the garbage collector, and parts of SciPy."""
    if "dask" in sys.modules:  # Called from within another program, whose memory this is not.
        yield
        return
    atexit.register(gc.freeze)  # Nor is what Numba has loaded worth searching at the end.
    # Not `disable`: Dask notes that as it is imported, and would restore it after every slice.
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    unused = {"scipy.fftpack", "scipy.sparse"} - sys.modules.keys()  # Dask does without them.
    sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in unused:
            del sys.modules[name]
        gc.freeze()
        gc.set_threshold(*thresholds)

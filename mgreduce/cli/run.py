"""`mgreduce run`: a whole script in one block of `mg.exact`."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType, TracebackType

import click

from mgreduce.cli.messages import printable

EXAMPLES = """\b
Examples:
  mgreduce run analysis.py sst.nc
  mgreduce run --strict --report analysis.py --years 1991 2020
"""


@click.command("run", epilog=EXAMPLES, context_settings={"allow_interspersed_args": False})
@click.option("--strict", is_flag=True, help="Stop at a call that cannot be made exact.")
@click.option("--report", "in_full", is_flag=True, help="Also list the calls that were exact.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
def command(
    strict: bool, in_full: bool, script: str, arguments: Sequence[str]
) -> Callable[[], int]:
    """Run SCRIPT as Python would, with its xarray and dask.array reductions made exact.

    All that follows SCRIPT is the script's own. Calls that could not be made exact are listed at
    the end, on standard error.
    """
    return functools.partial(_run, script, arguments, strict, in_full)


def _run(script: str, arguments: Sequence[str], strict: bool, in_full: bool) -> int:
    from mgreduce.rerouting.block import rerouted
    from mgreduce.rerouting.report import Report

    report, path = Report(), os.path.abspath(script)  # The script may change the working folder.
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    main = sys.modules["__main__"] = ModuleType("__main__")  # runpy would change `argv[0]`.
    main.__file__ = path
    try:
        code = compile(Path(path).read_bytes(), path, "exec")
        with rerouted(report, strict):
            exec(code, vars(main))
    except Exception as error:
        sys.excepthook(type(error), error.with_traceback(own := _from(path, error)), own)
        return 1
    finally:
        # Not as a warning, since many scripts turn those off.
        if in_full or report.inexact:
            with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
                sys.stdout.flush()
            listing = str(report) if in_full else report.inexact_listing()
            click.echo("\n".join(map(printable, f"mgreduce: {listing}".split("\n"))), err=True)
    return 0


def _from(path: str, error: Exception) -> TracebackType | None:
    """The traceback from the script's first frame on."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename != path:
        entry = entry.tb_next
    return entry

"""The `mgreduce` command. A subcommand is imported only when it is run, so `--help` is quick."""

import contextlib
import importlib
import signal
import sys
from typing import Any, NoReturn

import click

from mgreduce import __version__
from mgreduce.cli.messages import plain_warnings, report
from mgreduce.cli.signals import as_interrupts

# Each is the `command` of the module of that name.
COMMANDS = {
    "reduce": "Print or save exact statistics of files.",
    "merge": "Join saved states, and print or save their statistics.",
    "run": "Run a script, with its xarray and dask.array reductions made exact.",
    "demo": "Compare answers and times with dask.array's, on generated data.",
    "doctor": "Check the installation and say how to fix what is missing.",
    "cluster": "Start a Dask cluster on this machine.",
    "bench": "Measure speed beside other libraries.",
    "profile": "Explain a reduction's GPU kernels, with Nsight Compute.",
}

EXAMPLES = """\b
Examples:
  mgreduce reduce measurements.csv
  mgreduce reduce 'sst/*.nc' --var sst --dim time --stat mean,std -o climate.nc
  mgreduce reduce sales.csv --by region --stat mean,median
  mgreduce run analysis.py
  mgreduce demo

\b
Shell completion (likewise zsh_source and fish_source):
  eval "$(_MGREDUCE_COMPLETE=bash_source mgreduce)"
"""


class Commands(click.Group):
    """Loads subcommands on demand, and turns every failure into one line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:  # type: ignore[override]
        signals: list[int] = []
        try:
            with as_interrupts() as signals, plain_warnings():
                status = super().main(*args, **{**kwargs, "standalone_mode": False})
        except (Exception, KeyboardInterrupt) as error:
            # A library may have turned the interrupt into an error of its own.
            if signals or isinstance(error, click.Abort | KeyboardInterrupt):
                with contextlib.suppress(OSError):  # After SIGHUP, the terminal has gone.
                    report("error", "interrupted")
                status = 128 + (signals[0] if signals else signal.SIGINT)
            else:
                status = _reported(error)
        if callable(status):  # A user's script, which keeps Python's signals, warnings and errors.
            status = status()
        sys.exit(status if isinstance(status, int) else 0)


def _reported(error: Exception) -> int:
    """Print the error, and return the exit status."""
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return error.exit_code
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        hint = f" See '{context.command_path} --help'." if context else ""
        report("error", error.format_message() + hint)
        return error.exit_code
    if sys.flags.dev_mode:
        raise error
    report("error", _failure_message(error))
    return 1


def _failure_message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory; try smaller --chunks. {error}"
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    return str(error) or type(error).__name__


@click.group(
    "mgreduce",
    cls=Commands,
    epilog=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="mgreduce %(version)s")
def main() -> None:
    """Exact reductions at memory speed: the same bits on one CPU or many GPUs."""

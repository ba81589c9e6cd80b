"""`mgreduce merge`: its flags."""

from collections.abc import Sequence

import click

from mgreduce.cli.reduce import quick_imports

EXAMPLES = """\b
Examples:
  mgreduce merge climate.state
  mgreduce merge 1990s.state 2000s.state -o climate.nc
  mgreduce merge total.state today.state --state total.state
"""


@click.command("merge", epilog=EXAMPLES)
@click.argument("states", nargs=-1, required=True, type=click.Path(), metavar="STATE...")
@click.option(
    "--state", type=click.Path(readable=False), metavar="FILE", help="Save the joined state."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.option("-o", "--output", type=click.Path(), help="Save as .nc, .zarr, .npy or .csv.")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Let -o replace what mgreduce did not write, and --state a state of other data.",
)
def command(
    states: Sequence[str], state: str | None, as_json: bool, output: str | None, overwrite: bool
) -> None:
    """Join states, and print or save the statistics of all that they have counted.

    Each STATE is a path or a quoted glob. All were made by `mgreduce reduce --state` with the same
    flags, or all by `Accumulator.save`. The result has the bits of one pass over all the data.
    """
    with quick_imports():
        from mgreduce.cli.states import merging

    merging.run(states, state, output, as_json, overwrite)

"""`mgreduce cluster`: keep a local cluster running for other commands and programs."""

import contextlib
import importlib.util
import json
import time
from collections.abc import Iterator
from pathlib import Path

import click

from mgreduce.cli.flags import is_foreign, security_option, worker_kind_option, workers_option


@click.command("cluster")
@workers_option("Worker processes.  [default: one for each GPU, else enough for every core]")
@worker_kind_option
@click.option(
    "--scheduler-file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the address here, for --scheduler. Removed on exit.",
)
@security_option
def command(
    workers: int | None, device: str | None, scheduler_file: Path | None, security: bool
) -> None:
    """Start a Dask cluster on this machine, and run it until Ctrl-C.

    Its address is the only line on standard output. It listens on loopback, and admits only you.
    """
    from mgreduce.clusters.local import cluster
    from mgreduce.clusters.workers import summarize, survey

    if scheduler_file is not None and not scheduler_file.parent.is_dir():
        raise click.UsageError(f"the folder {scheduler_file.parent} does not exist.")
    if scheduler_file is not None and is_foreign(scheduler_file, _address_in):
        raise click.UsageError(f"{scheduler_file} is not a scheduler file; name a new file.")
    with cluster(workers, device=device, security=security) as client:
        address, description = client.scheduler.address, summarize(survey(client))
        with _published(address, scheduler_file), contextlib.suppress(KeyboardInterrupt):
            has_dashboard = importlib.util.find_spec("bokeh") is not None
            dashboard = f" Dashboard: {client.dashboard_link}" if has_dashboard else ""
            click.echo(f"Running: {description}.{dashboard}", err=True)
            on_gpus = " --device cuda" if description.startswith("cuda") else ""
            click.echo(f"Try: mgreduce reduce FILE --scheduler {address}{on_gpus}", err=True)
            click.echo(address)
            while client.status != "closed":
                time.sleep(0.5)


def _address_in(path: Path) -> str | None:
    from mgreduce.clusters.address import scheduler_address

    try:
        return scheduler_address(str(path))
    except ValueError:
        return None


@contextlib.contextmanager
def _published(address: str, path: Path | None) -> Iterator[None]:
    from mgreduce.replace import replacing

    if path is None:
        yield
        return
    try:
        with replacing(path) as draft:  # Whoever waits for the file never reads half of it.
            draft.write_text(json.dumps({"address": address}))
        yield
    finally:
        if _address_in(path) == address:  # A later cluster may have taken it over.
            path.unlink(missing_ok=True)

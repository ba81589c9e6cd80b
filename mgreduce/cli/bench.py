"""`mgreduce bench`: check answers, then time them beside other libraries."""

import json
import platform
import tempfile
from typing import Any

import click

from mgreduce import __version__
from mgreduce.options import DEVICES

SUITES = ("operations", "strategies", "cluster", "files")
GIB = 2**30


@click.command("bench")
@click.argument("suites", nargs=-1, type=click.Choice(SUITES), metavar="[SUITE]...")
@click.option(
    "--device", type=click.Choice(DEVICES), default="auto", help="[default: a GPU if there is one]"
)
@click.option(
    "--size", metavar="BYTES", help="Of the data, such as 1GiB. Each suite has a default."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def command(suites: tuple[str, ...], device: str, size: str | None, as_json: bool) -> None:
    """Check each answer against exact fractions, then time the call beside its peer.

    \b
    operations  One array in memory, beside CuPy and PyTorch, or NumPy. The default.
    strategies  auto beside the three GPU strategies.
    cluster     One and two local workers, beside dask.array.
    files       mgreduce reduce beside xarray or dask.array, process against process.
    """
    from mgreduce.graph.cluster import uses_gpus

    on_gpu = uses_gpus("cuda" if "strategies" in suites and device == "auto" else device)
    if "strategies" in suites and not on_gpu:
        raise click.UsageError("the strategies suite needs --device cuda.")
    device, nbytes = "cuda" if on_gpu else "cpu", _parse_size(size)
    report: dict[str, Any] = {"machine": _machine(on_gpu), "suites": {}}
    if not as_json:
        click.echo(", ".join(f"{name} {value}" for name, value in report["machine"].items()))
    for suite in dict.fromkeys(suites or SUITES[:1]):
        report["suites"][suite] = rows = _run(suite, device, nbytes)
        if not as_json:
            click.echo(f"\n{suite}\n{_table(rows)}")
    if as_json:
        click.echo(json.dumps(report, indent=1))


def _parse_size(size: str | None) -> int | None:
    from dask.utils import parse_bytes

    try:
        nbytes = None if size is None else parse_bytes(size)
    except ValueError:
        nbytes = 0
    if nbytes is not None and nbytes < 2**20:
        raise click.BadParameter("give 1MiB or more, such as 4GiB.", param_hint="--size")
    return nbytes


def _run(suite: str, device: str, size: int | None) -> list[dict[str, Any]]:
    from mgreduce.bench import cluster, files, operations, strategies

    if suite == "operations":
        return operations.run(device, size or (4 * GIB if device == "cuda" else GIB // 2))
    if suite == "strategies":
        return strategies.run(size or 4 * GIB)
    if suite == "cluster":
        return cluster.run(device, nbytes=size)
    return files.run(size or 2 * GIB, tempfile.gettempdir())


def _machine(on_gpu: bool) -> dict[str, Any]:
    import dask
    import numba
    import numpy

    from mgreduce.backends.cpu.threads import core_count
    from mgreduce.backends.cuda.probe import device_name

    machine = {"cpu": platform.machine(), "cores": core_count(), "mgreduce": __version__}
    machine |= {module.__name__: module.__version__ for module in (numpy, numba, dask)}
    if on_gpu:
        import cupy

        machine |= {"gpu": device_name(), "cupy": cupy.__version__}
    return machine


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.2f}"
    return "-" if value is None else str(value)

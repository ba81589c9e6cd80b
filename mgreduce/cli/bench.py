"""`mgreduce bench`: check answers, then time them beside other libraries."""

import contextlib
import datetime
import importlib
import importlib.util
import os
import textwrap
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mgreduce.bench import SUITES
from mgreduce.bench.options import MIB, BenchOptions
from mgreduce.cli.connect import connect
from mgreduce.cli.flags import is_foreign, parsed_size, security_option
from mgreduce.cli.messages import printable, report
from mgreduce.options import DEVICES

if TYPE_CHECKING:
    from mgreduce.bench.results import Run

ON_A_CLUSTER = ("scaling", "cluster")
# Called with a device and the suites for it, before any of them is measured or shown.
Before = Callable[[str, Iterable[str]], None]
Finished = Generator[tuple["Run", str], None, None]  # the name of each suite, as it is added

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("bench")
@click.argument("suites", nargs=-1, type=click.Choice(SUITES), metavar="[SUITE]...")
@click.option(
    "--device", type=click.Choice(DEVICES), default="auto", help="[default: a GPU if there is one]"
)
@click.option(
    "--size", metavar="BYTES", help="Of all the data, such as 1GiB. Each suite has a default."
)
@click.option("--quick", is_flag=True, help="Less data, fewer cases and fewer runs.")
@click.option(
    "--seed", type=click.IntRange(0, 2**63), metavar="N", help="Of the sweep. [default: 0]"
)
@click.option("--cases", type=click.IntRange(min=1), metavar="N", help="How many the sweep draws.")
@click.option(
    "--case",
    "only",
    type=click.IntRange(1, 2**63),
    multiple=True,
    metavar="NUMBER",
    help="Run only this case of the sweep. May be repeated.",
)
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Of a local cluster.")
@security_option
@click.option("--scheduler", metavar="ADDRESS", help="A running cluster, or its scheduler file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@click.option("-o", "--output", type=FILE, help="Save the results as JSON.")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Let -o and --plots replace files that mgreduce did not write.",
)
@click.option(
    "--plots",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save pictures in this folder.",
)
@click.option("--show", type=FILE, help="Read saved results, and measure nothing.")
def command(
    suites: tuple[str, ...],
    as_json: bool,
    output: Path | None,
    overwrite: bool,
    security: bool,
    plots: Path | None,
    show: Path | None,
    **asked: Any,
) -> None:
    """Check each answer against exact fractions, then time the call beside its peers.

    \b
    operations    Every reduction, beside CuPy, PyTorch, NumPy and flox. The default.
    sweep         Random statistics, shapes and data, beside the fastest peer.
    strategies    auto beside the three GPU strategies, from 1 KiB to 16 GiB.
    accuracy      Errors in ulps, and distinct answers across chunkings.
    scaling       Over workers, chunks and data, with a cost model. The default on a cluster.
    cluster       Common calls on persisted data, and lazy and streamed sums.
    files         Files on threads and on a GPU worker, and mgreduce reduce beside xarray.
    accumulators  Accumulator.update beside describe, and the size of a saved state.
    script        An unchanged xarray script under mg.exact(), beside flox.

    The exit status is 1 if a case fails or gives a wrong answer, but not if it misses a target.
    """
    from mgreduce.bench import results
    from mgreduce.replace import replacing

    _prepare(output, plots)
    if output and not overwrite and is_foreign(output, _holds_results):
        advice = "choose another name, or pass --overwrite"
        raise FileExistsError(f"{output}: it is not a file of results; {advice}")
    given = [value for value in asked.values() if value is not False]  # A seed of 0 equals False.
    if show and any(value not in (None, (), "auto") for value in given):
        raise click.UsageError("--show measures nothing; it takes suites, --json, -o and --plots.")
    runs: list[Run] = []

    def protect(device: str, names: Iterable[str]) -> None:
        if plots and not overwrite:
            _protect_pictures(plots, device, names)

    finished = (
        _stored(show, suites, protect) if show else _measured(suites, protect, security, **asked)
    )
    with contextlib.closing(finished):
        for run, name in finished:
            if is_new := not runs or runs[-1] is not run:
                runs.append(run)
            if output:  # After each suite, so that an interruption loses only the next.
                with replacing(output.resolve()) as draft:
                    results.write(draft, runs)
            if not as_json:
                _print(run, name, with_machine=is_new)
            if plots:
                from mgreduce.bench.plots import draw

                protect(run.device, [name])  # Again, since the suite may have taken minutes.
                draw(run, name, _picture(plots, run.device, name))
    if as_json:
        click.echo(results.to_json(runs))
    failures = [each for run in runs for suite in run.suites.values() for each in suite.failures]
    if failures and not show:
        for failure in failures:
            report("error", failure)
        raise click.exceptions.Exit(1)


def _prepare(output: Path | None, plots: Path | None) -> None:
    """Fail now, and not after minutes of measuring."""
    if plots:
        if importlib.util.find_spec("matplotlib") is None:
            raise ImportError(
                "--plots needs matplotlib; in mgreduce's checkout, run: pip install '.[bench]'"
            )
        plots.mkdir(parents=True, exist_ok=True)
    if output and not os.access(output.resolve().parent, os.W_OK):
        raise click.BadParameter(f"cannot write {output}; check its folder.", param_hint="-o")
    if output and output.exists() and not (output.is_file() and os.access(output, os.W_OK)):
        raise click.BadParameter(f"{output} is not a file that you can write.", param_hint="-o")


def _holds_results(path: Path) -> bool:
    from mgreduce.bench import results

    try:
        results.read(path)
    except ValueError:
        return False
    return True


def _picture(folder: Path, device: str, suite: str) -> Path:
    return folder / f"{suite}-{device}.png"


def _protect_pictures(folder: Path, device: str, suites: Iterable[str]) -> None:
    from mgreduce.bench import plots

    for path in (_picture(folder, device, name) for name in suites if plots.has_picture(name)):
        if is_foreign(path, plots.is_ours):
            raise FileExistsError(
                f"{path}: mgreduce did not write it; choose another folder, or pass --overwrite"
            )


def _stored(path: Path, suites: Sequence[str], before: Before) -> Finished:
    from mgreduce.bench import results

    runs = results.read(path)
    if absent := set(suites).difference(*(run.suites for run in runs)):
        raise ValueError(f"{path} has no {min(absent)} suite")
    for run in runs:
        run.suites = {name: run.suites[name] for name in run.suites if name in (suites or SUITES)}
        before(run.device, run.suites)
    yield from ((run, name) for run in runs for name in run.suites)


def _measured(
    suites: Sequence[str],
    before: Before,
    security: bool,
    device: str,
    size: str | None,
    quick: bool,
    workers: int | None,
    scheduler: str | None,
    seed: int | None,
    cases: int | None,
    only: tuple[int, ...],
) -> Finished:
    from mgreduce.bench import machine
    from mgreduce.bench.results import Run, Suite

    nbytes = None if size is None else parsed_size(size, MIB, "1MiB")
    on_cluster = bool(workers or scheduler)
    suites = list(dict.fromkeys(suites or [ON_A_CLUSTER[0] if on_cluster else SUITES[0]]))
    if (seed is not None or cases or only) and "sweep" not in suites:
        raise click.UsageError("--seed, --cases and --case are for the sweep suite; name it.")
    if cases and only:
        raise click.UsageError("give --cases or --case, not both.")
    local = [name for name in suites if name not in ON_A_CLUSTER]
    if local and (scheduler or (workers and local == suites)):
        flag = "--scheduler" if scheduler else "--workers"
        raise click.UsageError(f"{flag} is for scaling and cluster; {local[0]} uses no cluster.")
    with contextlib.ExitStack() as stack:
        client = None
        if scheduler:
            session = connect(workers=workers, scheduler=scheduler, device=device)
            client = stack.enter_context(session).client
        device = _device(device, suites, client)
        before(device, suites)
        options = BenchOptions(device, nbytes, quick, workers, client, security, seed, cases, only)
        run = Run(device, *machine.describe(options), datetime.date.today().isoformat(), quick)
        for name in suites:
            run.suites[name] = suite = Suite()
            with suite.attempt(name):
                suite.absorb(importlib.import_module(f"mgreduce.bench.{name}").run(options))
            yield run, name


def _device(device: str, suites: Sequence[str], client: Any) -> str:
    from mgreduce.clusters.local import uses_gpus
    from mgreduce.clusters.workers import survey

    if client is not None:
        on_gpu = device != "cpu" and all(worker.gpu for worker in survey(client).values())
    else:
        on_gpu = uses_gpus("cuda" if "strategies" in suites and device == "auto" else device)
    if "strategies" in suites and not on_gpu:
        raise click.UsageError("the strategies suite needs --device cuda.")
    return "cuda" if on_gpu else "cpu"


def _print(run: "Run", name: str, *, with_machine: bool) -> None:
    from mgreduce.bench import tables

    for block in [*[tables.describe(run)] * with_machine, f"== {name}", *tables.blocks(run, name)]:
        if isinstance(block, tables.TextTable):
            cells = [list(map(printable, line)) for line in (block.header, *block.lines)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
        elif isinstance(block, tables.Code):
            lines = list(map(printable, block.text.splitlines()))
        else:
            lines = textwrap.wrap(printable(block), 100)
        click.echo("\n".join(lines) + "\n")

"""`mgreduce demo`: the same data in several chunkings, reduced by us and by dask.array."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from mgreduce.cli.connect import Session, connect
from mgreduce.cli.flags import security_option, worker_kind_option, workers_option

if TYPE_CHECKING:
    from mgreduce.bench.readings import Readings

CHUNKINGS = (4, 50, 500)
STATS = ("sum", "std")
CPU_BYTES, GPU_BYTES = 2**28, 2**30


class Answer(NamedTuple):
    value: Any
    right: bool
    milliseconds: float


class Row(NamedTuple):
    stat: str
    chunks: int
    ours: Answer
    theirs: Answer


@click.command("demo")
@workers_option("Worker processes.  [default: one for each GPU, else 2]")
@worker_kind_option
@security_option
def command(workers: int | None, device: str | None, security: bool) -> None:
    """Reduce generated data on a local cluster, beside dask.array.

    The same values are split into chunks in several ways. Every answer is checked against exact
    fractions, and the exit status is 1 if one of ours is wrong.
    """
    from mgreduce.backends.cuda import probe
    from mgreduce.bench.readings import Readings
    from mgreduce.bench.workers import require_peer
    from mgreduce.clusters.local import uses_gpus

    require_peer()
    on_gpu = uses_gpus(device)
    data = Readings(GPU_BYTES if on_gpu else CPU_BYTES, on_gpu)
    workers = workers or (probe.device_count() if on_gpu else 2)
    click.echo("Starting a local cluster. The first run also compiles the kernels.", err=True)
    device = "cuda" if on_gpu else "cpu"
    with connect(workers=workers, scheduler=None, device=device, security=security) as session:
        click.echo(f"{data.size:,} float32 values that nearly cancel, on {session.description}")
        rows = sorted(_measure(session, data), key=lambda row: STATS.index(row.stat))
    _show(rows)
    if not all(row.ours.right for row in rows):
        raise ArithmeticError("an answer of mgreduce's is wrong; run 'mgreduce doctor'")


def _measure(session: Session, data: "Readings") -> Iterator[Row]:
    import dask.array as da
    from distributed import wait

    import mgreduce as mg

    def answer(library: Any, stat: str, x: Any) -> Answer:
        start = time.perf_counter()
        value = session.compute(getattr(library, stat)(x), progress=False)
        milliseconds = 1e3 * (time.perf_counter() - start)
        return Answer(value, data.is_right(stat, value), milliseconds)

    for chunks in CHUNKINGS:
        wait(x := data.array(chunks).persist())
        for stat in STATS:
            if chunks == CHUNKINGS[0]:  # Neither library is timed while it compiles.
                session.compute([getattr(xp, stat)(x[1:]) for xp in (mg, da)], progress=False)
            yield Row(stat, chunks, answer(mg, stat, x), answer(da, stat, x))


def _show(rows: list[Row]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("", "chunks", "mgreduce", "", "ms", "dask.array", "", "ms"):
        table.add_column(heading, justify="right")
    for row in rows:
        last = row.chunks == CHUNKINGS[-1]
        cells = (*_cells(row.ours), *_cells(row.theirs))
        table.add_row(row.stat, str(row.chunks), *cells, end_section=last and row is not rows[-1])
    Console().print(table)
    ours, theirs = sum(row.ours.right for row in rows), sum(row.theirs.right for row in rows)
    click.echo(
        f"Exact (the true value, rounded once): mgreduce {ours} of {len(rows)}, "
        f"dask.array {theirs} of {len(rows)}."
    )


def _cells(answer: Answer) -> tuple[str, str, str]:
    verdict = "[green]exact[/]" if answer.right else "[red]off[/]"
    return str(answer.value), verdict, f"{answer.milliseconds:.0f}"

"""The performance page, which is generated from docs/results.json.

In a checkout, `python -m mgreduce.bench.page [RESULTS]...` puts those runs' suites in that file,
in place of the earlier ones on the same kind of device, and rewrites the page and its pictures.
"""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from mgreduce.bench import SUITES, limits, results, strategies, tables
from mgreduce.bench.cases import CASES
from mgreduce.bench.options import DTYPES, in_bytes
from mgreduce.bench.results import Run
from mgreduce.bench.rows import Row, in_words

DEVICES = {"cuda": "GPU", "cpu": "CPU"}

# The page's pictures, by suite. Each is of a GPU if there is such a run.
PICTURES = {"operations": "speed.png", "sweep": "sweep.png", "scaling": "scaling.png"}

INTRODUCTION = """\
# Performance

<!-- Generated from results.json by `python -m mgreduce.bench.page`. Do not edit. -->

Every figure here is from [results.json](results.json), and rows that miss their target stay in.
A ratio above 1 means that mgreduce is faster, unless its target says "at most". Targets are judged
before rounding. [benchmarks.md](benchmarks.md) gives the method, and how to run the suites.
What has no measurement yet is listed at the end of each device's part."""


def page(runs: Sequence[Run]) -> str:
    parts = [INTRODUCTION]
    for device, noun in DEVICES.items():
        parts.append(f"## {noun}")
        for name in SUITES:
            for many in (False, True):
                if run := _holder(runs, name, device, many):
                    place = "many cores" if many else f"a {noun}"
                    parts += [f"### {name.title()} on {place}", *_section(runs, run, name)]
        if gaps := list(_gaps(runs, device)):
            parts += [f"### Not yet measured on a {noun}", *map(_markdown, gaps)]
    return "\n\n".join(parts) + "\n"


def publish(docs: Path, new: Sequence[Run]) -> None:
    from mgreduce.bench import plots

    if any(run.quick for run in new):
        raise ValueError("a quick run is too rough to publish; run it again without --quick")
    runs = results.read(docs / "results.json")
    for run in new:
        runs = results.updated(runs, run)
    (docs / "performance.md").write_text(page(runs), encoding="utf-8")
    results.write(docs / "results.json", runs)
    for name, file in PICTURES.items():
        if pictured := _pictured(runs, name):
            plots.draw(pictured, name, docs / file)


def _holder(runs: Sequence[Run], name: str, device: str, many: bool = False) -> Run | None:
    return next((r for r in runs if r.kind(name) == (device, many) and name in r.suites), None)


def _pictured(runs: Sequence[Run], name: str) -> Run | None:
    holders = (_holder(runs, name, device) for device in DEVICES)
    return next((run for run in holders if run and run.suites[name].rows), None)


def _section(runs: Sequence[Run], run: Run, name: str) -> Iterator[str]:
    seeds = {row["seed"] for row in run.suites[name].rows if "seed" in row}
    flags = "".join(f" --seed {seed}" for seed in seeds)
    yield f"`mgreduce bench {name} --device {run.device}{flags}`"
    yield _markdown(tables.describe(run))
    if name in PICTURES and run is _pictured(runs, name):
        yield f"![The {name} suite, in a chart]({PICTURES[name]})"
    yield from map(_markdown, tables.blocks(run, name))


def _gaps(runs: Sequence[Run], device: str) -> Iterator[tables.Block]:
    """What the suites would measure, and the file lacks."""
    rows = {
        name: run.suites[name].rows if (run := _holder(runs, name, device)) else []
        for name in SUITES
        if device == "cuda" or name != "strategies"
    }
    if not any("sweep" in run.suites for run in runs):
        del rows["sweep"]  # The page speaks of it once either device has a run.
    if absent := [name for name in rows if not rows[name]]:
        unpredicted = f" So there is no prediction for {DEVICES[device]}s." * ("scaling" in absent)
        yield f"These suites have no run: {', '.join(absent)}.{unpredicted}"
    if device == "cuda" and not any(row["devices"] > 1 for row in rows["scaling"]):
        yield "Scaling over several GPUs has not been measured."
    if not any("share" in row for row in rows["operations"]):
        yield "The read bandwidth has not been measured, nor any case's share of it."
    targets = list(_unjudged_operations(rows["operations"], device))
    if targets := targets + list(
        _unjudged_strategies(rows["strategies"]) if device == "cuda" else ()
    ):
        yield tables.TextTable(["Case", "Target with no measurement"], targets)
    plain = [case.label for case in CASES[device] if not case.target]
    if labels := [label for label in plain if _lacks(rows["operations"], label, "ours")]:
        yield f"Cases with no target and no measurement: {'; '.join(labels)}."


def _lacks(rows: Sequence[Row], case: str, field: str) -> bool:
    """Whether a dtype has no such field for the case."""
    return set(DTYPES) != {row.get("dtype") for row in rows if row["case"] == case and field in row}


def _unjudged_operations(rows: Sequence[Row], device: str) -> Iterator[list[str]]:
    for case in CASES[device]:
        if case.target and _lacks(rows, case.label, "met"):
            peer = "the faster of " * (len(case.against) > 1) + " and ".join(case.against)
            yield [case.label, f"at least {case.target} times the speed of {peer}"]
    for limit in limits.targets():
        if _lacks(rows, limit.case, "met"):
            (bound,) = limit.bound.items()
            yield [limit.case, f"{in_words(*bound)} {limit.unit}".replace(" %", "%")]


def _unjudged_strategies(rows: Sequence[Row]) -> Iterator[list[str]]:
    for case, dtype in itertools.product(strategies.CASES, DTYPES):
        found = {row["case"] for row in rows if row.get("dtype") == dtype}
        sizes = [in_bytes(n) for n in strategies.SIZES if strategies.label(case, n) in found]
        if len(sizes) < len(strategies.SIZES):
            but = f" but {' and '.join(sizes)}" * bool(sizes)
            yield [f"auto, {case.stat} of {dtype}", f"within 5% of the best, at every size{but}"]


def _markdown(block: tables.Block) -> str:
    if isinstance(block, tables.TextTable):
        lines = [f"| {' | '.join(map(_escaped, line))} |" for line in (block.header, *block.lines)]
        return "\n".join([lines[0], "|---" * len(block.header) + "|", *lines[1:]])
    if isinstance(block, tables.Code):
        return f"```text\n{block.text}\n```"
    return textwrap.fill(_escaped(block), 100, break_on_hyphens=False)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


@click.command(help=__doc__)
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    try:
        publish(Path("docs"), [run for file in files for run in results.read(file)])
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()

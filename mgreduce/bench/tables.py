"""A suite's results as tables and sentences, for the terminal and for the performance page."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mgreduce.bench import model, strategies, sweep_targets
from mgreduce.bench.options import GIB, MIB, in_bytes
from mgreduce.bench.results import Run, Suite
from mgreduce.bench.rows import Row
from mgreduce.options import STRATEGIES


class TextTable(NamedTuple):
    header: list[str]
    lines: list[list[str]]


class Code(NamedTuple):
    text: str


Block = TextTable | Code | str
Column = Callable[[Sequence[Row]], str]  # of the rows that share a line

# The same data in Dask's usual chunks, and in few.
WORKLOADS = (model.Workload(256 * GIB, 128 * MIB), model.Workload(256 * GIB, 4 * GIB))


def describe(run: Run) -> str:
    rest = [f"{name} {value}" for name, value in run.hardware.items() if name != "name"]
    hardware = run.hardware["name"] + f" ({'; '.join(rest)})" * bool(rest)
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    return (
        f"{'A quick run' if run.quick else 'Measured'} on {hardware}, {run.date}, with {versions}."
    )


def blocks(run: Run, name: str) -> list[Block]:
    suite = run.suites[name]
    layout = _LAYOUTS.get(name, _comparisons)
    failures = [f"Failed: {failure}" for failure in suite.failures]
    return [*(layout(suite, run) if suite.rows else ()), *suite.notes, *failures]


def number(value: float) -> str:
    """Three digits, or all of those before the point."""
    if value >= 1e7:
        return f"{value:.2e}"
    return (
        f"{value:.0f}" if isinstance(value, int) or value >= 99.95 else str(float(f"{value:.3g}"))
    )


def devices_noun(run: Run) -> str:
    return "GPUs" if run.device == "cuda" else "CPU workers"


def is_shared(row: Row) -> bool:
    return bool(row["devices"] < row["workers"])


def _operations(suite: Suite, run: Run) -> Iterator[Block]:
    speeds = [row for row in suite.rows if row["unit"] == "GB/s"]
    limits = [row for row in suite.rows if row["unit"] != "GB/s"]
    yield from _in_pairs(suite.rows, "dtype")
    yield from _table(
        _paired(speeds, "dtype"),
        {
            "Case": _field("case"),
            "GB/s": _each("ours"),
            "Of bandwidth": _each("share", _percent),
            "Spread": _each("spread", _percent),
            "Peer": _field("against"),
            "Its GB/s": _each("baseline"),
            "Ratio": _each("ratio"),
            "From idle": _each("idle_ratio"),
            **_VERDICT,
            "Other peers, GB/s": _other_peers,
        },
    )
    columns = {"Case": _field("case"), "Measured": _each("ours"), "Unit": _field("unit")}
    yield from _table(_paired(limits, "dtype"), {**columns, **_SPREAD, **_VERDICT})


def _sweep(suite: Suite, run: Run) -> Iterator[Block]:
    def summary(mean: Row) -> Row:
        own = [row for row in sweep_targets.ranked(suite.rows, mean["class"]) if "ratio" in row]
        judged = [row["met"] for row in own if "met" in row]
        return mean | {
            "measured": f"{len(own)} of {mean.get('drawn', len(own))}",
            "worst": own[0]["ratio"] if own else None,
            "missed": str(judged.count(False)) if judged else "",
        }

    yield from _table(
        [[summary(row)] for row in suite.rows if "number" not in row],
        {
            "Class": _field("case"),
            "Cases": _field("measured"),
            "Geometric mean": _each("ours"),
            **_VERDICT,
            "Worst": _each("worst"),
            "Cases below target": _field("missed"),
        },
    )
    for kind, title in sweep_targets.CLASSES.items():
        if rows := sweep_targets.ranked(suite.rows, kind):
            yield f"{title}, from the worst:"
            yield from _table(
                [[row] for row in rows],
                {
                    "No.": _each("number"),
                    "Case": _field("case"),
                    "ms": _each("ours"),
                    "Peer": _field("against"),
                    "Its ms": _each("baseline"),
                    "Ratio": _each("ratio"),
                    **_VERDICT,
                    "Cut to": lambda rows: (
                        _each("bytes", in_bytes)(rows) if rows[0].get("shrunk") else ""
                    ),
                },
            )
    if any(row.get("shrunk") for row in suite.rows):
        yield "A case that would have taken too long was cut to less data, for its peers too."


def _strategies(suite: Suite, run: Run) -> Iterator[Block]:
    def times(name: str) -> Column:
        return lambda rows: _joined([row.get("times", {}).get(name) for row in rows], number)

    rows = suite.rows
    yield from _in_pairs(rows, "dtype")
    yield from _table(
        _paired(rows, "dtype"),
        {
            "Case": _field("case"),
            **{f"{name}, µs": times(name) for name in STRATEGIES if name != "auto"},
            "auto, µs": _each("ours"),
            **_SPREAD,
            "Best / auto": _each("ratio"),
            "Met": _VERDICT["Met"],
        },
    )
    met = sum(row.get("met", False) for row in rows)
    yield f"auto is within 5% of the best strategy in {met} of {len(rows)} cases."
    if min(row["bytes"] for row in rows) <= strategies.SIZES[0]:
        yield "By these times, mgreduce/backends/cuda/tuning.py should hold:"
        yield Code(strategies.best_table(rows))


def _scaling(suite: Suite, run: Run) -> Iterator[Block]:
    def series(rows: Sequence[Row]) -> str:
        not_scaling = is_shared(rows[0]) and rows[0]["case"] in ("strong", "weak")
        return str(rows[0]["case"]) + ", overhead only" * not_scaling

    yield from _table(
        [[row] for row in suite.rows],
        {
            "Series": series,
            "Cluster": _field("cluster"),
            "Data": _each("bytes", in_bytes),
            "Chunks": _each("chunks"),
            "ms": _each("ours"),
            **_SPREAD,
            **{part.title(): _each(part) for part in ("scheduling", "kernel", "merge")},
            "dask.array, ms": _each("baseline"),
            "Ratio": _each("ratio"),
        },
    )
    if any(map(is_shared, suite.rows)):
        shared = "a GPU" if run.device == "cuda" else "cores"
        yield f"Workers that share {shared} show what a worker costs. They do not show scaling."
    if fitted := model.fit(suite.rows):
        yield from _predictions(fitted, run, max(row["devices"] for row in suite.rows))
    else:
        yield "There is no cost model: it needs five points, and two or more workers."


def _predictions(fitted: model.Model, run: Run, measured: int) -> Iterator[Block]:
    noun = devices_noun(run)
    yield f"A cost model was fitted to these times. {fitted.accuracy}"
    if not fitted.can_predict:
        yield (
            f"It misses a point left out by over {model.MOST_ERROR:.0%}, so nothing is predicted. "
            "Other work on the machines can cause that."
        )
        return
    costs = [
        [part, ", ".join(f"{number(cost)} {name}" for name, cost in costs.items())]
        for part, costs in fitted.costs.items()
    ]
    yield TextTable(["Part", "Fitted costs, ms"], costs)
    yield (
        f"Predictions, not measurements, for {noun}; the most measured was {measured}. "
        + "They say nothing of GPUs. " * (run.device != "cuda")
        + "The error above does not cover so many, nor a network that the run did not have."
    )
    lines, limits = [], []
    for workload in WORKLOADS:
        name = f"{in_bytes(workload.bytes)} in chunks of up to {in_bytes(workload.chunk_bytes)}"
        lines.append([name, *(f"{fitted.total(workload.on(n)):.0f}" for n in model.DEVICES)])
        limit = model.scheduler_limit(fitted, workload)
        takes = (
            f"scheduling takes most of the time from {limit} {noun}"
            + (" or fewer" if limit == model.DEVICES[0] else "")
            if limit
            else "scheduling never takes most of the time"
        )
        best = model.fastest(fitted, workload)
        limits.append(f"Predicted for {name}: {takes}, and the fastest of this range is {best}.")
    yield TextTable([f"Predicted ms, by {noun}", *map(str, model.DEVICES)], lines)
    yield from limits


def _accuracy(suite: Suite, run: Run) -> Iterator[Block]:
    def of(library: str) -> Column:
        def cell(rows: Sequence[Row]) -> str:
            found = [row for row in rows if row["library"] == library]
            errors = [number(row["ulps"]) if "ulps" in row else "not finite" for row in found]
            return f"{errors[0]} ({found[0]['answers']})" if found else ""

        return cell

    tries = max(row["tries"] for row in suite.rows)
    yield (
        f"The greatest error in ulps over {tries} chunkings, and in brackets the number of "
        "distinct answers. An error of up to 0.5 is the rounding of the true value."
    )
    libraries = {row["library"]: of(row["library"]) for row in suite.rows}
    columns = {"Case": _field("case"), "dtype": _field("dtype"), **libraries}
    yield from _table(_grouped(suite.rows, "case", "dtype"), columns)


def _comparisons(suite: Suite, run: Run) -> Iterator[Block]:
    yield from _in_pairs(suite.rows, "cluster")
    yield from _table(
        _paired(suite.rows, "cluster"),
        {
            "Case": _field("case"),
            "Unit": _field("unit"),
            "mgreduce": _each("ours"),
            **_SPREAD,
            "Against": _field("against"),
            "Its figure": _each("baseline"),
            "Ratio": _each("ratio"),
            **_VERDICT,
        },
    )


def _grouped(rows: Sequence[Row], *fields: str) -> list[list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in fields), []).append(row)
    return list(groups.values())


def _paired(rows: Sequence[Row], name: str) -> list[list[Row]]:
    """Each case's rows, one for each value of this field, with an empty one where it has none."""
    values = dict.fromkeys(row[name] for row in rows if name in row)
    return [
        [next((row for row in group if row.get(name) == value), {}) for value in values]
        if name in group[0]
        else group
        for group in _grouped(rows, "case")
    ]


def _in_pairs(rows: Sequence[Row], name: str) -> Iterator[str]:
    if values := dict.fromkeys(row[name] for row in rows if name in row):
        yield f"Figures are for {' / '.join(values)}."


def _table(groups: list[list[Row]], columns: dict[str, Column]) -> Iterator[TextTable]:
    """A line for each group of rows. Columns with nothing in them are left out."""
    cells = {name: [cell(group) for group in groups] for name, cell in columns.items()}
    if filled := {name: column for name, column in cells.items() if any(column)}:
        yield TextTable(list(filled), [list(line) for line in zip(*filled.values(), strict=True)])


def _joined(values: Sequence[Any], show: Callable[[Any], str]) -> str:
    shown = ["-" if value is None else show(value) for value in values]
    return "" if all(value is None for value in values) else " / ".join(shown)


def _each(name: str, show: Callable[[Any], str] = number) -> Column:
    return lambda rows: _joined([row.get(name) for row in rows], show)


def _field(name: str) -> Column:
    """Text, which is given once if the rows agree."""
    return lambda rows: " / ".join(dict.fromkeys(row[name] for row in rows if name in row))


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _other_peers(rows: Sequence[Row]) -> str:
    names = [name for row in rows for name in row.get("peers", ()) if name != row.get("against")]
    return "; ".join(
        f"{name} {_joined([row.get('peers', {}).get(name) for row in rows], number)}"
        for name in dict.fromkeys(names)
    )


_SPREAD = {"Spread": _each("spread", _percent)}
_VERDICT = {"Target": _field("target"), "Met": _each("met", lambda met: "yes" if met else "NO")}
_LAYOUTS = {
    "operations": _operations,
    "sweep": _sweep,
    "strategies": _strategies,
    "scaling": _scaling,
    "accuracy": _accuracy,
}

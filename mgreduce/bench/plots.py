"""Pictures of a suite's results. Needs matplotlib."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image, PngImagePlugin

from mgreduce.bench import model, sweep_targets, tables
from mgreduce.bench.options import in_bytes
from mgreduce.bench.results import Run
from mgreduce.bench.rows import Row
from mgreduce.bench.sweep_cases import ARRAYS, LABELS

CREATOR = "mgreduce bench --plots"
WORST_SHOWN = {ARRAYS: 4, LABELS: 2}  # of these classes of the sweep's cases; one of any other

# Told apart with any colour vision.
OURS, PEER = "#0072B2", "#B4B4B4"
COLOURS = (OURS, "#E69F00", "#009E73", "#CC79A7", "#555555")
PARTS = dict(zip(("kernel", "merge", "scheduling"), (OURS, "#009E73", "#E69F00"), strict=True))

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # Names are text, whatever signs they hold.
    "figure.constrained_layout.use": True,
}


def draw(run: Run, name: str, path: Path) -> bool:
    """Save a PNG, if the suite has rows and a picture."""
    rows = run.suites[name].rows
    if not rows or not has_picture(name):
        return False
    with mpl.rc_context(STYLE):
        figure = _PLOTS[name](run, rows)
        if figure is None:
            return False
        figure.savefig(path, dpi=120, format="png")
    with Image.open(path) as image:  # With a palette it is a third of the size.
        small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", CREATOR)
    small.save(path, "png", optimize=True, pnginfo=mark)
    return True


def has_picture(name: str) -> bool:
    return name in _PLOTS


def is_ours(path: Path) -> bool:
    """Whether `draw` saved this file."""
    try:
        with Image.open(path) as image:
            return bool(image.info.get("Software") == CREATOR)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _operations(run: Run, rows: Sequence[Row]) -> Figure | None:
    """A picture of every case would be too long, so it has those with a target, won or lost."""
    speeds = [row for row in rows if row["unit"] == "GB/s" and "dtype" in row]
    roof = [row["ours"] for row in rows if row["unit"] == "GB/s" and "dtype" not in row]
    always = {"std", "describe"} | {row["case"] for row in speeds if "target" in row}
    chosen = [row for row in speeds if row["case"] in always or row["case"].startswith("sum")]
    cases, dtypes = _distinct(chosen, "case"), _distinct(chosen, "dtype")
    if not cases:
        return None
    figure = Figure(figsize=(2.6 + 3.4 * len(dtypes), 1.3 + 0.33 * len(cases)))
    panels = figure.subplots(1, len(dtypes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, dtype in zip(panels, dtypes, strict=True):
        own = [row for row in chosen if row["dtype"] == dtype]
        beside = [row for row in own if "baseline" in row]
        for some, field, shift, colour, label in (
            (own, "ours", -0.2, OURS, "mgreduce"),
            (beside, "baseline", 0.2, PEER, "peer, named beside its bar"),
        ):
            places = [cases.index(row["case"]) + shift for row in some]
            bars = axes.barh(places, [row[field] for row in some], 0.4, color=colour, label=label)
            names = [row.get("against", "") if field == "baseline" else "" for row in some]
            texts = [f"{tables.number(r[field])} {n}" for r, n in zip(some, names, strict=True)]
            axes.bar_label(bars, texts, padding=2, fontsize=7)
        for bandwidth in roof:
            axes.axvline(bandwidth, color="0.6", ls=":", lw=1, zorder=0, label="read bandwidth")
        axes.set(title=dtype, xlabel="GB/s of input")
        axes.margins(x=0.33)
    panels[0].set_yticks(range(len(cases)), cases)
    panels[0].set_ylim(len(cases) - 0.4, -0.6)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"Exact reductions beside other libraries, on {_where(run)}")
    return figure


def _sweep(run: Run, rows: Sequence[Row]) -> Figure | None:
    cases = [row for row in sweep_targets.ranked(rows) if "ratio" in row]
    if not cases:
        return None
    means = {row["class"]: row["ours"] for row in rows if "number" not in row}
    figure = Figure(figsize=(11, 9))
    grid = figure.add_gridspec(2, height_ratios=(3, 2))
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    every, worst = top.subplots(), bottom.subplots()
    colours = dict(zip(sweep_targets.CLASSES, itertools.cycle(COLOURS)))
    for (kind, title), marker in zip(sweep_targets.CLASSES.items(), "osD^v<>PX", strict=True):
        if own := [row for row in cases if row["class"] == kind]:
            label = title + (f": geometric mean {means[kind]:.3g}" if kind in means else "")
            points = zip(*((row.get("length", 1), row["ratio"]) for row in own), strict=True)
            every.plot(*points, marker, color=colours[kind], markersize=5, label=label)
    if missed := [row for row in cases if row.get("met") is False]:
        points = zip(*((row.get("length", 1), row["ratio"]) for row in missed), strict=True)
        every.plot(*points, "ko", fillstyle="none", ms=10, mew=0.5, label="below its target")
    every.axhline(1, color="0.5", lw=1, zorder=0)
    decades = len(str(int(max(row.get("length", 1) for row in cases))))
    _log_ticks(every, [10.0**power for power in range(decades + 1)], _power_of_ten)
    every.set_xlabel("elements for each output, or number of groups")
    every.set_ylabel("speed / the fastest peer's")
    _plain_log_y(every, (1, 3))
    top.legend(*every.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    shown = [
        row
        for kind in sweep_targets.CLASSES
        for row in sweep_targets.ranked(cases, kind)[: WORST_SHOWN.get(kind, 1)]
    ]
    ratios, places = [row["ratio"] for row in shown], range(len(shown))
    bars = worst.barh(places, ratios, color=[colours.get(row["class"], PEER) for row in shown])
    texts = [f"{row['ratio']:.2g} of {row.get('against', 'the peer')}" for row in shown]
    worst.bar_label(bars, texts, padding=2, fontsize=8)
    worst.set_yticks(places, [f"{row['number']}: {row['case']}" for row in shown], fontsize=8)
    worst.set(title="The worst of each class", xlabel="speed / the fastest peer's")
    worst.margins(x=0.4)
    worst.invert_yaxis()
    seed = "".join(f", seed {seed}" for seed in {row["seed"] for row in rows if "seed" in row})
    figure.suptitle(f"Random cases on {_where(run)}{seed}")
    return figure


def _strategies(run: Run, rows: Sequence[Row]) -> Figure:
    lines: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        lines.setdefault((row["case"].split(",")[0], row.get("dtype", "")), []).append(row)
    stats, dtypes = (list(dict.fromkeys(keys)) for keys in zip(*lines, strict=True))
    figure = Figure(figsize=(1 + 3.2 * len(stats), 1 + 2.4 * len(dtypes)))
    panels = figure.subplots(len(dtypes), len(stats), sharex=True, sharey=True, squeeze=False)
    for (stat, dtype), line in lines.items():
        axes = panels[dtypes.index(dtype), stats.index(stat)]
        sizes, best = [row["bytes"] for row in line], [min(row["times"].values()) for row in line]
        for name, colour in zip(line[0]["times"], COLOURS[1:], strict=False):
            times = [row["times"].get(name, math.nan) for row in line]
            axes.plot(sizes, np.divide(times, best), color=colour, marker=".", label=name)
        auto = np.divide([row["ours"] for row in line], best)
        axes.plot(sizes, auto, "o", color=OURS, fillstyle="none", label="auto")
        axes.axhspan(1, 1.05, color="0.9", zorder=0, label="within 5%")
        _log_ticks(axes, _distinct(rows, "bytes")[::3], in_bytes)
        axes.set(title=f"{stat}, {dtype}", ylabel="time / the best strategy's")
        _plain_log_y(axes, (1, 1.5, 2, 3, 5))
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"Strategies on {_where(run)}")
    return figure


def _scaling(run: Run, rows: Sequence[Row]) -> Figure:
    fitted = model.fit(rows)
    fitted = fitted if fitted and fitted.can_predict else None
    shared = any(map(tables.is_shared, rows))
    workers = (
        f"workers sharing {'GPUs' if run.device == 'cuda' else 'cores'}" if shared else "workers"
    )
    over_workers = "Overhead of workers" if shared else "{} scaling"
    series: dict[str, tuple[str, str, str, Callable[[Any], str]]] = {
        "strong": (over_workers.format("Strong") + ": the same data", "workers", workers, str),
        "weak": (over_workers.format("Weak") + ": the same data each", "workers", workers, str),
        "chunks": ("More chunks of the same data", "chunks", "chunks", str),
        "size": ("More data in as many chunks", "bytes", "data", in_bytes),
    }
    figure = Figure(figsize=(10.5, 5.6))
    mosaic: Any = [["strong", "weak", "model"], ["chunks", "size", "model"]]
    panels = figure.subplot_mosaic([line[: 3 if fitted else 2] for line in mosaic])
    for case, (title, field, label, show) in series.items():
        axes, line = panels[case], [row for row in rows if row["case"] == case]
        places, base = np.arange(len(line)), np.zeros(len(line))
        for part, colour in PARTS.items():
            times = [row[part] for row in line]
            bars = axes.bar(places - 0.2, times, 0.4, base, color=colour, label=f"mgreduce: {part}")
            base = base + times
        axes.bar_label(bars, [f"{row['ours']:.0f}" for row in line], fontsize=7)
        peer = [row["baseline"] for row in line]
        bars = axes.bar(places + 0.2, peer, 0.4, color=PEER, label="dask.array")
        axes.bar_label(bars, fmt="%.0f", fontsize=7)
        axes.set_xticks(places, [show(row[field]) for row in line])
        axes.set(title=title, xlabel=label, ylabel="ms", ylim=(0, 1.12 * max([1, *base, *peer])))
    if fitted:
        _predictions(panels["model"], fitted, tables.devices_noun(run))
    handles = panels["strong"].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4)
    figure.suptitle(f"The sum of persisted float32 on {_where(run)}")
    return figure


def _predictions(axes: Any, fitted: model.Model, noun: str) -> None:
    counts = np.geomspace(model.DEVICES[0], model.DEVICES[-1], 57)
    for workload, colour in zip(tables.WORKLOADS, COLOURS[3:], strict=True):
        totals = [fitted.total(workload.on(count)) for count in counts]
        label = f"chunks of up to {in_bytes(workload.chunk_bytes)}"
        axes.plot(counts, totals, "--", color=colour, label=label)
        if limit := model.scheduler_limit(fitted, workload):
            axes.plot(limit, fitted.total(workload.on(limit)), "o", color=colour)
    axes.plot([], [], "o", color="k", label="mostly scheduling from here")
    _log_ticks(axes, model.DEVICES, str)
    axes.tick_params("x", labelsize=8)
    size = in_bytes(tables.WORKLOADS[0].bytes)
    axes.set(title=f"Predicted, not measured: {size}", xlabel=noun, ylabel="ms")
    _plain_log_y(axes, (1, 2, 5))
    axes.legend()


def _accuracy(run: Run, rows: Sequence[Row]) -> Figure:
    cases, dtypes, libraries = (_distinct(rows, name) for name in ("case", "dtype", "library"))
    least = 0.01
    decades = math.ceil(math.log10(max(10, *(row.get("ulps", 0) for row in rows))))
    beyond = 10.0 ** (decades + 1)  # where an answer that is not finite is drawn
    ticks = [*10.0 ** np.arange(0, decades, -(-decades // 5)), beyond]
    figure = Figure(figsize=(2.6 + 3.4 * len(dtypes), 1.3 + 0.45 * len(cases)))
    panels = figure.subplots(1, len(dtypes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, dtype in zip(panels, dtypes, strict=True):
        for at, (library, colour) in enumerate(zip(libraries, COLOURS, strict=False)):
            own = [row for row in rows if (row["dtype"], row["library"]) == (dtype, library)]
            shift = 0.16 * (at - (len(libraries) - 1) / 2)
            places = [cases.index(row["case"]) + shift for row in own]
            errors = [max(row.get("ulps", beyond), least) for row in own]
            axes.plot(errors, places, "osD^v"[at], color=colour, markersize=4, label=library)
        axes.axvspan(least / 2, 0.5, color="0.92", zorder=0, label="rounded once")
        axes.hlines(np.arange(1, len(cases)) - 0.5, least / 2, beyond * 3, color="0.85", lw=0.5)
        _log_ticks(axes, ticks, lambda x: "inf" if x == beyond else f"{x:g}")
        axes.set(title=dtype, xlabel="greatest error, ulps", xlim=(least / 2, beyond * 3))
    panels[0].set_yticks(range(len(cases)), cases)
    panels[0].set_ylim(len(cases) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.suptitle(f"Error over several chunkings, on {_where(run)}")
    return figure


def _where(run: Run) -> str:
    commit = run.versions.get("commit")
    return run.hardware["name"] + f" (at {commit})" * bool(commit)


def _distinct(rows: Sequence[Row], name: str) -> list[Any]:
    return list(dict.fromkeys(row[name] for row in rows))


def _power_of_ten(value: float) -> str:
    return "10" + str(round(math.log10(value))).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _plain_log_y(axes: Any, steps: Sequence[float]) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


def _log_ticks(axes: Any, ticks: Sequence[float], show: Callable[[Any], str]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [show(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


_PLOTS: dict[str, Callable[[Run, Sequence[Row]], Figure | None]] = {
    "operations": _operations,
    "sweep": _sweep,
    "strategies": _strategies,
    "scaling": _scaling,
    "accuracy": _accuracy,
}

"""Results as strict JSON, whose numbers read back to the same bits."""

import json
import math
import operator
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from mgreduce.files.results import BinCounts, Result


def show(results: Sequence[Result]) -> None:
    _echo({result.variable.name: _statistics(result) for result in results})


def show_histograms(histograms: Sequence[BinCounts]) -> None:
    _echo(
        {
            each.variable.name: {"counts": _encode(each.counts), "edges": _encode(each.edges)}
            for each in histograms
        }
    )


def _echo(document: dict[str, Any]) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def _statistics(result: Result) -> dict[str, Any]:
    if not result.by:
        return {stat: _encode(values) for stat, values in result.stats.items()}
    labels, axes = list(map(result.labels, result.by)), list(map(result.dims.index, result.by))
    met = np.ones(list(map(len, labels)), bool) if result.met is None else result.met
    found: dict[str, Any] = {stat: {} for stat in result.stats}
    for stat, values in result.stats.items():
        each = _encode(np.moveaxis(values, axes, range(len(axes)))[met])
        for place, value in zip(np.argwhere(met).tolist(), each, strict=True):
            *outer, last = map(operator.getitem, labels, place)
            within = found[stat]
            for label in outer:
                within = within.setdefault(label, {})
            within[last] = value
    return found


def _encode(values: np.ndarray) -> Any:
    if values.dtype.kind in "mM":
        text = np.array([str(value) for value in np.ma.getdata(values).flat], object)
        values = np.ma.masked_array(text.reshape(values.shape), np.ma.getmask(values))
    # Floats widen exactly, so a reader that knows only doubles still gets the very value.
    return _strict(values.tolist())


def _strict(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, complex):
        return {"real": _strict(value.real), "imag": _strict(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # As a string, "NaN" or "Infinity" is valid.
    return value

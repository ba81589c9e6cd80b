"""The stretch of time, or of another coordinate, that a file covers: a quick test for overlap."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mgreduce.files.coordinates import Coordinates, clock_of
from mgreduce.files.model import Variable

Span = tuple[str, float, float]  # A scale, and two ends on it.
Spans = Mapping[str, Span]  # By the coordinate's name.

_SLACK = 2.0**-21  # Twice what rounding may do to equal labels.
_LARGEST = np.finfo(np.float64).max


def span_of(coordinate: Variable, known: Coordinates) -> Span | None:
    """A little wider than its values. Text gets one that touches any other."""
    ends = known.labels([coordinate])[0].summary.ends
    if not len(ends):
        return None
    if ends.dtype.kind not in "biufM":
        return "text", 0.0, 0.0
    scale, start, step = coordinate.units, 0.0, 1.0
    if ends.dtype.kind == "M":
        scale, ends = "seconds", ends.astype("M8[s]").astype(np.int64) + np.arange(2)
    elif clock := clock_of(coordinate):
        scale, start, step = clock
    with np.errstate(all="ignore"):
        numbers = ends.astype(np.float64)
        slack = _SLACK * (np.abs(numbers).max() * step + abs(start))
        low, high = numbers * step + start + (-slack, slack)
    if not np.isfinite([low, high]).all():
        return scale, -_LARGEST, _LARGEST
    return scale, float(low), float(high)


def touched(ours: Sequence[Spans], theirs: Sequence[Spans]) -> set[int]:
    """Those of ours that may share a label with one of theirs."""
    found: set[int] = set()
    others = _by_scale(theirs)
    for (name, scale), (files, lows, highs) in _by_scale(ours).items():
        if any(key[0] == name and key[1] != scale for key in others):
            found.update(files.tolist())
        elif (name, scale) in others:
            _, starts, stops = others[name, scale]
            order = np.argsort(starts)
            reach = np.append(-np.inf, np.maximum.accumulate(stops[order]))
            found.update(files[reach[starts[order].searchsorted(highs, "right")] >= lows].tolist())
    return found


def _by_scale(files: Sequence[Spans]) -> dict[tuple[str, str], list[np.ndarray]]:
    rows = defaultdict(list)
    for index, spans in enumerate(files):
        for name, (scale, low, high) in spans.items():
            rows[name, scale].append((index, low, high))
    return {key: list(map(np.array, zip(*each, strict=True))) for key, each in rows.items()}

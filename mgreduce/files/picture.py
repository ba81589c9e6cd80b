"""Histograms as a picture, drawn by matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mgreduce.files.authorship import PICTURE_CREATOR
from mgreduce.files.results import BinCounts

MOST_PANELS = 64

_PANEL_INCHES = (6.0, 3.75)
_DIVIDED_BINS = 100  # With more, lines between them would hide the bars.
_LABEL_WIDTH = 56  # Characters that fit below a panel.
# Names stay text, whatever the user's matplotlibrc says.
_STYLE: Any = {
    "text.usetex": False,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw(histograms: Sequence[BinCounts], suffix: str, path: Path) -> None:
    """A panel for each, in the format of that suffix."""
    import matplotlib
    from matplotlib.figure import Figure

    if len(histograms) > MOST_PANELS:
        raise ValueError(f"a picture holds up to {MOST_PANELS} histograms; choose some with --var")
    columns = math.ceil(math.sqrt(len(histograms)))
    rows = math.ceil(len(histograms) / columns)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        size = (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
        figure = Figure(size, layout="constrained")
        for number, histogram in enumerate(histograms, 1):
            _panel(figure.add_subplot(rows, columns, number), histogram)
        content = io.BytesIO()
        figure.savefig(content, format=suffix[1:], dpi=150, metadata={"Creator": PICTURE_CREATOR})
    path.write_bytes(content.getbuffer())
    if any("missing from" in str(warning.message) for warning in caught):
        warnings.warn(
            "the picture's font lacks some letters; set font.family in a matplotlibrc file",
            stacklevel=1,
        )


def _panel(axes: Any, histogram: BinCounts) -> None:
    from matplotlib.ticker import MaxNLocator

    counts = np.nan_to_num(histogram.counts.astype(float), nan=0, posinf=0, neginf=0)
    # The outline keeps a bin in sight that is narrower or lower than a pixel.
    style = {"facecolor": "#9ec3e6", "edgecolor": "#1f5a96", "linewidth": 0.8}
    edges = histogram.edges.astype(float)
    axes.stairs(counts, edges, fill=True, **style)
    if len(counts) <= _DIVIDED_BINS:
        axes.vlines(edges[:-1], 0, counts, colors=style["edgecolor"], linewidth=0.3)
    axes.set_xlabel(_label(histogram.title))
    weights = histogram.weights
    axes.set_ylabel(_label(f"sum of {weights.name}", _LABEL_WIDTH * 2 // 3) if weights else "count")
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    if histogram.counts.dtype.kind in "iu":
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if histogram.missing:
        axes.set_title(f"{histogram.missing:,} missing", loc="right", size="small", color="gray")


def _label(text: str, width: int = _LABEL_WIDTH) -> str:
    spelled = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return textwrap.fill(spelled, width, max_lines=3, placeholder="...")

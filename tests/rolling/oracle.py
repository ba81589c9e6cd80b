"""Rolling statistics from exact integers. Shares no code with the product."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.oracle import remembered, rounded


@remembered
def exact_rolling(values, window, stat, *, axis=-1, min_count=None, center=False, ddof=0):
    """With NaN for a masked result."""
    data, hidden = np.ma.getdata(values), np.ma.getmaskarray(values)
    data = data.astype(np.float32) if data.dtype.name == "bfloat16" else data
    keeps = data.dtype.kind == "f" and stat != "count"
    results = np.empty(data.shape, data.dtype.newbyteorder("=") if keeps else np.float64)
    data, hidden, target = (np.moveaxis(each, axis, -1) for each in (data, hidden, results))
    before = window // 2 if center else window - 1
    for at in np.ndindex(data.shape[:-1]):
        line = [
            math.nan if gap else x for x, gap in zip(data[at].tolist(), hidden[at], strict=True)
        ]
        spans = [
            (max(i - before, 0), min(i - before + window, len(line))) for i in range(len(line))
        ]
        target[at] = list(_line(line, spans, stat, results.dtype, min_count or window, ddof))
    return results


def _line(line, spans, stat, dtype, least, ddof):
    ratios = [(x + 0).as_integer_ratio() if math.isfinite(x) else (0, 1) for x in line]
    unit = max((bottom for _, bottom in ratios), default=1)
    whole = [top * (unit // bottom) for top, bottom in ratios]
    flags = [[x == x for x in line], *([x == sign * math.inf for x in line] for sign in (1, -1))]
    running = [[0, *itertools.accumulate(c)] for c in (whole, [x * x for x in whole], *flags)]
    ranked = [(x, math.copysign(1, x)) for x in line]
    for first, end in spans:
        total, squares, n, plus, minus = (each[end] - each[first] for each in running)
        if n < least:
            yield math.nan
        elif stat == "count":
            yield n
        elif stat in ("min", "max"):
            yield float(
                {"min": min, "max": max}[stat](x for x in ranked[first:end] if x[0] == x[0])[0]
            )
        elif stat in ("var", "std"):
            if plus or minus or n <= ddof:
                yield math.nan
            else:
                scatter = Fraction(n * squares - total**2, unit**2)
                yield rounded(scatter / (n * (n - Fraction(ddof))), dtype, stat == "std")
        elif plus or minus:
            yield math.nan if plus and minus else math.inf if plus else -math.inf
        else:
            yield rounded(Fraction(total, unit * (n if stat == "mean" else 1)), dtype)

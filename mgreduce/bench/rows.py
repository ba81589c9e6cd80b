"""What every suite reports, and how it knows that an answer is right."""

from fractions import Fraction
from typing import Any

import numpy as np

Row = dict[str, Any]


def row(
    case: str,
    unit: str,
    ours: float,
    baseline: float,
    against: str,
    ratio: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """One comparison, with the target for its ratio if it has one."""
    target, met = None, None
    if at_least is not None:
        target, met = f">= {at_least}", ratio >= at_least
    elif at_most is not None:
        target, met = f"<= {at_most}", ratio <= at_most
    measured = {"unit": unit, "ours": ours, "baseline": baseline, "against": against}
    return {"case": case, **measured, "ratio": ratio, "target": target, "met": met}


def is_nearest(value: np.floating, truth: Fraction, *, squared: bool = False) -> bool:
    """Whether no float of its type is nearer to the truth, or with `squared` to its root."""
    if not np.isfinite(value):
        return False
    ends = np.array([-np.inf, np.inf], value.dtype)
    low, high = (
        (Fraction(float(value)) + Fraction(x)) / 2 for x in np.nextafter(value, ends).tolist()
    )
    return low**2 <= truth <= high**2 if squared else low <= truth <= high

"""The rows that suites report."""

import operator
from typing import Any

Row = dict[str, Any]

_BOUNDS = {"at_least": operator.ge, "at_most": operator.le, "under": operator.lt}


def comparison(
    case: str,
    unit: str,
    ours: float,
    baseline: float,
    against: str,
    ratio: float,
    **bound: float | None,
) -> Row:
    """Our figure beside another. `at_least`, `at_most` or `under` is the target for the ratio."""
    measured = {"unit": unit, "ours": ours, "baseline": baseline, "against": against}
    return {"case": case, **measured, "ratio": ratio, **_verdict(ratio, bound)}


def figure(case: str, unit: str, ours: float, **bound: float | None) -> Row:
    """A figure that stands alone, with the target for it if it has one."""
    return {"case": case, "unit": unit, "ours": ours, **_verdict(ours, bound)}


def in_words(kind: str, limit: float) -> str:
    return f"{kind.replace('_', ' ')} {limit}"


def _verdict(value: float, bound: dict[str, float | None]) -> Row:
    for kind, limit in bound.items():
        if limit is not None:
            met = bool(_BOUNDS[kind](value, limit))
            return {"target": in_words(kind, limit), "met": met}
    return {}

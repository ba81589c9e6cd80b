"""Several statistics in one pass."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import DTypeLike

from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_all
from mgreduce.api.inputs import as_array, takes_values
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS, STATS


@takes_values
@remembered
def describe(
    a: Any,
    axis: Axis = None,
    *,
    stats: Iterable[str] = DEFAULT_STATS,
    skipna: bool = True,
    ddof: float = 0,
    correction: float | None = None,
    dtype: DTypeLike | None = None,
    out: Mapping[str, Any] | None = None,
    keepdims: bool = False,
    initial: Mapping[str, Any] | None = None,
    where: Any = True,
    device: str | None = None,
    strategy: str | None = None,
    split_every: SplitEvery = None,
) -> dict[str, Any]:
    """A dict of statistics, from one pass over the data.

    `out` and `initial` are dicts by statistic. `dtype` applies to sum, prod, mean, var and std.
    The count is of the elements used, so it includes NaN if `skipna` is false.
    """
    options = {**locals()}
    names = statistic_names(stats)
    seeded = [name for name in names if STATISTICS[name].kind in (Kind.TOTAL, Kind.EXTREME)]
    options["out"] = _by_statistic("out", out, names)
    options["initial"] = _by_statistic("initial", initial, seeded)
    del options["a"], options["stats"]
    results = reduce_all(names, as_array(a), summary=True, **options)
    return dict(zip(names, results, strict=True))


def statistic_names(stats: Iterable[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys([stats] if isinstance(stats, str) else stats))
    unknown = [name for name in names if name not in STATS]
    if unknown or not names:
        problem = f"unknown statistic {unknown[0]!r}" if unknown else "stats is empty"
        raise ValueError(f"{problem}; choose from {', '.join(STATS)}")
    return names


def _by_statistic(name: str, given: Any, allowed: Iterable[str]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"describe takes {name} as a dict by statistic, such as {{'sum': ...}}")
    if extra := [key for key in given if key not in allowed]:
        raise ValueError(f"{name} names {extra[0]!r}; here it applies to: {', '.join(allowed)}")
    return given

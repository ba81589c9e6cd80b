"""Several statistics in one pass."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.aggregations.quantiles import Select
from mgreduce.api import arguments
from mgreduce.api.arguments import Axis, SplitEvery
from mgreduce.api.call import reduce_all, run
from mgreduce.api.inputs import as_array, is_masked, takes_values
from mgreduce.api.out import check_out, check_storable, reduced_shape, rounding_dtype, store
from mgreduce.execute.plan_cache import remembered
from mgreduce.operators.dtypes import element_dtype, result_dtype
from mgreduce.operators.ranks import METHODS
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.options import DEFAULT_STATS, STATS

MEDIAN = "median"
SUMMARY_STATS = (*STATS, MEDIAN)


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
    """A dict of statistics, from one pass over the data. A median adds its own passes.

    `out` and `initial` are dicts by statistic. `dtype` applies to sum, prod, mean, var, std and
    median. The count is of the elements used, so it includes NaN if `skipna` is false.
    """
    options = {**locals()}
    names = statistic_names(stats, SUMMARY_STATS)
    seeded = [name for name in names if STATISTICS[name].kind in (Kind.TOTAL, Kind.EXTREME)]
    options["out"] = _by_statistic("out", out, names)
    options["initial"] = _by_statistic("initial", initial, seeded)
    del options["a"], options["stats"]
    return dict(zip(names, summarized(names, as_array(a), **options), strict=True))


def summarized(names: tuple[str, ...], array: Any, axis: Axis, **options: Any) -> list[Any]:
    """As `reduce_all`, for any of `SUMMARY_STATS`."""
    if MEDIAN not in names:
        return reduce_all(names, array, axis, summary=True, **options)
    outs = dict(options.pop("out", {}))
    median = _planned_median(array, axis, outs.pop(MEDIAN, None), options)
    plain = tuple(name for name in names if name != MEDIAN)
    results = reduce_all(plain, array, axis, out=outs, summary=True, **options) if plain else []
    results.insert(names.index(MEDIAN), median())
    return results


def statistic_names(stats: Iterable[str], known: tuple[str, ...] = STATS) -> tuple[str, ...]:
    """By default, of those that have a state of a fixed size."""
    names = tuple(dict.fromkeys([stats] if isinstance(stats, str) else stats))
    unknown = [name for name in names if name not in known]
    if MEDIAN in unknown:
        raise ValueError("a median needs all the elements at once; use mg.describe or mg.median")
    if unknown or not names:
        problem = f"unknown statistic {unknown[0]!r}" if unknown else "stats is empty"
        raise ValueError(f"{problem}; choose from {', '.join(known)}")
    return names


def _planned_median(
    array: Any, axis: Axis, out: Any, options: Mapping[str, Any]
) -> Callable[[], Any]:
    """Its arguments are checked now, before the other statistics are worked out."""
    element, keepdims = element_dtype(array.dtype), options.get("keepdims", False)
    if element.kind == "c":
        raise TypeError(f"a median needs real numbers, not {element}; take .real or abs() first")
    settings = arguments.settings(options["device"], options["strategy"])
    axes = arguments.reduced_axes(axis, array, lenient=True)
    where = arguments.where_mask(options.get("where", True), array)
    if out is not None:
        check_out(out, MEDIAN, array, reduced_shape(array, axes, keepdims))
    # It is the mean of the middle two, and has a mean's dtype.
    output = Output(
        MEDIAN, result_dtype("mean", element, rounding_dtype(options.get("dtype"), out))
    )
    if output.dtype.kind not in "fmM":
        raise TypeError(f"a median cannot have dtype {output.dtype}; use a float dtype")
    if out is not None:
        check_storable(output, out)
    skipna, quiet = bool(options["skipna"]), options.get("quiet", False)
    request = Request(element, (output,), skipna, masked=is_masked(array), quiet=quiet)
    select = Select(request, settings, np.array(0.5), METHODS["linear"])

    def median() -> Any:
        how = {"where": where, "keepdims": keepdims, "split_every": options["split_every"]}
        (result,) = run(select, array, axes, **how)
        return store(result, out, MEDIAN)

    return median


def _by_statistic(name: str, given: Any, allowed: Iterable[str]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"describe takes {name} as a dict by statistic, such as {{'sum': ...}}")
    if extra := [key for key in given if key not in allowed]:
        raise ValueError(f"{name} names {extra[0]!r}; here it applies to: {', '.join(allowed)}")
    return given

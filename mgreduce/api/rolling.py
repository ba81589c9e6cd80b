"""Statistics of a window that moves along one axis."""

import operator
from typing import Any

import numpy as np

from mgreduce.aggregations.rolling import Rolling
from mgreduce.api import arguments
from mgreduce.api.call import request_for
from mgreduce.api.inputs import as_array, takes_values
from mgreduce.execute.plan_cache import remembered
from mgreduce.execute.run import run
from mgreduce.operators.dtypes import element_dtype, kind_of, result_dtype
from mgreduce.operators.request import Output
from mgreduce.operators.statistics import STATISTICS, Kind
from mgreduce.operators.window import Window

STATS = "count", "sum", "mean", "var", "std", "min", "max"


@takes_values
@remembered
def rolling(
    a: Any,
    window: int,
    stat: str,
    *,
    axis: int = -1,
    min_count: int | None = None,
    center: bool = False,
    ddof: float = 0,
    device: str | None = None,
) -> Any:
    """For each element, the exact `stat` of the `window` that ends there, rounded once.

    With `center`, the window starts `window // 2` before the element. NaN is skipped, and a result
    is NaN where fewer than `min_count` values remain: by default, `window`. As xarray's `rolling`.
    """
    if not isinstance(stat, str) or stat not in STATS:
        raise ValueError(f"there is no rolling {stat!r}; choose from {', '.join(STATS)}")
    size = _positive("window", window)
    least = size if min_count is None else _positive("min_count", min_count)
    if least > size:
        raise ValueError(f"min_count is {least}, but a window has only {size} elements")
    if not isinstance(center, bool | np.bool_):
        raise TypeError(f"center must be True or False, not {center!r}")
    if not hasattr(axis, "__index__"):
        raise TypeError(f"a window moves along one axis, given as an integer, not {axis!r}")
    settings, ddof = arguments.settings(device), arguments.degrees_of_freedom(ddof, None)
    kind = STATISTICS[stat].kind
    if ddof and kind is not Kind.SPREAD:
        raise ValueError(f"ddof is for var and std, not for {stat}")

    array = as_array(a)
    element, axes = element_dtype(array.dtype), arguments.reduced_axes(axis, array, lenient=False)
    if kind_of(element) not in "biuf":
        raise TypeError(f"a rolling {stat} needs real numbers, not {element}; convert the input")
    before = size // 2 if center else size - 1
    reach = Window(before, size - 1 - before)
    if (length := array.shape[axes[0]]) == length:  # Dask's unknown length is NaN.
        reach = reach.within(length)
    dtype = np.dtype(np.float64) if kind is Kind.COUNT else result_dtype("mean", element)
    request = request_for(array, Output(stat, dtype), True, ddof=ddof, min_count=least)
    return run(Rolling(request, settings, reach), array, axes)[0]


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number of elements, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return operator.index(value)

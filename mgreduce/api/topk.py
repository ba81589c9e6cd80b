"""The greatest or least few elements along an axis, and their indices."""

import operator
from typing import Any

import numpy as np

from mgreduce.aggregations.topk import TopK
from mgreduce.api import arguments
from mgreduce.api.arguments import SplitEvery
from mgreduce.api.call import run
from mgreduce.api.inputs import as_array, is_masked, takes_values
from mgreduce.operators.dtypes import element_dtype
from mgreduce.operators.request import Request


@takes_values
def topk(
    a: Any, k: int, axis: int = -1, split_every: SplitEvery = None, *, device: str | None = None
) -> Any:
    """The `k` greatest elements along an axis, greatest first; or the `-k` least, least first.

    NaN is greater than any number, and 0.0 than -0.0. A shorter axis gives all of its elements.
    """
    return best(a, k, axis, positions=False, device=device, split_every=split_every)


@takes_values
def argtopk(
    a: Any, k: int, axis: int = -1, split_every: SplitEvery = None, *, device: str | None = None
) -> Any:
    """The indices of `topk`'s elements. Of equal ones, as 0.0 and -0.0 are, the first is first."""
    return best(a, k, axis, positions=True, device=device, split_every=split_every)


def best(
    a: Any,
    k: Any,
    axis: Any,
    *,
    positions: bool,
    skipna: bool = False,
    device: str | None = None,
    split_every: SplitEvery = None,
) -> Any:
    """With `skipna`, NaN and NaT come after every number, for either sign of `k`."""
    array, settings = as_array(a), arguments.settings(device, "auto")
    element = element_dtype(array.dtype)
    if element.kind == "c":
        raise TypeError(f"{element} has no greatest elements; take .real or abs() first")
    if isinstance(k, bool | np.bool_) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {k!r}")
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"axis must be one integer, not {axis!r}; for all axes, ravel() first")
    (axis,) = arguments.reduced_axes(axis, array, lenient=False)
    request = Request(element, (), bool(skipna), masked=is_masked(array))
    leaders = TopK(request, settings, operator.index(k), array.shape[axis], positions, axis)
    return run(leaders, array, (axis,), split_every=split_every)[0]

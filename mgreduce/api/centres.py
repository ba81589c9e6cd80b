"""`mean=` of `var` and `std`: the centre about which the spread is taken."""

from dataclasses import replace
from typing import Any

import numpy as np

from mgreduce.aggregations.reduction import Reduce
from mgreduce.aggregations.spread_about import SpreadAbout
from mgreduce.api import arguments
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked
from mgreduce.api.out import reduced_shape
from mgreduce.api.weights import common_dtype
from mgreduce.operators.dtypes import element_dtype, kind_of, result_dtype


def spread_dtype(array: Any, mean: Any, skipna: bool) -> np.dtype:
    """NumPy's: that of `array - mean`, which its `nan*` forms work out in place."""
    centre = _real(array, mean)
    counts = type(mean) not in (int, float)  # A Python number takes the array's type.
    in_place = skipna and kind_of(array.dtype) == "f"
    common = common_dtype(array, centre) if counts and not in_place else common_dtype(array)
    return result_dtype("var", common)


def spread_about(mean: Any, plain: Reduce, array: Any, axes: tuple[int, ...]) -> tuple[Reduce, Any]:
    """What takes the place of the `plain` spread, and the centres as its operand."""
    centre, shape = _real(array, mean), reduced_shape(array, axes, keepdims=True)
    if not arguments.broadcasts(centre.shape, shape):
        raise ValueError(
            f"mean of shape {centre.shape} does not broadcast to {shape}; "
            "find it with keepdims=True"
        )
    if is_lazy(centre) and not is_lazy(array):
        centre = centre.compute()
    masked = plain.request.masked or (is_masked(centre) and not holds_gpu_data(array))
    spread = replace(plain.request, masked=masked)
    return SpreadAbout.of(spread, element_dtype(centre.dtype), plain.settings), centre


def _real(array: Any, mean: Any) -> Any:
    centre = as_array(mean)
    if others := [each.dtype for each in (array, centre) if kind_of(each.dtype) not in "biuf"]:
        raise TypeError(f"mean= is for real numbers, not {others[0]}; leave it out")
    return centre

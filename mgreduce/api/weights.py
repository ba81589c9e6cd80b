"""Check weights, and make the request that uses them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api import arguments
from mgreduce.api.inputs import as_array, holds_gpu_data, is_lazy, is_masked
from mgreduce.operators.dtypes import (
    can_be_missing,
    element_dtype,
    is_bfloat16,
    kind_of,
    result_dtype,
)
from mgreduce.operators.request import Output, Request
from mgreduce.operators.statistics import STATISTICS
from mgreduce.operators.weighted import LEVELS, Weighted


def weights_for(weights: Any, array: Any, axis: tuple[int, ...] | None) -> Any:
    """Weights that broadcast to the array. As in NumPy, they may instead lie along `axis`."""
    weights = as_array(weights)
    if kind_of(weights.dtype) not in "biufcm":
        raise TypeError(f"weights must be numbers, not {weights.dtype}; use NaN for a missing one")
    if is_lazy(weights) and not is_lazy(array):
        weights = weights.compute()
    along = axis and same_shape(weights.shape, [array.shape[each] for each in axis])
    if axis and along and not same_shape(weights.shape, array.shape):
        index = tuple(slice(None) if each in axis else None for each in range(array.ndim))
        return weights.transpose(np.argsort(axis).tolist())[index]
    if arguments.broadcasts(weights.shape, array.shape):
        return weights
    problem = f"weights of shape {weights.shape} do not broadcast to {array.shape}"
    if axis is None:
        raise TypeError(f"{problem}; give the axis along which they lie")
    if not axis:
        raise ValueError(problem)
    raise ValueError(f"{problem}, nor lie along axis {', '.join(map(str, axis))}")


def same_shape(ours: Any, theirs: Any) -> bool:
    """Whether the shapes are equal. An unknown size matches any."""
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(a == b or math.isnan(a + b) for a, b in pairs)


def common_dtype(*arrays: Any) -> np.dtype:
    """NumPy's dtype for a product of these."""
    dtypes = [element_dtype(array.dtype) for array in arrays]
    if times := [dtype for dtype in dtypes if dtype.kind in "mM"]:
        raise TypeError(f"{times[0]} cannot be multiplied here; convert it to numbers")
    return np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in dtypes))


def weighted_dtype(stat: str, array: Any, weights: Any, wanted: DTypeLike | None) -> np.dtype:
    """For a mean or a spread, NumPy's rule for `average`."""
    statistic = STATISTICS[stat]
    if statistic.of_weights:
        return result_dtype("sum", common_dtype(weights), wanted)
    common = common_dtype(array, weights)
    if statistic.is_average and array.dtype.kind in "biu":
        common = np.result_type(common, np.float64)
    if wanted is not None and {array.dtype.kind, weights.dtype.kind} <= set("iu"):
        common = np.dtype(np.int64)  # uint64 with int64 promotes to float64, but is still whole
    dtype = result_dtype(stat, common, wanted)
    if common.kind == "c" and dtype.kind != "c" and statistic.keeps_complex:
        raise TypeError(f"the {stat} of {common} cannot have dtype {dtype}; use a complex dtype")
    return dtype


def weighted_outputs(
    stats: Sequence[str], array: Any, weights: Any, wanted: DTypeLike | None = None
) -> tuple[Output, ...]:
    """An output for each statistic. A count is the sum of the weights."""
    names = [STATISTICS[stat].weighted_as or stat for stat in stats]
    return tuple(Output(name, weighted_dtype(name, array, weights, wanted)) for name in names)


def weighted_request(
    outputs: tuple[Output, ...], array: Any, weights: Any, skipna: bool, **options: Any
) -> Request:
    element, weight = element_dtype(array.dtype), element_dtype(weights.dtype)
    level = max(LEVELS[output.stat] for output in outputs)
    if level and weight.kind == "c":
        raise TypeError(f"weights must be real, not {weight}")
    if level == 2 and element.kind == "c":
        raise TypeError(f"{element} has no weighted variance; take the parts one at a time")
    return Request(
        element,
        outputs,
        skipna and (can_be_missing(element) or can_be_missing(weight)),
        masked=is_masked(array) or (is_masked(weights) and not holds_gpu_data(array)),
        weight=weight,
        operator=Weighted(element, weight, level),
        **options,
    )

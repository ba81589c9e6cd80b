"""The result dtypes for which NumPy answers another question."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.api.out import rounding_dtype
from mgreduce.backends.cuda import runtime
from mgreduce.operators.finalize import warn
from mgreduce.operators.statistics import STATISTICS


def as_numpy_casts(
    stat: str, array: Any, dtype: DTypeLike | None, out: Any, skipna: bool
) -> tuple[str, Any, DTypeLike | None]:
    """The statistic, array and dtype to use instead."""
    wanted = rounding_dtype(dtype, out if hasattr(out, "dtype") else None)
    kinds = [np.dtype(each).kind for each in (dtype, wanted) if each is not None]
    if "b" in kinds and (logical := STATISTICS[stat].logical) and array.dtype.kind not in "mM":
        return logical, array, None
    if "f" in kinds and STATISTICS[stat].keeps_complex and array.dtype.kind == "c":
        return stat, _real_part(array, skipna), dtype
    return stat, array, dtype


def _real_part(array: Any, skipna: bool) -> Any:
    warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)
    if not skipna:
        return array.real
    with runtime.device_of(array):  # An element is missing if either part is.
        return array.real * np.where(np.isnan(array.imag), np.nan, 1.0)

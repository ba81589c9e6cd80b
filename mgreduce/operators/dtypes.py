"""Which dtypes can be reduced, and the dtype of each statistic."""

import numpy as np
from numpy.typing import DTypeLike

from mgreduce.operators.statistics import STATISTICS, Kind

_ACCEPTED = "bool, an integer, float16 to float64, complex64, complex128, datetime64 or timedelta64"
_SIZES = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16, "m": 8, "M": 8}

NOT_A_TIME = np.iinfo(np.int64).min


def element_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in native byte order, or TypeError if it cannot be reduced."""
    if is_bfloat16(dtype):
        return dtype
    if dtype.itemsize > _SIZES.get(dtype.kind, -1) or dtype.type.__module__ != "numpy":
        raise TypeError(f"cannot reduce dtype {dtype}; convert it to {_ACCEPTED}")
    return np.dtype(dtype.str).newbyteorder("=")


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(dtype: np.dtype) -> str:
    """NumPy's kind, with 'f' for bfloat16 and 'm' for both kinds of time."""
    return "f" if is_bfloat16(dtype) else "m" if dtype.kind == "M" else dtype.kind


def parts_of(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def can_be_missing(dtype: np.dtype) -> bool:
    return kind_of(dtype) in "fcm"


def missing_value(dtype: np.dtype) -> np.ndarray:
    """The one NaN or NaT that results hold."""
    value = {"f": np.nan, "c": complex(np.nan, np.nan), "m": "NaT"}[kind_of(dtype)]
    return np.array(value, dtype)


def result_dtype(stat: str, element: np.dtype, wanted: DTypeLike | None = None) -> np.dtype:
    """NumPy's dtype for the statistic; `wanted` is the caller's `dtype=`."""
    kind = STATISTICS[stat].kind
    if kind in (Kind.COUNT, Kind.POSITION):
        return np.dtype(np.intp)
    if kind is Kind.TRUTH:
        return np.dtype(bool)
    if is_bfloat16(element):
        element = np.dtype(np.float32)
    if kind is Kind.EXTREME:
        return element
    if element.kind in "mM":
        return _time_dtype(stat, element, wanted)
    if wanted is not None:
        return _checked(stat, element, np.dtype(wanted))
    if element.kind in "fc":
        return np.finfo(element).dtype if kind is Kind.SPREAD else element
    if kind is Kind.TOTAL:
        return np.dtype(np.uint64 if element.kind == "u" else np.int64)
    return np.dtype(np.float64)


def has_statistic(dtype: object, stat: str) -> bool:
    """Whether the dtype has it. It may be another library's, such as a categorical of pandas."""
    if not isinstance(dtype, np.dtype):
        return False
    try:
        result_dtype(stat, element_dtype(dtype))
    except TypeError:
        return False
    return True


def _time_dtype(stat: str, element: np.dtype, wanted: DTypeLike | None) -> np.dtype:
    if element.kind not in STATISTICS[stat].times:
        raise TypeError(f"{element} has no {stat}; choose another statistic, or convert to numbers")
    if wanted is not None and np.dtype(wanted) not in (element, np.dtype(element.kind)):
        raise TypeError(f"the {stat} of {element} cannot have dtype {np.dtype(wanted)}")
    return element


def _checked(stat: str, element: np.dtype, wanted: np.dtype) -> np.dtype:
    if wanted.kind not in "iufc" or element_dtype(wanted) != wanted:
        raise TypeError(f"a {stat} cannot have dtype {wanted}; use a native number type")
    if wanted.kind in "iu" and element.kind in "fc":
        raise TypeError(
            f"the {stat} of {element} cannot have dtype {wanted}; "
            "use a float dtype, or round the input first"
        )
    return wanted

"""From stored numbers to the values that they stand for, by the CF conventions."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

# Once applied, these no longer describe the values.
PACKING_ATTRS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")

# What stands in a text file for a number or a date that is not there.
MISSING_WORDS = frozenset(
    spelling
    for word in ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "-NaN", "+NaN", "Null", "None", "\\N")
    for spelling in (word, word.lower(), word.upper())
)


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Missing floats become NaN. Missing integers are masked, and so stay integers."""

    stored: np.dtype
    dtype: np.dtype
    fills: tuple[Any, ...] = ()
    scale: Any = None
    offset: Any = None

    @property
    def masks(self) -> bool:
        return bool(self.fills) and self.dtype.kind in "iu"

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        values = raw if raw.dtype.kind == self.stored.kind else raw.view(_unsigned(raw.dtype))
        missing = self._find_fills(values)
        if self.masks:
            return np.ma.masked_array(values.astype(self.dtype, copy=False), missing)
        packed = self.scale is not None or self.offset is not None
        any_missing = missing is not np.ma.nomask
        read_only = not values.flags.writeable
        values = values.astype(self.dtype, copy=read_only and (packed or any_missing))
        if any_missing:
            np.copyto(values, np.nan, where=missing)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def _find_fills(self, values: np.ndarray) -> Any:
        missing: Any = np.ma.nomask
        for fill in self.fills:
            found = values == fill
            if found.any():
                missing = found if missing is np.ma.nomask else missing | found
        return missing


def decoding_for(dtype: np.dtype, attrs: Mapping[str, Any], missing: Iterable[Any]) -> Decoding:
    """`missing` adds fill values, as numbers or as text, to those that `attrs` declares."""
    if dtype.kind not in "iufc":
        return Decoding(dtype, dtype)
    declared = [v for key in ("_FillValue", "missing_value") for v in np.ravel(attrs.get(key, []))]
    if dtype.kind == "i" and dtype.itemsize == 8 and _is_time(attrs):
        declared.append(np.iinfo(np.int64).min)  # How xarray stores NaT.
    if dtype.kind == "f":  # A float32 attribute of -99.9 also means the float64 of that spelling.
        declared += [str(fill) for fill in declared if isinstance(fill, np.float32)]
    stored = dtype
    if dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true":
        stored = _unsigned(dtype)
        declared = [int(fill) % 256**dtype.itemsize for fill in declared]
    fills = dict.fromkeys(_as_stored(fill, stored) for fill in (*declared, *missing))
    scale, offset = (_factor(attrs.get(key)) for key in ("scale_factor", "add_offset"))
    decoded = _unpacked_dtype(stored, scale, offset)
    return Decoding(stored, decoded, tuple(f for f in fills if f is not None), scale, offset)


def are_dates(attrs: Mapping[str, Any]) -> bool:
    """Whether the numbers count from an epoch, as in "days since 2000-01-01"."""
    return bool(re.match(r"\s*\w+ since +-?\d", str(attrs.get("units"))))


def _is_time(attrs: Mapping[str, Any]) -> bool:
    return are_dates(attrs) or "timedelta64" in str(attrs.get("dtype"))


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.str.replace("i", "u"))


def _as_stored(fill: Any, dtype: np.dtype) -> Any:
    """A fill value in the data's own type; None if it can match nothing, or is NaN already."""
    try:
        if dtype.kind in "iu":
            exact = Fraction(fill.item() if isinstance(fill, np.generic) else fill)
            return dtype.type(exact.numerator) if exact.denominator == 1 else None
        with np.errstate(over="raise"):
            value = dtype.type(fill)
    except (ValueError, TypeError, ArithmeticError):
        return None
    return None if np.isnan(value) else value


def _factor(attribute: Any) -> Any:
    if attribute is None:
        return None
    value = np.ravel(attribute).reshape(())[()]
    return value if value.dtype.kind in "iuf" else np.float64(value)


def _unpacked_dtype(stored: np.dtype, scale: Any, offset: Any) -> np.dtype:
    factors = [factor for factor in (scale, offset) if factor is not None]
    if not factors:
        return stored
    return np.result_type(np.float32, stored, *(factor.dtype for factor in factors))

"""From stored numbers to the values that they stand for, by the CF conventions."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.files.attributes import numbers_in
from mgreduce.files.errors import FileError
from mgreduce.files.valid_range import RANGE_ATTRS, declared_range, stored_limits

_FACTORS = ("scale_factor", "add_offset")
# Once applied, these no longer describe the values.
PACKING_ATTRS = ("_FillValue", "missing_value", "_Unsigned", *_FACTORS, *RANGE_ATTRS)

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
    low: Any = None  # Stored numbers below this, or above `high`, are missing.
    high: Any = None
    where: str = dataclasses.field(default="", repr=False)  # The file and variable, for errors.

    @property
    def masks(self) -> bool:
        has_limits = self.low is not None or self.high is not None
        return (bool(self.fills) or has_limits) and self.dtype.kind in "iu"

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        values = np.ma.getdata(raw)
        if {values.dtype.kind, self.stored.kind} == {"i", "u"}:
            values = values.view(_with_kind(values.dtype, self.stored.kind))
        missing = np.ma.getmask(raw)
        for found in self._find_missing(values):
            if found.any():
                missing = found if missing is np.ma.nomask else missing | found
        packed = self.scale is not None or self.offset is not None
        if self.dtype.kind not in "fc":
            values = self._unpack_integers(values, missing) if packed else values
            values = values.astype(self.dtype, copy=False)
            masked = self.masks or np.ma.isMaskedArray(raw)
            return np.ma.masked_array(values, missing) if masked else values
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

    def _find_missing(self, values: np.ndarray) -> Iterator[np.ndarray]:
        yield from (values == fill for fill in self.fills)
        if self.low is not None:
            yield values < self.low
        if self.high is not None:
            yield values > self.high

    def _unpack_integers(self, values: np.ndarray, missing: Any) -> np.ndarray:
        """Arithmetic modulo 2**64 is exact wherever the result fits, which the extremes show."""
        present = values if missing is np.ma.nomask else values[~missing]
        limits = np.iinfo(self.dtype)
        for end in (int(present.min()), int(present.max())) if present.size else ():
            if not limits.min <= (unpacked := end * self.scale + self.offset) <= limits.max:
                raise FileError(
                    f"{self.where} holds {end}, which unpacks to {unpacked}, beyond {self.dtype}; "
                    "if that marks a gap, pass it as --missing"
                )
        result = values.astype(np.uint64)
        result *= np.uint64(self.scale % 2**64)
        result += np.uint64(self.offset % 2**64)
        return result.view(self.dtype)


def decoding_for(
    dtype: np.dtype, attrs: Mapping[str, Any], missing: Sequence[Any], where: str = ""
) -> Decoding:
    """`missing` adds fill values, as numbers or as text, to those that `attrs` declares.

    A ValueError says which attribute makes no sense.
    """
    if dtype.kind not in "iufc":
        return Decoding(dtype, dtype)
    stored = _stored_dtype(dtype, attrs)
    declared = _declared_fills(dtype, attrs, is_settled=bool(missing))
    declared = [_reinterpret(fill, dtype, stored) for fill in declared]
    fills = dict.fromkeys(_as_stored(fill, stored) for fill in (*declared, *missing))
    scale, offset = (_factor(attrs, key) for key in _FACTORS)
    ends = [_reinterpret(end, dtype, stored) for end in declared_range(attrs)]
    low, high = stored_limits(ends, stored, scale, offset)
    unpacked, scale, offset = _unpacking(stored, scale, offset)
    usable = tuple(fill for fill in fills if fill is not None)
    return Decoding(stored, unpacked, usable, scale, offset, low, high, where)


def are_dates(attrs: Mapping[str, Any]) -> bool:
    """Whether the numbers count from an epoch, as in "days since 2000-01-01"."""
    return bool(re.match(r"\s*\w+ since +-?\d", str(attrs.get("units"))))


def _is_time(attrs: Mapping[str, Any]) -> bool:
    return are_dates(attrs) or "timedelta64" in str(attrs.get("dtype"))


def _stored_dtype(dtype: np.dtype, attrs: Mapping[str, Any]) -> np.dtype:
    """Classic netCDF has no unsigned types, so attributes say which integers are."""
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    if kind is None and dtype == np.int8:  # The older way: a wider valid_range of 0 to 255.
        low, high = declared_range(attrs)
        if isinstance(low, np.integer) and isinstance(high, np.integer):
            kind = "u" if low >= 0 and 127 < high <= 255 else None
    return _with_kind(dtype, kind) if kind and dtype.kind in "iu" else dtype


def _with_kind(dtype: np.dtype, kind: str) -> np.dtype:
    return np.dtype(dtype.str.replace(dtype.kind, kind))


def _reinterpret(number: Any, dtype: np.dtype, stored: np.dtype) -> Any:
    """An attribute in the file's type, with the sign that the data's own bits have."""
    value = None if stored == dtype or number is None else _as_stored(number, dtype)
    return (
        number if value is None or 0 <= value <= np.iinfo(stored).max else value.view(stored.type)
    )


def _declared_fills(dtype: np.dtype, attrs: Mapping[str, Any], is_settled: bool) -> list[Any]:
    fills = []
    for key in ("_FillValue", "missing_value"):
        try:
            fills += numbers_in(attrs, key)
        except ValueError as error:
            if not is_settled:
                raise ValueError(f"{error}; pass the value that it means as --missing") from error
    if dtype.kind == "i" and dtype.itemsize == 8 and _is_time(attrs):
        fills.append(np.iinfo(np.int64).min)  # How xarray stores NaT.
    if dtype.kind == "f":  # A float32 attribute of -99.9 also means the float64 of that spelling.
        fills += [str(fill) for fill in fills if isinstance(fill, np.float32)]
    return fills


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


def _factor(attrs: Mapping[str, Any], key: str) -> Any:
    numbers = numbers_in(attrs, key)
    if len(numbers) > 1:
        raise ValueError(f"its {key} is not one number")
    return np.asarray(numbers[0])[()] if numbers else None


def _unpacking(stored: np.dtype, scale: Any, offset: Any) -> tuple[np.dtype, Any, Any]:
    """The unpacked type, and the factors as its arithmetic takes them."""
    types = [factor.dtype for factor in (scale, offset) if factor is not None]
    is_identity = scale in (None, 1) and offset in (None, 0)
    is_integer = stored.kind in "iu"
    # A float type would add nothing to a 64-bit integer but rounding.
    if not types or (is_identity and is_integer and stored.itemsize == 8):
        return stored, None, None
    if not is_integer or any(dtype.kind not in "iu" for dtype in types):
        return np.result_type(np.float32, stored, *types), scale, offset
    scale, offset = 1 if scale is None else int(scale), int(offset or 0)
    ends = [end * scale + offset for end in (np.iinfo(stored).min, np.iinfo(stored).max)]
    return np.dtype(np.uint64 if min(ends) >= 0 and max(ends) >= 2**63 else np.int64), scale, offset

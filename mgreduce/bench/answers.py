"""The exact answers for a block of values that repeats, from Python's integers."""

import decimal
import functools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.backends.arrays import to_host
from mgreduce.bench.dataset import GROUPS, RepeatedBlock

BINS = 256
QUARTILES = (0.25, 0.5, 0.75)
SCAN_SAMPLES = 1000  # A scan's result is as large as its input, so it is checked at these places.

_ROOTS = ("std", "norm")  # whose true values are kept as their squares


def check(data: RepeatedBlock, stat: str, axis: int | None, result: Any) -> None:
    """Raise unless the result is the exact value, rounded to nearest."""
    if isinstance(result, dict):
        for name, values in result.items():
            check(data, name, axis, values)
    elif not _is_right(data, stat, axis, result):
        raise ArithmeticError(f"the {stat} is not the exact value; please report this")


def is_nearest(value: np.floating, truth: Fraction, *, squared: bool = False) -> bool:
    """Whether it is the truth, or with `squared` its root, rounded with ties to even."""
    if not np.isfinite(value):
        return False
    ends = np.array([-np.inf, np.inf], value.dtype)
    low, high = (
        (Fraction(float(value)) + Fraction(x)) / 2 for x in np.nextafter(value, ends).tolist()
    )
    if squared:
        low, high = low * abs(low), high * abs(high)
    is_even = not value.view(f"u{value.itemsize}") & 1
    return low < truth < high or (is_even and truth in (low, high))


def error_in_ulps(data: RepeatedBlock, stat: str, value: Any) -> float:
    """For a statistic of the whole array. An ulp is the gap between floats at the true value."""
    if not np.isfinite(value):
        return math.inf
    truth = _true_values(data, stat, None).item()
    if stat in _ROOTS:
        scale = truth.denominator << 128
        truth = Fraction(math.isqrt(int(truth * scale**2)), scale)
    ulp = np.spacing(data.block.dtype.type(abs(truth)))
    return float(abs(Fraction(float(value)) - truth) / Fraction(float(ulp)))


def _is_right(data: RepeatedBlock, stat: str, axis: int | None, result: Any) -> bool:
    name = stat.removeprefix("nan")
    if name.startswith("cum"):
        return _is_right_scan(data, name, result)
    if name == "histogram":
        counts, edges = np.histogram(data.block, BINS)
        pairs = zip(result, (counts * data.repeats, edges), strict=True)
        return all(np.array_equal(to_host(found), true) for found, true in pairs)
    values = np.asarray(to_host(result[0] if name == "groupby" else result))
    if axis not in (None, data.grows):  # then the outputs repeat too, along their last axis
        copies = values.reshape(*values.shape[:-1], data.repeats, -1)
        values = copies[..., 0, :]
        if not (copies == copies[..., :1, :]).all():
            return False
    if name == "prod":
        return _is_near_product(data, values.flat[0])
    if (true := _plain_values(data, stat, axis)) is not None:
        return np.array_equal(values, true)
    return _all_nearest(values, _true_values(data, name, axis), squared=name in _ROOTS)


def _all_nearest(values: np.ndarray, truths: np.ndarray, *, squared: bool = False) -> bool:
    pairs: Iterable[Any] = zip(values.flat, truths.flat, strict=True)
    return values.shape == truths.shape and all(is_nearest(*p, squared=squared) for p in pairs)


def _plain_values(data: RepeatedBlock, stat: str, axis: int | None) -> Any:
    """For the statistics that involve no rounding; else None."""
    if stat.removeprefix("nan") in ("min", "max", "argmin", "argmax", "any", "all"):
        return getattr(np, stat)(data.block, axis)
    if stat in ("count", "count_nonzero"):
        counted = ~np.isnan(data.block) if stat == "count" else data.block
        return np.count_nonzero(counted, axis) * _repeats(data, axis)
    return np.abs(data.block).max(axis) if stat == "Reduction" else None


def _true_values(data: RepeatedBlock, name: str, axis: int | None) -> np.ndarray:
    """Fractions. NaN is left out."""
    if name in ("median", "quantile", "percentile"):
        return _quantiles(data, 0.5 if name == "median" else QUARTILES)
    values, unit = as_integers(data.block)
    kept, repeats = ~np.isnan(data.block), _repeats(data, axis)
    if name == "groupby":
        values, kept = (each.reshape(-1, GROUPS, each.shape[1]) for each in (values, kept))

    def total(terms: np.ndarray, scale: Any) -> Any:
        return terms.sum(axis, object) * (scale * repeats)

    if name in ("dot", "average"):
        weights, weight_unit = as_integers(data.weight_block)
        true = total(values * weights, unit * weight_unit)
        true /= total(weights * kept, weight_unit) if name == "average" else 1
    elif name == "norm":
        true = total(values * values, unit**2)
    else:
        count = 1 if name == "sum" else total(kept.astype(int), 1)
        true = total(values, unit) / count
        if name in ("var", "std"):
            true = total(values * values, unit**2) / count - true**2
    return np.asarray(true, object)


def _repeats(data: RepeatedBlock, axis: int | None) -> int:
    """How often an output meets each of its values in the block."""
    return data.repeats if axis in (None, data.grows) else 1


def as_integers(block: np.ndarray) -> tuple[np.ndarray, Fraction]:
    """The values as whole multiples of one unit, with zero for NaN."""
    return _integers_of(block.tobytes(), block.dtype, block.shape)


@functools.lru_cache(maxsize=4)
def _integers_of(
    stored: bytes, dtype: np.dtype, shape: tuple[int, ...]
) -> tuple[np.ndarray, Fraction]:
    block = np.frombuffer(stored, dtype).reshape(shape)
    fractions, exponents = np.frexp(np.nan_to_num(block).astype(float))
    digits, least = np.ldexp(fractions, 53).astype(np.int64), int(exponents.min())
    return digits.astype(object) << (exponents - least).astype(object), Fraction(2) ** (least - 53)


def _quantiles(data: RepeatedBlock, q: Any) -> np.ndarray:
    ordered = np.sort(data.block[~np.isnan(data.block)]).tolist()
    found = []
    for each in np.ravel(q).tolist():
        rank, weight = divmod(Fraction(each) * (len(ordered) * data.repeats - 1), 1)
        low, high = (Fraction(ordered[at // data.repeats]) for at in (rank, rank + 1))
        found.append(low + weight * (high - low))
    return np.array(found, object).reshape(np.shape(q))


def _is_right_scan(data: RepeatedBlock, name: str, result: Any) -> bool:
    size, period = data.array.size, data.block.size
    step = size // SCAN_SAMPLES | 1
    places = np.arange((size - 1) % step, size, step)
    values = np.asarray(to_host(result[int(places[0]) :: step]))
    if name != "cumsum":
        running = (np.minimum if name == "cummin" else np.maximum).accumulate(data.block)
        return np.array_equal(values, running[np.minimum(places, period - 1)])
    wholes, unit = as_integers(data.block)
    running, (laps, within) = np.cumsum(wholes), np.divmod(places, period)
    return _all_nearest(values, (laps.astype(object) * running[-1] + running[within]) * unit)


def _is_near_product(data: RepeatedBlock, value: np.floating) -> bool:
    """Within one ulp, as promised. The exact product would have billions of digits."""
    with decimal.localcontext(prec=60):
        true = math.prod(map(decimal.Decimal, data.block.tolist())) ** data.repeats
        error = abs(decimal.Decimal(float(value)) - true)
        return bool(np.isfinite(value)) and error <= float(np.spacing(abs(value)))

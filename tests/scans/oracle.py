"""The right scans, from exact integers. Shares no code with the product."""

import math
from fractions import Fraction

import numpy as np

from tests.oracle import _numbers, _place, missing, remembered, result_dtype, rounded

UNIT = 1 << 1074  # every float is a whole number of these parts


def _running_sums(numbers, dtype):
    total, special, results = 0, 0.0, np.empty(len(numbers), dtype)
    for at, number in enumerate(numbers):
        if math.isfinite(number):
            top, bottom = number.as_integer_ratio()
            total += top * (UNIT // bottom)
        else:
            special += number
        if special:
            results[at] = missing(dtype) if math.isnan(special) else special
        elif dtype == np.float64 and abs(total) < UNIT << 1023:
            results[at] = total / UNIT  # Python rounds this once, and sooner
        else:
            results[at] = rounded(Fraction(total, UNIT), dtype)
    return results


def _sums(line, keep, dtype):
    numbers = [x if kept else 0 for x, kept in zip(_numbers(line), keep, strict=True)]
    if dtype.kind == "b":
        return np.cumsum([x != 0 for x in numbers]) > 0
    if dtype.kind != "c":
        return _running_sums(numbers, dtype)
    results, part = np.empty(len(line), dtype), np.finfo(dtype).dtype
    results.real = _running_sums([x.real for x in numbers], part)
    results.imag = _running_sums([x.imag for x in numbers], part)
    return results


def _extremes(line, keep, dtype, greatest):
    numbers, best, results = _numbers(line), None, np.zeros(len(line), dtype)
    for at, number in enumerate(numbers):
        if keep[at] and (best is None or _place([numbers[best], number], greatest, True)):
            best = at
        if best is not None and numbers[best] == numbers[best]:
            results[at] = line[best]
        elif dtype.kind not in "biu":
            results[at] = missing(dtype)
    return results


@remembered
def exact_scan(stat, array, axis=None, dtype=None, *, skipna=False):
    """What the running "sum", "min" or "max" must be. Under a mask, the values mean nothing."""
    dtype = result_dtype(stat, array.dtype) if dtype is None else np.dtype(dtype)
    hidden, array = np.ma.getmaskarray(array), np.ma.getdata(array)
    if axis is None or not array.ndim:
        hidden, array, axis = hidden.ravel(), array.ravel(), 0
    results = np.empty(array.shape, dtype)
    lines, masks, targets = (np.moveaxis(each, axis, -1) for each in (array, hidden, results))
    for at in np.ndindex(lines.shape[:-1]):
        pairs = zip(_numbers(lines[at]), masks[at].tolist(), strict=True)
        keep = [not masked and (x == x or not skipna) for x, masked in pairs]
        if stat == "sum":
            targets[at] = _sums(lines[at], keep, dtype)
        else:
            targets[at] = _extremes(lines[at], keep, dtype, stat == "max")
    return results

"""Scan a box on the CPU. Arrays are (outer, length, columns); lines run along the middle axis."""

from typing import Any

import numpy as np

from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.status import UNFIT
from mgreduce.backends.cpu.extremes import order_of, ordering_of
from mgreduce.backends.cpu.rows import filled, ready, working_dtype
from mgreduce.backends.cpu.scan_floats import running_sums
from mgreduce.operators.dtypes import NOT_A_TIME
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request
from mgreduce.operators.scan import last_results, neutral, rounds

_INT64 = np.dtype(np.int64)


def scan(x: np.ndarray, results: np.ndarray, before: Partial | None, request: Request) -> int:
    """Fill `results`, and return status flags."""
    if rounds(request):
        return _rounded(x, results, before, request)
    starts = np.empty((len(x), x.shape[2]), results.dtype)
    starts.reshape(-1)[...] = neutral(request) if before is None else last_results(before, request)
    statistic = request.outputs[0].statistic
    if statistic.is_arithmetic:
        return _whole(x, starts, results, request.skipna)
    if statistic.of_nonzero:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            x = (x != 0) & (x == x) if request.skipna else x != 0
    _extremes(x, starts, results, statistic.side >= 0, request.skipna)
    return 0


def _rounded(x: np.ndarray, results: np.ndarray, before: Partial | None, request: Request) -> int:
    if x.dtype.kind == "c":
        real = np.finfo(request.element).dtype
        x = ready(np.where(np.isnan(x), 0, x) if request.skipna else x, request.element).view(real)
        results = results.view(np.finfo(results.dtype).dtype)
    elif results.dtype.kind == "c":
        results.imag, results = 0, results.real
    return running_sums(x, results, before, request.skipna)


def _ticks(array: np.ndarray) -> np.ndarray:
    return array.view(array.dtype.byteorder + "i8") if array.dtype.kind in "mM" else array


def _as_signed(array: np.ndarray) -> np.ndarray:
    return array.view(f"i{array.itemsize}")


def _whole(x: np.ndarray, starts: np.ndarray, results: np.ndarray, skipna: bool) -> int:
    times, working = x.dtype.kind == "m", working_dtype(x.dtype)
    x, starts, results = _ticks(x), _ticks(starts), _ticks(results)
    unsigned = results.dtype == np.uint64
    limits = np.iinfo(_INT64 if unsigned else results.dtype)
    how = working.kind == "i", NOT_A_TIME * unsigned, limits.min + times, limits.max, times, skipna
    with filled(_as_signed(results), _INT64) as target:
        unfit = _run_sums(_as_signed(ready(x, working)), starts.astype(_INT64), target, how)
    return UNFIT if unfit else 0


def _extremes(
    x: np.ndarray, starts: np.ndarray, results: np.ndarray, greatest: bool, skipna: bool
) -> None:
    if x.dtype.kind == "c":
        with filled(results, results.dtype) as target:
            _run_complex(ready(x, results.dtype), starts, target, (greatest, skipna))
        return
    working = working_dtype(results.dtype)
    ordering = ordering_of(working, x.dtype.kind in "mM", False)
    missing = _as_signed(np.array(np.nan if working.kind == "f" else NOT_A_TIME).astype(working))
    x, starts = ready(_ticks(x), working), _ticks(starts).astype(working)
    with filled(_ticks(results), working) as target:
        how = greatest, skipna, missing[()], ordering
        _run_extremes(_as_signed(x), _as_signed(starts), _as_signed(target), how)


@inner
def _run(step: Any, x: Any, lasts: Any, results: Any, how: Any) -> bool:
    """`step(last, element, how)` gives the next result, and whether it failed."""
    failed = False
    for outer in range(len(x)):
        if x.shape[2] == 1:
            last = lasts[outer, 0]
            for i in range(x.shape[1]):
                last, wrong = step(last, x[outer, i, 0], how)
                results[outer, i, 0] = last
                failed |= wrong
            continue
        for i in range(x.shape[1]):
            for k in range(x.shape[2]):
                last, wrong = step(lasts[outer, k], x[outer, i, k], how)
                results[outer, i, k] = lasts[outer, k] = last
                failed |= wrong
    return failed


@inner
def _add(last: Any, x: Any, how: Any) -> tuple[Any, bool]:
    """Modulo 2**64, which is exact up to the first sum that does not fit."""
    signed, offset, least, most, times, skipna = how
    if times and min(last, x) == NOT_A_TIME:
        return last if skipna else NOT_A_TIME, False
    total = np.int64(np.uint64(last) + np.uint64(np.int64(x)))
    wrapped = (total ^ offset < last ^ offset) != (signed & (x < 0))
    return total, wrapped | (total < least) | (total > most)


@inner
def _better(last: Any, x: Any, how: Any) -> tuple[Any, bool]:
    greatest, skipna, missing, ordering = how
    ours, theirs = order_of(last, ordering), order_of(x, ordering)
    if not ordering[3] <= theirs <= ordering[4]:
        return last if skipna else missing, False
    if not ordering[3] <= ours <= ordering[4]:
        return x if skipna else last, False
    return x if (theirs > ours) == greatest else last, False


@inner
def _complex_rank(x: Any) -> tuple[float, float, float]:
    return x.real, x.imag, np.copysign(2.0, x.real) + np.copysign(1.0, x.imag)


@inner
def _better_complex(last: Any, x: Any, how: Any) -> tuple[Any, bool]:
    greatest, skipna = how
    if x != x:
        return last if skipna else type(x)(complex(np.nan, np.nan)), False
    if last != last:
        return x if skipna else last, False
    return x if (_complex_rank(x) > _complex_rank(last)) == greatest else last, False


@compiled
def _run_sums(x: Any, lasts: Any, results: Any, how: Any) -> bool:
    return _run(_add, x, lasts, results, how)


@compiled
def _run_extremes(x: Any, lasts: Any, results: Any, how: Any) -> bool:
    return _run(_better, x, lasts, results, how)


@compiled
def _run_complex(x: Any, lasts: Any, results: Any, how: Any) -> bool:
    return _run(_better_complex, x, lasts, results, how)

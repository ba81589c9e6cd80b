"""Running sums, each rounded once.

A pair of floats and a bound on its error decide nearly every result. The rest are left NaN, for
exact sums to fill in. Arrays are (outer, length, columns), and lines run along the middle axis.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import big
from mgreduce.arithmetic.accumulator import add_stored, deposit, new_accumulator, new_pool, store
from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.formats import Format, format_of, from_bits
from mgreduce.arithmetic.grid import LIMBS, SUM_DIGITS
from mgreduce.arithmetic.pair import two_sum
from mgreduce.arithmetic.rounding import round_big
from mgreduce.arithmetic.sums import (
    HAS_MINUS_INFINITY,
    HAS_NAN,
    HAS_PLUS_INFINITY,
    ExactSums,
    Stored,
)
from mgreduce.backends.cpu.peel import taken_apart
from mgreduce.backends.cpu.rows import filled, ready
from mgreduce.operators.moments import not_finite
from mgreduce.operators.partial import Partial
from mgreduce.operators.scan import estimates

BLOCK = 512
SHORTEST_ROW = 32  # that is worth taking in blocks
EMPTY_POOL = int(new_pool()[0])

# Whether NaN counts as zero; whether results will be rounded again; and the greatest of them.
How = tuple[bool, bool, float]


def running_sums(x: np.ndarray, results: np.ndarray, before: Partial | None, skipna: bool) -> int:
    """Returns status flags. The parts of a complex number are neighbouring columns of both."""
    if x.dtype.kind in "iu" and x.itemsize == 8:  # two floats hold each
        low = np.fmod(x, 2**32)  # of x's sign, so that no sum on the way overflows by itself
        twice = np.stack([x - low, low], axis=2, dtype=float).reshape(len(x), -1, x.shape[2])
        both = np.empty(twice.shape, results.dtype)
        status = running_sums(twice, both, before, skipna)
        results[...] = both[:, 1::2]
        return status

    dtype = results.dtype
    working = np.dtype("f4" if dtype == "f4" and np.can_cast(x.dtype, "f4") else "f8")
    x, lines = ready(x, working), (len(x), x.shape[2])
    starts = np.zeros((3, *lines))
    if before is not None:
        starts.reshape(3, -1)[...] = estimates(before).reshape(-1, 3).T
    how = skipna, dtype.itemsize < 8, float(np.finfo(dtype).max)
    doubts = np.isinf(starts[0])  # which may be an overflow
    with filled(results, working) as target:
        if lines[1] == 1 and x.shape[1] >= SHORTEST_ROW:
            _estimate_rows(x[..., 0], starts, how, target[..., 0], doubts)
        else:
            _estimate_columns(x, starts, how, target, doubts)
    return _settle_lines(x, results, before, skipna, np.flatnonzero(doubts)) if doubts.any() else 0


def _settle_lines(
    x: np.ndarray, results: np.ndarray, before: Partial | None, skipna: bool, lines: np.ndarray
) -> int:
    flags, sums = np.zeros(len(lines), np.uint8), ExactSums.zeros(len(lines), SUM_DIGITS)
    if before is not None:
        special, *parts = before.states[1]
        line, part = np.divmod(lines, len(parts))
        flags = special[line, part]
        for at, each in enumerate(parts):
            sums = sums.added_at(np.flatnonzero(part == at), each.take(line[part == at]))
    outer, column = np.divmod(lines, x.shape[2])
    rows, found = ready(x[outer, :, column], np.dtype(float)), results[outer, :, column]
    wanted = ready(np.isnan(found), np.dtype(bool))
    bits = np.empty(np.count_nonzero(wanted), np.uint64)
    status = _settle(rows, flags, sums.arrays, skipna, wanted, format_of(results.dtype), bits)
    found[wanted] = from_bits(bits[:, None], results.dtype)
    results[outer, :, column] = found
    return status


@inner
def _rounded(high: float, low: float, to_odd: bool) -> float:
    """Of the two floats around an inexact sum, a shorter float rounds the odd one as the sum."""
    total, error = two_sum(high, low)
    bits = np.float64(total).view(np.int64)
    odd = bits - ((error < 0) != (total < 0)) | 1
    return np.int64(odd).view(np.float64) if to_odd & (error != 0) else total  # type: ignore[return-value]


@inner
def _decided(high: float, low: float, slack: float, how: How) -> float:
    """The result for a sum within `slack` of high + low, or NaN."""
    if slack == 0:
        lower = upper = _rounded(high, low, how[1])
    else:
        margin = 2 * slack + abs(low) * 2.0**-51  # enough for its own rounding, and the next
        lower, upper = _rounded(high, low - margin, how[1]), _rounded(high, low + margin, how[1])
    return lower if (lower == upper) & (abs(lower) < how[2]) else np.nan


@inner
def _term(x: Any, skipna: bool) -> Any:
    return 0.0 if skipna & (x != x) else np.float64(x)


@inner
def _in_doubt(high: float, result: float) -> bool:
    """Only a NaN element makes `high` NaN, unless it was infinite, and so in doubt, before."""
    return (result != result) & (high == high)


@inner
def _write_exact(highs: Any, lows: Any, how: How, results: Any) -> bool:
    """The short way of `_decided`, without slack. Returns whether it was enough."""
    within = True
    for i in range(results.size):
        results[i] = result = _rounded(highs[i + 1], lows[i + 1], how[1])
        within &= abs(result) < how[2]
    return within


@compiled
def _estimate_rows(x: Any, starts: Any, how: How, results: Any, doubts: Any) -> None:
    """Only the first loop over a block has to go element by element."""
    highs, lows, errors = np.empty(BLOCK + 8), np.empty(BLOCK + 8), np.empty(BLOCK + 8)
    for row in range(len(x)):
        high, low, slack = starts[0, row, 0], starts[1, row, 0], starts[2, row, 0]
        doubt = doubts[row, 0]
        for start in range(0, x.shape[1], BLOCK):
            block, target = x[row, start : start + BLOCK], results[row, start : start + BLOCK]
            lows[0] = low
            for i in range(block.size):
                high, error = two_sum(high, _term(block[i], how[0]))
                low += error
                highs[i + 1], lows[i + 1], errors[i] = high, low, error

            lost = np.int64(0)  # as bits, since a maximum of floats is not vectorised
            for i in range(block.size):
                lost = max(lost, np.float64(abs(two_sum(lows[i], errors[i])[1])).view(np.int64))
            slack += block.size * np.int64(lost).view(np.float64)

            if slack != 0 or not _write_exact(highs, lows, how, target):
                for i in range(block.size):
                    target[i] = result = _decided(highs[i + 1], lows[i + 1], slack, how)
                    doubt |= _in_doubt(highs[i + 1], result)
            high, low = two_sum(high, low)
        doubts[row, 0] = doubt


@compiled
def _estimate_columns(x: Any, starts: Any, how: How, results: Any, doubts: Any) -> None:
    for outer in range(len(x)):
        highs, lows, slacks = starts[0, outer], starts[1, outer], starts[2, outer]
        for i in range(x.shape[1]):
            for k in range(x.shape[2]):
                high, error = two_sum(highs[k], _term(x[outer, i, k], how[0]))
                low, lost = two_sum(lows[k], error)
                slack = slacks[k] + abs(lost)
                highs[k], lows[k], slacks[k] = high, low, slack
                results[outer, i, k] = result = _decided(high, low, slack, how)
                doubts[outer, k] |= _in_doubt(high, result)


@inner
def _add(limbs: np.ndarray, x: float) -> int:
    """Returns the flag of a value that cannot be added."""
    if not np.isfinite(x):
        return HAS_PLUS_INFINITY if x > 0 else HAS_MINUS_INFINITY if x < 0 else HAS_NAN
    if x != 0:
        size, exponent = taken_apart(np.float64(x).view(np.int64))
        deposit(limbs, -size if x < 0 else size, exponent)
    return 0


@inner
def _taken(limbs: np.ndarray, total: np.ndarray, pool: np.ndarray) -> None:
    """Move the sum into the one row of `total`, in place of what that held."""
    total[0, :], pool[0] = 0, EMPTY_POOL
    store(limbs, total, pool, np.int64(0))


@compiled
def _settle(
    x: Any, flags: Any, sums: Stored, skipna: bool, wanted: Any, form: Format, bits: Any
) -> int:
    limbs, arena, status, done = new_accumulator(), big.new_arena(), 0, 0
    total, pool = np.zeros((1, 1 + SUM_DIGITS), np.uint32), np.zeros(2 * LIMBS, np.uint32)
    for row in range(len(x)):
        add_stored(limbs, sums[0], sums[1], row)
        special = np.int64(flags[row])
        for i in range(x.shape[1]):
            special |= _add(limbs, _term(x[row, i], skipna))
            if not wanted[row, i]:
                continue
            if special:
                written = not_finite(form, special, np.bool_(False))
            else:
                _taken(limbs, total, pool)
                add_stored(limbs, total, pool, np.int64(0))
                arena[0] = 1
                written = round_big(form, arena, big.from_stored(arena, total, pool, np.int64(0)))
            bits[done] = written[0]
            status |= written[1]
            done += 1
        _taken(limbs, total, pool)
    return status

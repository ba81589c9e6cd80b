"""Rolling statistics on the CPU, by the segments of kernels/rolling/windows.cu.

A team's work there is a lane's here: several whole segments, or one part of a long one. Arrays are
(outer, length, columns), and lines run along the middle axis.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from mgreduce.arithmetic.compiled import borrowing, compiled
from mgreduce.arithmetic.lanes import LANES, as_bits, choose, float_at, read, repeated, write
from mgreduce.backends.cpu import rolling_states as states
from mgreduce.backends.cpu.rolling_redo import redo
from mgreduce.backends.cpu.rows import ready
from mgreduce.backends.cpu.threads import in_threads, ranges, repaid
from mgreduce.operators.request import Request
from mgreduce.operators.window import Window

# A lane takes short segments up to the first of these rows, and cuts one that passes the second.
# Its elements and states then stay in the cache. Cutting costs a pass, a quarter of the time.
HEIGHT, LONGEST = 256, 4096
SHARES_FOR_A_THREAD = 4
WORK = 8  # for an element, in the numbers by which threads are repaid


class Plan(NamedTuple):
    data: int  # its address
    itemsize: int
    length: int
    columns: int
    size: int  # of the window
    after: int
    span: int  # rows in the segments that `parts` teams take together
    height: int  # the most for one of those
    parts: int
    teams: int  # for each line


def rolling(
    x: np.ndarray, rests: np.ndarray | None, window: Window, request: Request, threads: int
) -> np.ndarray:
    """`x` is floats. With `rests`, each element is the sum of the two."""
    (output,), (outer, length, columns), size = request.outputs, x.shape, window.size
    x = quick = ready(x, np.dtype(f"f{max(x.itemsize, 4)}"))
    if rests is not None and output.statistic.is_arithmetic:
        quick = np.where(rests == 0, x, np.inf)  # which leaves its windows in doubt
    results = np.empty(x.shape, f"f{max(output.dtype.itemsize, 4)}")

    # A team merges the totals of the parts in between, so those grow with the window's root.
    parts = -(-size // max(LONGEST, 2 * math.isqrt(size)))
    span = size * max(min(HEIGHT // size, -(-length // size)), 1)
    height, (whole, rest) = -(-span // parts), divmod(length - 1, span)
    teams = whole * parts + rest // height + 1
    sizes = length, columns, size, window.after, span, height, parts, teams
    plan = Plan(quick.ctypes.data, x.itemsize, *sizes)

    family = states.family_of(output.statistic)
    how = states.how_for(request, min(size, height) + parts)
    totals = np.empty(outer * (teams + parts - 1) * columns * family.words * (parts > 1))
    doubts = np.zeros(outer * columns * teams, bool)
    targets = [results.ravel()[: results.size * (results.dtype == t)].view(t) for t in ("f4", "f8")]
    least, threads = float(min(request.min_count, size + 1)), repaid(threads, WORK * x.size)
    for count in [teams + parts - 1] * (parts > 1) + [teams]:
        lanes = outer * count * columns
        job = functools.partial(_loop_of(family), plan, how, least, count, totals, doubts, *targets)
        shares = ranges(-(-lanes // LANES), threads * SHARES_FOR_A_THREAD if threads > 1 else 1)
        in_threads(job, [(LANES * a, min(LANES * b, lanes)) for a, b in shares], threads)

    with np.errstate(under="ignore"):
        results = results.astype(output.dtype, copy=False)
    if output.statistic.is_arithmetic and doubts.any():
        line, team = np.divmod(np.flatnonzero(doubts), teams)
        starts = team // parts * span + team % parts * height
        ends = np.minimum(np.minimum(starts + height, (team // parts + 1) * span), length)
        redo(x, rests, results, np.stack([line, starts, ends], axis=1), window, request, threads)
    return results


# The rows of `places`, which has a column for each lane. `_locate` finds where its line starts, its
# first row, how many it has, and its entries among the totals and the doubts. `_bound` finds the
# steps at which a tile's elements start and end, and the index of step 0.
ORIGIN, ROW, ROOM, TOTAL, DOUBT, LOW, HIGH, FIRST = range(8)


@borrowing
def _locate(plan: Plan, teams: int, first: int, end: int, places: Any) -> int:
    """Lanes take teams in order, neighbouring columns first. Returns the most rows of any."""
    number, column = divmod(first, plan.columns)
    outer, team = divmod(number, teams)
    segment, part = divmod(team, plan.parts)
    most = 0
    for lane in range(LANES):
        room = min(plan.span - part * plan.height, plan.height) * (first + lane < end)
        places[ORIGIN, lane] = outer * plan.length * plan.columns + column
        places[ROW, lane], places[ROOM, lane] = segment * plan.span + part * plan.height, room
        places[TOTAL, lane] = (outer * (plan.teams + plan.parts - 1) + team) * plan.columns + column
        places[DOUBT, lane] = (outer * plan.columns + column) * plan.teams + team
        most, column = max(most, room), column + 1
        if column == plan.columns:
            column, team, part = 0, team + 1, part + 1
        if part == plan.parts:
            segment, part = segment + 1, 0
        if team == teams:
            outer, team, segment, part = outer + 1, 0, 0, 0
    return most


@borrowing
def _bound(plan: Plan, places: Any, shift: int, rows: int) -> tuple[int, int]:
    """Find which of these rows, moved by `shift`, exist. Returns those that do in every lane."""
    low, high = 0, rows
    for lane in range(LANES):
        row = places[ROW, lane] + shift
        places[LOW, lane], places[HIGH, lane] = -row, min(plan.length - row, places[ROOM, lane])
        places[FIRST, lane] = places[ORIGIN, lane] + row * plan.columns
        low, high = max(low, places[LOW, lane]), min(high, places[HIGH, lane])
    return low, high


@borrowing
def _gather(plan: Plan, places: Any, shift: int, rows: int, tile: Any, top: int) -> None:
    """Into `tile` from its row `top`, with NaN for the elements that do not exist."""
    low, high = _bound(plan, places, shift, rows)
    for j in range(rows):
        row, at = plan.data + j * plan.columns * plan.itemsize, np.uint64((top + j) * LANES)
        if low <= j < high:
            for lane in range(LANES):
                tile[at + np.uint64(lane)] = float_at(row, places[FIRST, lane], plan.itemsize)
            continue
        for lane in range(LANES):
            exists = places[LOW, lane] <= j < places[HIGH, lane]
            x = float_at(row, places[FIRST, lane], plan.itemsize) if exists else np.nan
            tile[at + np.uint64(lane)] = x


@borrowing
def _scatter(plan: Plan, places: Any, rows: int, tile: Any, results: Any) -> None:
    _bound(plan, places, np.int64(0), rows)
    for j in range(min(rows, plan.length)):
        for lane in range(LANES):
            if j < places[HIGH, lane]:
                index = np.uint64(places[FIRST, lane] + j * plan.columns)
                results[index] = tile[np.uint64(j * LANES + lane)]


@functools.cache
def _loop_of(family: states.Family) -> Any:
    empty, added, merged, result, words = family

    def loop(
        plan: Plan,
        how: states.How,
        least: float,
        teams: int,
        totals: Any,
        doubts: Any,
        singles: Any,
        doubles: Any,
        share: tuple[int, int],
    ) -> None:
        """With more `teams` than the plan's, it only finds the total of each one's leaving rows."""
        places = np.empty((8, LANES), np.int64)
        tile = np.empty(2 * plan.height * LANES)
        left = np.empty(min(plan.size, plan.height) * words * LANES)
        between = np.empty(words * LANES)
        only_totals, like = teams > plan.teams, (repeated(0.0),)
        for first in range(share[0], share[1], LANES):
            rows = _locate(plan, teams, first, share[1], places)
            lanes, size, unsure = min(LANES, share[1] - first), min(plan.size, rows), 0
            _gather(plan, places, plan.after - plan.size, size, tile, np.int64(0))
            if not only_totals:
                _gather(plan, places, plan.after, min(rows, plan.length), tile, size)
            for start in range(0, rows, size):
                state = empty()
                for j in range(size - 1, -1, -1):
                    write(left, j * words * LANES, LANES, state)
                    state = added(state, read(tile, (start + j) * LANES, 0, like)[0], how)
                if only_totals:
                    write(left, 0, LANES, state)
                    for lane in range(lanes):
                        for k in range(words):
                            totals[places[TOTAL, lane] * words + k] = left[k * LANES + lane]
                    break

                state = empty()
                for part in range(1, plan.parts):
                    for lane in range(lanes):
                        at = (places[TOTAL, lane] + part * plan.columns) * words
                        for k in range(words):
                            between[k * LANES + lane] = totals[at + k]
                    state = merged(state, read(between, 0, LANES, state))
                for j in range(start, min(start + size, plan.length)):
                    state = added(state, read(tile, (size + j) * LANES, 0, like)[0], how)
                    whole = merged(state, read(left, (j - start) * words * LANES, LANES, state))
                    found = choose(whole[0] >= least, result(whole, how), np.nan)
                    write(tile, j * LANES, 0, (found,))
                    unsure |= as_bits(found == states.IN_DOUBT)
            if only_totals:
                continue
            if singles.size:
                _scatter(plan, places, rows, tile, singles)
            else:
                _scatter(plan, places, rows, tile, doubles)
            for lane in range(lanes):
                doubts[places[DOUBT, lane]] = unsure >> lane & 1

    loop.__qualname__ += f"_{result.__name__}"
    return compiled(loop)

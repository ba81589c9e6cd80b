"""One compiled call for a thread's share of a walk: from elements in place to rounded results.

It takes addresses, and dtypes as numbers, so it is compiled only once for each family.
"""

from typing import Any

import numpy as np

from mgreduce.backends.cpu.estimates import COUNT, EXTREMES, MASK, SPREADS, SUMS, Family
from mgreduce.backends.cpu.walk import DATA, HIDDEN, INDEX, LENGTH, START, WHERE
from mgreduce.exact import lanes
from mgreduce.exact.compiled import borrowing, compiled, inlined
from mgreduce.exact.lanes import LANES, Lanes, as_bits, choose, read, repeated, write

PROBES = 32  # elements among which a pivot is sought


def _record(integers: str, floats: str, truths: str = "") -> np.dtype:
    kinds = (integers, "i8"), (floats, "f8"), (truths, "?")
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# `outputs` and `elements` are the lengths of the walk's `across` and `run`, whose strides follow.
JOB = _record(
    "outputs across across_where across_hidden across_index "
    "elements run run_where run_hidden run_index width length form pitch ahead",
    "neutral sign initial seeded ddof error inverse_ratio",
    "along skipna paired indexed of_nonzero of_integers",
)
# Outputs that keep at most `empty` elements are `fill`, and those with at most `few` raise `flag`.
OUTPUT = _record("what form size flag target", "step least_step greatest empty fill few")

# How much of its work a call does: all, or the states of some blocks, or the results from those.
WHOLE, PART, PARTS = range(3)


@borrowing
def _place(axes: np.ndarray, number: int) -> tuple[int, int, int, int, int]:
    data = where = hidden = index = start = 0
    for k in range(len(axes)):
        rest = number // axes[k, LENGTH] if number >= axes[k, LENGTH] else 0
        at, number = number - rest * axes[k, LENGTH], rest
        data, where = data + at * axes[k, DATA], where + at * axes[k, WHERE]
        hidden, index = hidden + at * axes[k, HIDDEN], index + at * axes[k, INDEX]
        start += at * axes[k, START]
    return data, where, hidden, index, start


@inlined
def _moved(at: Any, by: Any, times: int) -> tuple[int, int, int]:
    return at[0] + by[0] * times, at[1] + by[1] * times, at[2] + by[2] * times


@inlined
def _kept(keep: Any, at: Any, apart: Any, last: int, arrays: Any) -> Any:
    if arrays[1]:
        keep &= lanes.load_truths(at[1], apart[1], last)
    if arrays[2]:
        keep &= ~lanes.load_truths(at[2], apart[2], last)
    return keep


@inlined
def _least(a: int, b: int) -> int:
    return a if a < b else b  # noqa: FURB136 (`min` is slow to compile)


@inlined
def _pivots(job: Any, at: Any, apart: Any, run: Any, last: int, arrays: Any) -> Lanes:
    """A finite element of each output, or NaN if none is soon found."""
    found, here, left = repeated(np.nan), at, job.elements
    skip = (left + PROBES - 1) // PROBES if left > PROBES else 1
    while left > 0 and as_bits(found != found):
        x = lanes.load(here[0], apart[0], last, job.form)
        wanted = _kept((found != found) & (abs(x) < np.inf), here, apart, last, arrays)
        found, here, left = choose(wanted, x, found), _moved(here, run, skip), left - skip
    return found


def _reducer(family: Family) -> Any:
    """The compiled function, which returns status flags and how many outputs are in doubt.

    `scratch` has a plane of pivots, and then two states or more, each after a plane of counts.
    """
    start, step, merged, value = family.start, family.step, family.merged, family.value
    planes, has_pivots = 1 + family.planes, family is SPREADS

    @inlined
    def of_block(
        job: Any, at: Any, length: int, last: int, pivot: Lanes, first: int, arrays: Any
    ) -> Any:
        """A run that does not fill its last lanes steps back, and leaves out what it has seen."""
        run, numbers = (job.run, job.run_where, job.run_hidden), lanes.lane_numbers()
        apart, taken, end = (job.across, job.across_where, job.across_hidden), 1, length - 1
        positions = repeated(first)
        if job.along:
            apart, taken, end = run, LANES, length - LANES
            positions += numbers * job.run_index
        state, count, plain = start(), repeated(0.0), 0
        neutral = choose(pivot == pivot, pivot, job.neutral)
        careful, done = job.skipna | (arrays[1] != 0) | (arrays[2] != 0), 0
        while done < length:
            k = _least(done, end)
            here = _moved(at, run, k)
            lanes.prefetch(here[0] + job.ahead)
            x = lanes.load(here[0], apart[0], last, job.form)
            if careful | (k < done):
                keep = (x == x) | (not job.skipna)
                if k < done:
                    keep &= numbers >= done - k
                keep = _kept(keep, here, apart, last, arrays)
                x, count = choose(keep, x, neutral), count + choose(keep, 1.0, 0.0)
            else:
                plain += 1
            state = step(state, x, neutral, positions + k * job.run_index, job)
            done += taken
        counts = (count + plain,)
        if job.along:
            for _ in range(3):
                state = merged(lanes.evens(state), lanes.odds(state))
                counts = (lanes.evens(counts)[0] + lanes.odds(counts)[0],)
        return counts, state

    @inlined
    def finish(job: Any, output: Any, count: Lanes, state: Any, pivot: Lanes) -> Any:
        """The values, the lanes that are in doubt, and status flags."""
        if output.what == COUNT:
            return count, 0, 0
        count += job.seeded
        empty = count <= output.empty
        if output.what == MASK:
            return choose(empty, 1.0, 0.0), 0, 0
        found, is_nan = value(state, count, pivot, job, output)
        doubts = as_bits((found != found) & ~is_nan & ~empty)
        found = choose(empty, output.fill, choose(is_nan, np.nan, found))
        return found, np.int64(doubts), output.flag if as_bits(count <= output.few) else 0

    def reduce_share(
        jobs: np.ndarray,
        outputs: np.ndarray,
        tiles: np.ndarray,
        blocks: np.ndarray,
        arrays: tuple[int, int, int],
        targets: np.ndarray,
        share: tuple[int, int, int, int, int],
        scratch: np.ndarray,
        doubts: np.ndarray,
    ) -> tuple[int, int]:
        job, (first_tile, end_tile, first_block, end_block, stage) = jobs[0], share
        pitch, status, doubted, one = job.pitch, 0, 0, (repeated(0.0),)
        across = job.across, job.across_where, job.across_hidden
        run = job.run, job.run_where, job.run_hidden
        for tile in range(first_tile, end_tile):
            place = _place(tiles, tile)
            corner = _moved(arrays, (place[0], place[1], place[2]), np.int64(1))
            width = _least(job.width, job.outputs - place[4])
            last = _least(width, np.int64(LANES)) - 1
            end = width - 1 - last  # The last lanes step back, and do some outputs again.
            if has_pivots:
                for next_ in range(0, width, LANES):
                    c = _least(next_, end)
                    pivots = _pivots(job, _moved(corner, across, c), across, run, last, arrays)
                    write(scratch, c, pitch, (pivots,))

            for block in range(first_block, end_block):
                fresh = pitch if block == first_block else (1 + planes) * pitch
                if stage == PARTS:
                    fresh = (1 + planes * block) * pitch
                else:
                    offsets = _place(blocks, block)
                    at = _moved(corner, (offsets[0], offsets[1], offsets[2]), np.int64(1))
                    length = _least(job.length, job.elements - offsets[4])
                    for next_ in range(0, width, 1 if job.along else LANES):
                        c, top, pivot = next_, LANES - 1, repeated(np.nan)
                        if not job.along:
                            c, top = _least(next_, end), last
                        if has_pivots:
                            pivot = choose(job.along, scratch[c], read(scratch, c, pitch, one)[0])
                        here = _moved(at, across, c)
                        counts, state = of_block(job, here, length, top, pivot, offsets[3], arrays)
                        write(scratch, fresh + c, pitch, counts)
                        write(scratch, fresh + pitch + c, pitch, state)
                for c in range(0, 0 if block == first_block else width, LANES):
                    ours, theirs = pitch + c, fresh + c
                    count = (
                        read(scratch, ours, pitch, one)[0] + read(scratch, theirs, pitch, one)[0]
                    )
                    state = read(scratch, ours + pitch, pitch, start())
                    state = merged(state, read(scratch, theirs + pitch, pitch, state))
                    write(scratch, ours, pitch, (count,))
                    write(scratch, ours + pitch, pitch, state)

            for next_ in range(0, 0 if stage == PART else width, LANES):
                c, unsure = _least(next_, end), 0
                pivot, count = read(scratch, c, pitch, (one[0], one[0]))
                count = choose(lanes.lane_numbers() > last, np.inf, count)  # raises no flag
                state = read(scratch, 2 * pitch + c, pitch, start())
                index = place[3] + c * job.across_index
                for k in range(len(outputs)):
                    output = outputs[k]
                    found, lanes_in_doubt, flags = finish(job, output, count, state, pivot)
                    target = targets[output.target] + index * output.size
                    lanes.store(target, job.across_index * output.size, last, output.form, found)
                    unsure, status = unsure | lanes_in_doubt, status | flags
                for lane in range(next_ - c, last + 1 if unsure else 0):
                    doubts[doubted] = index + lane * job.across_index
                    doubted += unsure >> lane & 1
        return status, doubted

    reduce_share.__qualname__ = f"reduce_{family.name}"
    return compiled(reduce_share)


REDUCERS = {family: _reducer(family) for family in (SUMS, SPREADS, EXTREMES)}

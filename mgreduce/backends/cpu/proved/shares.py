"""One compiled call for a thread's share of a walk: from elements in place to rounded results.

It takes addresses, and dtypes as numbers, so it is compiled only once for each family. `Places` are
an address or a stride for each of the walk's operands; one that is absent is at 0.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import lanes
from mgreduce.arithmetic.compiled import borrowing, compiled, inlined
from mgreduce.arithmetic.lanes import FORMS, LANES, Lanes, as_bits, choose, read, repeated, write
from mgreduce.backends.cpu.proved.comoments import COMOMENTS
from mgreduce.backends.cpu.proved.factors import FACTORS
from mgreduce.backends.cpu.proved.family import COUNT, MASK, PAIRED, PLAIN, Family
from mgreduce.backends.cpu.proved.unweighted import EXTREMES, SPREADS, SUMS
from mgreduce.backends.cpu.proved.walk import (
    DATA,
    GROUP,
    HIDDEN,
    INDEX,
    LENGTH,
    START,
    WEIGHTS,
    WHERE,
)
from mgreduce.backends.cpu.proved.weighted import BY_LEVEL

Places = tuple[int, int, int, int]

PROBES = 32  # elements among which a pivot is sought

# A job's `usual`, for adjacent elements: floats in their usual manner, with any weights alike,
# negated if NaN is skipped; or integers that are compared or added.
SINGLES, DOUBLES, HALVES, BFLOATS, INTEGERS = range(1, 6)

# As NumPy's scalars, for each value of which Numba does not compile a function again.
# They are the stride and the form of the elements, those of the weights, and the last lane.
_SINGLES, _DOUBLES, _HALVES, _BFLOATS = (
    tuple(map(np.int64, (*(size, FORMS.index(name)) * 2, LANES - 1)))
    for size, name in ((4, "float32"), (8, "float64"), (2, "float16"), (2, "bfloat16"))
)
_PLAIN, _PAIRED, _NO, _YES = np.int64(PLAIN), np.int64(PAIRED), np.False_, np.True_


def _record(integers: str, floats: str, truths: str = "") -> np.dtype:
    kinds = (integers, "i8"), (floats, "f8"), (truths, "?")
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# `outputs` and `elements` are the lengths of the walk's `across` and `run`, whose strides follow.
JOB = _record(
    "outputs across across_where across_hidden across_weights across_group across_index "
    "elements run run_where run_hidden run_weights run_group run_index "
    "width length form weight_form pitch ahead manner usual",
    "neutral sign initial seeded ddof error inverse_ratio tick",
    "along skipna indexed of_integers of_magnitudes swapped",
)
# Outputs that keep at most `empty` elements are `fill`, and those with at most `few` raise `flag`.
OUTPUT = _record("what form size flag target", "step least_step greatest empty fill few")

# How much of its work a call does: all, or the states of some blocks, or the results from those.
WHOLE, PART, PARTS = range(3)


@borrowing
def _place(axes: np.ndarray, number: int) -> tuple[Places, int, int, int]:
    """A tile's or block's offsets, its group, its first index, and where it starts on its axis."""
    data = where = hidden = weights = group = index = start = 0
    for k in range(len(axes)):
        axis = axes[k]
        rest = number // axis[LENGTH] if number >= axis[LENGTH] else 0
        at, number = number - rest * axis[LENGTH], rest
        data, where = data + at * axis[DATA], where + at * axis[WHERE]
        hidden, weights = hidden + at * axis[HIDDEN], weights + at * axis[WEIGHTS]
        index, start = index + at * axis[INDEX], start + at * axis[START]
        group += at * axis[GROUP]
    return (data, where, hidden, weights), group, index, start


@inlined
def _moved(at: Places, by: Places, times: int) -> Places:
    data, where = at[0] + by[0] * times, at[1] + by[1] * times
    return data, where, at[2] + by[2] * times, at[3] + by[3] * times


@inlined
def _across(job: Any) -> Places:
    return job.across, job.across_where, job.across_hidden, job.across_weights


@inlined
def _run(job: Any) -> Places:
    return job.run, job.run_where, job.run_hidden, job.run_weights


@inlined
def _member(members: int, k: int) -> int:
    """The kth position of a run, which is listed at that address unless it is 0."""
    return lanes.word(members + 8 * k) if members else k


@inlined
def _kept(keep: Any, at: Places, apart: Places, last: int) -> Any:
    if at[1]:
        keep &= lanes.load_truths(at[1], apart[1], last)
    if at[2]:
        keep &= ~lanes.load_truths(at[2], apart[2], last)
    return keep


@inlined
def _pivots(job: Any, corner: Places, members: int, elements: int, last: int) -> Lanes:
    """A finite element of each output, or NaN if none is soon found. A norm has none."""
    found, across, k = repeated(np.nan), _across(job), elements if job.of_magnitudes else 0
    while k < elements and as_bits(found != found):
        at = _moved(corner, _run(job), _member(members, k))
        x = lanes.load(at[0], across[0], last, job.form)
        wanted = _kept((found != found) & (abs(x) < np.inf), at, across, last)
        found, k = choose(wanted, x, found), k + (elements + PROBES - 1) // PROBES
    return found


def _block_reader(family: Family) -> Any:
    """What gives the counts and the state of one block, for one output or for a lane of them."""
    start, step, merged = family.start, family.step, family.merged
    compares, adds, weighs = family is EXTREMES, family is SUMS, family.weighs
    relates = family is COMOMENTS  # Its steps outweigh its loads, and positions may be its weights.

    @inlined
    def unmasked(job: Any, way: Any, loading: Any, manner: int, skip: bool, unsigned: bool) -> Any:
        """LLVM takes no choice out of a loop, so the usual ones come as constants."""
        at, members, steps, pace, advance, neutral, beside = way
        count, state, last, positions = repeated(steps), start(), loading[4], beside
        for k in range(steps):
            moves = _member(members, k)
            address, weights = at[0] + moves * pace[0], at[3] + moves * pace[1]
            lanes.prefetch(address + job.ahead)
            x = lanes.load(address, loading[0], last, loading[1])
            present = x == x
            if relates and job.indexed:
                beside, positions = positions, positions + advance
            elif weighs:
                lanes.prefetch(weights + job.ahead)
                beside = lanes.load(weights, loading[2], last, loading[3])
                present &= beside == beside
            if skip:
                x, count = choose(present, x, neutral), count - choose(present, 0.0, 1.0)
                beside = choose(present, beside, 0.0) if weighs else beside
            state = step(state, abs(x) if unsigned else x, neutral, beside, manner, job)
            beside += advance
        return count, state

    @inlined
    def of_block(job: Any, at: Places, stretch: Any, last: int, pivot: Lanes) -> Any:
        first, length, members = stretch
        run, numbers, apart, each = _run(job), lanes.lane_numbers(), _across(job), 1
        steps = max(length, 0)  # A group may have ended before this block.
        positions, neutral = repeated(first), choose(pivot == pivot, pivot, job.neutral)
        if job.along:
            apart, each, steps = run, LANES, length // LANES
            positions += numbers * job.run_index
        count, state, done = repeated(0.0), start(), 0

        if not at[1] | at[2]:
            pace = each * job.run, each * job.run_weights
            advance = each * job.run_index
            way = at, members, steps, pace, advance, neutral, positions
            loading, done = (apart[0], job.form, apart[3], job.weight_form, last), steps * each
            usual = job.usual if (last == LANES - 1) & (steps > 0) & (not relates) else 0
            if compares and usual == INTEGERS and not members:
                x, at_step = lanes.extreme_integers(at[0], pace[0], steps, job.form, job.sign)
                state = step(state, x, neutral, positions + at_step * advance, job.manner, job)
                count += steps
            elif adds and usual == INTEGERS and not members:
                x = lanes.sum_integers(at[0], pace[0], steps, job.form)
                state, count = step(state, x, neutral, positions, _PLAIN, job), count + steps
            elif usual == SINGLES:
                count, state = unmasked(job, way, _SINGLES, _PLAIN, _NO, _NO)
            elif usual == DOUBLES:
                count, state = unmasked(job, way, _DOUBLES, _PAIRED, _NO, _NO)
            elif usual == HALVES:
                count, state = unmasked(job, way, _HALVES, _PLAIN, _NO, _NO)
            elif usual == BFLOATS:
                count, state = unmasked(job, way, _BFLOATS, _PLAIN, _NO, _NO)
            elif not weighs and usual == -SINGLES:
                count, state = unmasked(job, way, _SINGLES, _PLAIN, _YES, _NO)
            elif not weighs and usual == -DOUBLES:
                count, state = unmasked(job, way, _DOUBLES, _PAIRED, _YES, _NO)
            elif adds and usual == -HALVES:  # With these two, LLVM makes a slower `std`.
                count, state = unmasked(job, way, _HALVES, _PLAIN, _YES, _NO)
            elif adds and usual == -BFLOATS:
                count, state = unmasked(job, way, _BFLOATS, _PLAIN, _YES, _NO)
            else:
                unsigned = job.of_magnitudes
                count, state = unmasked(job, way, loading, job.manner, job.skipna, unsigned)

        while done < length:
            k = min(done, length - each)  # Last lanes step back, and leave out what was seen.
            here = _moved(at, run, _member(members, k))
            lanes.prefetch(here[0] + job.ahead)
            x, beside = lanes.load(here[0], apart[0], last, job.form), positions + k * job.run_index
            if weighs and not (relates and job.indexed):
                beside = lanes.load(here[3], apart[3], last, job.weight_form)
            present = ((x == x) & (beside == beside)) | (not job.skipna)
            keep = _kept(present & (numbers >= done - k), here, apart, last)
            count, done = count + choose(keep, 1.0, 0.0), done + each
            x = choose(keep, abs(x) if job.of_magnitudes else x, neutral)
            beside = choose(keep, beside, 0.0) if weighs else beside
            state = step(state, x, neutral, beside, job.manner, job)

        if job.along:
            for _ in range(3):
                state = merged(lanes.evens(state), lanes.odds(state), job.manner == PAIRED)
                count = lanes.evens((count,))[0] + lanes.odds((count,))[0]
        return count, state

    return of_block


def _reducer(family: Family) -> Any:
    """The compiled function, which returns status flags and how many `doubts` it has listed.

    `groups` are the addresses of a `Groups`' two arrays, as int64, or else zeros.
    `scratch` has a plane of pivots, and then two states or more, each after a plane of counts.
    """
    start, merged, value, of_block = (
        family.start,
        family.merged,
        family.value,
        _block_reader(family),
    )
    planes, has_pivots = 1 + family.planes, family is SPREADS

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
        return found, doubts, output.flag if as_bits(count <= output.few) else 0

    def reduce_share(
        jobs: np.ndarray,
        outputs: np.ndarray,
        tiles: np.ndarray,
        blocks: np.ndarray,
        arrays: Places,
        groups: tuple[int, int],
        targets: np.ndarray,
        share: tuple[int, int, int, int, int],
        scratch: np.ndarray,
        doubts: np.ndarray,
    ) -> tuple[int, int]:
        first_tile, end_tile, first_block, end_block, stage = share
        job = lanes.in_registers(jobs[0])
        pitch, status, doubted, one = job.pitch, 0, 0, (repeated(0.0),)
        across = _across(job)
        for tile in range(first_tile, end_tile):
            offsets, group, first_output, skipped = _place(tiles, tile)
            members, elements = 0, job.elements
            if groups[0]:
                members = groups[1] + 8 * lanes.word(groups[0] + 16 * group)
                elements = lanes.word(groups[0] + 16 * group + 8)
            corner = _moved(arrays, offsets, np.int64(1))
            width = min(job.width, job.outputs - skipped)
            last = min(width, LANES) - 1
            end = width - 1 - last  # The last lanes step back, and do some outputs again.
            if has_pivots:
                for wanted in range(0, width, LANES):
                    c = min(wanted, end)
                    pivot = _pivots(job, _moved(corner, across, c), members, elements, last)
                    write(scratch, c, pitch, (pivot,))

            for block in range(first_block, end_block):
                fresh = pitch if block == first_block else (1 + planes) * pitch
                if stage == PARTS:
                    fresh = (1 + planes * block) * pitch
                else:
                    offsets, _, first, skipped = _place(blocks, block)
                    at = _moved(corner, offsets, np.int64(members == 0))
                    length = min(job.length, elements - skipped)
                    stretch = first, length, members + 8 * skipped if members else 0
                    top = LANES - 1 if job.along else last
                    for wanted in range(0, width, 1 if job.along else LANES):
                        c, pivot = wanted if job.along else min(wanted, end), repeated(np.nan)
                        if has_pivots:
                            pivot = choose(job.along, scratch[c], read(scratch, c, pitch, one)[0])
                        count, state = of_block(job, _moved(at, across, c), stretch, top, pivot)
                        write(scratch, fresh + c, pitch, (count,))
                        write(scratch, fresh + pitch + c, pitch, state)
                for c in range(0, 0 if block == first_block else width, LANES):
                    ours, theirs = pitch + c, fresh + c
                    count = (
                        read(scratch, ours, pitch, one)[0] + read(scratch, theirs, pitch, one)[0]
                    )
                    state = read(scratch, ours + pitch, pitch, start())
                    more = read(scratch, theirs + pitch, pitch, state)
                    write(scratch, ours, pitch, (count,))
                    write(scratch, ours + pitch, pitch, merged(state, more, _YES))

            idle = choose(lanes.lane_numbers() > last, np.inf, 0.0)  # so many raise no flag
            for k in range(0 if stage == PART else len(outputs)):
                output = lanes.in_registers(outputs[k])
                stride = job.across_index * output.size
                target = targets[output.target] + first_output * output.size
                for wanted in range(0, width, LANES):
                    c = min(wanted, end)
                    pivot, count = read(scratch, c, pitch, (idle, idle))
                    state = read(scratch, 2 * pitch + c, pitch, start())
                    found, unsure, flags = finish(job, output, count + idle, state, pivot)
                    lanes.store(target + c * stride, stride, last, output.form, found)
                    status |= flags
                    for lane in range(last + 1 if unsure else 0):
                        doubts[doubted] = first_output + (c + lane) * job.across_index
                        doubted += unsure >> lane & 1
        return status, doubted

    reduce_share.__qualname__ = f"reduce_{family.name}"
    return compiled(reduce_share)


_FAMILIES = SUMS, SPREADS, EXTREMES, FACTORS, COMOMENTS, *BY_LEVEL
REDUCERS = {each.name: _reducer(each) for each in _FAMILIES}

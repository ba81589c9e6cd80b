"""Plain sums and means of one vector, in the rows of `scatter.py`.

For adjacent floats and keys, one loop reads, counts and adds each element, so its work overlaps its
waits for memory. The blocks of `scatter_terms.py` take any others, in about twice the time.
"""

from typing import Any

import numpy as np

from mgreduce.arithmetic import enclosure, lanes
from mgreduce.arithmetic.compiled import borrowing, compiled, inlined
from mgreduce.arithmetic.lanes import LANES, choose, form_of
from mgreduce.arithmetic.lossy_sums import joined
from mgreduce.arithmetic.pair import two_sum
from mgreduce.backends.cpu.proved.unweighted import rounded_sum
from mgreduce.backends.cpu.scatter_terms import BLOCK, MET, NAN, ONE, TWO
from mgreduce.operators.moments import Sums
from mgreduce.operators.request import Request

Vector = tuple[int, int]  # an address, and the size of the elements that are adjacent there

WIDTH = 4  # of a row: the tally, the head, the tail and what that has lost
AHEAD = 48  # elements whose rows are on their way to the cache
SIFTED = 8 * BLOCK  # elements that are collected before they are added
PROBED = 32  # One block in so many shows whether the heads often round.

# What is done with a block: add it, with or without a branch on each head's error; collect the
# elements that have rows; or collect its values, and see if they all have one key.
_EXACT, _ROUNDS, _SIFT, _RUN = map(np.int64, range(4))
# As NumPy's scalars, for each value of which Numba does not compile a function again.
_FOUR, _EIGHT = np.int64(4), np.int64(8)

# A block of rows is finished in planes: the counts, the sums so far, and the next table's.
_OURS, _THEIRS, _PLANE = BLOCK, 4 * BLOCK, np.uint64(BLOCK)


def takes(keys: np.ndarray, values: np.ndarray) -> bool:
    return (
        keys.dtype in (np.int32, np.int64)
        and values.dtype in (np.float32, np.float64)
        and keys.size == values.size
        and keys.flags.c_contiguous
        and values.flags.c_contiguous
    )


def finishes(request: Request) -> bool:
    """Whether it has only a sum or a mean, with no weights, mask or `min_count`."""
    (output, *others), is_plain = request.outputs, not (request.masked or request.min_count)
    is_sum = output.stat in Sums.stats and output.dtype.kind == "f" and not others
    return is_sum and is_plain and request.weight is None


def add(
    rows: np.ndarray,
    least: int,
    keys: np.ndarray,
    values: np.ndarray,
    elements: tuple[int, int],
    skipna: bool,
) -> None:
    """Add those of these elements whose keys have rows. The first row is for the key `least`."""
    flat, room = rows.reshape(-1), SIFTED + BLOCK + AHEAD
    vectors = [(each.ctypes.data, each.itemsize) for each in (keys, values)]
    own_keys, own_values = np.empty(room, np.int64), np.empty(room)
    own = (own_keys.ctypes.data, 8), (own_values.ctypes.data, 8)
    job = flat, flat.view(np.uint64), flat.ctypes.data, least, len(rows), skipna
    _add(job, (own_keys, own_values), tuple(vectors), own, *elements)


def finish(
    tables: np.ndarray,
    rows: np.ndarray,
    mean: bool,
    results: np.ndarray,
    met: np.ndarray,
    doubts: np.ndarray,
) -> None:
    """Merge the threads' tables and round these rows, with no array between. All are adjacent."""
    target = results.ctypes.data, results.itemsize, form_of(results.dtype)
    how = mean, enclosure.LOSS_FACTOR, enclosure.spacing_of(results.dtype)
    flat, scratch = tables.reshape(-1), (np.zeros(7 * BLOCK), np.empty(BLOCK, np.int64))
    doubts[:] = False
    _finish(flat, flat.view(np.int64), tables[0].size, rows, *how, target, met, doubts, *scratch)


@inlined
def _add_each(job: Any, keys: Vector, values: Vector, stretch: Any, rounds: bool) -> Any:
    """Returns how many heads rounded, unless they are expected to, and how many have no row."""
    (numbers, words, table, least, span, skipna), (start, end, ahead) = job, stretch
    rounded = others = 0
    for k in range(start, end):
        lanes.prefetch(table + 8 * WIDTH * (lanes.integer_at(keys[0], k + ahead, keys[1]) - least))
        row = np.uint64(lanes.integer_at(keys[0], k, keys[1]) - least)
        if row >= np.uint64(span):
            others += 1
            continue
        at, x = row * np.uint64(WIDTH), lanes.float_at(values[0], k, values[1])
        words[at] += ONE  # first, since a new page that is read before it is written faults twice
        head, error = two_sum(numbers[at + ONE], x)
        if rounds or error != 0:
            if x != x:
                words[at] = words[at] - np.uint64(skipna) | np.uint64(MET if skipna else NAN)
                continue
            numbers[at + TWO], lost = two_sum(numbers[at + TWO], error)
            numbers[at + TWO + ONE] += abs(lost)
            rounded += not rounds
        numbers[at + ONE] = head
    return rounded, others


@inlined
def _do(task: int, job: Any, scratch: Any, keys: Vector, values: Vector, stretch: Any) -> Any:
    (own_keys, own_values), (start, end, taken) = scratch, stretch
    if task == _EXACT:
        return _add_each(job, keys, values, stretch, np.False_)
    if task == _ROUNDS:
        return _add_each(job, keys, values, stretch, np.True_)
    least, span, to = job[3], np.uint64(job[4]), np.uint64(taken)
    if task == _SIFT:  # with no branch, which another thread's rows would mislead
        for k in range(start, end):
            own_keys[to] = key = lanes.integer_at(keys[0], k, keys[1])
            own_values[to] = lanes.float_at(values[0], k, values[1])
            to += np.uint64(np.uint64(key - least) < span)
        return np.int64(to), 0
    first, differs = lanes.integer_at(keys[0], start, keys[1]), 0
    for k in range(BLOCK):
        differs |= lanes.integer_at(keys[0], start + k, keys[1]) ^ first
        own_values[k] = lanes.float_at(values[0], start + k, values[1])
    return differs, 0


@borrowing
def _by_sizes(task: int, job: Any, scratch: Any, vectors: Any, stretch: Any) -> Any:
    """LLVM takes no choice out of a loop, so the sizes come as constants."""
    (keys, key_size), (values, size) = vectors
    if key_size == 4 and size == 4:
        return _do(task, job, scratch, (keys, _FOUR), (values, _FOUR), stretch)
    if key_size == 4:
        return _do(task, job, scratch, (keys, _FOUR), (values, _EIGHT), stretch)
    if size == 4:
        return _do(task, job, scratch, (keys, _EIGHT), (values, _FOUR), stretch)
    return _do(task, job, scratch, (keys, _EIGHT), (values, _EIGHT), stretch)


@inlined
def _add_run(numbers: Any, words: Any, at: int, block: Any) -> bool:
    """A block for one row, with SIMD, unless it is not finite. Returns whether it was."""
    head = tail = lost = lanes.repeated(0.0)
    for k in range(0, BLOCK, LANES):
        head, error = two_sum(head, lanes.read(block, k, 0, (head,))[0])
        tail, error = two_sum(tail, error)
        lost += abs(error)
    if lanes.as_bits(lost != lost):
        return False
    lanes.write(block, 0, LANES, (head, tail, lost))
    total = numbers[at + 1], numbers[at + 2], numbers[at + 3]
    for lane in range(LANES):
        total = joined(total, (block[lane], block[LANES + lane], block[2 * LANES + lane]))
    numbers[at + 1], numbers[at + 2], numbers[at + 3] = total
    words[at] += np.uint64(BLOCK)
    return True


@compiled
def _add(job: Any, scratch: Any, vectors: Any, own: Any, start: int, end: int) -> None:
    """`own` are the vectors of the `scratch`."""
    (numbers, words, _, least, span, _), (keys, size) = job, vectors[0]
    task, sifts, blocks = _EXACT, np.False_, 0
    while start < end:
        stop = min(start + BLOCK, end)
        key, source = lanes.integer_at(keys, start, size), vectors
        stretch = start, stop, min(AHEAD, end - stop)
        if sifts:
            taken, stop = 0, start
            while taken < SIFTED and stop < end:
                stretch = stop, min(stop + BLOCK, end), taken
                taken, stop = _by_sizes(_SIFT, job, scratch, vectors, stretch)[0], stretch[1]
            source, stretch = own, (0, taken, AHEAD)
        elif (
            stop - start == BLOCK
            and least <= key < least + span
            and key == lanes.integer_at(keys, stop - 1, size)
            and key == lanes.integer_at(keys, start + BLOCK // 2, size)
            and _by_sizes(_RUN, job, scratch, vectors, stretch)[0] == 0
            and _add_run(numbers, words, WIDTH * (key - least), scratch[1])
        ):
            start = stop
            continue
        rounded, others = _by_sizes(task, job, scratch, source, stretch)
        added, blocks = stretch[1] - stretch[0] - others, blocks + 1
        if task == _EXACT or blocks % PROBED == 0:
            task = _ROUNDS if 16 * rounded > added else _EXACT
        sifts, start = 8 * added < 7 * (stop - start), stop


@compiled
def _finish(
    numbers: np.ndarray,
    words: np.ndarray,
    table_size: int,
    rows: np.ndarray,
    mean: bool,
    loss_factor: float,
    spacing: enclosure.Spacing,
    target: tuple[int, int, int],
    met: np.ndarray,
    doubts: np.ndarray,
    block: np.ndarray,
    tallies: np.ndarray,
) -> None:
    """`target` is the results' address, size and form."""
    (address, size, form), zero = target, lanes.repeated(0.0)
    for start in range(0, len(rows), BLOCK):
        length = min(BLOCK, len(rows) - start)
        for table in range(0, len(numbers), table_size):
            planes = _THEIRS if table else _OURS
            for k in range(length):
                at = np.uint64(table + WIDTH * rows[np.uint64(start + k)])
                tally, to = tallies[k] if table else 0, np.uint64(planes + k)
                tallies[k] = tally + (words[at] & MET - 1) | words[at] & -MET
                block[to], block[to + _PLANE] = numbers[at + ONE], numbers[at + TWO]
                block[to + _PLANE + _PLANE] = numbers[at + TWO + ONE]
            for k in range(0, length if table else 0, LANES):
                ours = lanes.read(block, _OURS + k, BLOCK, (zero, zero, zero))
                theirs = lanes.read(block, _THEIRS + k, BLOCK, ours)
                lanes.write(block, _OURS + k, BLOCK, joined(ours, theirs))
        for k in range(length):  # The count of a result that is NaN for certain becomes NaN.
            count, met[np.uint64(start + k)] = tallies[k] & MET - 1, tallies[k] != 0
            block[k] = choose((tallies[k] >= NAN) | (mean & (count == 0)), np.nan, count)
        for k in range(0, length, LANES):
            counts, head, tail, lost = lanes.read(block, k, BLOCK, (zero, zero, zero, zero))
            found = rounded_sum(two_sum(head, tail), lost * loss_factor, counts, mean, spacing)
            unsure = lanes.as_bits((found != found) & (counts == counts))
            found, last = choose(counts == counts, found, np.nan), min(length - k, LANES) - 1
            lanes.store(address + (start + k) * size, size, last, form, found)
            for lane in range(last + 1 if unsure else 0):
                doubts[start + k + lane] = unsure >> lane & 1

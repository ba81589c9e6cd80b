"""Launch parameters. None of them changes an answer."""

import functools
import math
from typing import NamedTuple

from mgreduce.operators.comoments import Comoments
from mgreduce.operators.operator import Operator
from mgreduce.operators.request import Request
from mgreduce.operators.specials import Specials

WARP = 32
BLOCK = 256
TILE = 16

# Before a total's limbs must carry. They take 2**31 additions; 512 elements make fewer than 16.
MOST_ELEMENTS = 1 << 36
# Elements for each block, with room for one more step within its 32-bit counters.
MOST_IN_A_BLOCK = 1 << 31

# Lost outputs that a report lists. For more, doubts.cu is quicker than redo.cu.
MOST_LISTED = 1024

# From this many elements, a kernel that proves its rounding is compiled for its one statistic,
# and for the length of short outputs.
LEAST_FITTED = 1 << 22
# Outputs with the same partners, from which one block adds those up in a small part of the time.
LEAST_SHARING = 2048
SHORT = 32  # Up to this many, one thread holds all of an output's elements.
# The last of the blocks that share outputs merges their states, if a thread has at most this many.
SHARES_EACH = 8
MOST_MEETINGS = 1024  # such sets of blocks in a launch

# For `recursive`: bounds its scratch memory, and how many partials one block then merges.
MOST_PARTIALS = 2048
FAN_IN = 64

# Blocks to launch for each that the GPU holds, so that the last to finish idle little of it.
WAVES = 4
# Tiles that a thread takes before its team grows, to spread the cost of merging and rounding.
TILES_EACH = 4
# Likewise, the steps that a block of `atomic` takes before there are more blocks.
LEAST_STRETCH = 64

# `auto`, by `Operator.has_atomics`: (up to this many bytes, strategy). From
# `mgreduce bench strategies` on an H200. Atomics save a launch; but blocks that must all take
# turns, as a product's do, can queue for long.
AUTO = {
    True: ((math.inf, "atomic"),),
    False: ((1 << 20, "atomic"), (math.inf, "grid-stride")),
}


def resident_blocks(operators: tuple[Operator, ...], *, weighted: bool, plain: bool) -> int:
    """Blocks that must fit on a multiprocessor, which caps the registers of a thread.

    On an H200 with 4 GiB, `std` of float32 read 3800, 4360 and 3600 GB/s with 2, 3 and 4 blocks,
    and of float64 4200, 3700 and 2900: past the best, a tile no longer fits in registers. `plain`
    is for one output with no mask and one axis, which needs the fewest. Beside windows, `Specials`
    makes 3 blocks spill: 256 MiB of float32 took 153 us, against 138 with 2.
    """
    element = operators[0].element
    is_crowded = not plain and any(isinstance(each, Specials) for each in operators)
    if weighted or element.itemsize >= 8 or is_crowded or isinstance(operators[-1], Comoments):
        return 2
    light = element == "f4" and _only_sums(operators) and operators[-1].accumulators == 1
    return 4 if plain and light else 3


def atomic_stretch(operators: tuple[Operator, ...], steps: int, resident: int) -> int:
    """The steps in a row that a block of `atomic` takes, or 0 to stride.

    Long sums gain 1% from several waves of blocks, since not all multiprocessors read equally fast.
    Extremes lose as much: each new block must find its own before it can skip tiles.
    """
    waves = min(steps // (resident * LEAST_STRETCH), WAVES)
    return -(-steps // (resident * waves)) if waves > 1 and _only_sums(operators) else 0


def window_waves(tiles: int, resident: int) -> int:
    """Each block ends by merging its threads' windows, which only a long stretch repays.

    On an H200, 256 MiB of float64 took 163 us in four waves, and 130 in one.
    """
    return min(max(tiles // (resident * BLOCK * LEAST_STRETCH), 1), WAVES)


def _only_sums(operators: tuple[Operator, ...]) -> bool:
    """Beside the count, which comes first."""
    return len(operators) == 2 and operators[-1].accumulators > 0


def choose_strategy(operators: tuple[Operator, ...], size: int) -> str:
    """What `auto` means for `size` bytes in each output."""
    table = AUTO[all(operator.has_atomics for operator in operators)]
    return next(strategy for limit, strategy in table if size <= limit)


def short_shape(request: Request, length: int) -> tuple[int, int]:
    """For short.cu: the outputs that a thread takes together, and its `resident_blocks`."""
    together = min(max(64 // _held_bytes(request, length), 1), 4)
    return together, _blocks_that_hold(request, together * length, False)


def proved_tile(walk: "Walk") -> int:
    """Narrow elements need more of them on their way, where the ragged end is a small part."""
    return 2 * TILE if walk.itemsize < 4 and walk.along_rows and walk.length >= 1 << 13 else TILE


def proved_blocks(request: Request, tile: int, general: bool) -> int:
    """As `resident_blocks`, for proved.cu. Two variables' sums take as many registers as a tile."""
    is_crowded = isinstance(request.operator, Comoments)
    return 2 if is_crowded else _blocks_that_hold(request, tile, general)


def _blocks_that_hold(request: Request, tile: int, general: bool) -> int:
    held = _held_bytes(request, tile)
    heavy = len(request.operators) > 2 or request.accumulators > 1
    if held <= 64:
        return 3 if general or len(request.operators) > 2 else 4
    return 3 if held <= 128 and not (general and heavy) else 2


def _held_bytes(request: Request, count: int) -> int:
    """What so many elements and their weights take of a thread's registers."""
    return count * sum(max(each.itemsize, 4) for each in request.factors)


def power_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


class Walk(NamedTuple):
    length: int  # of the axis along which tiles run
    itemsize: int
    tiles: int  # in each output
    along_rows: bool  # whether an output's elements lie closer together than outputs do
    adjacent_outputs: int


class Teams(NamedTuple):
    across: int  # adjacent outputs that consecutive threads take
    size: int  # threads of a block that share an output
    shares: int  # blocks that share an output


@functools.lru_cache(maxsize=512)
def choose_teams(walk: Walk, outputs: int, resident: int, waves: int = WAVES) -> Teams:
    """Teams whose loads coalesce, and only as large as it takes to fill the GPU."""
    busy = power_below(walk.tiles // TILES_EACH)
    if walk.along_rows:
        # More threads load a row in fewer requests, and have more to merge.
        across, row_bytes = 1, walk.length * max(walk.itemsize, 2)
        size = min(power_below(math.isqrt(row_bytes // 30)), WARP)
    else:
        across = min(power_above(walk.adjacent_outputs), WARP)
        size = WARP // across
    size = min(size, power_below(walk.tiles))

    wanted = resident * BLOCK * waves
    size = max(size, min(power_below(wanted // outputs), busy, BLOCK // across))
    if not walk.along_rows:
        across = min(power_above(walk.adjacent_outputs), BLOCK // size)
    blocks = -(-outputs * size // BLOCK)
    shares = min(resident * waves // blocks, walk.tiles // (size * TILES_EACH))
    return Teams(across, size, max(shares, 1))

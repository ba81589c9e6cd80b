"""Launch parameters. None of them changes an answer."""

import functools
import math
from typing import NamedTuple

from mgreduce.operators.operator import Operator

WARP = 32
BLOCK = 256
TILE = 16
SECTOR_BYTES = 32

# Before a total's limbs must carry. They take 2**31 additions; 512 elements make fewer than 16.
MOST_ELEMENTS = 1 << 36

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
    is for one output with no mask and one axis, which needs the fewest.
    """
    element = operators[0].element
    if weighted or element.itemsize >= 8:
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


def _only_sums(operators: tuple[Operator, ...]) -> bool:
    """Beside the count, which comes first."""
    return len(operators) == 2 and operators[-1].accumulators > 0


def choose_strategy(operators: tuple[Operator, ...], size: int) -> str:
    """What `auto` means for `size` bytes in each output."""
    table = AUTO[all(operator.has_atomics for operator in operators)]
    return next(strategy for limit, strategy in table if size <= limit)


def power_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def power_below(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


class Walk(NamedTuple):
    tiles: int  # in each output
    along_rows: bool  # whether an output's elements lie closer together than outputs do
    adjacent_outputs: int
    load_bytes: int


class Teams(NamedTuple):
    across: int  # adjacent outputs that consecutive threads take
    size: int  # threads of a block that share an output
    shares: int  # blocks that share an output


@functools.lru_cache(maxsize=512)
def choose_teams(walk: Walk, outputs: int, resident: int) -> Teams:
    """Teams whose loads coalesce, and only as large as it takes to fill the GPU."""
    busy = power_below(walk.tiles // TILES_EACH)
    if walk.along_rows:
        across, size = 1, max(SECTOR_BYTES // walk.load_bytes, busy)
        size = min(size, WARP)
    else:
        across = min(power_above(walk.adjacent_outputs), WARP)
        size = WARP // across
    size = min(size, power_below(walk.tiles))

    wanted = resident * BLOCK * WAVES
    size = max(size, min(power_below(wanted // outputs), busy, BLOCK // across))
    if not walk.along_rows:
        across = min(power_above(walk.adjacent_outputs), BLOCK // size)
    blocks = -(-outputs * size // BLOCK)
    shares = min(resident * WAVES // blocks, walk.tiles // (size * TILES_EACH))
    return Teams(across, size, max(shares, 1))

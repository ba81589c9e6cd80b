"""Launch parameters. None of them changes an answer."""

import functools
from typing import NamedTuple

from mgreduce.reductions.operator import Operator

WARP = 32
BLOCK = 256
TILE = 16
SECTOR_BYTES = 32

# For `recursive`: bounds its scratch memory, and how many partials one block then merges.
MOST_PARTIALS = 2048
FAN_IN = 64

# Blocks to launch for each that the GPU holds, so that the last to finish idle little of it.
WAVES = 8
# Tiles that a thread takes before its team grows, to spread the cost of merging and rounding.
TILES_EACH = 4


def resident_blocks(file: str, operators: tuple[Operator, ...]) -> int:
    """Blocks that must fit on a multiprocessor, which caps the registers of a thread."""
    return 2 if operators[0].element.itemsize >= 8 else 3


def choose_strategy(operators: tuple[Operator, ...], size: int) -> str:
    """What `auto` means for `size` bytes of input."""
    return "atomic" if all(operator.has_atomics for operator in operators) else "grid-stride"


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

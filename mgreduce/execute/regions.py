"""Which neighbouring blocks of outputs make one chunk of the result, and which axes that has."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from mgreduce.aggregations.contract import Result
from mgreduce.execute.orders import Block, Call

# Moving a block of this size to another worker costs about as much as a task of its own would.
CHEAP_TO_MOVE = 1 << 20
# The most that a region's results, or its states, may take.
REGION_BYTES = 128 << 20


class Regions:
    """A grid of regions over the array's chunks. Along the `spanned` axes there is one block."""

    def __init__(
        self, chunks: Sequence[tuple[Any, ...]], spanned: Sequence[int], most: int
    ) -> None:
        """Each region has up to `most` blocks, and is a stretch of their C order."""
        self._runs: list[list[range]] = [[range(1)]] * len(chunks)
        for axis in reversed([axis for axis in range(len(chunks)) if axis not in spanned]):
            every = range(len(chunks[axis]))
            step = max(min(most, len(every)), 1)
            self._runs[axis] = [every[start : start + step] for start in every[::step]]
            most //= len(every)
        self._sizes = [
            tuple(sum(sizes[run.start : run.stop]) for run in runs)
            for sizes, runs in zip(chunks, self._runs, strict=True)
        ]

    def blocks(self) -> list[list[Block]]:
        """Those of each region, all in C order."""
        return [list(itertools.product(*runs)) for runs in itertools.product(*self._runs)]

    def chunks(self, call: Call, result: Result) -> tuple[tuple[Any, ...], ...]:
        """A result's. They are in the same order as the regions."""
        if call.aggregation.scans and len(call.axes) == call.ndim:
            return (tuple(map(math.prod, itertools.product(*self._sizes))),)
        if call.aggregation.scans:
            return tuple(self._sizes)
        chunks: list[Any] = [(size,) for size in result.leading]
        for axis, sizes in enumerate(self._sizes):
            if axis not in call.axes:
                chunks.append(sizes)
            elif call.keepdims:
                chunks.append((1,))
            elif axis == call.axes[0]:
                chunks += [(size,) for size in result.in_place]
        return tuple(chunks)


def blocks_for_a_region(result_bytes: float, state_bytes: int, workers: int) -> int:
    """For persisted chunks. The bytes are those of one block."""
    if math.isnan(result_bytes) or (workers > 1 and result_bytes > CHEAP_TO_MOVE):
        return 1
    return int(REGION_BYTES // max(result_bytes, state_bytes, 1))

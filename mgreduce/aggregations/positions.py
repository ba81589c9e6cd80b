"""Positions along an axis whose chunks are of unknown size."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mgreduce.backends.cuda import runtime


def without_gaps(positions: Any, spans: Iterable[tuple[int, int]]) -> Any:
    """Take out the room that such chunks are numbered with. A span is a start and a length."""
    starts, sizes = np.array(sorted(spans), np.int64).reshape(-1, 2).T
    gaps = starts - (sizes.cumsum() - sizes)
    if not gaps.any():
        return positions
    # A position before every start, which marks an absent element, stays as it is.
    starts, gaps = (runtime.placed(each, like=positions) for each in (starts, np.append(0, gaps)))
    return positions - gaps.take(np.searchsorted(starts, positions, "right"))

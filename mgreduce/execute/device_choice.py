"""Whether `device="auto"` sends host data to a GPU. docs/api.md has the measured rules."""

import numpy as np

from mgreduce.aggregations.contract import Aggregation
from mgreduce.backends.piece import Piece
from mgreduce.operators.partial import Shape

# Below this, the copies cost more than a GPU can save.
LEAST_BYTES = 16 << 20


def may_choose_gpu(aggregation: Aggregation) -> bool:
    """Files gain from a GPU wherever this holds: the cores are then free to read."""
    return aggregation.settings.device == "auto" and aggregation.may_move


def is_faster_on_gpu(aggregation: Aggregation, nbytes: float, outputs: int, is_plain: bool) -> bool:
    """For data in host memory, where a GPU has been started. Plain data has no mask or weights."""
    keeps_up = aggregation.is_light and outputs == 1 and is_plain
    return may_choose_gpu(aggregation) and nbytes >= LEAST_BYTES and not keeps_up


def is_read_in_place(aggregation: Aggregation, ndim: int, axes: Shape) -> bool:
    """For chunks that have all of their outputs' elements, which then gain nothing from a GPU."""
    request, shape = aggregation.request, (1,) * ndim
    weights = None if request.weight is None else np.zeros(shape, request.weight)
    piece = Piece.of(np.zeros(shape, request.element), axes, weights=weights)
    return aggregation.is_read_in_place(piece)

"""Results of a piece that has all of its outputs' elements, a box of outputs at a time."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from mgreduce.backends.cpu import backend, pair_results, pairs
from mgreduce.backends.cpu.matrices import suits
from mgreduce.backends.cpu.table import HostTable
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.piece import Box, Piece
from mgreduce.backends.settings import Settings
from mgreduce.operators.finalize import Finished, finalize
from mgreduce.operators.partial import Partial
from mgreduce.operators.request import Request

MOST_OUTPUTS = 1 << 15  # in one table, unless it has many groups
MOST_GROUPS = 400

T = TypeVar("T")


def finish_boxes(
    piece: Piece,
    request: Request,
    initials: Sequence[Partial | None],
    threads: int,
    use: Callable[[Box, Finished], T],
) -> list[T]:
    """Collect what `use` makes of each box's results, which may be flat."""
    layout, boxes = pairs.layout_of(request), _boxes(piece, threads)
    if not (boxes and layout and pair_results.can_finish(request) and suits(piece, layout.dtype)):
        return backend.by_output_boxes(
            piece, request, threads, lambda box, part: use(box, finalize(part, request, initials))
        )

    def one(box: Box) -> T:
        cut = piece.cut(box)
        table = HostTable(request, math.prod(cut.output_shape))
        table.add(cut, Settings())
        found = table.finish(request, initials, False)
        return use(tuple(box[axis] for axis in piece.kept_axes), found)

    return in_threads(one, boxes, threads)


def _boxes(piece: Piece, threads: int) -> list[Box]:
    """Each has all the groups. There are none if the columns are too few for the threads."""
    groups = 1 if piece.groups is None else len(piece.groups.bounds)
    if piece.groups is not None and (piece.axes != (1,) or groups > MOST_GROUPS):
        return []
    columns = math.prod(piece.output_shape) // max(groups, 1)
    if columns < threads * backend.LEAST_COLUMNS:
        return []
    widest = max(MOST_OUTPUTS // groups, backend.LEAST_COLUMNS)
    count = threads * -(-columns // (threads * widest))
    return list(piece.boxes(piece.kept_axes[piece.groups is not None :], -(-columns // count)))

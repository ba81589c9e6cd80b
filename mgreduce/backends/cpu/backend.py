"""Pieces to a partial on the CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mgreduce.arithmetic.sums import HAS_NAN
from mgreduce.backends.cpu import (
    comoments,
    custom,
    extremes,
    moments,
    norms,
    pairs,
    product,
    tally,
    weighted,
)
from mgreduce.backends.cpu.matrices import Matrix, in_place
from mgreduce.backends.cpu.rows import Rows, as_rows, is_ready, row_reader, working_dtype
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.comoments import Comoments
from mgreduce.operators.custom.operator import Custom
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.extremes import ArgExtremes, Extremes
from mgreduce.operators.moments import Moments, Sums
from mgreduce.operators.norms import AbsoluteSums, Largest, Length
from mgreduce.operators.operator import Operator, State
from mgreduce.operators.partial import Partial, merge_all
from mgreduce.operators.product import Product
from mgreduce.operators.request import Output, Request
from mgreduce.operators.specials import Specials
from mgreduce.operators.statistics import Kind
from mgreduce.operators.tally import Count, Nonzero
from mgreduce.operators.weighted import Weighted

LOOPS: dict[type[Operator], Callable[[Any, Rows], State]] = {
    Count: tally.count,
    Nonzero: tally.nonzero,
    Specials: tally.specials,
    Extremes: extremes.extremes,
    ArgExtremes: extremes.extremes,
    Product: product.product,
    Sums: moments.moments,
    Moments: moments.moments,
    Custom: custom.fold,
    Weighted: weighted.weighted,
    Comoments: comoments.comoments,
    AbsoluteSums: norms.absolute_sums,
    Length: moments.moments,
    Largest: norms.largest,
}

# A box costs up to 0.3 ms under the GIL, so it is as large as the caches allow.
IN_PLACE_BYTES = 8 << 20
READ_ONCE = 4  # times as much, where no cache is needed
COLUMN_BYTES = 8 << 20
COPIED_BYTES = 1 << 20  # more only for a piece that still has a box for each thread
ALL_COPIES_BYTES = 6 << 20  # over all threads; a box may exist in two forms at once
WEIGHTED_BYTES = 16  # what a weighted element counts for; its terms take about twice that
MOST_OUTPUTS = 4096
LEAST_COLUMNS = 512  # adjacent outputs taken together, so that whole cache lines and pages are used
LEFT_COLUMNS = 128  # copied at a time, of those that pairs cannot hold
BOXES_IN_A_JOB = 8

T = TypeVar("T")

# glibc keeps twice the largest block yet freed, and gives the rest back. Without this block, a box
# in two forms or parts would fault its pages in anew each time, which takes longer than the loops.
np.empty(ALL_COPIES_BYTES, np.uint8)


def by_output_boxes(
    piece: Piece, request: Request, threads: int, use: Callable[[Box, Partial], T]
) -> list[T]:
    """Make the partial of each box of outputs, and collect what `use` makes of it."""
    fitting = _box_elements(piece, request, threads) // max(piece.elements, 1)
    limit = min(max(fitting, 1 if piece.reduces_fastest_axis else LEAST_COLUMNS), MOST_OUTPUTS)
    boxes = list(piece.boxes(piece.kept_axes, limit))
    outer = threads if len(boxes) >= threads else 1

    def one(box: Box) -> T:
        part = partial(piece.cut(box), request, threads, share=outer == 1)
        return use(tuple(box[axis] for axis in piece.kept_axes), part)

    return in_threads(one, boxes, outer)


def partial(piece: Piece, request: Request, threads: int = 1, *, share: bool = False) -> Partial:
    """`threads` are at work in all; with `share`, they are all this call's to use."""
    if not piece.data.size:
        return Partial.empty(request.operators, piece.output_shape, piece.extent)
    boxes = _boxes(piece, request, threads, share)

    def fold(job: Sequence[Box]) -> Partial:
        return merge_all(_box_partial(piece, box, request) for box in job)

    if not share or threads == 1 or len(boxes) == 1:
        return fold(boxes)
    # Rounds keep the waiting partials few, and let Ctrl-C through.
    totals: list[Partial] = []
    for start in range(0, len(boxes), threads * BOXES_IN_A_JOB):
        batch = boxes[start : start + threads * BOXES_IN_A_JOB]
        jobs = [batch[first::threads] for first in range(min(threads, len(batch)))]
        totals = [merge_all(totals + in_threads(fold, jobs, threads))]
    return totals[0]


def is_small(piece: Piece, request: Request) -> bool:
    """Whether one thread would copy the piece as one box of rows, with nothing to mask or merge."""
    return (
        piece.is_plain
        and not _multiplies(piece, request)
        and 0 < piece.data.size <= _copied_elements(piece, request, COPIED_BYTES)
        and math.prod(piece.output_shape) <= MOST_OUTPUTS
        and not (request.accumulators and _as_matrix(piece, request) is not None)
    )


def prepare(piece: Piece, request: Request) -> Callable[[np.ndarray], Partial]:
    """`partial` for a small piece, as a function of its data or of any array laid out alike."""
    read, operators = row_reader(piece, request.skipna, request.indexed), request.operators
    form = piece.output_shape, piece.extent
    return lambda data: Partial(operators, _states(operators, read(data)), *form)


def initial_partials(request: Request) -> list[Partial | None]:
    """Each `initial` as one element's partial. States are laid out alike for every real dtype."""
    return [None if each.initial is None else _initial(each, request) for each in request.outputs]


def _initial(output: Output, request: Request) -> Partial:
    compares = bool(output.statistic.side)
    alone = Request(output.initial.dtype, request.outputs, skipna=request.skipna and compares)
    seed = partial(Piece.of(np.array([output.initial]), (0,)), alone)
    if output.statistic.kind is Kind.TOTAL:
        seed.states[0][0][:] = 0  # min_count does not count it
    return seed


def _multiplies(piece: Piece, request: Request) -> bool:
    return piece.weights is not None or isinstance(request.operator, Comoments)


def _is_in_place(piece: Piece, request: Request) -> bool:
    return is_ready(piece, request.indexed) and not _multiplies(piece, request)


def _copied_elements(piece: Piece, request: Request, size: int) -> int:
    dtype = piece.data.dtype
    if _multiplies(piece, request):
        return size // WEIGHTED_BYTES
    return size // (working_dtype(dtype).itemsize * parts_of(dtype))


def _in_place_elements(piece: Piece, request: Request) -> int:
    loops = [type(each) for each in request.operators if type(each) not in (Count, Specials)]
    once = not request.skipna and loops in ([Sums], [Moments], [Extremes], [ArgExtremes])
    return IN_PLACE_BYTES * (READ_ONCE if once else 1) // piece.data.itemsize


def _box_elements(piece: Piece, request: Request, threads: int) -> int:
    # A lone thread is often one of Dask's several, so it does not take all the room.
    room = max(ALL_COPIES_BYTES // max(threads, 2), COPIED_BYTES // 4)
    data, least = piece.data, _copied_elements(piece, request, min(room, COPIED_BYTES))
    if data.size <= least:
        return least
    if _is_in_place(piece, request):
        most = _in_place_elements(piece, request)
    elif _as_matrix(piece, request) is not None:
        return COLUMN_BYTES // data.itemsize
    else:
        most = _copied_elements(piece, request, room)
    return max(least, min(-(-data.size // threads), most))


def _boxes(piece: Piece, request: Request, threads: int, share: bool) -> list[Box]:
    limit = _box_elements(piece, request, threads)
    if not share and _is_in_place(piece, request):
        limit = _in_place_elements(piece, request)
    elements = max(1, limit // math.prod(piece.output_shape))
    return list(piece.boxes(piece.axes, elements))


def _box_partial(piece: Piece, box: Box, request: Request) -> Partial:
    if piece.groups is not None and request.indexed:
        return _of_members(piece.cut(box), piece.origin[0], request)
    piece = piece.cut(box).gathered()
    matrix = _as_matrix(piece, request)
    if matrix is None:
        return by_rows(piece, request).placed(piece.origin, piece.extent)
    found, left = pairs.of_matrix(Matrix(matrix, 0), request)
    found = Partial(request.operators, found.states, piece.output_shape, piece.extent)
    for start in range(0, len(left), LEFT_COLUMNS):
        some = left[start : start + LEFT_COLUMNS]
        found = found.merged_at(some, by_rows(Piece.of(matrix[:, some], (0,)), request))
    return found


def _of_members(piece: Piece, origin: int, request: Request) -> Partial:
    """For a piece with groups: positions are along the axis, not within each group."""
    assert piece.groups is not None
    part, (bounds, members, _) = by_rows(piece.gathered(), request), piece.groups
    starts = bounds[:, 0].reshape(-1, *[1] * (len(part.shape) - piece.axes[0]))
    firsts = np.broadcast_to(starts, part.shape).ravel()[part.counts > 0].repeat(2)  # both extremes

    def move(places: np.ndarray) -> np.ndarray:
        return origin + members[firsts + places].astype(np.int64)

    states = tuple(a.reindex(b, move) for a, b in zip(part.operators, part.states, strict=True))
    return Partial(part.operators, states, part.shape, piece.extent)


def _as_matrix(piece: Piece, request: Request) -> np.ndarray | None:
    """A view of shape (elements, outputs), if `pairs` can take the piece where it lies."""
    layout = pairs.layout_of(request)
    return None if layout is None else in_place(piece, layout.dtype)


def by_rows(piece: Piece, request: Request) -> Partial:
    if isinstance(request.operator, Comoments):
        piece = comoments.with_partners(request.operator, piece)
    rows, operators = as_rows(piece, request.skipna, request.indexed), request.operators
    states = _states(operators, rows)
    return Partial(operators, states, piece.output_shape, piece.reduced_shape)


def _states(operators: tuple[Operator, ...], rows: Rows) -> tuple[State, ...]:
    *others, last = operators
    if not isinstance(last, Sums):
        return tuple([LOOPS[type(operator)](operator, rows) for operator in operators])
    special, *sums = LOOPS[type(last)](last, rows)
    if rows.skip_nan:  # Sums flag NaN at no cost. If they meet none, the others need not look.
        rows = rows._replace(skip_nan=bool((special & HAS_NAN).any()))
        special = special & ~np.uint8(HAS_NAN)
    states = [
        each.empty(len(special))
        if type(each) is Specials and not special.any()
        else LOOPS[type(each)](each, rows)
        for each in others
    ]
    return *states, (special, *sums)

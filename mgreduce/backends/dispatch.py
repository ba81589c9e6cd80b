"""Choose a back end, and take pieces to a partial or to finished values."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mgreduce.backends.arrays import as_result, on_gpu
from mgreduce.backends.cpu import backend as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import backend as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.reductions.finalize import FLOATING_POINT, finalize, report
from mgreduce.reductions.partial import Partial, Shape, assemble
from mgreduce.reductions.request import NEVER_MASKED, Output, Request

T = TypeVar("T")


class Settings(NamedTuple):
    """How to compute. None of these changes the answer."""

    device: str = "auto"
    strategy: str = "auto"
    threads: int = 1

    def uses_gpu(self, resident: bool) -> bool:
        """For data that is, or is not, `resident` on a GPU."""
        return self.device == "cuda" or (self.device == "auto" and resident)


@stage("partial")
def partial(pieces: Sequence[Piece], request: Request, settings: Settings) -> Partial:
    """One partial from pieces that share their outputs and their extent."""
    parts = _by_output_boxes(pieces, request, settings, lambda box, part: (box, part))
    if len(parts) == 1:
        return parts[0][1]
    shape = pieces[0].output_shape
    places = np.arange(math.prod(shape)).reshape(shape)
    return assemble([(places[box].ravel(), part) for box, part in parts], shape)


@stage("finish")
def finish(total: Partial, request: Request, *, like_gpu: bool) -> list[Any]:
    """The values of a complete partial, on a GPU if `like_gpu`."""
    values, status = finalize(total, request, _initials(request))
    return _delivered(values, status, request, total.seen, like_gpu)


@stage("reduce")
def reduce(piece: Piece, request: Request, settings: Settings) -> list[Any]:
    """The values for a piece that has all of its outputs' elements, in bounded scratch memory.

    They are where the piece's data is.
    """
    if not on_gpu(piece.data):
        return _reduce_on_host(piece, request, settings)
    if prepared := prepare(piece, request, settings):
        return prepared(piece.data)
    with runtime.current().device_of(piece.data):
        return _reduce_on_host(piece, request, settings)


@stage("plan")
def prepare(
    piece: Piece, request: Request, settings: Settings
) -> Callable[[Any], list[Any]] | None:
    """`reduce` as a function of the data alone, or None unless all the work is on the GPU.

    Without `where`, it serves any array of the same `cuda.signature`.
    """
    if not on_gpu(piece.data) or settings.device == "cpu" or piece.data.size == 0:
        return None
    if piece.elements > cuda.MOST_ELEMENTS:  # its total has to be carried on the way
        return None
    run = cuda.Prepared(piece, request, settings.strategy, _initials(request))
    elements = piece.elements

    @stage("launch")
    def reduce_on_gpu(data: Any) -> list[Any]:
        values, status = run(data)
        if status:
            report(status, request, elements)
        return values

    return reduce_on_gpu


def prepare_small(
    piece: Piece, request: Request, settings: Settings
) -> Callable[[Any], list[Any]] | None:
    """As `prepare`, for host data that the CPU takes in one box. Single values come as scalars.

    It serves any array of the same dtype, shape, strides and alignment.
    """
    if settings.device == "cuda" or not cpu.is_small(piece, request):
        return None
    partial_of, initials = cpu.prepare(piece, request), _initials(request)

    @stage("reduce")
    def reduce_small(data: np.ndarray) -> list[Any]:
        total = partial_of(data)
        values, status = finalize(total, request, initials)
        if status:
            report(status, request, total.seen)
        return [as_result(each.copy(), ()) for each in values]  # results own their memory

    return reduce_small


def _reduce_on_host(piece: Piece, request: Request, settings: Settings) -> list[Any]:
    values = [_allocate(piece.output_shape, output, request.masked) for output in request.outputs]
    initials = _initials(request)

    @stage("finish")
    def write(box: Box, part: Partial) -> int:
        finished = finalize(part, request, initials)
        for whole, value in zip(values, finished.values, strict=True):
            whole[box or ...] = value
        return finished.status

    status = functools.reduce(operator.or_, _by_output_boxes([piece], request, settings, write))
    return _delivered(values, status, request, piece.elements, on_gpu(piece.data))


def _by_output_boxes(
    pieces: Sequence[Piece], request: Request, settings: Settings, use: Callable[[Box, Partial], T]
) -> list[T]:
    """Make the partial of each box of outputs in turn, and collect what `use` makes of it."""
    first, threads = pieces[0], settings.threads
    use_gpu = settings.uses_gpu(any(on_gpu(piece.data) for piece in pieces))
    limit = cuda.output_limit(pieces) if use_gpu else cpu.output_limit(first, request, threads)
    boxes = list(first.boxes(first.kept_axes, limit))
    outer = threads if len(boxes) >= threads and not use_gpu else 1

    def one(box: Box) -> T:
        cut = [piece.cut(box) for piece in pieces]
        filled = [piece for piece in cut if piece.data.size]
        if not filled:
            part = Partial.empty(request.operators, cut[0].output_shape, first.extent)
        elif use_gpu:
            part = cuda.partial(filled, request, settings.strategy)
        else:
            part = cpu.partial(filled, request, threads, share=outer == 1)
        part = replace(part, seen=sum(piece.elements for piece in cut))
        return use(tuple(box[axis] for axis in first.kept_axes), part)

    return in_threads(one, boxes, outer)


def _allocate(shape: Shape, output: Output, masked: bool) -> np.ndarray:
    values = np.empty(shape, output.dtype)
    return (
        np.ma.MaskedArray(values, False) if masked and output.stat not in NEVER_MASKED else values
    )


def _delivered(
    values: list[Any], status: int, request: Request, elements: int, like_gpu: bool
) -> list[Any]:
    # CuPy has no floating-point warnings, and looking for them would make every call wait.
    report(status & ~FLOATING_POINT if like_gpu else status, request, elements)
    return [runtime.current().upload(value) for value in values] if like_gpu else values


def _initials(request: Request) -> list[Partial | None]:
    return [None if each.initial is None else _initial(each, request) for each in request.outputs]


def _initial(output: Output, request: Request) -> Partial:
    """`initial` as one element's partial. States are laid out alike for every real dtype."""
    compares = output.stat in ("min", "max")
    alone = Request(output.initial.dtype, request.outputs, skipna=request.skipna and compares)
    seed = cpu.partial([Piece.of(np.array([output.initial]), (0,))], alone, 1, share=False)
    if output.stat in ("sum", "prod"):
        seed.states[0][0][:] = 0  # min_count does not count it
    return seed

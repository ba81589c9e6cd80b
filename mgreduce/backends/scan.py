"""Choose a back end, and scan a piece: along its one axis, or along all of them in C order."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from mgreduce.backends import dispatch
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu import scan as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import scan as cuda
from mgreduce.backends.dispatch import Settings
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.reductions.finalize import FLOATING_POINT, report
from mgreduce.reductions.partial import Partial, Shape
from mgreduce.reductions.request import Request
from mgreduce.reductions.scan import neutral

# Host data is scanned a box at a time, each from the partial of those before it.
CPU_BOX = 1 << 19
GPU_BOX = 1 << 22
MOST_LINES = 1 << 15
LEAST_COLUMNS = 256  # adjacent lines taken together, so that whole cache lines are used
BOXES_FOR_A_THREAD = 2  # in a round, so that they are still in the cache when they are scanned


@stage("scan")
def scan(piece: Piece, before: Partial | None, request: Request, settings: Settings) -> Any:
    """An array of the piece's shape, where its data is. Its lines go on from `before`."""
    ndim = piece.data.ndim
    if len(piece.axes) == ndim or not piece.data.size:
        results = _in_c_order(piece, before, request, settings)
    else:  # The results lie in memory as the data does.
        order = piece.by_stride(range(ndim))
        results = _in_c_order(*_transposed(piece, before, order), request, settings)
        results = results.transpose([order.index(axis) for axis in range(ndim)])
    if piece.hidden is not None:
        return np.ma.MaskedArray(results, piece.hidden.copy())
    return np.ma.MaskedArray(results) if request.masked else results


def merged(partials: Iterable[Partial | None]) -> Partial | None:
    """None stands for the partial of no elements."""
    present = [each for each in partials if each is not None]
    return functools.reduce(Partial.merge, present) if present else None


def _transposed(
    piece: Piece, before: Partial | None, order: list[int]
) -> tuple[Piece, Partial | None]:
    kept = [piece.kept_axes.index(axis) for axis in order if axis not in piece.axes]
    if before is not None and kept != sorted(kept):
        places = np.arange(math.prod(before.shape)).reshape(before.shape).transpose(kept)
        before = before.take(places.ravel(), places.shape)
    hidden = None if piece.hidden is None else piece.hidden.transpose(order)
    axes = (order.index(piece.axes[0]),)
    return piece._replace(data=piece.data.transpose(order), axes=axes, hidden=hidden), before


def _in_c_order(piece: Piece, before: Partial | None, request: Request, settings: Settings) -> Any:
    data = piece.data
    if not on_gpu(data):
        results, status = _from_host(piece, before, request, settings)
        report(status, request, piece.elements)
        return results
    gpu = runtime.current()
    with gpu.device_of(data):
        if settings.device == "cpu":
            results, status = _from_host(piece, before, request, settings)
            results = gpu.upload(results)
        else:
            results, status = _on_gpu(data, piece.axes, before, request, request.outputs[0].dtype)
    report(status & ~FLOATING_POINT, request, piece.elements)
    return results


def _lines(shape: Shape, axes: Shape) -> tuple[int, int, int]:
    """The shape as three axes, of which the middle one is scanned."""
    first, end = axes[0], axes[-1] + 1
    return math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])


def _on_gpu(
    data: Any, axes: Shape, before: Partial | None, request: Request, dtype: np.dtype
) -> tuple[Any, int]:
    gpu = runtime.current()
    results = gpu.empty(data.shape, dtype)
    if not data.size:
        return results, 0
    return results, cuda.scan(gpu, data, results, _lines(data.shape, axes), before, request)


def _from_host(
    piece: Piece, before: Partial | None, request: Request, settings: Settings
) -> tuple[np.ndarray, int]:
    """Strips of lines are independent. Within one, only the merging of partials is in turn."""
    size, threads = CPU_BOX, settings.threads
    if settings.device == "cuda":
        runtime.current()  # raises where there is no GPU, even for no elements
        size, threads = GPU_BOX, 1
    results = np.empty(piece.data.shape, request.outputs[0].dtype)
    if not results.size:
        return results, 0
    whole, alone = Piece.of(results, piece.axes), settings._replace(threads=1)
    least = min(_lines(results.shape, piece.axes)[2], LEAST_COLUMNS)
    strips = list(whole.boxes(whole.kept_axes, min(max(size // whole.elements, least), MOST_LINES)))
    outer, inner = (threads, 1) if len(strips) >= threads else (1, threads)

    def scan_strip(strip: Box) -> int:
        source, target = piece.cut(strip), whole.cut(strip)
        boxes = list(target.boxes(piece.axes, size // math.prod(target.output_shape)))
        carry, status = before and _of_strip(before, strip, piece), 0

        def partial_of(box: Box) -> Partial:
            return dispatch.partial([source.cut(box)], request, alone)

        def scan_box(job: tuple[Box, Partial | None]) -> int:
            return _scan_box(source.cut(job[0]), target.data[job[0]], job[1], request, settings)

        step = 1 if inner == 1 else inner * BOXES_FOR_A_THREAD
        for start in range(0, len(boxes), step):
            carries = [carry]
            for part in in_threads(partial_of, boxes[:-1][start : start + step], inner):
                carries.append(carry := merged([carry, part]))
            jobs = list(zip(boxes[start : start + step], carries, strict=False))
            status = functools.reduce(operator.or_, in_threads(scan_box, jobs, inner), status)
        return status

    return results, functools.reduce(operator.or_, in_threads(scan_strip, strips, outer))


def _of_strip(before: Partial, strip: Box, piece: Piece) -> Partial:
    ranges = [range(piece.data.shape[axis])[strip[axis]] for axis in piece.kept_axes]
    shape = tuple(map(len, ranges))
    if shape == before.shape:
        return before
    return before.take(np.ravel_multi_index(np.ix_(*ranges), before.shape).ravel(), shape)


def _scan_box(
    box: Piece, results: np.ndarray, before: Partial | None, request: Request, settings: Settings
) -> int:
    data = to_host(box.data)
    if box.hidden is not None:
        data = data.astype(request.element, order="C")
        np.copyto(data, neutral(request), where=box.hidden)
    if settings.device != "cuda":
        lines = _lines(data.shape, box.axes)
        return cpu.scan(data.reshape(lines), results.reshape(lines, copy=False), before, request)
    sent = runtime.current().upload(_opaque(np.require(data, request.element, "C")))
    found, status = _on_gpu(sent, box.axes, before, request, _opaque(results).dtype)
    results[...] = to_host(found).view(results.dtype)
    return status


def _opaque(array: np.ndarray) -> np.ndarray:
    """In a dtype of the same size that CuPy has."""
    return array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}")

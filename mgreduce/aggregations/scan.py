"""Scans: along a piece's one axis, or along all of them in C order."""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import State, Values
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu import backend
from mgreduce.backends.cpu import scan as cpu
from mgreduce.backends.cpu.threads import in_threads
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import scan as cuda
from mgreduce.backends.cuda.table import GpuTable
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Box, Piece
from mgreduce.operators.finalize import FLOATING_POINT, report
from mgreduce.operators.partial import Partial, Shape
from mgreduce.operators.scan import neutral

# Host data is scanned a box at a time, each from the state of those before it.
CPU_BOX = 1 << 19
GPU_BOX = 1 << 22
MOST_LINES = 1 << 15
LEAST_COLUMNS = 256  # adjacent lines taken together, so that whole cache lines are used
BOXES_FOR_A_THREAD = 2  # in a round, so that they are still in the cache when they are scanned


@dataclass(frozen=True, eq=False)
class Scan(Reduce):
    """The running form of a reduction. Each of that one's outputs is a line."""

    before: State | None = None

    scans = True

    def after(self, state: State) -> "Scan":
        return replace(self, before=state)

    def prepared(self, piece: Piece) -> None:
        return None

    @stage("scan")
    def whole(self, piece: Piece) -> Values:
        """An array of the piece's shape."""
        if self.before and self.before.shape != piece.output_shape:
            shapes = f"{self.before.shape} and {piece.output_shape}"
            raise ValueError(f"chunks that share lines have shapes {shapes}")
        order = piece.by_stride(range(piece.data.ndim))
        kept = [axis for axis in order if axis not in piece.axes]
        if not kept or not piece.data.size or (self.before and kept != sorted(kept)):
            results = self._in_c_order(piece)
        else:  # The results lie in memory as the data does.
            turned = piece.mapped(lambda array: array.transpose(order))
            results = self._in_c_order(turned._replace(axes=(order.index(piece.axes[0]),)))
            results = results.transpose(np.argsort(order).tolist())
        if piece.hidden is not None:
            return [np.ma.MaskedArray(results, piece.hidden.copy())]
        return [np.ma.MaskedArray(results) if self.request.masked else results]

    def _in_c_order(self, piece: Piece) -> Any:
        before: Any = self.before and self.before.store
        resident, device = on_gpu(piece.data), self.settings.device_for(piece.data)
        if before and before.device is None:  # It came through a worker that has no GPU.
            device = None
        with runtime.on_device(device):
            before = before and before.on(device)
            if resident and device is not None:
                results, status = self._on_gpu(piece, before)
            else:
                results, status = self._from_host(piece, before, device is not None)
        report(status & ~FLOATING_POINT if resident else status, self.request, piece.elements)
        return runtime.placed(results, like=piece.data)

    def _on_gpu(self, piece: Piece, before: GpuTable | None) -> tuple[Any, int]:
        gpu, data = runtime.current(), piece.data
        results = gpu.empty(data.shape, _opaque(self.request.outputs[0].dtype))
        if not data.size:
            return results, 0
        lines = _lines(data.shape, piece.axes)
        return results, cuda.scan(gpu, data, results, lines, before, self.request)

    def _from_host(self, piece: Piece, before: Any, use_gpu: bool) -> tuple[np.ndarray, int]:
        """Strips of lines are independent. Each is cut into boxes, which go on from each other."""
        size, threads = (GPU_BOX, 1) if use_gpu else (CPU_BOX, self.settings.threads)
        results = np.empty(piece.data.shape, self.request.outputs[0].dtype)
        if not results.size:
            return results, 0
        whole = Piece.of(results, piece.axes)
        least = min(_lines(results.shape, piece.axes)[2], LEAST_COLUMNS)
        lines = min(max(size // whole.elements, least), MOST_LINES)
        strips = list(whole.boxes(whole.kept_axes, lines))
        outer, inner = (threads, 1) if len(strips) >= threads else (1, threads)

        def scan_strip(strip: Box) -> int:
            source, target = piece.cut(strip), whole.cut(strip)
            starts = [strip[axis].start or 0 for axis in piece.kept_axes]
            first = sum(map(operator.mul, starts, piece.row_steps()))
            rows = range(first, first + math.prod(target.output_shape))
            boxes = target.boxes(piece.axes, size // len(rows))
            jobs = [(source.cut(box), target.data[box]) for box in boxes]
            if use_gpu:
                return self._through_gpu(jobs, before, rows)
            return self._on_cpu(jobs, before and before.partial().rows(first, len(rows)), inner)

        return results, functools.reduce(operator.or_, in_threads(scan_strip, strips, outer))

    def _on_cpu(self, jobs: list[tuple[Piece, Any]], carry: Partial | None, threads: int) -> int:
        """Only the merging of partials is in turn."""

        def partial_of(job: tuple[Piece, Any]) -> Partial:
            return backend.partial(job[0], self.request)

        def scan_box(job: tuple[tuple[Piece, Any], Partial | None]) -> int:
            (box, results), before = job
            lines = _lines(results.shape, box.axes)
            data, results = self._unmasked(box).reshape(lines), results.reshape(lines, copy=False)
            return cpu.scan(data, results, before, self.request)

        status, step = 0, 1 if threads == 1 else threads * BOXES_FOR_A_THREAD
        for start in range(0, len(jobs), step):
            carries = [carry]
            for part in in_threads(partial_of, jobs[:-1][start : start + step], threads):
                carries.append(carry := carry.merge(part) if carry else part)
            round = list(zip(jobs[start : start + step], carries, strict=False))
            status = functools.reduce(operator.or_, in_threads(scan_box, round, threads), status)
        return status

    def _through_gpu(self, jobs: list[tuple[Piece, Any]], before: Any, rows: range) -> int:
        gpu, element, status = runtime.current(), self.request.element, 0
        carry = GpuTable(self.request, len(rows))
        if before:
            carry.merge(before, first=rows.start)
        for number, (box, results) in enumerate(jobs):
            data = np.require(self._unmasked(box), element, "C").view(_opaque(element))
            sent = Piece.of(gpu.upload(data), box.axes)
            found, flags = self._on_gpu(sent, carry if before or number else None)
            results[...], status = to_host(found).view(results.dtype), status | flags
            if number + 1 < len(jobs):
                carry.add(sent, self.settings)
                carry.settle()
        return status

    def _unmasked(self, box: Piece) -> np.ndarray:
        data = to_host(box.data)
        if box.hidden is not None:
            data = data.astype(self.request.element, order="C")
            np.copyto(data, neutral(self.request), where=box.hidden)
        return data


def _lines(shape: Shape, axes: Shape) -> tuple[int, int, int]:
    """The shape as three axes, of which the middle one is scanned."""
    first, end = axes[0], axes[-1] + 1
    return math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])


def _opaque(dtype: np.dtype) -> np.dtype:
    """A dtype of the same size that CuPy has."""
    return dtype if dtype.kind in "biufc" else np.dtype(f"u{dtype.itemsize}")

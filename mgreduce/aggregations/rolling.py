"""Rolling statistics: for each element, one of the window around it along a piece's one axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgreduce.aggregations.contract import Values
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cpu import rolling as cpu
from mgreduce.backends.cuda import rolling as cuda
from mgreduce.backends.cuda import runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.partial import Shape
from mgreduce.operators.window import Window


@dataclass(frozen=True, eq=False)
class Rolling(Reduce):
    """Each window is an output of the reduction. No state of one outlasts `whole`."""

    window: Window

    @property
    def reach(self) -> Window:
        return self.window

    @property
    def may_move(self) -> bool:
        """Its results would all have to come back."""
        return False

    def prepared(self, piece: Piece) -> Callable[[Any], Values] | None:
        """For an array that the kernels read where it lies."""
        data, device = piece.data, self.settings.device_for(piece.data)
        if device is None or not on_gpu(data) or not data.size:
            return None
        gpu, lines = runtime.current(), _lines(data.shape, piece.axes[0])
        if not data.flags.c_contiguous or gpu.address(data) % data.itemsize:
            return None
        with gpu.on_device(device):
            fill = cuda.prepared(gpu, data.dtype, lines, self.window, self.request)
        dtype = self.request.outputs[0].dtype

        def roll(data: Any) -> Values:
            with gpu.on_device(device):
                results = gpu.empty(data.shape, dtype)
                fill(gpu.address(data), gpu.address(results))
            return [results]

        return roll

    @stage("rolling")
    def whole(self, piece: Piece) -> Values:
        """An array of the piece's shape, whose axes lie in memory as the data's do."""
        order = piece.by_stride(range(piece.data.ndim))
        turned, at = piece.mapped(lambda array: array.transpose(order)), order.index(piece.axes[0])
        shape, device = turned.data.shape, self.settings.device_for(piece.data)
        lines, window = _lines(shape, at), self.window.within(shape[at])
        with runtime.on_device(device):
            if not piece.data.size:
                results = np.empty(shape, self.request.outputs[0].dtype)
            elif device is not None and piece.hidden is None:
                results = self._on_gpu(turned.data, lines, window)
            else:
                x, rests = _as_floats(turned, lines)
                if device is not None and rests is None:
                    results = self._on_gpu(x, lines, window)
                else:
                    results = cpu.rolling(x, rests, window, self.request, self.settings.threads)
        results = runtime.placed(results.reshape(shape), like=piece.data)
        results = results.transpose([order.index(axis) for axis in range(len(order))])
        if self.request.masked or piece.hidden is not None:
            return [np.ma.MaskedArray(results, np.isnan(results))]
        return [results]

    def _on_gpu(self, data: Any, lines: cuda.Lines, window: Window) -> Any:
        gpu, element = runtime.current(), data.dtype.newbyteorder("=")
        if not on_gpu(data):
            data = gpu.upload(np.asarray(data, element, "C").view(f"u{element.itemsize}"))
        elif any(step % element.itemsize for step in (gpu.address(data), *data.strides)):
            data = data[..., None].view(np.uint8).copy()
        elif not data.flags.c_contiguous:
            data = data.copy()
        results = gpu.empty(lines, self.request.outputs[0].dtype)
        fill = cuda.prepared(gpu, element, lines, window, self.request)
        fill(gpu.address(data), gpu.address(results))
        return results


def _lines(shape: Shape, axis: int) -> cuda.Lines:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _as_floats(piece: Piece, lines: cuda.Lines) -> tuple[np.ndarray, np.ndarray | None]:
    """The nearest, with NaN for what is masked; and what they lack, if any integer is too long."""
    data, rests = to_host(piece.data), None
    is_single = kind_of(data.dtype) == "f" and data.itemsize < 8
    with np.errstate(invalid="ignore"):  # a signalling NaN
        x = np.require(data, np.float32 if is_single else np.float64, ["C", "A"])
        if piece.hidden is not None:
            x = np.ascontiguousarray(np.where(piece.hidden, np.nan, x))
    if data.dtype.kind in "iu" and data.itemsize == 8 and (abs(x) >= 2.0**53).any():
        low = data & 0xFFFFFFFF  # Two floats hold the halves, and their sum's error is exact.
        rests = np.where(x == x, ((data - low) - x) + low, 0.0)
        rests = np.ascontiguousarray(rests).reshape(lines)
    return x.reshape(lines), rests

"""A batch's chunks as pieces: made from its inputs, or read from their files."""

import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from mgreduce.backends.ahead import check_wanted
from mgreduce.backends.arrays import on_gpu, widened
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.streaming import Made, streamed
from mgreduce.backends.piece import Allocate, Piece
from mgreduce.execute.orders import Call, Member, Spans
from mgreduce.execute.reads import Unread
from mgreduce.execute.steps import Maker, Steps
from mgreduce.operators.partial import Shape

Pieces = Generator[Piece, None, None]


def as_declared(chunk: Any, declared: np.dtype) -> Any:
    """In the declared dtype, for which the kernels are made. Dask does not enforce it."""
    array = chunk if on_gpu(chunk) else np.asanyarray(chunk)
    found = array.dtype
    if found == declared or found.newbyteorder("=") == declared:
        return array
    rounds = found.kind in "iu" and found.itemsize == 8  # NumPy calls int64 to float64 safe
    has_values = array.size and chunk is not np.ma.masked
    if has_values and (rounds or not np.can_cast(found, declared)):
        raise TypeError(
            f"a chunk has dtype {found} where the array declares {declared}; "
            "give the right dtype to the step that makes it"
        )
    with runtime.device_of(array):
        return widened(array, declared)


class Supply:
    """Threads may share it."""

    def __init__(self, call: Call, steps: Steps, inputs: dict[Any, Any]) -> None:
        self._call, self._steps, self._inputs = call, steps, inputs
        self._uploaded: dict[Any, tuple[Any, Any]] = {}

    def in_turn(self, members: Sequence[Member]) -> Pieces:
        """Each is made when it is asked for. A step that several share runs once."""
        make = Maker(self._steps, self._inputs, [key for keys, _ in members for key in keys])
        for (values, *operands), spans in members:
            check_wanted()
            chunk = as_declared(make(values), self._call.aggregation.request.element)
            yield self._piece(chunk, [key and make(key) for key in operands], spans)
            del chunk  # so that the next can have its memory

    def on_gpu(self, members: Sequence[Member], threads: int) -> Pieces:
        """Host chunks, which threads make ahead of their use. Steps run on the host all the same.

        CuPy's would not give NumPy's bits.
        """
        request = self._call.aggregation.request
        return streamed(runtime.current(), self._for_the_bus, members, request, threads)

    def _for_the_bus(self, member: Member, allocate: Allocate) -> Made:
        check_wanted()
        (values, *operands), spans = member
        make = Maker(self._steps, self._inputs, member[0])
        chunk, unpack = make.unread(values), None
        if isinstance(chunk, Unread):
            readable, unpack = chunk.readable.packed() or (chunk.readable, None)
            chunk = readable.read(chunk.key, allocate)
        if unpack is None:
            chunk = as_declared(chunk, self._call.aggregation.request.element)
        return Made(self._piece(chunk, [key and make(key) for key in operands], spans), unpack)

    def _piece(self, chunk: Any, operands: Sequence[Any], spans: Spans) -> Piece:
        call, request, (where, weights, labels) = (
            self._call,
            self._call.aggregation.request,
            operands,
        )
        self._check_sizes(chunk.shape, spans)
        if weights is not None and request.weight is not None:
            weights = as_declared(weights, request.weight)
        where, weights = self._beside(chunk, 0, where), self._beside(chunk, 1, weights)
        piece = Piece.of(chunk, call.axes, where, weights, labels)
        if call.axes and call.aggregation.indexed:
            return piece._replace(origin=tuple(span[0] for span in spans), extent=call.extent)
        return piece

    def _check_sizes(self, shape: Shape, spans: Spans) -> None:
        call, fits = self._call, len(shape) == self._call.ndim
        for axis, (_, size, room) in zip(call.axes, spans, strict=True):
            if not fits or not (shape[axis] == size or math.isnan(size)):
                raise RuntimeError(
                    f"a chunk has shape {shape} where the array has {size} along axis {axis}; "
                    "its chunks do not have the sizes that it declares"
                )
            if shape[axis] > room and call.aggregation.indexed:
                raise ValueError("positions in chunks this long need compute_chunk_sizes() first")

    def _beside(self, chunk: Any, slot: int, operand: Any) -> Any:
        """An operand that many chunks on a GPU share, such as area weights, is sent there once."""
        if type(operand) is not np.ndarray or not on_gpu(chunk) or not operand.dtype.isnative:
            return operand
        key = slot, runtime.gpu_of(chunk)
        if key not in self._uploaded or self._uploaded[key][0] is not operand:
            self._uploaded[key] = operand, runtime.placed(operand, like=chunk)
        return self._uploaded[key][1]

"""Host pieces on their way to a GPU.

Threads make them in pinned memory, while one crosses the bus and the kernels read the one before.
"""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mgreduce.backends.ahead import ahead
from mgreduce.backends.arrays import on_gpu, without_repeats
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.nvtx import stage
from mgreduce.backends.piece import Allocate, Box, Piece
from mgreduce.operators.partial import Shape
from mgreduce.operators.request import Request

T = TypeVar("T")
Unpack = Callable[[Any], tuple[Any, Any]]  # from stored numbers on a GPU to values and their mask

# The bus takes about as long over the largest slab as the host does to send it and to launch.
LEAST_SLAB_BYTES, SLAB_BYTES = 3 << 20, 32 << 20
SLABS = 16  # of an array between those limits, so that little of it is ever under way
# More threads than this fill the bus, and each holds a piece in pinned memory.
MOST_THREADS = 16
BYTES_FOR_A_THREAD = 16 << 20  # Handing it less takes longer than the copy.
# A larger piece is left on the host, to be sent in slabs.
MOST_PINNED_BYTES = 256 << 20


class Made(NamedTuple):
    piece: Piece
    unpack: Unpack | None = None


def streamed(
    gpu: Runtime,
    make: Callable[[T, Allocate], Made],
    items: Iterable[T],
    request: Request,
    threads: int,
) -> Generator[Piece, None, None]:
    """The items' pieces in order, on the current GPU. What `make` allocates is not copied."""
    device, bus = gpu.device(), gpu.bus()

    def pinned(item: T) -> _Transfer:
        with gpu.on_device(device):
            return _Transfer(gpu, lambda allocate: make(item, allocate), request)

    threads = min(threads, MOST_THREADS)
    transfers = ahead(pinned, items, threads) if threads > 1 else (pinned(each) for each in items)
    under_way: list[_Transfer] = []
    try:
        with contextlib.closing(transfers):
            for transfer in transfers:
                under_way.append(transfer)
                transfer.send(bus)
                if len(under_way) > 1:
                    yield under_way[0].arrived()
                    under_way[0].wait()
                    del under_way[0]
        if under_way:
            yield under_way[0].arrived()
    finally:
        bus.synchronize()  # The memory at both ends goes back to its pool.


def slabs(
    gpu: Runtime, piece: Piece, request: Request, axes: Shape, threads: int
) -> Iterable[tuple[Box, Piece]]:
    """A piece on the current GPU: whole if it is there, and else cut along these axes."""
    if on_gpu(piece.data):
        return [((slice(None),) * piece.data.ndim, piece)]
    weight = 0 if request.weight is None else request.weight.itemsize
    size = min(max(piece.nbytes // SLABS, LEAST_SLAB_BYTES), SLAB_BYTES)
    uncut = math.prod(length for axis, length in enumerate(piece.shape) if axis not in axes)
    boxes = list(piece.boxes(axes, max(size // (request.element.itemsize + weight) // uncut, 1)))
    threads = min(threads, piece.nbytes // BYTES_FOR_A_THREAD)
    pieces = streamed(gpu, lambda box, _: Made(piece.cut(box).gathered()), boxes, request, threads)
    return zip(boxes, pieces, strict=True)


class _Transfer:
    """One piece's arrays, each dense in pinned memory and in native byte order."""

    @stage("read")
    def __init__(self, gpu: Runtime, make: Callable[[Allocate], Made], request: Request) -> None:
        self._gpu, self._device, self._buffers = gpu, gpu.device(), list[np.ndarray]()
        self._piece, self._unpack = make(self._allocate)
        self._order = self._piece.by_stride(range(self._piece.data.ndim))
        dtypes = {"data": None if self._unpack else request.element, "weights": request.weight}
        stays = on_gpu(self._piece.data) or self._piece.nbytes > MOST_PINNED_BYTES
        self._dense = {
            name: self._pinned(array, dtypes.get(name))
            for name in ("data", "where", "hidden", "weights")
            if (array := getattr(self._piece, name)) is not None and (self._unpack or not stays)
        }

    @stage("copy to the GPU")
    def send(self, bus: Any) -> None:
        with self._gpu.on_device(self._device):
            self._sent, self._copied = self._gpu.send(self._dense, bus)

    def arrived(self) -> Piece:
        """For work on the current stream."""
        self._gpu.wait_for(self._copied)
        order, shape = np.argsort(self._order).tolist(), self._piece.data.shape
        arrays = {name: array.transpose(order) for name, array in self._sent.items()}
        if self._unpack:
            with self._gpu.on_device(self._device):
                arrays["data"], arrays["hidden"] = self._unpack(arrays["data"])
        for name, array in arrays.items():
            if array is not None and array.shape != shape:
                arrays[name] = np.broadcast_to(array, shape)
        return self._piece._replace(**arrays)

    def wait(self) -> None:
        """Until the pinned memory may be used again."""
        self._copied.synchronize()

    def _allocate(self, size: int) -> np.ndarray:
        if size > MOST_PINNED_BYTES:
            return np.empty(size, np.uint8)
        self._buffers.append(self._gpu.pinned(size))
        return self._buffers[-1]

    def _pinned(self, array: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
        array = without_repeats(array).transpose(self._order)
        dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
        is_there = any(np.may_share_memory(array, buffer) for buffer in self._buffers)
        if not (is_there and array.flags.c_contiguous and array.dtype == dtype):
            dense = np.ndarray(array.shape, dtype, self._gpu.pinned(array.size * dtype.itemsize))
            np.copyto(dense, array)
            array = dense
        return array if dtype.kind in "biufc" else array.view(f"u{dtype.itemsize}")  # for CuPy

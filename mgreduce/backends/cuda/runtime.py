"""All that the launch code needs of CuPy. The tests' emulator stands in for CuPy itself."""

import contextlib
import functools
import os
import threading
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import on_gpu, to_host
from mgreduce.backends.cuda.probe import gpu_problem
from mgreduce.backends.nvtx import stage

# With fused multiply-adds of its own making, the compiler would break the error-free steps.
OPTIONS = ("--std=c++17", "--fmad=false")
# More than any call on host data borrows, but for one with very many groups.
ROOM_BYTES = 2 << 30

_started: set[int] = set()  # the GPUs for which this process has loaded a kernel
os.register_at_fork(after_in_child=_started.clear)  # CUDA does not survive a fork.


class Buffer(NamedTuple):
    address: int
    owner: Any  # frees the memory, in stream order, when it is dropped


class Runtime:
    """Works on CuPy's current device and stream."""

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self._modules: dict[str, Any] = {}
        self._lock = threading.Lock()

    def device(self, array: Any = None) -> int:
        """The array's GPU, or the current one if it is on none."""
        return int(array.device.id if on_gpu(array) else self.cupy.cuda.runtime.getDevice())

    def device_of(self, array: Any) -> "OnDevice":
        """A context that works on the array's GPU."""
        return OnDevice(self.cupy.cuda, self.device(array))

    def on_device(self, device: int) -> "OnDevice":
        return OnDevice(self.cupy.cuda, device)

    @stage("compile")
    def kernel(self, source: str, name: str) -> Any:
        """A RawKernel's function on this device, compiled once and kept in CuPy's disk cache."""
        with self._lock:
            _started.add(self.device())
            if source not in self._modules:
                self._modules[source] = self.cupy.RawModule(code=source, options=OPTIONS)
            return self._modules[source].get_function(name).kernel

    def free_bytes(self) -> int:
        pooled = self.cupy.get_default_memory_pool().free_bytes()
        return int(self.cupy.cuda.runtime.memGetInfo()[0] + pooled)

    def resident_blocks(self, kernel: Any, threads: int) -> int:
        """How many blocks of the kernel the whole GPU runs at once."""
        occupancy = self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        multiprocessors = self.cupy.cuda.Device().attributes["MultiProcessorCount"]
        return int(occupancy(kernel.ptr, threads, 0) * multiprocessors)

    def allocate(self, size: int, *, zeroed: int = 0) -> Buffer:
        """`size` bytes, of which the first `zeroed` are zero."""
        memory = self.cupy.cuda.alloc(size)
        if zeroed:
            self.clear(memory.ptr, zeroed)
        return Buffer(memory.ptr, memory)

    def clear(self, address: int, size: int) -> None:
        self.cupy.cuda.runtime.memsetAsync(
            address, 0, size, self.cupy.cuda.get_current_stream().ptr
        )

    @stage("wait and copy to the host")
    def read(self, address: int, words: int) -> np.ndarray:
        """Wait for the stream, and copy uint64 to the host."""
        host, stream = np.empty(words, np.uint64), self.cupy.cuda.get_current_stream()
        calls = self.cupy.cuda.runtime
        calls.memcpyAsync(
            host.ctypes.data, address, host.nbytes, calls.memcpyDeviceToHost, stream.ptr
        )
        stream.synchronize()
        return host

    def stream(self) -> Any:
        """What tells the current one from the others of its GPU."""
        return self.cupy.cuda.get_current_stream().ptr

    @stage("wait and copy to the host")
    def synchronize(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.cupy.ndarray(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.cupy.zeros(shape, dtype)

    @stage("copy to the GPU")
    def upload(self, array: Any) -> Any:
        """On the current GPU, with no copy if it is there."""
        if on_gpu(array):
            return array if array.device.id == self.device() else self._from_peer(array)
        copy = self.empty(array.shape, array.dtype)
        copy.set(np.asarray(array, order="C"))  # cupy.asarray drops the sign of a 0-d zero
        return copy

    def _from_peer(self, array: Any) -> Any:
        """CuPy's copy waits for nothing on the array's GPU, and nothing there waits for it."""
        stream = self.cupy.cuda.get_current_stream  # the default one means the current GPU's
        with self.device_of(array):
            dense = array.astype(array.dtype, order="A", copy=False)
            written = stream().record()
        stream().wait_event(written)
        copy, copied = dense.copy(order="A"), stream().record()
        with self.device_of(array):
            stream().wait_event(copied)  # before it is changed, or its memory is used again
        return copy

    def from_foreign(self, array: Any) -> Any:
        """Another library's GPU array, with no copy, ordered after its pending work."""
        if not hasattr(array, "__dlpack__"):
            return self.cupy.asarray(array)
        with self.cupy.cuda.Device(array.__dlpack_device__()[1]):
            return self.cupy.from_dlpack(array)

    def pinned(self, size: int) -> np.ndarray:
        """That many uint8 from CuPy's pool, which has them back once the array is dropped."""
        return np.frombuffer(self.cupy.cuda.alloc_pinned_memory(max(size, 1)), np.uint8, size)

    def bus(self) -> Any:
        """A stream for copies, beside the current one."""
        return self.cupy.cuda.Stream(non_blocking=True)

    def send(self, pinned: dict[str, np.ndarray], bus: Any) -> tuple[dict[str, Any], Any]:
        """Start to copy dense arrays. Returns the copies, and the event of their arrival."""
        calls = self.cupy.cuda.runtime
        copies = {name: self.empty(array.shape, array.dtype) for name, array in pinned.items()}
        # Work that is still queued may use the memory that the pool just gave us.
        bus.wait_event(self.cupy.cuda.get_current_stream().record())
        for name, array in pinned.items():
            if array.size:
                ends = self.address(copies[name]), array.ctypes.data
                calls.memcpyAsync(*ends, array.nbytes, calls.memcpyHostToDevice, bus.ptr)
        return copies, bus.record()

    def wait_for(self, event: Any) -> None:
        """Make the current stream wait. The host does not."""
        self.cupy.cuda.get_current_stream().wait_event(event)


class OnDevice:
    """Makes a GPU current, and names the cause if its memory runs out."""

    def __init__(self, cuda: Any, device: int) -> None:
        self._cuda, self._device, self._before = cuda, device, cuda.runtime.getDevice()

    def __enter__(self) -> None:
        if self._device != self._before:
            self._cuda.runtime.setDevice(self._device)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._device != self._before:
            self._cuda.runtime.setDevice(self._before)
        if isinstance(error, self._cuda.memory.OutOfMemoryError):
            advice = "free some of it, use smaller chunks, or use device 'cpu'"
            raise MemoryError(f"the GPU is out of memory; {advice} ({error})") from None


@functools.cache
def _only() -> Runtime:
    if problem := gpu_problem():
        raise RuntimeError(f"device 'cuda' is not available: {problem}")
    import cupy

    return Runtime(cupy)


def current() -> Runtime:
    """Raises RuntimeError, with the cause, where there is no GPU."""
    return _only()


def available() -> bool:
    try:
        return bool(current())
    except RuntimeError:
        return False


def is_ready() -> bool:
    """Whether we have run a kernel on the current GPU, in this process, and it has room."""
    is_started = bool(_started) and current().device() in _started
    return is_started and current().free_bytes() >= ROOM_BYTES


def gpu_of(array: Any) -> int | None:
    return current().device(array) if on_gpu(array) else None


def device_of(array: Any) -> Any:
    """A context that works on the array's GPU, if it is on one."""
    return on_device(gpu_of(array))


def on_device(device: int | None) -> Any:
    """A context that works on this GPU, if it is one."""
    return contextlib.nullcontext() if device is None else current().on_device(device)


def here(values: Any) -> Any:
    """On the current GPU, if it is on any."""
    return current().upload(values) if on_gpu(values) else values


def cast(values: Any, dtype: Any) -> Any:
    """`astype`, where the values are."""
    with device_of(values):
        return values.astype(dtype)


def placed(values: Any, *, like: Any) -> Any:
    """On the device of `like`. CuPy has no times, so a GPU gets their ticks."""
    if not on_gpu(like):
        return to_host(values)
    gpu = current()
    with gpu.device_of(like):
        return gpu.upload(values.view(np.int64) if values.dtype.kind in "mM" else values)

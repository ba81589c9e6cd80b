"""GPUs made of host memory and g++, as the part of CuPy that the product's `Runtime` uses."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np

from mgreduce.backends.cuda.runtime import Runtime
from tests.emulator import build, devices
from tests.emulator.array import EmulatedArray

_POISON = 0xA5


class EmulatedRuntime(Runtime):
    """The product's own, with logs."""

    def __init__(self, architecture=900, resident_blocks=3):
        self.log = []  # the name of each kernel launched, and "wait" for each read by the host
        self.allocations = []
        super().__init__(_cupy(architecture, resident_blocks, self.log))

    def allocate(self, size, *, zeroed=0):
        self.allocations.append(size)
        return super().allocate(size, zeroed=zeroed)

    def zeros(self, shape, dtype):
        array = super().zeros(shape, dtype)
        self.allocations.append(array.nbytes)
        return array

    def read(self, address, words):
        self.log.append("wait")
        return super().read(address, words)

    def synchronize(self):
        self.log.append("wait")
        super().synchronize()


def _pinned(size):
    """Not an array, or NumPy's views would keep its memory and drop the object itself."""
    values = _poisoned(size)
    pinned = (ctypes.c_uint8 * size).from_buffer(values)
    pinned.ptr, pinned.allocation = values.ctypes.data, devices.PinnedMemory(values)
    return pinned


class _Kernel:
    ptr = None

    def __init__(self, source, name, architecture, log):
        self._run, self._name, self._log = build.kernel(source, name, architecture), name, log
        self._device = devices.get_device()

    def __call__(self, grid, block, arguments):
        """It is taken to change all memory to which any word of its arguments points."""
        devices.require(self._device, "a kernel")
        packed = map(build.as_bytes, arguments)
        words = np.concatenate([np.frombuffer(each, np.uint64, len(each) // 8) for each in packed])
        devices.submit(writes=devices.memories_at(set(words[words >> 16 > 0].tolist())))
        self._log.append(self._name)
        self._run(grid, block, arguments)


def _cupy(architecture, resident_blocks, log):
    def module(code, options):
        def get_function(name):
            return SimpleNamespace(kernel=_Kernel(code, name, architecture, log))

        return SimpleNamespace(get_function=get_function)

    cuda = SimpleNamespace(
        Device=devices.Device,
        Event=devices.Event,
        Stream=devices.Stream,
        get_current_stream=devices.get_current_stream,
        alloc=lambda size: _empty((size,), np.uint8).data,
        alloc_pinned_memory=_pinned,
        memory=SimpleNamespace(OutOfMemoryError=type("OutOfMemoryError", (MemoryError,), {})),
        driver=SimpleNamespace(
            occupancyMaxActiveBlocksPerMultiprocessor=lambda *kernel: resident_blocks
        ),
        runtime=SimpleNamespace(
            getDevice=devices.get_device,
            setDevice=devices.set_device,
            memGetInfo=lambda: (1 << 40, 1 << 40),
            memsetAsync=_set,
            memcpyAsync=_copy,
            memcpyHostToDevice=1,
            memcpyDeviceToHost=2,
        ),
    )
    pool = SimpleNamespace(free_bytes=lambda: 0)
    arrays = {"ndarray": _empty, "zeros": _zeros, "get_default_memory_pool": lambda: pool}
    arrays["arange"] = lambda stop: EmulatedArray(np.arange(stop))
    return SimpleNamespace(cuda=cuda, RawModule=module, **arrays)


def _poisoned(size):
    """Aligned as a GPU's allocations are, and not zero, so that nothing can count on that."""
    space = np.full(size + 256, _POISON, np.uint8)
    start = -space.ctypes.data % 256
    return space[start : start + size]


def _empty(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return EmulatedArray(np.ndarray(shape, dtype, _poisoned(size)))


def _zeros(shape, dtype):
    array = _empty(shape, dtype)
    array.memory[...] = 0
    return array


def _set(address, byte, size, stream):
    devices.submit(writes=devices.memories_at([address]), stream=stream)
    ctypes.memset(address, byte, size)


def _copy(target, source, size, kind, stream):
    reads, writes = devices.memories_at([source]), devices.memories_at([target])
    devices.submit(reads=reads, writes=writes, stream=stream)
    devices.note_copy_from(source, stream)
    ctypes.memmove(target, source, size)

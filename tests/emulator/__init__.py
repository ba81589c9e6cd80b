"""A GPU made of host memory and g++, behind the interface of the product's `Runtime`."""

import contextlib
import ctypes

import numpy as np

from mgreduce.backends.cuda.runtime import Buffer
from tests.emulator import build
from tests.emulator.array import EmulatedArray


def _poisoned(size):
    """Aligned as a GPU's allocations are, and not zero, so that nothing can count on that."""
    space = np.full(size + 256, 0xA5, np.uint8)
    start = -space.ctypes.data % 256
    return space[start : start + size]


class EmulatedRuntime:
    def __init__(self, architecture=900, resident_blocks=3):
        self.architecture, self.resident = architecture, resident_blocks
        self.log = []  # the name of each kernel launched, and "wait" for each read by the host
        self.allocations = []

    def device(self, array=None):
        return 0

    def device_of(self, array):
        return contextlib.nullcontext()

    def on_device(self, device):
        return contextlib.nullcontext()

    def kernel(self, source, name):
        run = build.kernel(source, name, self.architecture)

        def logged(*arguments):
            self.log.append(name)
            run(*arguments)

        return logged

    def resident_blocks(self, kernel, threads):
        return self.resident

    def allocate(self, size, *, zeroed=0):
        self.allocations.append(size)
        memory = _poisoned(size)
        memory[:zeroed] = 0
        return Buffer(memory.ctypes.data, memory)

    def clear(self, address, size):
        ctypes.memset(address, 0, size)

    def read(self, address, words):
        self.log.append("wait")
        return np.frombuffer(ctypes.string_at(address, 8 * words), np.uint64).copy()

    def address(self, array):
        assert isinstance(array, EmulatedArray), "a kernel was given host memory"
        return array.memory.ctypes.data

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return EmulatedArray(np.ndarray(shape, dtype, _poisoned(size)))

    def upload(self, array):
        if isinstance(array, EmulatedArray):
            return array
        copy = self.empty(array.shape, array.dtype)
        copy.memory[...] = array
        return copy

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array.memory[...] = 0
        self.allocations.append(array.nbytes)
        return array

    def pinned_buffer(self, size):
        return EmulatedPinnedBuffer(self, size)

    def inbox(self, size):
        return EmulatedInbox(self, size)


class EmulatedInbox:
    def __init__(self, gpu, size):
        self.log, self.memory = gpu.log, _poisoned(size)
        self.address = self.memory.ctypes.data

    def close(self):
        self.log.append("inbox")
        self.word = int(self.memory[:8].view(np.uint64)[0])

    def first_word(self):
        return self.word


class EmulatedPinnedBuffer:
    def __init__(self, gpu, size):
        self.pinned, self.buffer = _poisoned(size), gpu.allocate(size)

    def claim(self):
        return self.pinned

    def send(self, size):
        self.buffer.owner[:size] = self.pinned[:size]
        return self.buffer.address

    def release(self):
        self.buffer.owner[:] = 0xA5

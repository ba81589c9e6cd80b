"""The floor: the same bytes read, decoded and copied to the GPU, with no Dask and no kernel."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mgreduce.backends.cpu.threads import core_count
from mgreduce.bench.machine import namespace
from mgreduce.bench.map_files import Fill, StoredMaps


class Floor:
    """A call that sends every piece, on all cores. Its buffers are made beforehand."""

    def __init__(self, stored: StoredMaps) -> None:
        self._pieces = stored.pieces
        self._lanes = [_Lane(stored.piece_bytes) for _ in range(core_count())]

    def __call__(self) -> None:
        pieces = iter(self._pieces)  # Shared, so that a thread takes the next when it is free.
        with ThreadPoolExecutor(len(self._lanes)) as pool:
            list(pool.map(lambda lane: lane.send(pieces), self._lanes))


class _Lane:
    """One thread's two pinned buffers: it fills one while the other is copied."""

    def __init__(self, size: int) -> None:
        self._cuda = cuda = namespace("cuda").cuda
        self._spare = np.zeros(2 * size, np.uint8)  # Compression can also make a piece larger.
        self._buffers = [
            (
                np.frombuffer(cuda.alloc_pinned_memory(size), np.uint8, size),
                cuda.alloc(size),
                cuda.Stream(non_blocking=True),
            )
            for _ in range(2)
        ]

    def send(self, pieces: Iterator[Fill]) -> None:
        calls = self._cuda.runtime
        for fill, (pinned, target, stream) in zip(pieces, itertools.cycle(self._buffers)):
            stream.synchronize()
            fill(pinned, self._spare)
            calls.memcpyAsync(
                target.ptr, pinned.ctypes.data, pinned.size, calls.memcpyHostToDevice, stream.ptr
            )
        for _, _, stream in self._buffers:
            stream.synchronize()

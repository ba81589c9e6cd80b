"""The most memory that a process takes between `start` and `stop`, which a client can `run`."""

import ctypes
import gc
import threading
from typing import Any

import psutil

from mgreduce.bench.machine import namespace

SAMPLE_SECONDS = 0.002


class _HostPeak:
    """Resident memory above the idle level. It includes what is pinned."""

    def __init__(self) -> None:
        # Memory that the allocator kept from an earlier call would be used again unseen.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        self._process, self._ended = psutil.Process(), threading.Event()
        self._idle = self._peak = self._process.memory_info().rss
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self._ended.wait(SAMPLE_SECONDS):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def stop(self) -> dict[str, int]:
        self._ended.set()
        self._thread.join()
        return {"host": self._peak - self._idle}


class _PoolPeaks:
    """CuPy's pools keep what they are given, so once emptied they grow to their peaks."""

    def __init__(self) -> None:
        cupy = namespace("cuda")
        self._cuda, self._blocks = cupy.cuda, dict[int, int]()
        self._gpu, self._pinned = (
            cupy.get_default_memory_pool(),
            cupy.get_default_pinned_memory_pool(),
        )
        self._gpu.free_all_blocks()
        self._pinned.free_all_blocks()
        self._cuda.set_pinned_memory_allocator(self._counted)  # That pool does not tell its size.

    def _counted(self, size: int) -> Any:
        block = self._pinned.malloc(size)
        self._blocks[block.ptr] = block.size()
        return block

    def stop(self) -> dict[str, int]:
        self._cuda.set_pinned_memory_allocator(self._pinned.malloc)
        return {"pinned": sum(self._blocks.values()), "GPU": self._gpu.total_bytes()}


_watching: list[_HostPeak | _PoolPeaks] = []


def start(on_gpu: bool) -> None:
    gc.collect()
    if on_gpu:
        _watching.append(_PoolPeaks())
    _watching.append(_HostPeak())


def stop() -> dict[str, int]:
    """Bytes, by the kind of memory."""
    found: dict[str, int] = {}
    while _watching:
        found |= _watching.pop().stop()
    return found

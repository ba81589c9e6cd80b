"""How fast memory can be read, which no reduction can beat."""

import functools
from typing import Any

import numpy as np

from mgreduce.backends.cpu.threads import core_count, in_threads
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import PACK_BYTES, Variant
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.bench.timing import Call


def readers(array: Any, device: str) -> dict[str, Call]:
    """Ways to read all of a contiguous array and do next to nothing else. The fastest counts."""
    if device == "cuda":
        return {"a kernel that only reads": gpu_reader(array), "cupy.sum": array.sum}
    parts = np.array_split(array.view(f"i{array.itemsize}"), core_count())
    return {"numpy.max on every core": functools.partial(in_threads, np.max, parts, len(parts))}


def kernel_source() -> str:
    return source_of(np.dtype(np.uint32), Variant(False, False), '#include "read.cu"')


def gpu_reader(array: Any) -> Call:
    """The call does not wait. It returns the address of a checksum, to which each call adds."""
    gpu = runtime.current()
    launch, blocks = kernel(gpu, "read_all", kernel_source)
    checksum, packs = gpu.allocate(8, zeroed=8), array.nbytes // PACK_BYTES

    def read() -> int:
        launch((blocks,), (BLOCK,), (gpu.address(array), packs, checksum.address))
        return checksum.address

    return read

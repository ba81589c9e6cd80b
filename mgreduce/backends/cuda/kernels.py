"""Loaded kernels, for each device."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.tuning import BLOCK


class Kernel(NamedTuple):
    launch: Any  # takes the grid, the block and the arguments
    resident_blocks: int  # how many the GPU runs at once


def kernel(gpu: Runtime, name: str, source: Callable[..., str], *arguments: Hashable) -> Kernel:
    """The kernel of this name in `source(*arguments)`, on the current device."""
    return _loaded(gpu, gpu.device(), name, source, arguments)


@functools.cache
def _loaded(
    gpu: Runtime, device: int, name: str, source: Callable[..., str], arguments: tuple[Any, ...]
) -> Kernel:
    launch = gpu.kernel(source(*arguments), name)
    return Kernel(launch, gpu.resident_blocks(launch, BLOCK))

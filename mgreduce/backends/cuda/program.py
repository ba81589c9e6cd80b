"""The compiled kernels of one file for one set of operators."""

import functools
from typing import Any

from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.runtime import Runtime
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.reductions.operator import Operator


class Program:
    def __init__(
        self, gpu: Runtime, kind: str, operators: tuple[Operator, ...], variant: Variant
    ) -> None:
        self.operators, self._kind, self._gpu = operators, kind, gpu
        self._source = kernel_source(f"{kind}.cu", operators, variant)
        self.reduce, self.merge = self._kernel("reduce"), self._kernel("merge")
        self.resident_blocks = gpu.resident_blocks(self.reduce, BLOCK)

    @functools.cached_property
    def finish(self) -> Any:
        return self._kernel("finish")

    def _kernel(self, stage: str) -> Any:
        return self._gpu.kernel(self._source, f"{stage}_{self._kind}")


def program(gpu: Runtime, kind: str, operators: tuple[Operator, ...], variant: Variant) -> Program:
    """`kind` is "wide" or "narrow". The program is for the current device."""
    return _cached(gpu, gpu.device(), kind, operators, variant)


@functools.cache
def _cached(
    gpu: Runtime, device: int, kind: str, operators: tuple[Operator, ...], variant: Variant
) -> Program:
    return Program(gpu, kind, operators, variant)

"""The call that `mgreduce profile` measures. This module is also the program that ncu runs."""

import ast
import functools
import math
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from mgreduce.bench import nsight

_VARIABLE = "MGREDUCE_PROFILED_CALL"
# Odd, so that a thread that strides by a power of two does not meet one value over and over.
_PERIOD = (1 << 20) + 7


class ProfiledCall(NamedTuple):
    function: str
    shape: tuple[int, ...]
    dtype: str
    order: str
    options: dict[str, Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def measure(self, ncu: str, keep: Path | None) -> list[nsight.KernelMetrics]:
        path = os.pathsep.join(map(os.path.abspath, sys.path))  # to import this very mgreduce
        variables = {_VARIABLE: repr(tuple(self)), "PYTHONPATH": path}
        return nsight.measure(ncu, [sys.executable, "-m", __name__], variables, keep)

    def bound(self) -> Callable[[], Any]:
        """With its array made, on the GPU."""
        flat = _random(math.prod(self.shape), np.dtype(self.dtype))
        array = flat.reshape(self.shape) if self.order == "C" else flat.reshape(self.shape[::-1]).T
        return functools.partial(getattr(mg, self.function), array, device="cuda", **self.options)


def is_our_report(path: Path) -> bool:
    """Whether it is a report of this program. ncu records the command that it ran."""
    try:
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as report,
        ):
            return report.find(__name__.encode()) >= 0
    except (OSError, ValueError):
        return False


def _random(size: int, dtype: np.dtype) -> Any:
    """One block from the host, repeated: CuPy's generators need cuRAND, which may be absent."""
    random, period = np.random.default_rng(0), min(size, _PERIOD)
    values: np.ndarray
    if dtype.kind in "fc":
        values = random.standard_normal(period)
        values = values + 1j * values[::-1] if dtype.kind == "c" else values
    else:
        values = random.integers(2 if dtype.kind == "b" else 100, size=period)
    gpu, whole = runtime.current(), size - size % period
    block, flat = gpu.upload(values.astype(dtype)), gpu.empty((size,), dtype)
    flat[:whole].reshape(-1, period)[...] = block
    flat[whole:] = block[: size - whole]
    return flat


def main() -> None:
    try:
        import cupy

        calls = cupy.cuda.runtime
        call = ProfiledCall(*ast.literal_eval(os.environ[_VARIABLE])).bound()
        call()  # compiles the kernels and fills the memory pool
        calls.deviceSynchronize()
        calls.profilerStart()
        call()
        calls.deviceSynchronize()
        calls.profilerStop()
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, MemoryError):
            cause = "the GPU is out of memory; give a smaller --size or --shape"
        sys.exit(nsight.FAILURE + cause)


if __name__ == "__main__":
    main()

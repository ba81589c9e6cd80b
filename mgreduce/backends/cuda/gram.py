"""Launching kernels/gram/sums.cu."""

import struct
from typing import Any

import numpy as np

from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda.kernels import kernel
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.outputs import by_value
from mgreduce.backends.cuda.source import source_of
from mgreduce.backends.cuda.tuning import BLOCK
from mgreduce.operators.gram import LENGTH, SPARE_LIMBS

ARENA_BYTES = 64 << 20  # of all the threads that round

_FLOAT = np.dtype(np.float64)


def merge(limbs: Any, layout: np.ndarray, other: Any, its: np.ndarray) -> None:
    gpu, pairs = runtime.current(), triangle(len(layout))
    layouts = gpu.upload(np.stack([layout, its]))
    arguments = packed(limbs, layouts[0]), packed(other, layouts[1]), pairs
    kernel(gpu, "gram_merge", sums_source).launch((-(-pairs // BLOCK),), (BLOCK,), arguments)


def rounded(limbs: Any, layout: np.ndarray, ddof: float, correlates: bool) -> tuple[Any, int]:
    gpu, variables = runtime.current(), len(layout) - 1
    # A correlation next to a tie makes numbers as long as 24 of the longest sums, in all.
    room = 48 * int(layout[:, LENGTH].max()) + 512
    threads = min(triangle(variables), ARENA_BYTES // (4 * room))
    results, placed = gpu.empty((variables, variables), _FLOAT), gpu.upload(layout)
    space, report = gpu.allocate(4 * room * threads), gpu.allocate(16, zeroed=16)
    asked = packed(limbs, placed), variables, np.float64(ddof), int(correlates)
    places = gpu.address(results), space.address, room, threads, report.address
    launch = kernel(gpu, "gram_round", sums_source).launch
    launch((-(-threads // BLOCK),), (BLOCK,), (*asked, *places))
    status, exhausted = gpu.read(report.address, 2).tolist()
    if exhausted:
        raise RuntimeError("rounding needed more room than its bound; use device 'cpu'")
    return results, status


def triangle(rows: int) -> int:
    return rows * (rows + 1) // 2


def packed(limbs: Any, layout: Any) -> np.ndarray:
    """`struct Gram`, of two arrays on the GPU."""
    return by_value(struct.pack("2Q", *map(runtime.current().address, (limbs, layout))))


def sums_source() -> str:
    variant = Variant(general=False, misaligned=False)
    return source_of(_FLOAT, variant, '#include "gram/sums.cu"', SPARE_LIMBS=SPARE_LIMBS)

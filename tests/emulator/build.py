"""Compile CUDA source for the CPU with g++, and launch its kernels."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / ".cache" / "emulator"
COMMON = ["-std=c++17", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
FOR_KERNELS = ["-O0", "-ffp-contract=off", "-fvisibility=hidden", "-fno-gnu-unique"]
# Kernels need none of what these leave out. The scheduler brings the libraries.
FOR_KERNELS += ["-nostdlib", "-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables"]
FOR_KERNELS += ["-fno-weak", "-fno-use-linker-plugin", "-s"]

_one_grid_at_a_time = threading.Lock()
seeds = itertools.count()
_schedules = [(1, False)]


@contextlib.contextmanager
def scheduling(*, resident=1, reverse=False):
    """Launches have this many blocks under way at a time, started last first if `reverse`."""
    _schedules.append((resident, reverse))
    try:
        yield
    finally:
        _schedules.pop()


class Launch(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("seed", ctypes.c_uint),
        ("resident", ctypes.c_uint),
        ("reversed", ctypes.c_uint),
        ("count", ctypes.c_uint),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("sizes", ctypes.POINTER(ctypes.c_uint)),
    )


def _library(source, flags):
    headers = "".join(path.read_text() for path in sorted(HERE.glob("*.h")))
    digest = hashlib.sha256(repr((source, flags, headers, COMMON)).encode()).hexdigest()
    path = CACHE / f"{digest[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *COMMON, *flags, f"-I{HERE}", "-o", unfinished, "-x", "c++", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"g++ failed:\n{done.stderr[:4000]}")
        unfinished.replace(path)
    return str(path)


@functools.cache
def _scheduler():
    source = (HERE / "scheduler.cpp").read_text()
    scheduler = ctypes.CDLL(_library(source, ["-O2"]), ctypes.RTLD_GLOBAL)
    scheduler.run_grid.restype = ctypes.c_char_p
    return scheduler


@functools.cache
def _module(source, architecture):
    _scheduler()
    names = re.findall(r"__global__ void(?: __launch_bounds__\(.*?\))?\s+(\w+)", source)
    text = "\n".join(['#include "cuda.h"', source, *(f"EXPORT({name})" for name in names)])
    return ctypes.CDLL(_library(text, [*FOR_KERNELS, f"-D__CUDA_ARCH__={architecture}"]))


def as_bytes(argument):
    """As CuPy passes it: integers are 64 bits wide, and arrays go by value."""
    return (np.int64(argument) if type(argument) is int else argument).tobytes()


def kernel(source, name, architecture=900):
    """Called as CuPy's RawKernel is."""
    exported = getattr(_module(source, architecture), f"exported_{name}")

    def launch(grid, block, arguments):
        packed = list(map(as_bytes, arguments))
        pointers = (ctypes.c_char_p * len(packed))(*packed)
        sizes = (ctypes.c_uint * len(packed))(*map(len, packed))
        schedule = (*grid, 1, 1)[:3], block[0], next(seeds), *_schedules[-1]
        call = Launch(*schedule, len(packed), pointers, sizes)
        with _one_grid_at_a_time:
            problem = _scheduler().run_grid(exported, ctypes.byref(call))
        if problem:
            raise RuntimeError(f"{name}: {problem.decode()}")

    return launch

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from mgreduce.backends.arrays import to_host
from mgreduce.bench import isolation, timing
from mgreduce.bench.options import GIB


@pytest.fixture
def in_process(monkeypatch):
    """Cases run here, where they can be patched, and each call is timed once."""
    monkeypatch.setattr(isolation._Child, "run", lambda _, job, options: job.measure(options))
    monkeypatch.setattr(isolation, "MOST_COMPILERS", 0)
    monkeypatch.setattr(timing, "SLOW", 0)


@pytest.fixture
def cupy(monkeypatch, emulator, in_process):
    """What the benchmark uses of CuPy, on the emulator. A kernel takes 1 ms, and a call 1 more."""

    class Event:
        def record(self):
            self.at = sum(name != "wait" for name in emulator.log)

        def synchronize(self):
            assert hasattr(self, "at")

    class MemoryPool:
        malloc = None

        def __init__(self):
            self.before = len(emulator.allocations)

        def total_bytes(self):
            return sum(emulator.allocations[self.before :])

    def on_gpu(function):
        return lambda *arguments: emulator.upload(np.array(function(*map(to_host, arguments))))

    module = SimpleNamespace(
        **{name: on_gpu(getattr(np, name)) for name in ("asarray", "tile", "roll", "sum", "var")},
        get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
        cuda=SimpleNamespace(
            Event=Event,
            MemoryPool=MemoryPool,
            Device=lambda: SimpleNamespace(synchronize=lambda: None),
            get_elapsed_time=lambda start, end: end.at - start.at + 1,
            using_allocator=lambda allocator: contextlib.nullcontext(),
            runtime=SimpleNamespace(memGetInfo=lambda: (3 * GIB, 4 * GIB)),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module

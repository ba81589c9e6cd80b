"""A chunk to a partial, on the CPU or on a GPU. `dispatch` is the way in."""

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda.probe import gpu_available

__all__ = ["gpu_available", "to_host"]

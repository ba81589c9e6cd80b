"""The loops and the launches: pieces of arrays into states, on the CPU or on a GPU."""

from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda.probe import gpu_available

__all__ = ["gpu_available", "to_host"]

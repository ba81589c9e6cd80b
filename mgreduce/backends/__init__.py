"""A chunk to a partial, on the CPU or on a GPU."""

from mgreduce.backends.cuda.probe import gpu_available

__all__ = ["gpu_available"]

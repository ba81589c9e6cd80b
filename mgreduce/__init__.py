"""Exact reductions at memory speed: the same bits on one CPU or many GPUs."""

__version__ = "0.1.0"

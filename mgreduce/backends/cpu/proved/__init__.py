"""Whole outputs on a CPU: estimates whose rounding is proved, and an exact redo of the rest."""

from mgreduce.backends.cpu.proved.jobs import takes
from mgreduce.backends.cpu.proved.plan import ManyDoubtsError, Plan

__all__ = ["ManyDoubtsError", "Plan", "takes"]

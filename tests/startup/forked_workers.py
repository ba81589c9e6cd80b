"""What each worker would load for itself. The process that they are forked from imports this."""

import gc

import dask.array  # noqa: F401
import distributed  # noqa: F401
import pytest  # noqa: F401
from numba.core.registry import cpu_target

import mgreduce  # noqa: F401

cpu_target.target_context.refresh()
gc.freeze()

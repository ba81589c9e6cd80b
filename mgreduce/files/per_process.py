"""A cache for what a forked child must not inherit: open files, locks and threads."""

import functools
import os
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")

_KEPT = 8


def per_process(function: Callable[..., Value]) -> Callable[..., Value]:
    """Remember the last few results. A child starts with none."""
    cached = functools.lru_cache(_KEPT)(function)
    os.register_at_fork(after_in_child=cached.cache_clear)
    return cached

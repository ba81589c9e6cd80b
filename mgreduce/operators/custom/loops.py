"""A definition's loops for the CPU. A row of words is a flag for "has elements", then a state."""

import functools
import threading
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from mgreduce.operators.custom.code import HELPERS, python_function
from mgreduce.operators.custom.definition import Traced
from mgreduce.operators.custom.expressions import TYPES

_jit: Any = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
_lock = threading.Lock()

for _helper in HELPERS.values():
    register_jitable(_helper)


class Loops(NamedTuple):
    """Each is compiled when it is first called."""

    fold: Any
    merge: Any
    finish: Any


def loops(traced: Traced, kind: str) -> Loops:
    with _lock:  # Threads that each made their own would each compile them.
        return _loops(traced, kind)


@functools.lru_cache(maxsize=256)
def _loops(traced: Traced, kind: str) -> Loops:
    size, identity = len(traced.kinds), tuple(map(np.uint64, traced.identity))
    widen = TYPES[{"b": "i", "c": "f"}.get(kind, kind)]
    inner = _jit(no_cpython_wrapper=True)
    lift = inner(python_function(traced.map, 2))
    combine = inner(python_function(traced.combine, size, size))
    finalize = inner(python_function(traced.finalize, size))

    def fold(real: Any, imaginary: Any, keep: Any, skip_nan: bool, words: Any) -> None:
        for row in range(len(real)):
            total, started = identity, False
            for i in range(real.shape[1]):
                x, y = widen(real[row, i]), widen(imaginary[row, i])
                if (keep.shape[1] == 0 or keep[row, i]) and (x == x or not skip_nan):
                    state = lift((x.view(np.uint64), y.view(np.uint64)))
                    total, started = combine(total, state) if started else state, True
            if started:
                _save(words, row, total)

    def merge(ours: Any, theirs: Any) -> None:
        for row in range(len(ours)):
            if ours[row, 0] and theirs[row, 0]:
                _save(ours, row, combine(ours[row, 1:], theirs[row, 1:]))
            elif theirs[row, 0]:
                for k in range(1 + size):
                    ours[row, k] = theirs[row, k]

    def finish(words: Any, results: Any) -> bool:
        wrapped = False
        for row in range(len(words)):
            state = combine(identity, words[row, 1:]) if words[row, 0] else identity
            results[row], is_wrong = finalize(state)
            wrapped |= is_wrong != 0
        return wrapped

    return Loops(_jit(fold), _jit(merge), _jit(finish))


@_jit(no_cpython_wrapper=True)
def _save(words: Any, row: int, state: Any) -> None:
    words[row, 0] = 1
    for k in range(len(state)):
        words[row, 1 + k] = state[k]

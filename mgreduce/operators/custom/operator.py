"""A user's definition as an operator."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mgreduce.arithmetic.status import OVERFLOWED, UNFIT, WRAPPED
from mgreduce.operators.custom.code import cuda_function
from mgreduce.operators.custom.definition import Traced
from mgreduce.operators.custom.expressions import TYPES
from mgreduce.operators.dtypes import kind_of
from mgreduce.operators.operator import Finishing, Operator, State

if TYPE_CHECKING:
    from mgreduce.operators.custom.loops import Loops

STAT = "reduction"

_NEVER_ROUND = ("constant", "float_of_bits", "select", "negative", "fabs", "copysign")


def traced_kind(element: np.dtype) -> str:
    """The kind of number that `map` is given. Only a uint64 does not fit an int64."""
    kind = kind_of(element)
    return "i" if kind == "u" and element.itemsize < 8 else kind


@dataclass(frozen=True)
class Custom(Operator):
    """The words are a flag for "has elements", then the state. The identity joins at the finish."""

    traced: Traced

    header = "custom.cuh"
    stats = (STAT,)
    cuda_type = "Custom<Definition>"
    has_atomics = False

    @property
    def words(self) -> int:
        return 1 + len(self.traced.kinds)

    @property
    def rounds(self) -> bool:
        steps = self.traced.combine.steps
        return any(step.kind == "f" and step.op not in _NEVER_ROUND for step in steps)

    @property
    def may_wrap(self) -> bool:
        last = self.traced.finalize
        return last.steps[last.results[1]].op != "constant"

    @property
    def loops(self) -> "Loops":
        from mgreduce.operators.custom.loops import loops  # and with it Numba

        return loops(self.traced, traced_kind(self.element))

    @property
    def cuda_source(self) -> str:
        traced, size = self.traced, len(self.traced.kinds)
        identity = ", ".join(f"{word}ull" for word in traced.identity)
        lines = [
            super().cuda_source,
            "struct Definition {",
            f"static constexpr char RESULT = '{traced.result}';",
            f"static INLINE Words<{size}> identity() {{ return {{{{{identity}}}}}; }}",
            cuda_function("map", traced.map, 2),
            cuda_function("combine", traced.combine, size, size),
            cuda_function("finalize", traced.finalize, size),
            "};",
        ]
        return "\n".join(lines)

    def merge(self, a: State, b: State) -> State:
        merged = np.array(a[0])
        self.loops.merge(merged, np.array(b[0]))
        return (merged,)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        words = np.empty(len(state[0]), np.uint64)
        if self.loops.finish(np.array(state[0]), words):
            return np.zeros(len(words), asked.dtype), WRAPPED
        values = words if self.traced.result == "b" else words.view(TYPES[self.traced.result])
        with np.errstate(all="ignore"):
            result = values.astype(asked.dtype)
        if asked.dtype.kind == "f":
            result[np.isnan(result)] = np.nan
            return result, OVERFLOWED if np.any(np.isinf(result) & np.isfinite(values)) else 0
        return result, UNFIT if asked.dtype.kind != "b" and np.any(result != values) else 0

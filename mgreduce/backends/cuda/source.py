"""The CUDA source of a kernel file, for one element type and one set of operators."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mgreduce.arithmetic import grid
from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.layout import MAX_DIMENSIONS, Variant
from mgreduce.backends.cuda.outputs import MAX_OUTPUTS
from mgreduce.operators.dtypes import is_bfloat16, kind_of
from mgreduce.operators.operator import Operator

_PACKAGE = Path(__file__).parent.parent.parent
# Inside the package once installed; beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

# A scan's estimate takes values below 2**ESTIMATE_TOP, since no sum of those can overflow.
ESTIMATE_TOP = 960

STORED_TYPES = {
    "b1": "Bool",
    "i1": "signed char",
    "i2": "short",
    "i4": "int",
    "i8": "i64",
    "u1": "u8",
    "u2": "u16",
    "u4": "u32",
    "u8": "u64",
    "f2": "Half",
    "f4": "float",
    "f8": "double",
    "c8": "Complex<float>",
    "c16": "Complex<double>",
    "m8": "Time",
}

_INCLUDE = re.compile(r'^#include "(.+)"$|^#pragma once$', re.MULTILINE)


def stored_type(dtype: np.dtype) -> str:
    return "BFloat" if is_bfloat16(dtype) else STORED_TYPES[f"{kind_of(dtype)}{dtype.itemsize}"]


@functools.cache
def kernel_source(file: str, operators: tuple[Operator, ...], variant: Variant) -> str:
    """For a file that works on the operators' `State`."""
    size = 8 * sum(operator.words for operator in operators)
    weighted, plain = variant.weight is not None, file == "one_output.cu" and not variant.general
    return source_of(
        operators[0].element,
        variant,
        *(operator.cuda_source for operator in operators),
        state_of([operator.cuda_type for operator in operators]),
        f'static_assert(sizeof(State) == {size}, "operators/ declares another layout");',
        *(["#pragma nv_diag_suppress 177"] * file.startswith("scan/")),  # of unused constants
        f'#include "{file}"',
        RESIDENT_BLOCKS=tuning.resident_blocks(operators, weighted=weighted, plain=plain),
    )


def state_of(types: Sequence[str]) -> str:
    """The line that joins these operators as `State`."""
    joined = functools.reduce(lambda rest, first: f"Join<{first}, {rest}>", reversed(types))
    return f"using State = {joined};"


def source_of(element: np.dtype, variant: Variant, *lines: str, **constants: int) -> str:
    """The lines, after the constants and the types `Stored`, `StoredWeight` and `Value`.

    Headers are written out, so that CuPy's cache sees a change to any of them.
    """
    constants = {
        "BLOCK": tuning.BLOCK,
        "TILE": tuning.TILE,
        "GENERAL": variant.general,
        "WEIGHTED": variant.weight is not None,
        "GROUPED": variant.grouped,
        "SHARED_PARTNERS": False,
        "MAX_DIMENSIONS": MAX_DIMENSIONS,
        "MAX_OUTPUTS": MAX_OUTPUTS,
        "MOST_LISTED": tuning.MOST_LISTED,
        "MOST_MEETINGS": tuning.MOST_MEETINGS,
        "ORIGIN": grid.ORIGIN,
        "LIMBS": grid.LIMBS,
        "SUM_DIGITS": grid.SUM_DIGITS,
        "SQUARE_DIGITS": grid.SQUARE_DIGITS,
        "CUBE_DIGITS": grid.CUBE_DIGITS,
        "FAR_DIGITS": grid.FAR_DIGITS,
        "ORDINARY": grid.ORDINARY,
        "NEAR": grid.NEAR,
        "ESTIMATE_TOP": ESTIMATE_TOP,
        **constants,
    }
    form = "Misaligned<{}>" if variant.misaligned else "{}"
    weight = "Bool" if variant.weight is None else stored_type(variant.weight)
    head = [
        *(f"[[maybe_unused]] constexpr int {name} = {int(n)};" for name, n in constants.items()),
        '#include "elements.cuh"',
        f"using Stored = {form.format(stored_type(element))};",
        f"using StoredWeight = {form.format(weight)};",
        "using Value = decltype(promote(Stored()));",
    ]
    return _expanded("\n".join([*head, *lines]), set())


def _expanded(text: str, seen: set[str]) -> str:
    def replace(match: re.Match[str]) -> str:
        name = match[1]
        if name is None or name in seen:
            return ""
        seen.add(name)
        return _expanded((KERNELS / name).read_text(encoding="utf-8"), seen)

    return _INCLUDE.sub(replace, text)

"""The CUDA source of a kernel file, for one element type and one set of operators."""

import functools
import re
from pathlib import Path

import numpy as np

from mgreduce.backends.cuda import tuning
from mgreduce.backends.cuda.layout import MAX_DIMENSIONS, Variant
from mgreduce.backends.cuda.outputs import MAX_OUTPUTS
from mgreduce.exact import grid
from mgreduce.reductions.dtypes import is_bfloat16, kind_of
from mgreduce.reductions.operator import Operator

_PACKAGE = Path(__file__).parent.parent.parent
# Inside the package once installed; beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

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


def kernel_source(file: str, operators: tuple[Operator, ...], variant: Variant) -> str:
    """With its headers written out, so that CuPy's cache sees a change to any of them."""
    element = operators[0].element
    constants = {
        "BLOCK": tuning.BLOCK,
        "TILE": tuning.TILE,
        "RESIDENT_BLOCKS": tuning.resident_blocks(operators),
        "GENERAL": int(variant.general),
        "MAX_DIMENSIONS": MAX_DIMENSIONS,
        "MAX_OUTPUTS": MAX_OUTPUTS,
        "ORIGIN": grid.ORIGIN,
        "LIMBS": grid.LIMBS,
        "SUM_DIGITS": grid.SUM_DIGITS,
        "SQUARE_DIGITS": grid.SQUARE_DIGITS,
    }
    stored = f"Misaligned<{stored_type(element)}>" if variant.misaligned else stored_type(element)
    types = [operator.cuda_type for operator in reversed(operators)]
    state = functools.reduce(lambda rest, first: f"Join<{first}, {rest}>", types)
    size = 8 * sum(operator.words for operator in operators)
    lines = [
        *(f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in constants.items()),
        *(f'#include "operators/{operator.header}"' for operator in operators),
        f"using Stored = {stored};",
        "using Value = Tile<Stored>::Value;",
        f"using State = {state};",
        f'static_assert(sizeof(State) == {size}, "reductions/ declares another layout");',
        f'#include "{file}"',
    ]
    return _expanded("\n".join(lines), set())


def _expanded(text: str, seen: set[str]) -> str:
    def replace(match: re.Match[str]) -> str:
        name = match[1]
        if name is None or name in seen:
            return ""
        seen.add(name)
        return _expanded((KERNELS / name).read_text(encoding="utf-8"), seen)

    return _INCLUDE.sub(replace, text)

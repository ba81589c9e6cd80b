"""Expressions as CUDA C++ and as Python for Numba. Only numbers come from the user."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mgreduce.operators.custom.expressions import TYPES, Function, number_of

# C's functions of doubles, and what Numba compiles for each.
_OF_NUMPY = """fabs floor ceil trunc rint copysign sqrt cbrt hypot fmod pow exp exp2 expm1 log log2
    log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""
LIBM: dict[str, Any] = {name: getattr(np, name) for name in _OF_NUMPY.split()}
LIBM |= {"erf": math.erf, "erfc": math.erfc, "lgamma": math.lgamma, "tgamma": math.gamma}

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
}

# In C++ and in Python.
OPERATIONS = {
    **{op: (f"{{0}} {sign} {{1}}",) * 2 for op, sign in _INFIX.items()},
    **{op: (f"{op}({{all}})", f"{{type}}({op}({{all}}))") for op in (*LIBM, "gcd")},
    "negative": ("-{0}", "-{0}"),
    **dict.fromkeys(("checked", "wrapped"), ("{0}", "{0}")),  # marks for overflow.py
    "not": ("!{0}", "~{0}"),
    "quotient": ("{0} / {1}", "{0} // {1}"),
    "select": ("{0} ? {1} : {2}", "select({all})"),
    "cast": ("{type}({0})", "{type}({0})"),
    "float_of_bits": ("bit_cast<double>({0})", "u64({0}).view(double)"),
    "bits_of_float": ("bit_cast<u64>({0})", "double({0}).view(u64)"),
}

_TYPE_NAMES = {"b": "bool", "i": "i64", "u": "u64", "f": "double"}

# A kernel has dozens of copies of an inlined function, and NVRTC would take minutes over long ones.
MOST_INLINED_STEPS = 200


def cuda_function(name: str, function: Function, *sizes: int) -> str:
    """A static member that takes `Words` of these sizes, and returns `Words`."""
    inputs = [f"in{at}.word[{k}]" for at, size in enumerate(sizes) for k in range(size)]
    lines = []  # with no `const`, which would bring warnings about comparisons with constants
    for at, (op, kind, args, value) in enumerate(function.steps):
        if op == "constant":
            text = ("bit_cast<double>" if kind == "f" else _TYPE_NAMES[kind]) + f"({value}ull)"
        else:
            text = inputs[value] if op == "input" else _text(OPERATIONS[op][0], kind, args)
        lines.append(f"  {_TYPE_NAMES[kind]} v{at} = {text};")
    how = "INLINE" if len(lines) <= MOST_INLINED_STEPS else "OUTLINE"
    parameters = ", ".join(f"Words<{size}> in{at}" for at, size in enumerate(sizes))
    head = f"static {how} Words<{len(function.results)}> {name}({parameters}) {{"
    return "\n".join([head, *lines, f"  return {{{{{_listed(function.results)}}}}};", "}"])


def python_function(function: Function, *sizes: int) -> Callable[..., tuple[Any, ...]]:
    """It takes sequences of uint64 of these sizes, and runs with or without Numba."""
    inputs = [f"in{at}[{k}]" for at, size in enumerate(sizes) for k in range(size)]
    scope = LIBM | HELPERS | {_TYPE_NAMES[kind]: TYPES[kind] for kind in TYPES}
    lines = [f"def traced({', '.join(f'in{at}' for at in range(len(sizes)))}):"]
    for at, (op, kind, args, value) in enumerate(function.steps):
        if op == "constant":
            scope[f"v{at}"] = number_of(value, kind)
        else:
            text = inputs[value] if op == "input" else _text(OPERATIONS[op][1], kind, args)
            lines.append(f"    v{at} = {text}")
    exec("\n".join([*lines, f"    return ({_listed(function.results)},)"]), scope)
    return scope["traced"]


def _text(template: str, kind: str, args: tuple[int, ...]) -> str:
    return template.format(*(f"v{at}" for at in args), all=_listed(args), type=_TYPE_NAMES[kind])


def _listed(steps: tuple[int, ...]) -> str:
    return ", ".join(f"v{at}" for at in steps)


def _select(condition: bool, yes: Any, no: Any) -> Any:
    """A call, since Numba is slow to compile a function with many branches."""
    return yes if condition else no


def _gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
    return a


# What Python functions call besides LIBM. `loops` makes them known to Numba.
HELPERS: dict[str, Any] = {"gcd": _gcd, "select": _select}

"""Python's operators on symbols. The edge cases are settled here, once for both back ends."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mgreduce.operators.custom.expressions import cast, node, select, widest
from mgreduce.operators.custom.symbols import RULES, Refusal, Symbol, is_number, symbol

Rule = TypeVar("Rule", bound=Callable[..., Any])

# Up to this, a float's whole power is multiplied out, which is faster and the same everywhere.
MOST_FACTORS = 8

# The operations whose integers may not fit. overflow.py finds out when.
CHECKED = ("add", "subtract", "multiply", "left_shift")


def rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(implementation: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def apply(op: str, *args: Symbol, kind: str | None = None) -> Symbol:
    return Symbol(node(op, kind or args[0].kind, *(arg.node for arg in args)))


def as_kind(x: Any, kind: str) -> Symbol:
    if kind == "f" and type(x) is int:  # It may not fit 64 bits.
        x = float(x)
    return Symbol(cast(symbol(x).node, kind))


def alike(*values: Any, least: str = "i") -> list[Symbol]:
    """In the widest of their kinds."""
    if least == "f" or any(isinstance(x, float) for x in values):
        return [as_kind(x, "f") for x in values]
    kind = widest(least, *(symbol(x).kind for x in values))
    return [as_kind(x, kind) for x in values]


def integers(name: str, *values: Any, least: str = "i") -> list[Symbol]:
    symbols = alike(*values, least=least)
    if symbols[0].kind == "f":
        raise Refusal(f"{name} takes integers, not floats")
    return symbols


def on_floats(op: str, *args: Any) -> Symbol:
    return apply(op, *alike(*args, least="f"))


@rule(bool, np.bool_)
def truth(x: Any) -> Symbol:
    return as_kind(x, "b")


@rule(np.where)
def where(condition: Any, yes: Any, no: Any) -> Symbol:
    return Symbol(select(truth(condition).node, *(x.node for x in alike(yes, no, least="b"))))


def _wrapping(op: str, *args: Any) -> Symbol:
    """Arithmetic that wraps: in uint64, since a compiler may assume no int64 overflows."""
    a, b = alike(*args)
    if a.kind == "f":
        return apply(op, a, b)
    return as_kind(apply(op, as_kind(a, "u"), as_kind(b, "u")), a.kind)


def _marked(op: str, result: Symbol, *args: Any) -> Symbol:
    if result.kind == "f":
        return result
    nodes = (symbol(x).node for x in (result, *args))
    return Symbol(node("checked", result.kind, *nodes, value=CHECKED.index(op)))


def _checked(op: str, a: Any, b: Any) -> Symbol:
    return _marked(op, _wrapping(op, a, b), a, b)


def negated(x: Symbol) -> Symbol:
    """Modulo 2**64."""
    return _wrapping("subtract", 0, x)


def _compare(op: str, a: Any, b: Any) -> Symbol:
    x, y = alike(a, b)
    result = apply(op, x, y, kind="b")
    if x.kind == "u" and symbol(a).kind == "i":
        return where(symbol(a) < 0, op != "equal", result)
    if x.kind == "u" and symbol(b).kind == "i":
        return where(symbol(b) < 0, False, result)
    return result


def _bitwise(op: str, a: Any, b: Any) -> Symbol:
    return apply(op, *integers(f"a bitwise {op}", a, b, least="b"))


for _name in ("add", "subtract", "multiply"):
    RULES[getattr(np, _name)] = functools.partial(_checked, _name)
for _name in ("less", "less_equal", "equal"):
    RULES[getattr(np, _name)] = functools.partial(_compare, _name)
for _name in ("and", "or", "xor"):
    RULES[getattr(np, f"bitwise_{_name}")] = functools.partial(_bitwise, _name)
RULES[np.greater] = lambda a, b: _compare("less", b, a)
RULES[np.greater_equal] = lambda a, b: _compare("less_equal", b, a)
RULES[np.not_equal] = lambda a, b: RULES[np.invert](_compare("equal", a, b))
RULES[np.divide] = functools.partial(on_floats, "divide")
RULES[np.positive] = lambda x: alike(x)[0]
RULES[np.negative] = lambda x: apply("negative", x) if x.kind == "f" else 0 - x
RULES[np.invert] = lambda x: apply("not", x) if x.kind == "b" else x ^ -1
RULES[np.absolute] = lambda x: apply("fabs", x) if x.kind == "f" else where(x < 0, -x, x)
RULES[np.floor_divide] = lambda a, b: RULES[np.divmod](a, b)[0]
RULES[np.remainder] = lambda a, b: RULES[np.divmod](a, b)[1]


def magnitude(x: Symbol) -> Symbol:
    """Of an integer, as a uint64, which holds that of -2**63 too."""
    return as_kind(where(x < 0, negated(x), x), "u")


@rule(np.divmod)
def _divmod(*args: Any) -> tuple[Symbol, Symbol]:
    """The quotient is rounded down, so the remainder has the sign of the divisor."""
    a, b = alike(*args)
    if a.kind == "f":
        rest = apply("fmod", a, b)
        past = (rest != 0) & ((rest < 0) != (b < 0))
        quotient = (a - rest) / b - past
        whole = apply("floor", quotient)
        whole = where(
            quotient == 0, on_floats("copysign", 0, a / b), whole + (quotient - whole > 0.5)
        )
        rest = where(rest == 0, on_floats("copysign", 0, b), where(past, rest + b, rest))
        return where(b == 0, a / b, whole), rest
    whole = as_kind(apply("quotient", magnitude(a), magnitude(where(b == 0, 1, b))), a.kind)
    inexact = magnitude(a) != _wrapping("multiply", magnitude(whole), magnitude(b))
    whole = where((a < 0) != (b < 0), negated(_wrapping("add", whole, inexact)), whole)
    rest = _wrapping("subtract", a, _wrapping("multiply", whole, b))
    return where(b == 0, 0, where(b == -1, -a, whole)), where(b == 0, 0, rest)


@rule(np.power)
def _power(base: Any, exponent: Any, modulus: Any = None) -> Symbol:
    if modulus is not None:
        raise Refusal("pow with a modulus is not supported; use % after each product")
    x = alike(base, exponent)[0]
    fixed = is_number(exponent) and not isinstance(exponent, Symbol)
    if not fixed or exponent < 0 or (x.kind == "f" and exponent not in range(MOST_FACTORS + 1)):
        return on_floats("pow", base, exponent)
    result = x if exponent else as_kind(1, x.kind)
    for bit in f"{int(exponent):b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _shifted(op: str, x: Symbol, count: Any, beyond: Any) -> Symbol:
    """A shift that gives `beyond` for a count of 64 or more, which C leaves undefined."""
    count = as_kind(integers("a shift", count)[0], "u")
    return where(count < 64, apply(op, x, as_kind(count & 63, x.kind)), beyond)


@rule(np.left_shift)
def _left_shift(x: Any, count: Any) -> Symbol:
    [x] = integers("a shift", x)
    result = as_kind(_shifted("left_shift", as_kind(x, "u"), count, 0), x.kind)
    return _marked("left_shift", result, x, count)


@rule(np.right_shift)
def _right_shift(x: Any, count: Any) -> Symbol:
    [x] = integers("a shift", x)
    return _shifted("right_shift", x, count, where(x < 0, -1, 0))

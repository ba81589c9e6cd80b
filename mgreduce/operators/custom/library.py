"""Builtins, `math` and NumPy's functions on symbols."""

import functools
import math
from typing import Any

import numpy as np

from mgreduce.operators.custom.arithmetic import (
    alike,
    apply,
    as_kind,
    integers,
    magnitude,
    negated,
    on_floats,
    rule,
    truth,
    where,
)
from mgreduce.operators.custom.code import LIBM
from mgreduce.operators.custom.symbols import RULES, Refusal, Symbol, is_number, symbol


def _both(name: str, implementation: Any) -> None:
    """For the functions of this name in `math` and NumPy."""
    rule(*(getattr(each, name) for each in (math, np) if hasattr(each, name)))(implementation)


def _libm(name: str, *args: Any) -> Symbol:
    if len(args) != (takes := getattr(LIBM[name], "nin", 1)):
        raise TypeError(f"{name} takes {takes} argument{'s' * (takes > 1)}, not {len(args)}")
    return on_floats(name, *args)


def _integer(x: Any, kind: str = "i") -> Symbol:
    """An integer, clipped to its range and 0 for NaN. C leaves both undefined."""
    x, limits = symbol(x), np.iinfo(f"{kind}8")
    if x.kind != "f":
        return apply("wrapped", as_kind(x, kind))
    inside = as_kind(where((x > limits.min) & (x < limits.max), x, 0), kind)
    return where(x >= limits.max, limits.max, where(x <= limits.min, limits.min, inside))


def _whole(op: str, x: Symbol) -> Symbol:
    return _integer(apply(op, x)) if x.kind == "f" else +x


def _keeping_integers(op: str, x: Symbol) -> Symbol:
    return apply(op, x) if x.kind == "f" else x


for _name in LIBM:
    if _name != "pow":  # np.pow is the operator.
        _both(_name, functools.partial(_libm, _name))
for _name in ("floor", "ceil", "trunc"):
    RULES[getattr(math, _name)] = functools.partial(_whole, _name)
    RULES[getattr(np, _name)] = functools.partial(_keeping_integers, _name)

_both("isnan", lambda x: x != x)
_both("isinf", lambda x: np.fabs(x) == math.inf)
_both("isfinite", lambda x: np.fabs(x) < math.inf)
_both("degrees", lambda x: x * (180 / math.pi))
_both("radians", lambda x: x * (math.pi / 180))
rule(float, np.float64)(lambda x: as_kind(x, "f"))
rule(math.pow, np.float_power)(lambda x, y: as_kind(x, "f") ** y)
RULES.update(
    {
        int: functools.partial(_whole, "trunc"),
        np.int64: _integer,
        np.uint64: functools.partial(_integer, kind="u"),
        float.is_integer: lambda x: x - np.floor(x) == 0,
        math.gamma: functools.partial(_libm, "tgamma"),
        math.hypot: lambda x, *rest: functools.reduce(np.hypot, rest, np.fabs(x)),
        math.log: lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
        np.rad2deg: RULES[np.degrees],
        np.deg2rad: RULES[np.radians],
        np.real: lambda x: x,
        np.imag: lambda x: 0,
        np.square: lambda x: x * x,
        np.reciprocal: lambda x: 1 / x,
        np.sign: lambda x: where(x > 0, 1, where(x < 0, -1, abs(x))),
        np.signbit: lambda x: on_floats("copysign", 1, x) < 0,
        np.logical_and: lambda a, b: truth(a) & truth(b),
        np.logical_or: lambda a, b: truth(a) | truth(b),
        np.logical_xor: lambda a, b: truth(a) ^ truth(b),
        np.logical_not: lambda x: RULES[np.invert](truth(x)),
        np.fmax: lambda a, b: where(a != a, b, where(b != b, a, np.maximum(a, b))),
        np.fmin: lambda a, b: where(a != a, b, where(b != b, a, np.minimum(a, b))),
    }
)


def _extreme(greatest: bool, a: Any, b: Any) -> Symbol:
    """As in mg.max, NaN wins and -0.0 is below 0.0, so the order of the two cannot matter."""
    x, y = alike(a, b, least="b")
    if x.kind != "f":
        return where(symbol(a) > b if greatest else symbol(a) < b, x, y)
    low, high = (y, x) if greatest else (x, y)
    return where((low < high) | (x != x) | ((x == y) & np.signbit(low)), x, y)


def _builtin_extreme(builtin: Any, *args: Any, **options: Any) -> Any:
    values = list(args[0]) if len(args) == 1 else args
    if options or not all(map(is_number, values)):
        return builtin(values, **options)
    if Symbol not in map(type, values):
        return next((x for x in values if x != x), builtin(values))
    return functools.reduce(functools.partial(_extreme, builtin is max), values)


RULES[np.maximum] = functools.partial(_extreme, True)
RULES[np.minimum] = functools.partial(_extreme, False)
for _builtin in (max, min):
    RULES[_builtin] = functools.partial(_builtin_extreme, _builtin)


@rule(np.clip)
def _clip(x: Any, a_min: Any, a_max: Any) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _round(to_whole: Any, x: Symbol, *digits: Any, **options: Any) -> Symbol:
    if digits or options:
        raise Refusal("round with a number of digits is not supported; scale the value first")
    return to_whole("rint", x)


RULES[round] = functools.partial(_round, _whole)
RULES[np.round] = functools.partial(_round, _keeping_integers)


@rule(np.fmod)
def _fmod(*args: Any) -> Symbol:
    a, b = alike(*args)
    if a.kind == "f":
        return apply("fmod", a, b)
    rest = as_kind(magnitude(a) % magnitude(b), a.kind)
    return where(a < 0, negated(rest), rest)


@rule(np.logaddexp)
def _logaddexp(*args: Any) -> Symbol:
    a, b = alike(*args, least="f")
    gap = where(a == b, 0, abs(a - b))  # Equal infinities have no difference.
    return where(a > b, a, b) + np.log1p(np.exp(-gap))


@rule(math.gcd, np.gcd)
def _gcd(*args: Any) -> Symbol:
    values = integers("gcd", *args)
    divisor = functools.reduce(functools.partial(apply, "gcd"), map(magnitude, values))
    return abs(as_kind(divisor, values[0].kind))  # which notices 2**63


@rule(math.lcm, np.lcm)
def _lcm(*args: Any) -> Symbol:
    return functools.reduce(lambda a, b: a // _gcd(a, b) * b, map(abs, integers("lcm", *args)))


@rule(np.bitwise_count)
def _bit_count(x: Symbol) -> Symbol:
    """Add neighbouring fields of 1, 2, 4, ... bits."""
    x = magnitude(*integers("bit_count", x))
    for width in (1, 2, 4, 8, 16, 32):
        fields = (2**64 - 1) // (2**width + 1)
        x = (x & fields) + (x >> width & fields)
    return as_kind(x, "i")


@rule(int.bit_length)
def _bit_length(x: Symbol) -> Symbol:
    x = magnitude(*integers("bit_length", x))
    for width in (1, 2, 4, 8, 16, 32):
        x |= x >> width
    return _bit_count(x)

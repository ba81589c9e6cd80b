"""Each operation gives NumPy's or Python's value, on every back end.

One definition holds a whole table, to compile once. An element packs the number of an operation
and of two operands, and each output has one element.
"""

import itertools
import math
import operator

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.operators.tally import Count
from tests.core.nvrtc import compile_source
from tests.oracle import assert_same

INTEGERS = np.array([0, 1, -1, 2, 7, -7, 12, 63, 64, 2**40 + 1, 2**63 - 1, -(2**63)])
FLOATS = np.array([0, -0.0, 1, -1, 0.1, 2.5, -7.5, 5e-324, 2.0**63, 1e300, np.inf, -np.inf, np.nan])

OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, np.fmod),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(np.logical_and, np.logical_or, np.logical_xor),
    lambda a, b: np.sign(a),
    lambda a, b: -a,
    lambda a, b: abs(a),
    lambda a, b: a**2,
]
ON_INTEGERS = [
    *(operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift),
    *(np.gcd, np.lcm, max, min),
    lambda a, b: ~a,
    lambda a, b: a**13,
    lambda a, b: np.bitwise_count(a),
    lambda a, b: int(a).bit_length(),
    lambda a, b: a < np.int64(-1),
    lambda a, b: a < np.uint64(2**63),
]


def _saturated(whole):
    def right(a, b):
        return 0 if a != a else min(whole(min(max(a, -(2.0**63)), 2.0**63)), 2**63 - 1)

    return (lambda a, b: whole(a)), right


def _ordered(choose):
    def right(a, b):
        return np.nan if a != a or b != b else choose(a, b, key=lambda x: (x, math.copysign(1, x)))

    return choose, right


# A pair has the true function second.
ON_FLOATS = [
    operator.truediv,
    *map(_ordered, (max, min)),
    *map(_saturated, (int, round, math.floor, math.ceil)),
    lambda a, b: np.fmax(a, b) + 0.0,
    lambda a, b: np.clip(a, -1, 2),
    lambda a, b: np.sqrt(a),
    lambda a, b: np.rint(a),
    lambda a, b: np.trunc(a),
    lambda a, b: math.copysign(a, b),
    lambda a, b: math.isnan(a) + 2 * math.isinf(a) + 4 * math.isfinite(a),
    lambda a, b: float(a).is_integer(),
]


def _unary(name):
    function = getattr(math, name)
    return lambda a, b: function(a)


INEXACT = [
    *(np.logaddexp, np.hypot, np.arctan2, operator.pow, math.log, math.hypot, math.pow),
    *map(_unary, ("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")),
    *map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh")),
    *map(_unary, ("atanh", "erf", "erfc", "gamma", "lgamma", "degrees", "radians")),
    lambda a, b: math.acosh(1 + a),
]


def _chosen(index, options):
    result = options[0]
    for at, option in enumerate(options):
        result = np.where(index == at, option, result)
    return result


def definition(table, operands, convert):
    functions = [each[0] if isinstance(each, tuple) else each for each in table]

    def calculate(code):
        a, b = _chosen(code >> 8 & 255, operands), _chosen(code & 255, operands)
        return _chosen(code >> 16, [convert(function(a, b)) for function in functions])

    return mg.Reduction(identity=0, combine=max, finalize=calculate)


def compared(backend, table, operands, convert):
    """What the back end gives, and what the functions give by themselves."""
    cases = list(itertools.product(range(len(table)), *[range(len(operands))] * 2))
    codes = np.array([[at << 16 | i << 8 | j] for at, i, j in cases])
    found, right = backend(definition(table, operands, convert), codes, 1), []
    for at, i, j in cases:
        function = table[at][1] if isinstance(table[at], tuple) else table[at]
        with np.errstate(all="ignore"):
            right.append(np.array(function(operands[i], operands[j])).astype(operands.dtype))
    return found, np.array(right)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers(backend, dtype):
    assert_same(*compared(backend, OPERATORS + ON_INTEGERS, INTEGERS.astype(dtype), dtype))


def test_floats(backend):
    found, right = compared(backend, OPERATORS + ON_FLOATS, FLOATS, float)
    assert_same(found, np.where(np.isnan(right), np.nan, right))


def test_the_math_library(backend):
    found, right = compared(backend, INEXACT, np.array([0.25, 0.75]), float)
    np.testing.assert_allclose(found, right, rtol=1e-14)


def test_nvrtc_has_every_operation():
    element = np.dtype("i8")
    for table, operands in ((OPERATORS + ON_FLOATS + INEXACT, FLOATS), (ON_INTEGERS, INTEGERS)):
        operators = Count(element), definition(table, operands, float)._operator(element)
        source = kernel_source("one_output.cu", operators, Variant(False, False))
        assert compile_source(source, "compute_75")[1] == ""


@pytest.mark.parametrize(
    ("function", "values"),
    [(None, [2**62] * 3), (None, np.uint64([2**63] * 2)), (lambda x: x * x / 2, [1, 2**32])],
)
def test_an_integer_never_wraps_unasked(backend, function, values):
    reduction = mg.Reduction(identity=0, map=function, combine=operator.add)
    with pytest.raises(OverflowError, match="64 bits"):
        backend(reduction, np.array(values), None)


def test_a_hash_may_wrap(backend):
    odd = 0x9E3779B97F4A7C15
    checksum = mg.Reduction(
        identity=0,
        map=lambda x: np.uint64(x * odd) if x > 5 else x * odd & 0xFFFF,
        combine=lambda a, b: np.uint64(a + b),
    )
    right = (17 * odd + 19 * odd + (3 * odd & 0xFFFF)) % 2**64
    assert_same(backend(checksum, np.array([17, 19, 3]), None), np.uint64(right))

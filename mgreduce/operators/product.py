"""The product, as about 106 bits and an exponent of its own, so nothing overflows on the way.

Each step is off by about 2**-104 at most, and a product of integers that fits 64 bits is exact.
"""

import math

import numpy as np

from mgreduce.arithmetic import formats, pair
from mgreduce.arithmetic.compiled import compiled, inner
from mgreduce.arithmetic.formats import Format, Written, format_of, from_bits
from mgreduce.arithmetic.pair import Pair, power_of_two
from mgreduce.arithmetic.rounding import locate, settle
from mgreduce.arithmetic.status import INVALID
from mgreduce.operators.dtypes import parts_of
from mgreduce.operators.operator import Finishing, Operator, State

# Zeros and infinities set a flag, and give only their sign to the fraction.
STARTED, ZERO, INFINITE, UNDEFINED = 1, 2, 4, 8

# Flags, exponent, and the real and imaginary fraction.
Running = tuple[int, int, Pair, Pair]
NO_FACTORS = (0, 0, (1.0, 0.0), (0.0, 0.0))


class Product(Operator):
    """The words are the flags, the exponent, and two floats for each part."""

    header = "product.cuh"
    stats = ("prod",)
    cuda_type = "Product<Value>"
    has_atomics = False

    @property
    def words(self) -> int:
        return 2 + 2 * parts_of(self.element)

    @property
    def rounds(self) -> bool:
        return self.element.kind not in "biu"

    def merge(self, a: State, b: State) -> State:
        merged = np.array(a[0])
        _merge(merged.view(np.int64), np.array(b[0]).view(np.int64))
        return (merged,)

    def finish(self, state: State, asked: Finishing) -> tuple[np.ndarray, int]:
        words = np.array(state[0]).view(np.int64)
        bits = np.empty((len(words), parts_of(asked.dtype)), np.uint64)
        signed_zero = self.element.kind not in "biuc"
        status = _finish(format_of(asked.dtype), words, signed_zero, bits)
        return from_bits(bits, asked.dtype), status


@inner
def normalized(x: Running) -> Running:
    field = int(np.float64(max(abs(x[2][0]), abs(x[3][0]))).view(np.int64) >> 52)
    shift = min(max(field, 1) - 1023, 1022)  # the limits keep 2**-shift a normal float
    factor = power_of_two(-shift)
    return x[0], x[1] + shift, pair.scaled(x[2], factor), pair.scaled(x[3], factor)


@inner
def multiply(a: Running, b: Running, is_complex: bool) -> Running:
    real, imaginary = pair.times(a[2], b[2]), (0.0, 0.0)
    if is_complex:
        real = pair.minus(real, pair.times(a[3], b[3]))
        imaginary = pair.plus(pair.times(a[2], b[3]), pair.times(a[3], b[2]))
    return normalized((a[0] | b[0], a[1] + b[1], real, imaginary))


@inner
def _load(words: np.ndarray) -> Running:
    if words[0] == 0:
        return NO_FACTORS
    floats = words.view(np.float64)
    imaginary = (floats[4], floats[5]) if words.size > 4 else (0.0, 0.0)
    return words[0], words[1], (floats[2], floats[3]), imaginary


@inner
def save(words: np.ndarray, x: Running) -> None:
    if x[0]:
        floats = words.view(np.float64)
        words[0], words[1] = x[0], x[1]
        floats[2], floats[3] = x[2]
        if words.size > 4:
            floats[4], floats[5] = x[3]


@compiled
def _merge(ours: np.ndarray, theirs: np.ndarray) -> None:
    for row in range(len(ours)):
        if ours[row, 0] == 0:
            save(ours[row], _load(theirs[row]))
        elif theirs[row, 0]:
            save(ours[row], multiply(_load(ours[row]), _load(theirs[row]), ours.shape[1] > 4))


@inner
def _round_part(form: Format, flags: int, exponent: int, part: Pair, signed_zero: bool) -> Written:
    negative = part[0] < 0
    if flags & ZERO or part[0] == 0:
        return formats.of_units(form, negative and signed_zero, formats.ZERO, form[3])
    if flags & INFINITE:
        return formats.infinite(form, negative)
    high, shift = math.frexp(abs(part[0]))
    size = high, math.ldexp(-part[1] if negative else part[1], -shift)
    scale = min(max(exponent + shift, -2000), 2000)
    units, place, excess = locate(form, size, scale)
    if abs(excess) <= 2.0**-20:
        middle = pair.scaled(pair.two_sum(float(units), 0.5), power_of_two(place - scale))
        excess = pair.minus(size, middle)[0]
    return settle(form, negative, units, place, excess)


@compiled
def _finish(form: Format, words: np.ndarray, signed_zero: bool, bits: np.ndarray) -> int:
    status = 0
    for row in range(len(words)):
        flags, exponent, real, imaginary = _load(words[row])
        invalid = flags & INFINITE != 0 and (flags & ZERO != 0 or words.shape[1] > 4)
        for part in range(bits.shape[1]):
            if flags & UNDEFINED or invalid:
                written = formats.missing(form)
                status |= 0 if flags & UNDEFINED else INVALID
            else:
                fraction = imaginary if part else real
                written = _round_part(form, flags, exponent, fraction, signed_zero)
            bits[row, part] = written[0]
            status |= written[1]
    return status

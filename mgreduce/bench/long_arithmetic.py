"""Exact sums and close products of long vectors, from plain NumPy or CuPy operations.

They check mgreduce's answers, so they share neither code nor method with it.
"""

import decimal
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

DIGIT = 26  # bits; a product of two digits is exact in a double
LEAST_EXPONENT, EXPONENTS = -1073, 2098  # of frexp
HOST_BLOCK, GPU_BLOCK = 1 << 15, 1 << 24  # A block's digits have an exact sum in a double.
GPU_LANES = 32  # Copies of each bin, or a GPU's threads would all queue for a few of them.


def exact_sum(xp: Any, *factors: Any) -> Fraction:
    """The sum of a finite vector, or of the products of two: integer mantissas, by exponent."""
    lanes, bins = 1 if xp is np else GPU_LANES, EXPONENTS * len(factors)
    totals = xp.zeros(bins + 4 * DIGIT + 2, "int64")
    for block in _blocks(xp, *factors):
        parts, exponents = zip(*(_digits(xp, factor) for factor in block), strict=True)
        places: Any = sum(exponents) - LEAST_EXPONENT * len(factors)
        if lanes > 1:
            places = places * lanes + xp.arange(len(places)) % lanes
        for chosen in itertools.product(*parts):
            shift, term = chosen[0]
            terms = [(shift, term)]
            if len(chosen) == 2:
                shift, term = shift + chosen[1][0], term * chosen[1][1]
                high = xp.rint(term * 2.0**-DIGIT)
                terms = [(shift + DIGIT, high), (shift, term - high * 2.0**DIGIT)]
            for shift, term in terms:
                sums = xp.bincount(places, weights=term, minlength=bins * lanes)
                totals[shift : shift + bins] += sums.astype("int64").reshape(bins, lanes).sum(1)
    totals = on_host(totals)
    whole = sum(int(totals[place]) << place for place in np.flatnonzero(totals).tolist())
    return whole * Fraction(2) ** ((LEAST_EXPONENT - 53) * len(factors))


def close_product(xp: Any, vector: Any) -> Fraction:
    """To about 2^-100 for each factor. No partial product may leave the range of a double."""
    with decimal.localcontext(prec=60):
        total = decimal.Decimal(1)
        for (block,) in _blocks(xp, vector):
            head = xp.ones(1 << (len(block) - 1).bit_length())
            head[: len(block)] = widened(xp, block)
            tail = xp.zeros(len(head))
            while (half := len(head) // 2) >= 32:
                a, b = head[:half], head[half:]
                (a1, a0), (b1, b0), rounded = _halves(a), _halves(b), a * b
                error = a1 * b1 - rounded + a1 * b0 + a0 * b1 + a0 * b0  # Dekker's
                error += a * tail[half:] + b * tail[:half]
                head = rounded + error
                tail = error - (head - rounded)
            pairs = zip(head.tolist(), tail.tolist(), strict=True)
            total *= math.prod(decimal.Decimal(a) + decimal.Decimal(b) for a, b in pairs)
    return Fraction(total)


def widened(xp: Any, vector: Any) -> Any:
    """As float64. CuPy's cast alone would flush float32's subnormals to zero."""
    wide = vector.astype("float64")
    if xp is np or vector.dtype != "float32":
        return wide
    bits = xp.ascontiguousarray(vector).view("int32")
    subnormal = (bits & 0x7FFFFF).astype("float64") * 2.0**-149
    return xp.where(bits & 0x7F800000 == 0, xp.where(bits < 0, -subnormal, subnormal), wide)


def on_host(array: Any) -> np.ndarray:
    return np.asarray(array.get() if hasattr(array, "get") else array)


def _blocks(xp: Any, *vectors: Any) -> Iterator[list[Any]]:
    step = HOST_BLOCK if xp is np else GPU_BLOCK
    for start in range(0, len(vectors[0]), step):
        yield [vector[start : start + step] for vector in vectors]


def _digits(xp: Any, vector: Any) -> tuple[list[tuple[int, Any]], Any]:
    """Each 53-bit mantissa as signed digits with their shifts, and each exponent."""
    fractions, exponents = xp.frexp(widened(xp, vector))
    fractions *= 2.0**DIGIT
    high, shift = xp.rint(fractions), 53 - DIGIT
    digits = [(shift, high)]
    if not np.can_cast(vector.dtype, "float32"):
        digits.append((0, (fractions - high) * 2.0**shift))
    return digits, exponents.astype("int64")


def _halves(x: Any) -> tuple[Any, Any]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high

"""Large random arrays whose exact statistics are cheap to know: a block, repeated."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from mgreduce.backends import to_host
from mgreduce.bench.rows import is_nearest

BLOCK_ELEMENTS = 1 << 18


class Dataset:
    def __init__(
        self, shape: tuple[int, ...], kind: str, dtype: str, size: int, device: str
    ) -> None:
        """About `size` bytes. `shape` has -1 for the axis that grows; `kind` is in `_block`."""
        self.grows = shape.index(-1)
        elements = max(size // np.dtype(dtype).itemsize, -math.prod(shape))
        across = -math.prod(shape)
        self.repeats = max(elements // BLOCK_ELEMENTS, 1)
        # An odd period. With a power of two, a GPU thread can meet one value over and over, which
        # is no fair input: torch.var ran up to four times slower than on independent values.
        period = min(elements, BLOCK_ELEMENTS) // across - 1 | 1
        self.block = _block(kind, period * across).astype(dtype).reshape(shape)
        tiles = [self.repeats if length == -1 else 1 for length in shape]
        if device == "cuda":
            import cupy

            self.array = cupy.tile(cupy.asarray(self.block), tiles)
        else:
            self.array = np.tile(self.block, tiles)
        self._moments = functools.cache(self._exact_moments)

    def check(self, stat: str, axis: int | None, result: Any) -> None:
        """Raise unless the result is the exact value, rounded to nearest."""
        values = np.ravel(to_host(result))
        repeats = self.repeats if axis in (None, self.grows) else 1
        first = values[: values.size // (self.repeats // repeats)]
        right = bool((values.reshape(-1, first.size) == first).all())
        name = stat.removeprefix("nan")
        if name in ("min", "max", "argmax"):
            right &= np.array_equal(first, np.ravel(getattr(np, stat)(self.block, axis)))
        else:
            for value, (count, total, squares) in zip(first, self._moments(axis), strict=True):
                mean = total / count
                if name == "count":
                    right &= value == count * repeats
                elif name == "std":
                    right &= is_nearest(value, squares / count - mean**2, squared=True)
                else:
                    right &= is_nearest(value, total * repeats if name == "sum" else mean)
        if not right:
            raise ArithmeticError(f"the {stat} is not the exact value; please report this")

    def _exact_moments(self, axis: int | None) -> list[tuple[int, Fraction, Fraction]]:
        rows = self.block.reshape(1, -1) if axis is None else np.moveaxis(self.block, axis, -1)
        moments = []
        for row in rows:
            fractions, exponents = np.frexp(row[~np.isnan(row)].astype(float))
            shifts, least = (exponents - exponents.min()).tolist(), int(exponents.min())
            digits = (fractions * 2.0**53).astype(np.int64).tolist()
            wholes = [digit << shift for digit, shift in zip(digits, shifts, strict=True)]
            unit = Fraction(2) ** (least - 53)
            moments.append((len(wholes), sum(wholes) * unit, sum(w * w for w in wholes) * unit**2))
        return moments


def _block(kind: str, size: int) -> np.ndarray:
    random = np.random.default_rng(0)
    values = random.standard_normal(size)
    if kind == "spread":
        values *= np.exp2(random.uniform(-60, 60, size))
    elif kind == "gaps":
        values[random.random(size) < 0.1] = np.nan
    return values

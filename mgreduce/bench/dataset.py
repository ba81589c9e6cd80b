"""Large random arrays whose exact statistics are cheap to know: a block, repeated."""

import functools
import math
from typing import Any

import numpy as np

from mgreduce.bench.machine import namespace

BLOCK_ELEMENTS = 1 << 18
GROUPS = 12  # Labels take turns along the first axis, as months do.

# Each kind of data, as tables name it.
KINDS = {
    "normal": "normal values",
    "spread": "exponents over ±60",
    "gaps": "10% NaN",
    "factors": "values near 1",
    "weights": "positive values",
    "cancelling": "values that nearly cancel",
    "offset": "values far from zero",
    "wild": "one column in 500 wild",
    "every": "every exponent",
    "subnormal": "subnormals among every exponent",
    "jumps": "a scale that jumps",
}


class RepeatedBlock:
    def __init__(
        self, shape: tuple[int, ...], kind: str, dtype: str, size: int, device: str
    ) -> None:
        """About `size` bytes. `shape` has -1 for the axis that grows; `kind` is one of KINDS."""
        self.device, self.grows = device, shape.index(-1)
        across = -math.prod(shape)
        elements = max(size // np.dtype(dtype).itemsize, 2 * across)
        self.repeats = max(elements // BLOCK_ELEMENTS, 1)
        # An odd period. With a power of two, a GPU thread can meet one value over and over, which
        # is no fair input: torch.var ran up to four times slower than on independent values.
        period = min(elements, BLOCK_ELEMENTS) // across - 1 | 1
        self.block = make_block(kind, dtype, tuple(period if n == -1 else n for n in shape))
        self.array = self._tiled(self.block)

    @functools.cached_property
    def weight_block(self) -> np.ndarray:
        return make_block("weights", self.block.dtype.name, self.block.shape)

    @functools.cached_property
    def weights(self) -> Any:
        return self._tiled(self.weight_block)

    def _tiled(self, block: np.ndarray) -> Any:
        xp = namespace(self.device)
        tiles = [self.repeats if axis == self.grows else 1 for axis in range(block.ndim)]
        return xp.tile(xp.asarray(block), tiles)


def make_block(kind: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    random, info = np.random.default_rng(list(KINDS).index(kind)), np.finfo(dtype)
    values = random.standard_normal(shape)
    if kind == "spread":
        values *= np.exp2(random.uniform(-60, 60, shape))
    elif kind == "gaps":
        values[random.random(shape) < 0.1] = np.nan
    elif kind == "factors":  # whose product stays in range, however often they are repeated
        values = np.exp(1e-4 * (values - values.mean()))
    elif kind == "weights":
        values = random.uniform(0.5, 1.5, shape)
    elif kind == "cancelling":
        values += 1e-6 - values.mean()
    elif kind == "offset":
        values += 2.0 ** (info.nmant * 2 // 3)
    elif kind == "wild":
        values[:2, ::500] = [[float(info.max) ** 0.9], [float(info.max) ** -0.9]]
    elif kind != "normal":
        return _hard_block(kind, info, values.size, random).reshape(shape)
    return values.astype(dtype)


def _hard_block(kind: str, info: np.finfo, size: int, random: np.random.Generator) -> np.ndarray:
    """Finite values that make exact sums do the most work. `size` is odd.

    Both back ends take a few hundred neighbours at a time, and need a level for each 50 bits
    between their greatest and least exponent, or else take them one by one. So "every" fills the
    whole range in each such stretch, and "subnormal" does so with half of the values subnormal, on
    which some CPUs are slow and a GPU's lanes add to the same digits. "jumps" has narrow stretches,
    but no two in a row that can share their levels.
    """
    half, least = size // 2, info.minexp - info.nmant
    exponents = random.integers(least, info.maxexp, half)
    if kind == "subnormal":
        exponents[::2] = info.minexp - 2
    if kind == "jumps":
        exponents = exponents[np.arange(half) // 2048]
    else:
        exponents[::32], exponents[1::32] = least, info.maxexp - 1
    values = np.ldexp(random.choice([-1, 1], half) * random.uniform(1, 1.99, half), exponents)
    # Each value has its opposite, so that the sum is finite, and is right only if it is exact.
    return np.concatenate([values, -values, [1]]).astype(info.dtype)

"""Seeded data of every dtype, chosen to be hard on sums."""

import ml_dtypes
import numpy as np

from mgreduce.options import STATS

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f2", "f4", "f8", ml_dtypes.bfloat16]
DTYPES = [np.dtype(each) for each in ["?", *INTEGERS, *FLOATS, "c8", "c16", "m8[s]", "M8[ns]"]]
FLAVOURS = ["normal", "offset", "wide", "any bits", "tiny", "huge", "cancelling", "few", "special"]


def stats_of(dtype):
    """Every statistic that the dtype has, but for the product, which is not exact."""
    lacking = {"m": ("var", "std"), "M": ("sum", "var", "std")}.get(np.dtype(dtype).kind, ())
    return tuple(stat for stat in STATS if stat not in ("prod", *lacking))


def sample(dtype, shape, flavour="normal", seed=0):
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    size = int(np.prod(shape))
    if dtype.kind == "c":
        values = _floats(np.finfo(dtype).dtype, 2 * size, flavour, random).view(dtype)
    elif dtype.kind in "mM":
        ticks = _integers(np.dtype("i8"), size, flavour, random)
        if flavour == "special":
            ticks[random.random(size) < 0.1] = np.iinfo(np.int64).min
        values = ticks.view(dtype)
    elif dtype.kind == "b":
        values = random.random(size) < random.choice([0, 0.5, 1])
    else:
        values = (_integers if dtype.kind in "iu" else _floats)(dtype, size, flavour, random)
    return values.reshape(shape)


def _integers(dtype, size, flavour, random):
    info = np.iinfo(dtype)
    if flavour in ("any bits", "wide"):
        return random.integers(info.min, info.max, size, dtype, endpoint=True)
    if flavour in ("huge", "cancelling"):
        return random.choice(
            np.array([info.min, info.min + 1, info.max - 1, info.max], dtype), size
        )
    return random.integers(max(info.min, -3), 4 if flavour == "few" else 100, size, dtype)


def _floats(dtype, size, flavour, random):
    info = ml_dtypes.finfo(dtype)
    if flavour in ("any bits", "cancelling"):
        values = random.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
        with np.errstate(invalid="ignore"):
            values[~np.isfinite(values)] = 0
        if flavour == "cancelling":
            half = max(size - 1, 0) // 2
            values[half : 2 * half] = -values[:half]
        return random.permutation(values)

    values = random.standard_normal(size)
    if flavour == "offset":
        values += 2.0 ** (info.nmant - 2)
    elif flavour == "wide":
        values *= np.exp2(random.uniform(-1, 1, size) * min(60, info.maxexp - 4))
    elif flavour == "tiny":
        values *= float(info.smallest_subnormal) * np.exp2(random.integers(0, info.nmant + 5, size))
    elif flavour == "huge":
        values = float(info.max) * random.uniform(-0.5, 1, size)
    elif flavour == "few":
        values = random.choice([-1, -0.0, 0.0, 0.5, 1], size)
    elif flavour == "special":
        kinds = random.permutation([np.nan, -np.nan, np.inf, -np.inf])[: random.integers(1, 4)]
        chosen = random.random(size) < random.choice([0.01, 0.2, 0.9])
        values[chosen] = random.choice(kinds, chosen.sum())
    return values.astype(dtype)

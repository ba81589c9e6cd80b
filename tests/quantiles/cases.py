"""Seeded random calls, of every dtype, layout, method and kind of q."""

import numpy as np

from tests.quantiles.oracle import DISCRETE, METHODS
from tests.samples import DTYPES, FLAVOURS, sample

REAL = [dtype for dtype in DTYPES if dtype.kind != "c"]


def pick(random, options):
    return options[random.integers(len(options))]


def random_call(seed, dtypes=REAL, sizes=(1, 2, 3, 7, 18, 40), rearranged=True):
    """An array, q, axis, and the options of `check`."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(pick(random, dtypes))
    shape = [pick(random, sizes), *random.integers(1, 5, random.integers(3))]
    array = sample(dtype, random.permutation(shape), pick(random, [*FLAVOURS, "special"]), seed)
    if rearranged:
        array = _rearranged(array, random)
    several = tuple(random.permutation(array.ndim)[: random.integers(array.ndim + 1)].tolist())
    axis = pick(random, [None, 0, -1, int(np.argmax(array.shape)), several])
    tiny = pick(random, [5e-324, 1e-300, 2.0**-60])
    fractions = [0, 1, 0.5, 0.25, 0.1, tiny, 1 - 2.0**-53, *random.random(3)]
    some = random.choice(fractions, pick(random, [1, 3, (2, 2)]))
    q = pick(random, [0.5, float(some.flat[0]), some, some, some.astype("f4"), np.array([1, 0])])
    options = {"method": pick(random, DISCRETE if dtype.kind == "b" else METHODS)}
    options.update({name: pick(random, [False, True]) for name in ("skipna", "keepdims")})
    return array, q, axis, options


def _rearranged(array, random):
    how = random.integers(8)
    if how == 0 and array.dtype.kind != "V":
        return array.astype(array.dtype.newbyteorder())
    if how == 1 and array.dtype.kind != "V":
        return np.ma.MaskedArray(array, random.random(array.shape) < pick(random, [0.2, 0.9]))
    if how == 2:
        return np.broadcast_to(array[:1], array.shape)
    if how == 3:
        space = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        space[...] = array
        return space
    return {4: array.T, 5: array[::-1, ...], 6: array[..., ::2]}.get(how, array)

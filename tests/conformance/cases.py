"""Seeded calls: every layout of an array, and arguments both right and wrong."""

import random
from typing import NamedTuple

import numpy as np

from tests.samples import sample

_COMMON = ("keepdims", "out")
_TAKES = {
    "sum": (*_COMMON, "where", "dtype", "initial"),
    "prod": (*_COMMON, "where", "dtype", "initial"),
    "mean": (*_COMMON, "where", "dtype"),
    "var": (*_COMMON, "where", "dtype", "ddof", "correction"),
    "std": (*_COMMON, "where", "dtype", "ddof", "correction"),
    "min": (*_COMMON, "where", "initial"),
    "max": (*_COMMON, "where", "initial"),
    "argmin": _COMMON,
    "argmax": _COMMON,
}
ARGUMENTS = {
    **_TAKES,
    **{f"nan{name}": takes for name, takes in _TAKES.items()},
    "any": (*_COMMON, "where"),
    "all": (*_COMMON, "where"),
    "count_nonzero": ("keepdims",),
}
RESULT_DTYPES = ["f2", "f4", "f8", float, "c8", "c16", "i1", "i8", "u8", bool]


def _sliced(array):
    wider = np.zeros([2 * size + 1 for size in array.shape], array.dtype)
    view = wider[(*[slice(1, None, 2)] * array.ndim, ...)]
    view[...] = array
    return view


def _reversed(array):
    box = (*[slice(None, None, -1)] * array.ndim, ...)
    return array[box].copy()[box]


def _transposed(array):
    order = np.roll(np.arange(array.ndim), 1)
    return array.transpose(order).copy().transpose(np.argsort(order))


def _broadcast(array):
    return np.broadcast_to(array[:1], array.shape) if array.ndim else array


def _unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


LAYOUTS = {
    "C": np.array,
    "Fortran": lambda array: np.array(array, order="F"),
    "transposed": _transposed,
    "sliced": _sliced,
    "reversed": _reversed,
    "broadcast": _broadcast,
    "unaligned": _unaligned,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}


class Case(NamedTuple):
    name: str
    array: np.ndarray
    axis: object
    options: dict

    @property
    def stat(self):
        return self.name.removeprefix("nan")


class Cases:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        sizes = [0, 1, 1, 2, 2, 3, 3, 4, 5]
        return tuple(self.pick(sizes) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 3, 3, 4])))

    def values(self, dtype, shape, stat=None):
        seed = self.random.getrandbits(32)
        if stat != "prod":
            flavour = self.pick(["normal", "few", "special", "special", "offset", "huge"])
            return sample(dtype, shape, flavour, seed)
        # Factors whose products are exact, so that even they can be compared bit for bit.
        values = sample(dtype, shape, "few", seed)
        if values.dtype.kind in "fc" and self.chance(0.4):
            values[self.booleans(shape, 0.2)] = self.pick([np.nan, np.inf])
        return values

    def array(self, dtype, stat=None):
        return LAYOUTS[self.pick(list(LAYOUTS))](self.values(dtype, self.shape(), stat))

    def booleans(self, shape, share=None):
        share = self.pick([0, 0.5, 0.8, 1]) if share is None else share
        return np.asarray(np.random.default_rng(self.random.getrandbits(32)).random(shape) < share)

    def axis(self, ndim, *, several=True):
        axes = self.random.sample(range(ndim), self.random.randint(0, ndim))
        axes = tuple(axis - self.pick([0, ndim]) for axis in axes)
        single = self.pick([int, np.int8])(axes[0]) if axes else None
        return self.pick([None, single, single, axes if several else single])

    def any_axis(self, ndim, several):
        if self.chance(0.92):
            return self.axis(ndim, several=several)
        return self.pick([ndim, -ndim - 1, 0, -1, (0, 0), (0, -ndim), (0,), [0], 0.0, "0", True])

    def mask(self, shape):
        """It broadcasts to the shape."""
        shape = shape[self.random.randint(0, len(shape)) if self.chance(0.4) else 0 :]
        return self.booleans([1 if self.chance(0.2) else size for size in shape])

    def where(self, array):
        mask = self.mask(array.shape)
        if self.chance(0.05):
            return self.pick([mask.astype(int), self.booleans((7,)), mask[None, ...]])
        return self.pick([mask, mask, _sliced(mask), mask.tolist() if mask.size else mask, False])

    def initial(self, array):
        if array.dtype.kind in "mM":
            return np.array(self.pick([0, 5, "NaT"]), array.dtype)[()]
        odd = [np.nan, np.inf, -1, 300, 2.5, np.float32(0.25)]
        return self.pick(odd if self.chance(0.3) else [0, 1, 2, np.int8(4)])

    def out(self, name, array, axis, options):
        try:
            keepdims = options.get("keepdims", False)
            shape = np.sum(np.zeros(array.shape), axis, keepdims=keepdims).shape
        except (TypeError, ValueError):
            shape = ()
        if self.chance(0.05):
            return self.pick([np.zeros((*shape, 2)), [0], np.broadcast_to(0.0, shape)])
        if "arg" in name:
            dtype = self.pick([np.intp, np.intp, "i4", "f8"])
        elif array.dtype.kind in "mM":
            dtype = bool if name in ("any", "all") else array.dtype
        else:
            dtype = self.pick([array.dtype, "f4", "f8", ">f8", "i8", "c16"])
        return self.pick([np.array, _sliced])(np.ones(shape, dtype))

    def call(self, name, dtype, allowed=None):
        stat = name.removeprefix("nan")
        array = self.array(dtype, stat)
        axis = self.any_axis(array.ndim, "arg" not in name)
        makers = {
            "keepdims": lambda: self.chance(0.8),
            "where": lambda: self.where(array),
            "dtype": lambda: self.pick(RESULT_DTYPES),
            "initial": lambda: self.initial(array),
            "ddof": lambda: self.pick([0, 1, 1, 2, 0.5, -1, np.int8(3)]),
            "correction": lambda: self.pick([0, 1, 1.5]),
            "out": lambda: self.out(name, array, axis, options),
        }
        options = {}
        for argument, make in makers.items():
            takes = argument in ARGUMENTS[name] and argument in (allowed or makers)
            if takes and self.chance(0.3 if argument != "correction" else 0.15):
                options[argument] = make()
        if stat in ("min", "max") and "initial" in options and "out" in options:
            options["initial"] = np.ones((), array.dtype)[()]  # NumPy converts it for `out`
        if not array.ndim and axis in (0, -1):
            options.pop("where", None)  # with it, NumPy's mean lets this axis pass by accident
        return Case(name, array, axis, options)

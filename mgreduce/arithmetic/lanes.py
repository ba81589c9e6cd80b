"""Eight doubles as one value of compiled code, so that SIMD does not depend on the optimiser.

Lanes take +, -, *, /, abs and comparisons, whose truths take &, | and ~. A float stands for eight
of itself. `lanes_jit.py` has the machine code of the functions below, which Python cannot call.
"""

import functools
from typing import Any

import numpy as np

Lanes = Any
LANES = 8

# The dtypes that `load` and `store` know, by their place here.
FORMS = (
    *("float32", "float64", "float16", "bfloat16"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    "bool8",  # Any byte but zero is true.
)
SWAPPED = 16  # is added to a form whose bytes are in the other order. Only `load` takes that.


@functools.cache
def form_of(dtype: np.dtype) -> int:
    """This one is for Python."""
    return FORMS.index("bool8" if dtype.kind == "b" else dtype.name) + SWAPPED * (
        not dtype.isnative
    )


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no branch. Also for floats, as are the next three."""


def square_root(x: Any) -> Any:
    """Rounded once."""


def with_sign(x: Any, sign: Any) -> Any:
    """As copysign."""


def binade(x: Any) -> Any:
    """The greatest power of two up to |x|, or zero for a subnormal."""


def repeated(x: float) -> Lanes:
    """In every lane."""


def lane_numbers() -> Lanes:
    """0 to 7."""


def below(x: Lanes) -> Lanes:
    """The float before a positive one, and NaN for zero."""


def fraction(x: Lanes) -> Lanes:
    """Its sign and digits, from 1 to 2 in magnitude."""


def exponent(x: Lanes) -> Lanes:
    """From its field: -1023 for zero or a subnormal, and 1024 for an infinity or NaN."""


def exp2(power: Lanes) -> Lanes:
    """For a whole number from -1022 to 1023."""


def lesser(a: Lanes, b: Lanes) -> Lanes:
    """With -0.0 below 0.0, and NaN if either is."""


def as_bits(truths: Any) -> Any:
    """An integer with a bit for each lane."""


def evens(state: tuple[Lanes, ...]) -> Any:
    """Lanes 0, 2, 4 and 6 of each, twice."""


def odds(state: tuple[Lanes, ...]) -> Any:
    """Lanes 1, 3, 5 and 7 of each, twice."""


def read(array: Any, first: int, pitch: int, like: tuple[Lanes, ...]) -> Any:
    """As many as `like` has, from a float64 array, `pitch` elements apart."""


def write(array: Any, first: int, pitch: int, state: tuple[Lanes, ...]) -> None:
    """The inverse of `read`."""


def load(address: int, stride: int, last: int, form: int) -> Lanes:
    """Elements `stride` bytes apart. Lanes after `last` repeat it.

    An integer that a double may not hold, from 2**53 up in magnitude, is read as infinite.
    """


def word(address: int) -> Any:
    """The int64 that lies there."""


def integer_at(address: int, index: int, size: int) -> Any:
    """One of the signed integers of 4 or 8 bytes that start there."""


def float_at(address: int, index: int, size: int) -> Any:
    """As `integer_at`, for floats."""


def load_truths(address: int, stride: int, last: int) -> Any:
    """As `load`, for bools."""


def extreme_integers(address: int, pace: int, steps: int, form: int, sign: float) -> Any:
    """Each lane's least, or greatest if `sign` is negative, and the first step at which it lies.

    There are 1 to 256 steps of adjacent integers. They are compared at their own width.
    """


def sum_integers(address: int, pace: int, steps: int, form: int) -> Lanes:
    """Each lane's, over 1 to 256 steps of adjacent integers of up to 32 bits."""


def store(address: int, stride: int, last: int, form: int, x: Lanes) -> None:
    """The lanes up to `last`. One that the form does not hold exactly writes any value."""


def in_registers(record: Any) -> Any:
    """A copy that no store can change, so that its fields need not be read again after each."""


def prefetch(address: int) -> None:
    """Start to bring it into the cache. It need not be valid."""

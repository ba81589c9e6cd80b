"""A table's rows as named columns that have one form for any order of batches and any device.

Counts are uint64, sums are `ExactSums`, and extremes have the elements' dtype.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mgreduce.arithmetic.grid import LIMBS, ORIGIN
from mgreduce.arithmetic.sums import ExactSums
from mgreduce.operators import product
from mgreduce.operators.dtypes import kind_of, parts_of
from mgreduce.operators.extremes import Extremes
from mgreduce.operators.moments import Sums
from mgreduce.operators.operator import Finishing, Operator, State
from mgreduce.operators.partial import Partial
from mgreduce.operators.product import Product
from mgreduce.operators.request import Request
from mgreduce.operators.specials import KINDS, Specials
from mgreduce.operators.tally import Count, Nonzero
from mgreduce.operators.weighted import OF_WEIGHTS, Weighted

Columns = dict[str, Any]

COUNTS = "count", "terms"  # of the elements that a table kept, without and with weights
EXTREMES = "min", "max"
SPECIALS = "nan", "+inf", "-inf"
# A product's `sign`.
_ZERO, _POSITIVE, _NEGATIVE, _TOO_LARGE = range(4)
# Σwx² is split at these limbs of the grid, and its outer parts are stored moved by ORIGIN limbs.
_NEAR_LIMBS = LIMBS - 4


def layout_of(request: Request) -> dict[str, Any]:
    """The columns in order, each with its dtype or, for a sum, the digits of its rows."""
    found: dict[str, Any] = {}
    for operator in request.operators:
        names = _names(operator, request)
        if isinstance(operator, Sums):
            found |= zip(names, _digits(operator), strict=True)
        else:
            found |= dict.fromkeys(
                names, request.element if isinstance(operator, Extremes) else np.dtype(np.uint64)
            )
    return found


def columns_of(part: Partial, request: Request) -> Columns:
    found: Columns = {}
    for operator, state in zip(part.operators, part.states, strict=True):
        found |= zip(_names(operator, request), _columns(operator, state, part.counts), strict=True)
    return found


def partial_of(columns: Columns, request: Request) -> Partial:
    """The flags of the sums are made from the counts of special values."""
    states: list[State] = []
    for operator in request.operators:
        own = [columns[name] for name in _names(operator, request)]
        if isinstance(operator, Sums):
            states.append((_flags(operator, request, states), *own))
        elif isinstance(operator, Extremes):
            states.append(_ranks(operator, own, states[0][0] > 0))
        elif isinstance(operator, Product):
            states.append(_product(operator, own[0], own[1], states[0][0][:, 0] > 0))
        else:
            states.append((np.stack(own, axis=1),))
    return Partial(request.operators, tuple(states), (len(states[0][0]),), ())


def _names(operator: Operator, request: Request) -> list[str]:
    parts = (".real", ".imag") if parts_of(request.element) == 2 else ("",)
    weighted = request.weight is not None
    sums = [("wx" if weighted else "x") + part for part in parts]
    if isinstance(operator, Count):
        return ["terms" if weighted else "count"]
    if isinstance(operator, Nonzero):
        return ["nonzero"]
    if isinstance(operator, Extremes):
        return [*EXTREMES]
    if isinstance(operator, Product):
        return ["prod.sign", "prod.size"]
    if isinstance(operator, Specials):
        return [f"{name}.{kind}" for name in sums + ["w"] * weighted for kind in SPECIALS]
    if isinstance(operator, Weighted):
        return [*sums, "w", "wxx", "wxx.low", "wxx.high"][: operator.accumulators]
    powers = ("x", "xx")[: operator.accumulators // len(parts)]
    return [power + part for part in parts for power in powers]


def _digits(operator: Sums) -> tuple[int, ...]:
    if isinstance(operator, Weighted):
        return operator.windows
    return operator.digits * parts_of(operator.element)


def _columns(operator: Operator, state: State, counts: np.ndarray) -> Iterator[Any]:
    if isinstance(operator, Weighted) and operator.level == 2:
        yield from (*state[1:3], *_split_alike(*state[3:]))
    elif isinstance(operator, Sums):
        yield from state[1:]
    elif isinstance(operator, Extremes):
        for stat in operator.stats:
            yield operator.finish(state, Finishing(stat, operator.element, counts, 0, False))[0]
    elif isinstance(operator, Product):
        yield from _sign_and_size(operator, state[0], counts)
    else:
        yield from state[0].T


def _flags(operator: Sums, request: Request, states: list[State]) -> np.ndarray:
    flags = operator.empty(0)[0]
    flags = np.zeros((len(states[0][0]), flags.shape[1]), flags.dtype)
    if isinstance(counter := request.operators[-2], Specials):
        places = [*range(parts_of(request.element)), *[OF_WEIGHTS] * counter.weighted]
        for source, place in enumerate(places):
            for kind in range(KINDS):
                flags[:, place] |= (states[-1][0][:, KINDS * source + kind] > 0).view("u1") << kind
    return flags


def _ranks(operator: Extremes, ends: list[np.ndarray], kept: np.ndarray) -> State:
    values, kind = np.stack(ends, axis=1)[..., None], kind_of(operator.element)
    if kind in "cm":
        values = values.view(np.int64 if kind == "m" else values.real.dtype)
    return operator.from_elements(values, np.repeat(kept.astype(np.int64) - 1, 2, axis=1))


def _sign_and_size(operator: Product, words: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """A product of integers rounds only beyond 64 bits, and can never come back but as zero."""
    words = words.copy()
    negative = words.view(np.float64)[:, 2] < 0
    words.view(np.float64)[negative, 2:] *= -1
    sizes = operator.finish((words,), Finishing("prod", np.dtype(np.uint64), counts, 0, False))[0]
    signs = np.select([sizes == 0, negative], [_TOO_LARGE, _NEGATIVE], _POSITIVE)
    signs[words[:, 0] & product.ZERO > 0] = _ZERO
    return [signs.astype(np.uint64), sizes]


def _product(operator: Product, signs: np.ndarray, sizes: np.ndarray, kept: np.ndarray) -> State:
    (words,) = operator.empty(len(signs))
    upper, lower = (sizes >> 32 << 32).astype(float), (sizes & 0xFFFFFFFF).astype(float)
    head = np.select([signs == _TOO_LARGE, signs == _ZERO], [2.0**100, 1], upper + lower)
    tail = np.where(np.isin(signs, (_POSITIVE, _NEGATIVE)), upper - head + lower, 0)
    exponents = np.frexp(head)[1] - 1
    words[:, 0], words[:, 1] = product.STARTED | product.ZERO * (signs == _ZERO), exponents
    fractions = np.ldexp([head, tail], -exponents) * np.where(signs == _NEGATIVE, -1, 1)
    words.view(np.float64)[:, 2:] = fractions.T
    words[~kept] = 0
    return (words,)


def _split_alike(near: ExactSums, tiny: ExactSums, vast: ExactSums) -> list[ExactSums]:
    """Back ends share the terms of Σwx² among its three sums in their own ways.

    Here the first has all that lies on the grid below `_NEAR_LIMBS`, as nearly every sum does.
    """
    firsts, sizes, _ = near.as_digits()
    rows = np.flatnonzero(tiny.rows.any(1) | vast.rows.any(1) | (firsts + sizes > _NEAR_LIMBS))
    if not len(rows):
        return [near, tiny, vast]
    shift, half = 32 * ORIGIN, 1 << 32 * _NEAR_LIMBS - 1
    split = []
    for middle, low, high in zip(
        *(each[rows].as_integers() for each in (near, tiny, vast)), strict=True
    ):
        upper, low = divmod(low + (middle << shift) + (high << 2 * shift), 1 << shift)
        middle = (upper + half) % (2 * half) - half
        split.append((middle, low, upper - middle >> shift))
    found = []
    for old, new in zip((near, tiny, vast), zip(*split, strict=True), strict=True):
        change = ExactSums.from_integers(new, old.rows.shape[1] - 1) + -old[rows]
        found.append(old.take(np.arange(len(old))).added_at(rows, change))
    return found

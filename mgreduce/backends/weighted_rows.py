"""Weighted elements in rows, on the host or on a GPU: their survey, and quantiles by sorting.

The same array operations serve both back ends. They are all on integers.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.arrays import on_gpu
from mgreduce.backends.best import Best
from mgreduce.backends.cpu import topk as cpu
from mgreduce.backends.cuda import runtime
from mgreduce.backends.cuda import topk as cuda
from mgreduce.backends.piece import Piece
from mgreduce.operators.dtypes import NOT_A_TIME, kind_of
from mgreduce.operators.keys import carrier, order_of, values_of
from mgreduce.operators.quantiles import Quantiles
from mgreduce.operators.request import Request
from mgreduce.operators.weighted_quantiles import Scale, Survey, bits_of_dtype, fractions_of

# An int64 holds 128 products of two such digits: more than a sum of float64 has digits.
DIGIT_BITS = 28
DIGIT = (1 << DIGIT_BITS) - 1
MOST_DIGITS = 1 << 26  # that are held at once, unless one row has more


class Rows(NamedTuple):
    values: Any  # (outputs, elements), as their `carrier`
    weights: Any  # their bits, which are zero for the elements that are left out
    survey: Survey


def rows_of(piece: Piece, request: Request, place: Callable[[Any], Any]) -> Rows:
    """`place` brings an array to the device for the work."""
    assert request.weight is not None
    shape = math.prod(piece.output_shape), piece.elements

    def matrix(array: Any) -> Any:
        array = array.view(carrier(array.dtype)).transpose(*piece.kept_axes, *piece.axes)
        native = array.dtype.newbyteorder("=")
        return place(array.astype(native, order="C", copy=False).reshape(shape))

    values, weights = matrix(piece.data), matrix(piece.weights).view(f"u{request.weight.itemsize}")
    word, (_, sign, infinity) = weights.dtype.type, bits_of_dtype(request.weight)
    if kind_of(request.weight) == "f":
        weights = weights * (weights != word(sign))  # -0.0
    if (keep := piece.keep()) is None:
        counts = present = np.zeros_like(weights[:, 0], np.int64) + shape[1]
    else:
        keep = matrix(keep)
        weights, present = weights * keep, keep.sum(axis=1)
        counts = present
    if (missing := _missing(values, request.element)) is not None and missing.any():
        counts = present - (missing if keep is None else missing & keep).sum(axis=1)
        if request.skipna:  # A negative weight stays, to be refused as NumPy does.
            if kind_of(request.weight) in "if":
                missing &= weights - word(sign) > word(infinity)
            weights = weights * ~missing
    greatest = weights.max(axis=1).astype(np.uint64)
    below = (weights - word(1)).min(axis=1).astype(np.uint64) | ~np.uint64(0) * (greatest == 0)
    survey = Survey(present, counts, (weights != 0).sum(axis=1), below, greatest)
    return Rows(values, weights, survey)


def _missing(values: Any, element: np.dtype) -> Any:
    if kind_of(element) == "f":
        _, sign, infinity = bits_of_dtype(element)
        return values & (sign - 1) > infinity
    return values == NOT_A_TIME if kind_of(element) == "m" else None


def select(rows: Rows, quantiles: Quantiles) -> tuple[Any, Any]:
    """The bits of the values, as (q, outputs), and whether each output had no element to use."""
    (values, weights, survey), request = rows, quantiles.request
    piece, (outputs, length) = Piece.of(values, (1,)), values.shape
    scale, order = survey.scale(request, length), order_of(request.element, False, False)
    if on_gpu(values):
        (best,) = cuda.select(piece, values.dtype, order, length, True, 1)
    else:
        best = cpu.select(piece, order, length, True)
    held = (length + 4 * quantiles.q.size) * -(-scale.width // DIGIT_BITS)  # for each row
    step = max(MOST_DIGITS // held, 1)
    parts = [
        _chosen(best.rows(some), weights[some], survey.of(some), scale, quantiles)
        for some in (slice(start, start + step) for start in range(0, outputs, step))
    ]
    spoilt = (survey.counts < survey.present) & (not request.skipna)
    keys = np.where(spoilt | (survey.counts == 0), order.top, np.concatenate(parts, axis=1))
    keys = keys.astype(order.dtype, order="C", copy=False)
    bits = (cuda.values_of if on_gpu(keys) else values_of)(keys, order, request.element)
    return bits, (survey.counts == 0) & ~spoilt


def _chosen(best: Best, weights: Any, survey: Survey, scale: Scale, quantiles: Quantiles) -> Any:
    """The key at which the running sum of each sorted row's weights first passes each rank."""
    (outputs, length), place = weights.shape, functools.partial(runtime.placed, like=weights)
    starts = (runtime.current().cupy if on_gpu(weights) else np).arange(outputs) * length
    weights, equal = weights.take(best.indices + starts[:, None]), survey.are_equal
    sums, totals, before = [], [], []
    for digit in _digits(weights, scale, equal if equal.any() else None):
        sums.append(digit.cumsum())  # of all rows as one, which is faster
        before.append(sums[-1][::length] - digit[:, 0])
        totals.append(sums[-1][length - 1 :: length] - before[-1])
    ranks = _ranks(totals, quantiles.q, place)
    if equal.any():  # Each of those weighs 1, and gets the rank that it would without weights.
        fewest, most = int(survey.positive.min()), int(survey.positive.max())
        table = place(quantiles.locate(np.arange(fewest, most + 1))[0][0])
        plain = table.take(survey.positive - fewest, axis=1)
        ranks = [np.where(equal, 0 if at else plain, rank) for at, rank in enumerate(ranks)]
    ranks = [rank + each for rank, each in zip(ranks, before, strict=True)]

    found, last = np.zeros_like(ranks[0]) + starts, starts + (length - 1)
    for bit in reversed(range((length - 1).bit_length())):
        probe, left = np.minimum(found + ((1 << bit) - 1), last), 0
        for rank, running in zip(ranks, sums, strict=True):
            left = (left >> DIGIT_BITS) + rank - running.take(probe)
        found = np.where(left >= 0, np.minimum(probe + 1, last), found)
    return best.keys.take(found)


def _digits(weights: Any, scale: Scale, as_ones: Any) -> Any:
    """Each weight's digits in turn, from the lowest, as int64. `as_ones` picks rows to count."""
    word, bits = np.uint64, weights.astype(np.uint64, copy=False)
    exponent = np.maximum(bits >> word(scale.fraction_bits), word(1)) - word(1)
    size = bits - (exponent << word(scale.fraction_bits))
    shift = exponent.astype(np.int16) - scale.lowest
    if as_ones is not None:
        size, shift = np.where(as_ones[:, None], bits != 0, size), shift * ~as_ones[:, None]
    for low in range(0, scale.width, DIGIT_BITS):
        # C leaves a shift by 64 undefined, so the one to the right takes two steps.
        up, down = (shift - low).clip(0, DIGIT_BITS), (low - shift).clip(0, 64)
        up, down = up.astype(np.uint8), down.astype(np.uint8)
        yield (size >> (down >> 1) >> (down - (down >> 1)) << up & word(DIGIT)).view(np.int64)


def _ranks(totals: list[Any], q: np.ndarray, place: Callable[[Any], Any]) -> list[Any]:
    """The digits of ceil(q * total) - 1, or of 0 if q is 0, each as (q, outputs).

    That is the floor of the total times any number a little below q: so little, that the product
    falls by no more than one over q's denominator.
    """
    totals, fractions = _carried([*totals, 0]), fractions_of(q)
    places = len(totals) - (-max(each.denominator for each in fractions).bit_length() // DIGIT_BITS)
    scaled = [max(math.ceil(each * 2 ** (DIGIT_BITS * places)) - 1, 0) for each in fractions]
    digits = [[[each >> DIGIT_BITS * at & DIGIT] for each in scaled] for at in range(places)]
    factor, stacked = place(np.array(digits, np.int64)), np.stack(totals)[:, None]
    product = np.zeros_like(stacked, shape=(len(totals) + places, q.size, stacked.shape[-1]))
    for at in range(places):
        product[at : at + len(totals)] += factor[at] * stacked
    *lower, high, top = _carried([product[at] for at in range(len(product))])[places:]
    return [*lower, high + (top << DIGIT_BITS)]


def _carried(digits: list[Any]) -> list[Any]:
    for at in range(len(digits) - 1):
        digits[at : at + 2] = digits[at] & DIGIT, digits[at + 1] + (digits[at] >> DIGIT_BITS)
    return digits

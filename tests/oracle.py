"""The right answers, from exact fractions. Shares no code with the product."""

import collections
import copy
import functools
import hashlib
import itertools
import math
import pickle
from fractions import Fraction

import numpy as np

NAT = np.iinfo(np.int64).min


def remembered(oracle):
    """Each back end, strategy and chunking asks for the same answers."""
    answers = {}

    @functools.wraps(oracle)
    def ask(*arguments, **options):
        try:
            key = hashlib.sha256(pickle.dumps((arguments, options))).digest()
        except TypeError:  # such as a memoryview
            return oracle(*arguments, **options)
        if key not in answers:
            answers[key] = oracle(*arguments, **options)
        return copy.deepcopy(answers[key])

    return ask


def rounded(value, dtype, root=False):
    """A fraction, or its square root, to the nearest value of the dtype with ties to even."""
    return _rounded_ratio(*Fraction(value).as_integer_ratio(), dtype, root)


def _rounded_ratio(signed, below, dtype, root=False):
    """It need not be in lowest terms, which for a long product take long to find."""
    dtype, above = np.dtype(dtype), abs(signed)
    power = 2 if root else 1
    place = 0
    if dtype.kind == "f" and above:
        info = np.finfo(dtype)
        top = above.bit_length() - below.bit_length()
        top -= above << max(-top, 0) < below << max(top, 0)
        place = max(top // power, info.minexp) - info.nmant
    above, below = above << max(-power * place, 0), below << max(power * place, 0)
    units = math.isqrt(above // below) if root else above // below
    past_middle = above * 2**power - (2 * units + 1) ** power * below
    units += past_middle > 0 or (past_middle == 0 and units % 2 == 1)
    if dtype.kind == "f":
        too_large = units.bit_length() + place > np.finfo(dtype).maxexp
        result = math.inf if too_large else math.ldexp(units, place)
        return dtype.type(-result if signed < 0 else result)
    whole = -units if signed < 0 else units
    if dtype.kind in "mM":
        if not NAT < whole < -NAT:
            raise OverflowError
        return np.array(whole, np.int64).view(dtype)[()]
    return dtype.type(whole)  # raises OverflowError


def missing(dtype):
    if dtype.kind in "iub":
        raise ValueError
    return np.array(
        {"f": math.nan, "c": complex(math.nan, math.nan)}.get(dtype.kind, "NaT"), dtype
    )[()]


def _numbers(array):
    """Python numbers, with NaN for NaT."""
    if array.dtype.kind in "mM":
        return [math.nan if tick == NAT else tick for tick in array.astype(np.int64).tolist()]
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    return array.tolist()


def sum_of_ratios(ratios, power=1):
    """Of pairs whose second is a power of two. Fractions would seek a divisor at every step."""
    tops = collections.defaultdict(int)
    for top, bottom in ratios:
        tops[bottom] += top**power
    unit = max(tops, default=1)
    total = sum(top * (unit // bottom) ** power for bottom, top in tops.items())
    return Fraction(total, unit**power)


def product_as_ratio(numbers):
    product, places = 1, 0
    for number in numbers:
        top, bottom = number.as_integer_ratio()
        product, places = product * top, places + bottom.bit_length() - 1
    return product, 1 << places


@functools.lru_cache(512)  # The sum, mean, variance and deviation of a row share their sums.
def _exact_sum(numbers, power):
    return sum_of_ratios([number.as_integer_ratio() for number in numbers], power)


def _real_sum(numbers, dtype, divisor):
    special = list(itertools.filterfalse(math.isfinite, numbers))
    if not special:
        return rounded(_exact_sum(tuple(numbers), 1) / divisor, dtype)
    return missing(dtype) if math.isnan(sum(special)) else dtype.type(sum(special))


def _sum(numbers, dtype, mean):
    if mean and not numbers:
        return missing(dtype)
    divisor = len(numbers) if mean else 1
    if dtype.kind != "c":
        return _real_sum(numbers, dtype, divisor)
    parts = [number.real for number in numbers], [number.imag for number in numbers]
    results = [_real_sum(part, np.finfo(dtype).dtype, divisor) for part in parts]
    if mean and isinstance(numbers[0], complex):  # NumPy's division by n + 0j
        finite = [all(map(math.isfinite, part)) for part in parts]
        results = [value if finite[1 - at] else math.nan for at, value in enumerate(results)]
    return dtype.type(complex(*results))


def _spread(numbers, dtype, root, ddof, skipna):
    parts = [number.real for number in numbers], [number.imag for number in numbers]
    if not numbers or not all(map(math.isfinite, parts[0] + parts[1])):
        return missing(dtype)
    count = len(numbers)
    parts = [tuple(part) for part in parts if any(part)]
    scatter = sum(_exact_sum(part, 2) - _exact_sum(part, 1) ** 2 / count for part in parts)
    if count <= ddof:
        return dtype.type(math.inf) if scatter and not skipna else missing(dtype)
    return rounded(scatter / (count - Fraction(ddof)), dtype, root)


def _complex_product(numbers, dtype):
    if not all(math.isfinite(part) for x in numbers for part in (x.real, x.imag)):
        return missing(dtype)
    real, imaginary, below = 1, 0, 1
    for number in numbers:
        (a, c), (b, d) = number.real.as_integer_ratio(), number.imag.as_integer_ratio()
        unit = max(c, d)
        a, b, below = a * (unit // c), b * (unit // d), below * unit
        real, imaginary = real * a - imaginary * b, real * b + imaginary * a
    part = np.finfo(dtype).dtype
    return dtype.type(complex(*(_rounded_ratio(x, below, part) for x in (real, imaginary))))


def _product(numbers, dtype, signed_zeros):
    if any(number != number for number in numbers):
        return missing(dtype)
    if any(isinstance(number, complex) for number in numbers):
        return _complex_product(numbers, dtype)
    if dtype.kind == "c":
        real = _product(numbers, np.finfo(dtype).dtype, signed_zeros)
        return missing(dtype) if real != real else dtype.type(real)
    if 0 in numbers or math.inf in map(abs, numbers):
        result = math.prod(x if abs(x) in (0, math.inf) else math.copysign(1, x) for x in numbers)
        result = result if signed_zeros else result + 0.0
        return missing(dtype) if result != result else dtype.type(result)
    return _rounded_ratio(*product_as_ratio(numbers), dtype)


def _place(numbers, greatest, signed_zeros):
    def rank(at):
        parts = numbers[at].real, numbers[at].imag
        return (*parts, *(math.copysign(1, part) * signed_zeros for part in parts))

    first_nan = next((at for at, number in enumerate(numbers) if number != number), None)
    if first_nan is not None:
        return first_nan
    best, reals = max if greatest else min, [number.real for number in numbers]
    extreme = best(reals)
    return best([at for at, real in enumerate(reals) if real == extreme], key=rank)


def _one(stat, row, keep, dtype, skipna, ddof, initial, min_count):
    if initial is not None and stat in ("min", "max"):
        row, keep = np.append(row.astype(dtype), initial), [*keep, True]
    numbers = _numbers(row)
    places = range(len(numbers))
    if skipna or not all(keep):
        places = [at for at, x in enumerate(numbers) if keep[at] and (x == x or not skipna)]
        numbers = [numbers[at] for at in places]
    if len(numbers) < min_count:
        return missing(dtype)
    if initial is not None and stat in ("sum", "prod", "any", "all"):
        (first,) = _numbers(initial)
        numbers.append(first if row.dtype.kind == "c" else first.real)
    if stat in ("sum", "mean"):
        return _sum(numbers, dtype, stat == "mean")
    if stat in ("var", "std"):
        real = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        return _spread(numbers, real, stat == "std", ddof, skipna)
    if stat == "prod":
        return _product(numbers, dtype, row.dtype.kind not in "biuc")
    if stat in ("argmin", "argmax"):
        return places[_place(numbers, stat == "argmax", False)]
    if stat in ("min", "max"):
        if not numbers or any(x != x for x in numbers):
            return missing(dtype)
        return row[places[_place(numbers, stat == "max", True)]]
    tally = {"count": len, "any": any, "all": all, "count_nonzero": lambda x: sum(map(bool, x))}
    return tally[stat](numbers)


@functools.cache
def result_dtype(stat, dtype):
    """Asked of NumPy, except where the design differs on purpose."""
    dtype = np.dtype(np.float32) if dtype.name == "bfloat16" else dtype.newbyteorder("=")
    if stat == "count":
        return np.dtype(np.intp)
    if stat == "mean" and dtype.kind in "mM":
        return dtype
    return np.asarray(getattr(np, stat)(np.ones(2, dtype))).dtype


@remembered
def exact(
    stat,
    array,
    axis=None,
    *,
    dtype=None,
    skipna=None,
    ddof=0,
    where=True,
    keepdims=False,
    initial=None,
    min_count=0,
):
    """What `mg.<stat>` must return, as an array. `stat` may be a nan* name."""
    if stat.startswith("nan") or (stat == "count" and skipna is None):
        stat, skipna = stat.removeprefix("nan"), True
    array = np.asarray(array)
    skipna = skipna and array.dtype.kind not in "biu"
    dtype = result_dtype(stat, array.dtype) if dtype is None else np.dtype(dtype)
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis).astype(int)
    axes = sorted(each % array.ndim for each in axes if array.ndim)
    kept = [each for each in range(array.ndim) if each not in axes]
    shape = [array.shape[each] for each in kept]
    flat = math.prod(shape), math.prod(array.shape[each] for each in axes)
    rows, keeps = (
        np.broadcast_to(each, array.shape).transpose(kept + axes).reshape(flat)
        for each in (array, where)
    )
    result = np.empty(flat[0], dtype)
    initial = None if initial is None else np.array([initial], dtype)
    for at in range(flat[0]):
        keep = keeps[at].tolist()
        result[at] = _one(stat, rows[at], keep, dtype, skipna, ddof, initial, min_count)
    result = result.reshape(shape)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def assert_same(actual, expected, note=""):
    """The same dtype, shape and bits."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    assert actual.tobytes() == expected.tobytes(), f"{note}: {actual!r} is not {expected!r}"

"""Weighted and grouped statistics, from exact fractions."""

import math
from fractions import Fraction

import numpy as np

from tests.oracle import exact, missing, product_as_ratio, remembered, rounded, sum_of_ratios


def _rows(axes, *arrays):
    """Each output's elements of each array, as Python numbers, and the outputs' shape."""
    arrays = [a.astype("f4") if a.dtype.name == "bfloat16" else a for a in map(np.asarray, arrays)]
    shape = arrays[0].shape
    kept = [each for each in range(len(shape)) if each not in axes]
    flat = math.prod(shape[each] for each in kept), math.prod(shape[each] for each in axes)
    rows = [
        np.broadcast_to(a, shape).transpose(*kept, *axes).reshape(flat).tolist() for a in arrays
    ]
    return zip(*rows, strict=True), [shape[each] for each in kept]


def _total(products):
    """A fraction, or else a float that is not finite."""
    special = [math.prod(p) for p in products if not all(map(math.isfinite, p))]
    return sum(special) if special else sum_of_ratios(map(product_as_ratio, products))


def _components(pairs, complex_values, complex_weights):
    real = [(x.real, w.real) for x, w in pairs]
    real += [(-x.imag, w.imag) for x, w in pairs if complex_values and complex_weights]
    imaginary = [(x.imag, w.real) for x, w in pairs if complex_values]
    imaginary += [(x.real, w.imag) for x, w in pairs if complex_weights]
    return [_total(real), _total(imaginary)]


def _written(values, dtype):
    part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    parts = [
        rounded(v, part) if not isinstance(v, float) else missing(part) if v != v else v
        for v in values
    ]
    return complex(*parts) if dtype.kind == "c" else parts[0]


def _one(stat, pairs, kinds, dtype, ddof):
    sums, weight = _components(pairs, *kinds), _total([(w.real,) for _, w in pairs])
    if stat in ("sum", "weight"):
        return _written(sums if stat == "sum" else [weight, 0], dtype)
    if isinstance(weight, float) or not weight:
        return missing(dtype)
    special = [isinstance(each, float) for each in sums]
    if stat == "mean":
        sign = 1 if weight > 0 else -1
        means = [s * sign if isinstance(s, float) else s / weight for s in sums]
        return _written([math.nan if special[1 - c] else means[c] for c in (0, 1)], dtype)
    if special[0] or weight < 0 or weight <= ddof:
        return missing(dtype)
    variance = _total([(w, x, x) for x, w in pairs]) - sums[0] ** 2 / weight
    variance /= 1 if stat == "scatter" else weight - Fraction(ddof)
    return (
        missing(dtype)
        if stat == "std" and variance < 0
        else rounded(variance, dtype, stat == "std")
    )


@remembered
def weighted(stat, array, weights, axes, dtype, skipna=False, ddof=0):
    rows, shape = _rows(axes, array, weights)
    kinds, dtype = (array.dtype.kind == "c", weights.dtype.kind == "c"), np.dtype(dtype)
    results = []
    for row in rows:
        pairs = [(x, w) for x, w in zip(*row, strict=True) if not skipna or (x == x and w == w)]
        results.append(_one(stat, pairs, kinds, dtype, ddof))
    return np.array(results, dtype).reshape(shape)


def norm(array, order, axes, dtype):
    rows, shape = _rows(axes, array)
    results = []
    for (row,) in rows:
        sizes = [abs(part) for x in row for part in (x.real, x.imag)]
        if not all(map(math.isfinite, sizes)):
            results.append(math.nan if any(map(math.isnan, sizes)) else math.inf)
        elif order == math.inf:
            results.append(rounded(max(sizes, default=0), dtype))
        else:
            results.append(rounded(sum(Fraction(x) ** order for x in sizes), dtype, order == 2))
    return np.array(results, dtype).reshape(shape)


def grouped(name, array, labels, groups, axis, dtype, weights=None, ddof=0, fill=None):
    stat, dtype = name.removeprefix("nan"), np.dtype(dtype)
    skipna, results = name != stat or stat == "count", []
    for group in groups:
        members = np.flatnonzero(labels == group)
        part = array.take(members, axis)
        w = None if weights is None else np.broadcast_to(weights, array.shape).take(members, axis)
        if not len(members):
            empty = fill if fill is not None else 0 if stat == "count" else missing(dtype)
            results.append(np.full(np.delete(array.shape, axis), empty, dtype))
        elif w is None or stat in ("min", "max"):
            where = True if w is None else (w != 0) & ((w == w) | (not skipna))
            results.append(
                exact(stat, part, axis, dtype=dtype, skipna=skipna, ddof=ddof, where=where)
            )
        else:
            own = "weight" if stat == "count" else stat
            results.append(weighted(own, part, w, (axis,), dtype, skipna, ddof))
    return np.stack(results, axis)

"""What a histogram must be: NumPy's edges and bins, with sums and quotients from fractions."""

import warnings
from fractions import Fraction

import numpy as np

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from tests.oracle import assert_same, exact, rounded


def on(backend, values, *arguments, weights=None, **options):
    weights = weights if weights is None else backend.put(np.asanyarray(weights))
    given = {"weights": weights, "device": backend.device, **options}
    return tuple(map(to_host, mg.histogram(backend.put(values), *arguments, **given)))


def of_numpy(values, *arguments):
    values = np.ma.compressed(values)
    values = values.astype(
        "f4" if values.dtype.name == "bfloat16" else values.dtype.newbyteorder("=")
    )
    with warnings.catch_warnings(action="ignore"):
        return np.histogram(values, *arguments)


def assert_both(found, expected, note=""):
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs, note)


def weights_by_bin(values, weights, edges):
    kept = ~np.ma.getmaskarray(values) & ~np.ma.getmaskarray(weights)
    values, weights = np.asarray(values)[kept], np.broadcast_to(weights, values.shape)[kept]
    inside = (values >= edges[0]) & (values <= edges[-1])
    slots = np.minimum(np.searchsorted(edges, values[inside], "right"), len(edges) - 1) - 1
    order = np.argsort(slots)
    return np.split(weights[inside][order], np.searchsorted(slots[order], range(1, len(edges) - 1)))


def exact_sums(values, weights, edges):
    dtype = weights.dtype.newbyteorder("=") if weights.dtype.kind in "iu" else None
    groups = weights_by_bin(values, weights, edges)
    return np.array([exact("sum", group, dtype=dtype) for group in groups])


def exact_densities(values, weights, edges):
    """For finite terms and divisors that are not zero."""
    groups = [group.tolist() for group in weights_by_bin(values, weights, edges)]
    sums = [[sum(Fraction(getattr(x, p)) for x in g) for p in ("real", "imag")] for g in groups]
    c, d = (sum(part) for part in zip(*sums, strict=True))
    widths = np.diff([Fraction(edge) for edge in edges.tolist()])
    pairs = [
        [rounded(top / (width * (c * c + d * d)), "f8") for top in (a * c + b * d, b * c - a * d)]
        for (a, b), width in zip(sums, widths, strict=True)
    ]
    return np.array(pairs).view("c16")[:, 0] if weights.dtype.kind == "c" else np.array(pairs)[:, 0]

"""One way to call and to check all three functions."""

import dask
import numpy as np

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from tests.covariance.oracle import exact
from tests.oracle import assert_same

STATS = {"covariance": ["covariance"], "correlation": ["correlation"]}
STATS["trend"] = ["slope", "intercept"]


def results(name, a, b, axis, **options):
    """A list of them, computed and on the host."""
    found = getattr(mg, name)(a, b, axis, **options)
    found = dask.compute(*(found if name == "trend" else [found]), scheduler="sync")
    return [to_host(each) for each in found]


def expected(name, a, b, axis, **options):
    if b is None:
        b = np.arange(a.shape[axis]).reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return [exact(stat, a, b, axis, **options) for stat in STATS[name]]


def check(backend, name, a, b, axis, *, wrap=lambda array: array, **options):
    """`wrap` may make each array lazy."""
    given = (None if each is None else wrap(backend.put(each)) for each in (a, b))
    found = results(name, *given, axis, device=backend.device, **options)
    for ours, right in zip(found, expected(name, a, b, axis, **options), strict=True):
        assert_same(ours, right, f"{name} of {a.shape} along {axis}, {options}")

"""Compare one pass over all statistics with the oracle."""

import warnings

import numpy as np
import pytest

import mgreduce as mg
from tests.oracle import assert_same, exact
from tests.samples import stats_of

ARITHMETIC = ("sum", "mean", "var", "std")


def expected(array, axis, stats, dtype=None, **options):
    """The values, or None if the call must fail."""
    try:
        return {
            stat: exact(stat, array, axis, dtype=dtype if stat in ARITHMETIC else None, **options)
            for stat in stats
        }
    except (OverflowError, ValueError):
        return None


def check(run, array, axis=None, *, stats=None, strategy=None, skipna=False, **options):
    """`run(function, array, axis, **options)` is a back end, or anything called like one."""
    stats = stats or stats_of(array.dtype)
    options["skipna"] = skipna
    right = expected(array, axis, stats, **options)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        if right is None:
            with pytest.raises((OverflowError, ValueError), match=r"fit|All-NaN|too few"):
                run(mg.describe, array, axis, stats=stats, strategy=strategy, **options)
            return
        found = run(mg.describe, array, axis, stats=stats, strategy=strategy, **options)
    assert tuple(found) == stats
    for stat in stats:
        assert_same(found[stat], right[stat], f"{stat} of {array.dtype}{array.shape} over {axis}")

"""Comparing a scan with the oracle."""

import functools

import numpy as np
import pytest

from mgreduce.api.scans import accumulate
from tests.oracle import assert_same
from tests.scans.oracle import exact_scan


def assert_same_where_unmasked(found, expected, values):
    if isinstance(values, np.ma.MaskedArray):
        hidden = np.ma.getmaskarray(values).reshape(expected.shape)
        assert isinstance(found, np.ma.MaskedArray)
        assert_same(np.ma.getmaskarray(found), hidden)
        found, expected = found.data[~hidden], expected[~hidden]
    assert_same(found, expected)


def check(run, stat, values, axis=None, dtype=None, *, skipna=False):
    """`run(function, values, *arguments, **options)` is a back end, or a chunking."""
    call = functools.partial(
        run, functools.partial(accumulate, stat), values, axis, dtype, skipna=skipna
    )
    with np.errstate(over="ignore", invalid="ignore"):
        try:
            expected = exact_scan(stat, values, axis, dtype, skipna=skipna)
        except OverflowError:
            with pytest.raises(OverflowError, match="does not fit"):
                call()
        else:
            assert_same_where_unmasked(call(), expected, values)

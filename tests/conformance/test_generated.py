"""Generated calls agree with NumPy in form, and with exact fractions in value."""

import numpy as np
import pytest

from tests.conformance.cases import ARGUMENTS, LAYOUTS, Case, Cases
from tests.conformance.compare import check
from tests.samples import DTYPES

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype.name != "bfloat16"]

# Each line costs a GPU one compilation for every kernel that it reaches.
ON_EVERY_BACK_END = [
    ("nansum", "f4"),
    ("std", "f8"),
    ("max", "i2"),
    ("nanargmin", "f2"),
    ("prod", "i8"),
    ("nanmean", "c8"),
    ("nanmin", "M8[ns]"),
    ("all", "?"),
]


@pytest.mark.parametrize("name", ARGUMENTS)
def test_any_call(name):
    cases = Cases(name)
    compared = sum(check(cases.call(name, dtype)) for dtype in NUMPY_DTYPES * 16)
    assert compared > 90, "most calls should be valid ones"


@pytest.mark.parametrize(("name", "dtype"), ON_EVERY_BACK_END)
def test_any_call_on_each_back_end(backend, name, dtype):
    cases, allowed = Cases(name + dtype), ("keepdims", "where", "initial", "ddof", "correction")
    calls = [cases.call(name, np.dtype(dtype), allowed) for _ in range(40)]
    assert sum(check(case, backend) for case in calls) > 15


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "dtype"), [("std", "f8"), ("nanargmin", "f2")])
def test_each_layout_over_each_axis(backend, name, dtype, layout):
    values = Cases(layout).values(dtype, (5, 3, 9))
    array = LAYOUTS[layout](np.where(np.isnan(values), 1, values))
    for axis in [None, 0, 1, 2] + ([(0, 1), (0, 2), (1, 2), ()] if name == "std" else []):
        assert check(Case(name, array, axis, {}), backend)

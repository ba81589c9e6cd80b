"""Labels and weights on a GPU pick the elements that they would on the host."""

import ml_dtypes
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.labels import codes_of
from tests.oracle import assert_same

TINY = np.finfo("f4").smallest_subnormal
FLOATS = [TINY, 0.0, -TINY, np.nan, -0.0, 2 * TINY, TINY, -np.nan, -1.5, np.inf]


@pytest.mark.parametrize(
    "by",
    [
        *(np.array(FLOATS, dtype) for dtype in ("f2", "f4", "f8")),
        np.array([3, -128, 127, 3, 0, -1], "i1")[::-1],
        np.array([2**64 - 1, 0, 2**63, 0], "u8"),
        np.array([True, False, True]),
        np.array([7], "i4"),
        np.array([], "f4"),
    ],
    ids=lambda by: f"{by.size} of {by.dtype}",
)
def test_labels_of_any_dtype(cuda, by):
    values = 2 ** np.arange(len(by), dtype="f4")
    found = cuda(mg.groupby, values, cuda.put(by), "sum")
    for ours, right in zip(found, mg.groupby(values, by, "sum"), strict=True):
        assert_same(to_host(ours), right)


@pytest.mark.parametrize(
    ("by", "groups", "right"),
    [
        (np.array([0, TINY, -0.0, np.nan], "f4"), np.array([TINY, 0], "f4"), [1, 0, 1, 2]),
        (np.array([2**24, 2**24 + 1], "i4"), np.array([2**24], "f4"), [0, 1]),
        (np.array([1, 2], "f2"), np.array([2, 1], ">f8"), [1, 0]),
        (np.array([1, 2], "f4"), np.array([2], np.longdouble), [1, 0]),
        (np.array([1, 2], "u1"), np.array([2, None]), [2, 0]),
        (np.array([1, 2], "u1"), np.array([-1]), [1, 1]),
    ],
)
def test_groups_of_another_dtype(cuda, by, groups, right):
    assert to_host(codes_of(cuda.put(by), groups)).tolist() == right


@pytest.mark.parametrize("dtype", ["f4", "c8", ml_dtypes.bfloat16])
def test_the_least_weight_still_counts(backend, dtype):
    least = ml_dtypes.finfo(dtype).smallest_subnormal * (1j if dtype == "c8" else 1)
    weights = backend.put(np.array([-0.0, least, 1]).astype(dtype))
    found, _ = backend(mg.groupby, np.array([3, 2, 1], "f4"), [0, 0, 0], "max", weights=weights)
    assert to_host(found).tolist() == [2]

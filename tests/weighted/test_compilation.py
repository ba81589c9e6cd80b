"""NVRTC accepts the operators and tiles of weights, norms and groups."""

import numpy as np
import pytest

from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.reductions.norms import AbsoluteSums, Largest, Length
from mgreduce.reductions.tally import Count
from mgreduce.reductions.weighted import Weighted
from tests.core.test_compilation import assert_source_compiles


@pytest.mark.parametrize(
    ("file", "dtypes", "level", "grouped", "target"),
    [
        ("wide.cu", "f8 f8", 0, True, "compute_90"),
        ("redo.cu", "f4 f4", 2, False, "sm_75"),  # the most shared memory
        ("wide.cu", "c16 c8", 0, False, "compute_90"),
        ("narrow.cu", "i8 u8", 2, True, "compute_90"),
        ("narrow.cu", "f2 ?", 1, True, "compute_90"),
    ],
)
def test_weights(file, dtypes, level, grouped, target):
    element, weight = map(np.dtype, dtypes.split())
    operators = Count(element), Weighted(element, weight, level)
    variant = Variant(grouped, False, weight, grouped)
    assert_source_compiles(kernel_source(file, operators, variant), target)


@pytest.mark.parametrize("operator", [AbsoluteSums, Length, Largest])
@pytest.mark.parametrize(("file", "dtype"), [("wide.cu", "f4"), ("narrow.cu", "i8")])
def test_norms(operator, file, dtype):
    operators = Count(np.dtype(dtype)), operator(np.dtype(dtype))
    assert_source_compiles(kernel_source(file, operators, Variant(False, False)), "compute_75")

"""NVRTC accepts the operators and tiles of weights, norms and groups."""

import numpy as np
import pytest

from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.members import members_source
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.operators.norms import AbsoluteSums, Largest, Length
from mgreduce.operators.request import Output, Request
from mgreduce.operators.tally import Count
from mgreduce.operators.weighted import Weighted
from tests.core.nvrtc import has_narrow_floats
from tests.core.test_compilation import assert_source_compiles, estimate_source


@pytest.mark.parametrize(
    ("file", "dtypes", "level", "grouped", "target"),
    [
        ("one_output.cu", "f8 f8", 0, True, "compute_90"),
        ("redo.cu", "f4 f4", 2, False, "sm_75"),  # the most shared memory
        ("one_output.cu", "c16 c8", 0, False, "compute_90"),
        ("many_outputs.cu", "i8 u8", 2, True, "compute_90"),
        ("many_outputs.cu", "f2 ?", 1, True, "compute_90"),
    ],
)
def test_weights(file, dtypes, level, grouped, target):
    element, weight = map(np.dtype, dtypes.split())
    operators = Count(element), Weighted(element, weight, level)
    variant = Variant(grouped, False, weight, grouped)
    optimize = has_narrow_floats(element, weight)
    assert_source_compiles(kernel_source(file, operators, variant), target, optimize=optimize)


@pytest.mark.parametrize("operator", [AbsoluteSums, Length, Largest])
@pytest.mark.parametrize(("file", "dtype"), [("one_output.cu", "f4"), ("many_outputs.cu", "i8")])
def test_norms(operator, file, dtype):
    operators = Count(np.dtype(dtype)), operator(np.dtype(dtype))
    source = kernel_source(file, operators, Variant(False, False))
    assert_source_compiles(source, "compute_75", optimize=dtype == "f4")


@pytest.mark.parametrize("file", ["proved.cu", "short.cu", "scatter.cu"])
@pytest.mark.parametrize("dtypes", ["f4 f4", "i8 f8"])
def test_proved_weights(file, dtypes):
    element, weight = map(np.dtype, dtypes.split())
    operator, outputs = Weighted(element, weight, 2), (Output("std", weight),)
    request = Request(element, outputs, weight=weight, operator=operator)
    source = estimate_source(file, request, Variant(True, False, weight, file != "scatter.cu"))
    assert_source_compiles(source, "compute_75", optimize=element == "f4")


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_the_sort_of_labels(dtype):
    assert_source_compiles(members_source(np.dtype(dtype)), "sm_75")

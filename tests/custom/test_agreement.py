"""A definition that computes one thing when traced, and another on numbers, is refused."""

import math
import operator

import numpy as np
import pandas as pd
import pytest

import mgreduce as mg


@pytest.mark.parametrize(
    "parts",
    [
        {"map": pd.isna},
        {"map": lambda x: int(pd.isna(x))},
        {"map": lambda x: x if pd.notna(x) else 0},
        {"map": lambda x: x is True},
        {"map": lambda x: (x > 0) is False},
        {"map": lambda x: x is np.nan},
        {"map": lambda x: len(str(x))},
        {"map": lambda x: str(x) == "999"},
        {"map": lambda x: "9" in f"{x}"},
        {"map": lambda x: repr(x).startswith("9")},
        {"map": lambda x: np.isscalar(x) and f"{x}" == "nan"},
        {"combine": lambda a, b: a if pd.isna(b) else b if pd.isna(a) else a + b},
        {"finalize": lambda state: -1 if pd.isna(state) else state},
    ],
)
def test_what_cannot_see_a_value_is_refused_at_the_definition(parts):
    with pytest.raises(TypeError, match=f"{next(iter(parts))}: it gives .* once compiled"):
        mg.Reduction(**{"identity": 0, "combine": operator.add, **parts})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ~(x > 0),
        lambda x: max(0, x),
        lambda x: int(x) * 0x9E3779B97F4A7C15 >> 40,
        lambda x: (int(x) ^ 0x9E3779B97F4A7C15) >> 3,
        lambda x: int(x) << 62,
        lambda x: np.exp(x) - math.e,
        lambda x: np.float32(0.1) * x,
        lambda x: np.reciprocal(x) + math.log(x) + x**0.5 + 1 // x,
        lambda x: np.isnan(x) + np.isinf(x),
        lambda x: (x > 0) + (x > 1),
    ],
)
def test_the_stated_differences_from_python_pass(function):
    mg.Reduction(identity=0, map=function, combine=operator.add)

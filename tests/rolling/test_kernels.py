"""Kernels that are fitted to a window, their compilation, and sizes that need a real GPU."""

import re

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda import rolling
from tests.core.nvrtc import compile_source
from tests.oracle import assert_same
from tests.rolling.test_values import check
from tests.samples import sample

HARMLESS = re.compile(r"fma\.rn\.ftz\.f32|setp\.(nan|num)\.ftz\.f32|rcp\.approx\.ftz\.f64")


@pytest.mark.parametrize("window", [5, 31, 500])
def test_fitted_kernels(cuda, monkeypatch, window):
    monkeypatch.setattr(rolling, "LEAST_FITTED", 1)
    monkeypatch.setattr(rolling, "launch_for", rolling.launch_for.__wrapped__)
    values = sample("f4", (2, 1200), "wide")
    values[1, ::7] = np.nan
    check(cuda, values, window, "mean", center=True, min_count=2)


@pytest.mark.parametrize(("dtype", "stat"), [("f4", "mean"), ("f8", "std")])
def test_compilation(dtype, stat):
    types = np.dtype(dtype), np.dtype(dtype), stat
    state, tiles, *_ = rolling.launch_for(*types, 3, (1, 1 << 22, 1 + (stat == "std")))
    sources = [rolling.windows_source(*types, state, tiles._replace(segments=1))]
    for source in sources + [rolling.redo_source(*types)] * (stat == "std"):
        ptx, log = compile_source(source, "compute_80", optimize=dtype == "f4")
        assert log == ""
        assert all(HARMLESS.fullmatch(name) for name in ptx.split() if ".ftz" in name)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "stat", "flavour"),
    [
        ("f4", "mean", "wide"),
        ("f4", "std", "tiny"),
        ("f4", "max", "tiny"),
        ("f8", "mean", "special"),
        ("f8", "std", "huge"),
    ],
)
def test_a_full_gpu_agrees_with_the_cpu(dtype, stat, flavour):
    import cupy

    values = sample(dtype, 1 << 22, flavour)
    values[1 << 16 :] = sample(dtype, 63 << 16)
    for shape, axis, window in [
        (-1, 0, 5),
        (-1, 0, 1000),
        ((-1, 128), 1, 31),
        ((-1, 512), 0, 1000),
        (-1, 0, 10**5),
    ]:
        data, options = values.reshape(shape), {"axis": axis, "min_count": 2, "center": True}
        found = mg.rolling(cupy.asarray(data), window, stat, **options)
        assert_same(found.get(), mg.rolling(data, window, stat, **options), f"{window}")


@pytest.mark.gpu
def test_more_elements_than_32_bits_count():
    import cupy

    values = cupy.ones(2**32 + 100, "f4")
    values[2**32 - 2] = 32
    found = mg.rolling(values, 31, "mean")[2**32 - 100 :].get()
    assert_same(found, np.repeat([1, 2, 1], [98, 31, 71]).astype("f4"))

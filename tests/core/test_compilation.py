"""NVRTC accepts every operator, for every element type, in every kernel."""

import re

import numpy as np
import pytest

from mgreduce.arithmetic import status
from mgreduce.backends.cuda import estimates, scatter
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import KERNELS, kernel_source
from mgreduce.options import GROUP_STATS, STATS
from tests.core.nvrtc import compile_source, has_narrow_floats, installed
from tests.core.test_partials import request_for
from tests.samples import DTYPES, stats_of

FILES = ["one_output.cu", "many_outputs.cu"]

# Testing for NaN is all that may be done with a float32 whose subnormals read as zero.
HARMLESS = re.compile(r"(add|fma)\.rn\.ftz\.f32|setp\.(nan|num)\.ftz\.f32")


def assert_compiles(file, dtype, stats, target, general=False, misaligned=False, **options):
    source = kernel_source(file, request_for(dtype, stats).operators, Variant(general, misaligned))
    ptx = assert_source_compiles(source, target, **options)
    assert ".entry reduce_" in ptx


def assert_source_compiles(source, target, **options):
    ptx, log = compile_source(source, target, **options)
    assert log == ""
    assert all(HARMLESS.fullmatch(name) for name in ptx.split() if ".ftz" in name)
    return ptx


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)  # both kinds of time share their kernels
def test_all_operators_together(file, dtype):
    stats = stats_of(dtype) if dtype.kind == "m" else STATS
    target = "compute_75" if dtype.itemsize % 4 else "compute_90"
    assert_compiles(file, dtype, stats, target, general=True, optimize=has_narrow_floats(dtype))


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("stat", ["count", "any", "sum", "var", "min", "argmin", "prod"])
def test_each_operator_alone_for_the_oldest_gpu(file, stat):
    assert_compiles(file, np.float32, (stat,), "sm_75")


@pytest.mark.parametrize("file", FILES)
def test_misaligned_elements(file):
    assert_compiles(file, np.float64, ("sum",), "sm_90", misaligned=True, optimize=False)


@pytest.mark.parametrize("file", [*FILES, "redo.cu"])
@pytest.mark.parametrize("compiler", installed())
def test_each_cuda_release(file, compiler):
    options = {"general": True, "compiler": compiler, "optimize": False}
    assert_compiles(file, np.float64, STATS, "compute_80", **options)


def estimate_source(file, request, variant):
    if file == "scatter.cu":
        row = scatter.Row.of(request, counts=False)
        code = scatter.source_arguments(request, variant, np.dtype("u2"), row)
        return estimates.estimate_source(*code)
    known = {"ONLY_STAT": 0, "ONLY_KIND": 0, "ONLY_BYTES": 0, "INITIAL": 0, "RESIDENT_BLOCKS": 2}
    if file == "short.cu":
        known |= {"TILE": 6, "KEPT": 2, "IN_A_LOAD": 2, "TOGETHER": 2, "SKIPS": 1}
    lines = estimates.declarations(request, paired=estimates.is_paired(request), few=True)
    return estimates.estimate_source(file, request.element, variant, lines, tuple(known.items()))


@pytest.mark.parametrize("file", ["proved.cu", "short.cu", "scatter.cu"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "u4", "i8", "f2", "f4", "f8"])
def test_the_kernels_that_prove_their_rounding(file, dtype):
    request = request_for(dtype, GROUP_STATS if file == "scatter.cu" else STATS)
    source = estimate_source(file, request, Variant(True, dtype == "i8"))
    compiler, target = installed()[-(dtype == "f2")], "sm_75" if dtype == "f8" else "compute_90"
    assert_source_compiles(source, target, compiler=compiler, optimize=dtype in ("f2", "f4"))


@pytest.mark.parametrize("stat", ["count", "min"])
def test_groups_that_have_no_sums(stat):
    source = estimate_source("scatter.cu", request_for("f4", [stat]), Variant(False, False))
    assert_source_compiles(source, "compute_75")


@pytest.mark.parametrize(("file", "dtype"), [("many_outputs.cu", "c8"), ("redo.cu", "c16")])
def test_the_largest_state_fits_in_shared_memory(file, dtype):
    """The limit is checked when machine code is built. Doubles add the table of scatter.cuh."""
    assert_compiles(file, dtype, STATS, "sm_75", optimize=False)


@pytest.mark.parametrize(
    ("file", "dtype", "stats"),
    [
        ("table.cu", "c8", STATS),
        ("table.cu", "f4", ("min",)),
        ("group_sums.cu", "f8", ("var",)),
        ("doubts.cu", "f4", ("sum",)),
        ("scan/seeds.cu", "f4", ("sum",)),
    ],
)
def test_the_kernels_of_tables(file, dtype, stats):
    source = kernel_source(file, request_for(dtype, stats).operators, Variant(False, False))
    assert ".entry" in assert_source_compiles(source, "compute_75")


def test_the_kernels_number_things_as_python_does():
    source = (KERNELS / "output.cuh").read_text()
    names = re.search(r"enum Stat \{(.*?)\}", source, re.DOTALL)[1]
    assert tuple(name.strip().lower() for name in names.split(",")) == STATS
    flags = re.findall(r"(\w+) = (\d+),", re.search(r"enum Status(.*?)\}", source, re.DOTALL)[1])
    assert flags
    assert all(getattr(status, name) == int(value) for name, value in flags)

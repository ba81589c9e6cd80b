"""How blocks chain, which kernels run, and that NVRTC accepts them."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda import scan
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import source_of
from mgreduce.operators.request import Output, Request
from mgreduce.operators.scan import rounds
from tests.core.nvrtc import installed
from tests.core.test_compilation import assert_source_compiles
from tests.emulator import EmulatedArray
from tests.emulator.build import kernel, scheduling
from tests.oracle import assert_same
from tests.samples import sample
from tests.scans.support import check

PATCH = 4096  # elements of 8 bytes

# A state that also counts how many aggregates went into it.
CHAIN = """
struct Counted {
  u32 sum, aggregates;
  void merge(const Counted& other) { sum += other.sum, aggregates += other.aggregates; }
};
extern "C" __global__ void chained(u32* ticket, u64* published, Counted* found) {
  const u32 tile = __shfl_sync(ALL_LANES, threadIdx.x ? 0 : atomicAdd(ticket, 1u), 0);
  const Chain<Counted> chain = {published, gridDim.x};
  if (tile && !threadIdx.x) chain.publish(tile, {tile, 1}, AGGREGATE);
  const Counted before = tile ? chain.look_back(tile) : Counted{};
  if (!threadIdx.x) chain.publish(tile, {before.sum + tile, 0}, PREFIX), found[tile] = before;
}
"""


def test_look_back_passes_over_aggregates():
    source = source_of(np.dtype("u4"), Variant(False, False), '#include "scan/chain.cuh"', CHAIN)
    tiles = 400
    arrays = np.zeros(1, "u4"), np.zeros(2 * tiles, "u8"), np.zeros((tiles, 2), "u4")
    with scheduling(resident=100, reverse=True):
        kernel(source, "chained")((tiles,), (32,), [each.ctypes.data for each in arrays])
    sums, aggregates = arrays[2].T
    assert sums.tolist() == [sum(range(tile)) for tile in range(tiles)]
    assert aggregates.max() > 32  # more than a warp reads at a time


@pytest.mark.parametrize("resident", [1, 6])
@pytest.mark.parametrize(
    ("shape", "axis", "flavour"),
    [
        ((7 * PATCH + 1,), 0, "normal"),
        ((3 * PATCH - 1,), 0, "cancelling"),
        ((3, 2 * PATCH + 17), 1, "wide"),
        ((3000, 3), 1, "normal"),
        ((2, 2500, 3), 1, "normal"),
        ((1100, 11), 0, "normal"),
    ],
)
def test_blocks_that_start_in_reverse(cuda, shape, axis, flavour, resident):
    with scheduling(resident=resident, reverse=True):
        check(cuda, "sum", sample("f8", shape, flavour), axis)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 1024, 8191, 8192, 8193])
def test_rows_around_the_sizes_of_threads_warps_and_blocks(cuda, length):
    values = sample("i1", (-(-17000 // length), length), "any bits").astype("f4")
    with scheduling(resident=3):
        found = cuda(mg.cumsum, values, 1)
    assert_same(found, np.cumsum(values.astype("i8"), 1).astype("f4"))


@pytest.mark.parametrize(
    ("values", "passes"),
    [
        (sample("f8", 9000), 1),
        (sample("f4", 9000, "wide"), 1),
        (sample("f8", 9000, "offset"), 1),
        (np.r_[2.0**53, np.ones(99)], 1),
        (np.r_[np.ones(9), np.inf, np.nan], 1),
        (np.array([1e30, 1, 1e-30, -1e30, -1]), 2),
        (np.array([1e300, 1, 1e-300, -1e300, -1]), 3),
    ],
)
def test_only_hard_data_needs_more_than_one_pass(emulator, values, passes):
    mg.cumsum(EmulatedArray(values))
    assert emulator.log == ["scan_patches", "wait"] * passes


def test_many_columns_need_no_scratch_and_extremes_no_wait(emulator):
    mg.cummax(EmulatedArray(sample("f8", (5, 3000))), 0)
    assert (emulator.log, emulator.allocations) == (["scan_lines"], [8])


def test_the_cpu_can_scan_what_is_on_a_gpu(emulator):
    found = mg.cumsum(EmulatedArray(np.ones(3)), device="cpu")
    assert isinstance(found, EmulatedArray)
    assert (found.tolist(), emulator.log) == ([1, 2, 3], [])


@pytest.mark.parametrize(
    ("stat", "element", "dtype", "window", "target"),
    [
        ("sum", "f4", "f4", None, "sm_90"),
        ("sum", "f8", "f8", None, "sm_75"),
        ("sum", "f2", "f2", None, "compute_75"),
        ("sum", "c8", "c8", scan.WINDOWS[0], "sm_75"),
        ("sum", "f8", "f8", scan.WINDOWS[1], "compute_90"),
        ("sum", "u8", "c16", None, "compute_90"),
        ("sum", "i1", "i8", None, "compute_90"),
        ("sum", "m8[s]", "m8[s]", None, "compute_90"),
        ("any", "f4", "?", None, "compute_90"),
        ("min", "f4", "f4", None, "compute_90"),
        ("min", "M8[s]", "M8[s]", None, "compute_90"),
        ("max", "c16", "c16", None, "sm_90"),
    ],
)
def test_compilation(stat, element, dtype, window, target):
    element, real = np.dtype(element), target.startswith("sm")
    request = Request(element, (Output(stat, np.dtype(dtype)),), skipna=element.kind in "fcm")
    state = scan.unrounded(request)
    if rounds(request):
        state = scan.fixed(*window) if window else scan.ESTIMATE
    source = scan.scan_source(request, state, Variant(not real, element == "u8"))
    for compiler in installed() if element == "f4" else [None]:
        assert_source_compiles(source, target, compiler=compiler)


@pytest.mark.gpu
@pytest.mark.parametrize("flavour", ["normal", "wide", "cancelling"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_full_gpu_agrees_with_the_cpu(dtype, flavour):
    import cupy

    values = sample(dtype, 3 << (20 if flavour == "cancelling" else 22), flavour)
    for shape, axis in [(-1, 0), ((-1, 3), 0), ((-1, 3), 1), ((-1, 96), 0), ((24, -1), 0)]:
        for function in (mg.cumsum, mg.cummin):
            with np.errstate(over="ignore"):
                expected = function(values.reshape(shape), axis)
            assert_same(function(cupy.asarray(values).reshape(shape), axis).get(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2**32, 2**32 + 5])
def test_more_elements_than_32_bits_count(size):
    import cupy

    sums = mg.cumsum(cupy.broadcast_to(cupy.ones(1, "f4"), (size,)))
    for start in (2**24 - 10, 2**31 - 1000, size - 2000):
        expected = np.arange(start + 1, start + 2001).astype("f4")
        assert_same(sums[start : start + 2000].get(), expected)

"""Each way of selecting, at the sizes and layouts where it starts and stops."""

import tracemalloc

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import quantiles as dispatch
from mgreduce.backends.cpu import quantiles as cpu
from mgreduce.backends.cuda import quantiles as launch
from mgreduce.backends.cuda import streaming
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.piece import Piece
from mgreduce.operators.radix import Buckets
from tests.core.nvrtc import compile_source, installed
from tests.oracle import assert_same
from tests.quantiles.oracle import check
from tests.samples import sample

Q = np.array([0.999, 0, 0.5, 0.5, 0.123])


@pytest.mark.parametrize("size", [16, 17, 100, 513, 4096, 4097])
@pytest.mark.parametrize(("dtype", "axis"), [("f4", 0), ("f8", 1)])
def test_outputs_of_each_length(backend, size, dtype, axis):
    values = sample(dtype, (size, 5) if axis == 0 else (5, size), "wide", size)
    values[1, 1] = values[:, 2] = values[3, :] = np.nan
    check(backend, values, Q, axis, skipna=True)


@pytest.mark.parametrize("flavour", ["normal", "offset", "any bits", "few", "special"])
def test_many_quantiles_of_skewed_and_repeated_data(backend, algorithm, flavour):
    q = np.random.default_rng(0).permutation(np.linspace(0, 1, 35))
    check(backend, sample("f4", 4200, flavour), q, skipna=True)


@pytest.mark.parametrize("size", [9, 700])
def test_layouts(backend, algorithm, size):
    values = sample("f4", (7, 3, size), "wide")
    shifted = np.empty(values.nbytes + 1, np.uint8)[1:].view("f4").reshape(values.shape)
    shifted[...] = values
    masked = np.ma.MaskedArray(values, values > 1)
    for array in (values, values[::-1, :, ::-1], shifted, masked, values.astype(">f4")):
        check(backend, array, Q, (0, 2))


def test_outputs_and_elements_are_taken_in_boxes(backend, algorithm, monkeypatch):
    for module, name in [
        (cpu, "COPIED_BYTES"),
        (streaming, "SLAB_BYTES"),
        (launch, "SLAB_BYTES"),
    ]:
        monkeypatch.setattr(module, name, 400)
    monkeypatch.setattr(cpu, "SORTED_RESULTS", 10)
    monkeypatch.setattr(dispatch, "COLUMNS_TOGETHER", 4)
    values = sample("f4", (3, 30, 3), "few").T
    check(backend, np.ma.MaskedArray(values, values[:, :1].repeat(30, 1) > 0), Q, 1)


@pytest.mark.parametrize(("buckets", "digit"), [(1, 16), (3, 13), (600, 4), (600, 1)])
def test_both_back_ends_give_the_same_histogram(cuda, buckets, digit):
    values = np.random.default_rng(0).integers(0, 2 * buckets << digit, (2, 5000), np.uint32)
    starts = np.arange(buckets, dtype=np.uint64) * 2 << digit
    wanted = Buckets(np.r_[starts[:1], starts], np.array([0, 1, 1 + buckets]), 0, digit)
    rows = (np.bincount(row, minlength=2 * buckets << digit) for row in values)
    first, second = (row.reshape(-1, 1 << digit)[::2] for row in rows)
    on_cpu = np.zeros(2 + (1 + buckets << digit), np.int64)
    counts = cuda.put(on_cpu.copy())
    cpu.count(Piece.of(values, (1,)), values.dtype, wanted, on_cpu, 2)
    launch.count(Piece.of(cuda.put(values), (1,)), values.dtype, wanted, counts, 1)
    for found in (on_cpu, counts.get()):
        assert_same(found, np.r_[5000, 5000, first[0], second.ravel()])


def test_a_whole_array_is_not_copied(monkeypatch):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 2)
    values = np.random.default_rng(0).permutation(1 << 22).astype("f8").reshape(1024, -1)
    for array in (values, values.astype(">f8").T):
        mg.median(array[:80])  # compiles
        tracemalloc.start()
        try:
            assert mg.median(array) == (values.size - 1) / 2
            assert tracemalloc.get_traced_memory()[1] < values.nbytes / 4
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "passes"), [("f4", 3), ("f8", 6)])
def test_a_gpu_makes_few_passes_in_little_memory(emulator, dtype, passes):
    values = sample(dtype, launch.LONG + 2)
    assert mg.median(emulator.upload(values)).get() == np.median(values)
    assert emulator.log.count("count_digits") <= passes
    assert max(emulator.allocations) < 100_000


def test_short_outputs_on_a_gpu_do_not_wait(emulator):
    mg.median(emulator.upload(sample("f4", (12, 300))), 0)
    assert emulator.log == ["select_by_sorting"]


@pytest.mark.parametrize("file", ["count.cu", "select.cu"])
@pytest.mark.parametrize(
    ("dtype", "variant", "target", "compiler"),
    [
        ("i8", Variant(True, False), "sm_75", -1),
        ("i4", Variant(False, False), "sm_90", 0),
        ("i2", Variant(True, True), "compute_90", 0),
        ("?", Variant(False, False), "compute_75", 0),
    ],
)
def test_nvrtc_compiles_the_kernels(file, dtype, variant, target, compiler):
    source = launch.kernel_source(file, np.dtype(dtype), variant)
    ptx, log = compile_source(source, target, installed()[compiler])
    assert log == ""
    assert ".ftz" not in ptx


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_enough_to_fill_a_gpu(dtype):
    import cupy

    normal = np.random.default_rng(0).standard_normal(3 << 23).astype(dtype)
    q = np.linspace(0, 1, 41)
    for values in (normal, normal.round(), np.ones_like(normal)):
        for shape, axis in [(-1, 0), ((12, -1), 0), ((-1, 3072), 1), ((6144, -1), 0), ((3, -1), 1)]:
            array = values.reshape(shape)
            for some in (0.5, q[:: 1 if array.shape[axis] > 12 else 20]):
                found = mg.quantile(cupy.asarray(array), some, axis)
                assert_same(found.get(), mg.quantile(array, some, axis))


@pytest.mark.gpu
def test_more_elements_than_32_bits_count():
    import cupy

    values = cupy.broadcast_to(cupy.arange(4097, dtype="f4"), ((1 << 21) + 1, 4097))
    assert mg.quantile(values, [0, 0.5, 1]).tolist() == [0, 2048, 4096]

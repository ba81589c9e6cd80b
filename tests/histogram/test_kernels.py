"""Every way through the back ends: layouts, threads, and each use of shared memory."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu import histogram as cpu
from mgreduce.backends.cuda import histogram, streaming
from mgreduce.backends.cuda.histogram import CLAIMED, TIERS, histogram_source
from mgreduce.backends.cuda.kernels import Kernel
from mgreduce.backends.cuda.layout import Variant
from tests.core.test_compilation import assert_source_compiles
from tests.histogram.support import assert_both, exact_sums, of_numpy, on
from tests.oracle import assert_same
from tests.samples import DTYPES, sample

VALUES = sample("f4", 20_000)
WEIGHTS = sample("f4", 20_000, seed=1)


@pytest.mark.parametrize("bins", [1, 263, 264, 1024, 1025, 12279, 12280, 70_000])
def test_counts_on_each_side_of_the_shared_limits(backend, bins):
    uneven = np.sort(sample("f8", bins + 1, seed=2))
    for arguments in (bins, (-3, 2)), (uneven,):
        assert_both(on(backend, VALUES, *arguments), of_numpy(VALUES, *arguments))
    constant = np.full(5000, 0.5, "f4")
    assert_both(on(backend, constant, bins, (0, 1)), of_numpy(constant, bins, (0, 1)))


@pytest.mark.parametrize("bins", [3, 1025, 2500, 65_536])
def test_weights_on_each_side_of_the_shared_limits(cuda, bins):
    sums, edges = on(cuda, VALUES, bins, (-3, 2), weights=WEIGHTS)
    assert_same(sums, exact_sums(VALUES, WEIGHTS, edges))


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a: a[1:],
        lambda a: a[::-3],
        lambda a: a.reshape(20, -1).T[5:, ::-1],
        lambda a: a.reshape(-1, 3, 5)[:, 1:, :4],
        lambda a: np.broadcast_to(a[:50, None], (50, 70)),
        lambda a: a.astype(a.dtype.newbyteorder()),
        misaligned,
    ],
)
def test_layouts(backend, arrange):
    values, weights = arrange(VALUES[:6000]), arrange(WEIGHTS[:6000])
    assert_both(on(backend, values, 9, (-2, 2)), of_numpy(values, 9, (-2, 2)))
    for each in weights, np.ascontiguousarray(weights):
        sums, edges = on(backend, values, 9, (-2, 2), weights=each)
        assert_same(sums, exact_sums(values, each, edges))


def test_many_boxes_on_several_threads(monkeypatch):
    monkeypatch.setattr("mgreduce.execute.run.core_count", lambda: 3)
    monkeypatch.setattr(cpu, "COPIED_ELEMENTS", 1500)
    assert_both(mg.histogram(VALUES), of_numpy(VALUES))
    sums, edges = mg.histogram(VALUES, weights=WEIGHTS)
    assert_same(sums, exact_sums(VALUES, WEIGHTS, edges))


def test_data_may_cross_between_host_and_gpu(cuda, monkeypatch):
    monkeypatch.setattr(streaming, "SLAB_BYTES", 30_000)
    edges = np.arange(-2.0, 3)
    for values, device in (VALUES, "cuda"), (cuda.put(VALUES), "cpu"):
        sums, _ = mg.histogram(values, cuda.put(edges), weights=WEIGHTS, device=device)
        assert type(sums) is type(values)
        assert_same(to_host(sums), exact_sums(VALUES, WEIGHTS, edges))


def test_the_grid_grows_before_a_counter_can_overflow(emulator, monkeypatch):
    grids = []
    monkeypatch.setattr(
        histogram, "kernel", lambda *_: Kernel(lambda grid, *_: grids.append(grid), 3)
    )
    vast = np.broadcast_to(emulator.upload(VALUES[:1]), (2**40,))
    mg.histogram(vast, 4, (0, 1))
    assert grids == [(1, 2**9)]


def assert_compiles(dtype, variant, shared, code_bytes, target):
    source = histogram_source(np.dtype(dtype), variant, shared, code_bytes)
    assert_source_compiles(source, target)


@pytest.mark.parametrize(
    ("at", "dtype"), [each for each in enumerate(DTYPES[:-1]) if each[1].kind != "c"], ids=str
)
def test_nvrtc_takes_every_dtype(at, dtype):
    variant, shared = Variant(at % 2, at % 3 == 0), (*TIERS, CLAIMED)[at % 3]
    assert_compiles(dtype, variant, shared, 0, "compute_90")
    assert_compiles(dtype, variant._replace(general=False), shared, 2 + at % 2 * 2, "compute_75")


def test_nvrtc_takes_two_coordinates_and_densities():
    assert_compiles("f4", Variant(True, False, np.dtype("i8")), TIERS[0], 0, "compute_75")
    assert_source_compiles(histogram.density_source(), "compute_75")


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("shared", TIERS)
def test_shared_memory_fits(shared, target):
    assert_compiles("f8", Variant(False, False), shared, 0, target)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bins", [256, 5000, 100_000])
def test_a_full_gpu(dtype, bins):
    import cupy

    values, weights, repeats = sample(dtype, 1 << 16), sample(dtype, 1 << 16, "normal", 1), 1 << 11
    many, their_weights = (cupy.tile(cupy.asarray(each), repeats) for each in (values, weights))
    counts, edges = of_numpy(values, bins)
    assert_both(map(to_host, mg.histogram(many, bins)), (counts * repeats, edges))
    sums = mg.histogram(many, bins, weights=their_weights)[0]
    assert_same(sums.get(), mg.histogram(values, bins, weights=weights)[0] * repeats)


@pytest.mark.gpu
def test_more_elements_in_a_bin_than_32_bits_count():
    import cupy

    constant = cupy.broadcast_to(cupy.ones(1, "f4"), (2**33 + 5,))
    assert mg.histogram(constant, 2, (0, 3))[0].tolist() == [2**33 + 5, 0]
    assert mg.histogram(constant, 2, (0, 3), weights=-3.0)[0].tolist() == [-3 * (2**33 + 5), 0]

"""Any layout gives the same bits, with no full-size copy."""

import itertools
import tracemalloc

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import reduction
from mgreduce.backends.cpu import backend as cpu
from mgreduce.backends.cuda import streaming
from tests.core.checks import check
from tests.oracle import assert_same, exact
from tests.samples import sample, stats_of


def misaligned(array):
    space = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    space[...] = array
    return space


LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "transposed": lambda x: x.transpose(1, 2, 0),
    "sliced": lambda x: x[::2, 1:, :-3],
    "stepped": lambda x: x[..., ::3],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "misaligned": misaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}
AXES = [None, 0, 1, 2, (0, 1), (0, 2), (1, 2), ()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    array = LAYOUTS[layout](sample("f4", (3, 5, 36), "few"))
    for axis in AXES:
        check(backend, array, axis)
    where = sample("i1", array.shape[1:], "few") > -3
    for axis in (None, 0, (1, 2)):
        check(backend, array, axis, where=where | (axis == 0))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        pytest.param((2, 40_000), 1, id="long rows"),
        pytest.param((9, 1028), 1, id="rows"),
        pytest.param((300, 128), 1, id="short rows"),
        pytest.param((600, 3), 1, id="very short rows"),
        pytest.param((70, 530), 0, id="many columns"),
        pytest.param((2100, 40), 0, id="tall"),
        pytest.param((20_000, 3), 0, id="few columns"),
        pytest.param((4, 300, 20), 1, id="middle"),
        pytest.param((40, 5, 130), (0, 2), id="not adjacent"),
        pytest.param((200, 5, 3), (0, 2), id="not adjacent, short"),
        pytest.param((2,) * 10, (0, 2, 4, 6, 8), id="many axes"),
    ],
)
def test_regimes(backend, shape, axis):
    check(backend, sample("f8", shape), axis)


@pytest.mark.parametrize("layout", ["C", "Fortran", "reversed", "big-endian"])
def test_boxes_on_the_cpu(monkeypatch, layout):
    """Small limits, so that a small array is cut in every direction."""
    limits = {"COPIED_BYTES": 256, "IN_PLACE_BYTES": 512, "LEAST_COLUMNS": 4, "MOST_OUTPUTS": 8}
    limits["ALL_COPIES_BYTES"] = 768
    for name, value in limits.items():
        monkeypatch.setattr(cpu, name, value)
    for flavour, axis in itertools.product(("few", "any bits"), AXES[:-1]):
        array = LAYOUTS[layout](sample("f8", (4, 7, 11), flavour))
        check(lambda function, *args, **options: function(*args, **options), array, axis)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "u4", "c8"])
def test_narrow_elements_are_transposed_and_then_widened(dtype):
    values = sample(dtype, (4, 7, 11), "few")
    for layout in ("C", "sliced", "misaligned", "big-endian"):
        array = LAYOUTS[layout](values)
        found = mg.Accumulator(("sum", "max"), axis=(0, 1), device="cpu").update(array).result()
        for stat, value in found.items():
            assert_same(value, exact(stat, array, (0, 1)))


@pytest.mark.parametrize("layout", ["C", "Fortran", "reversed", "big-endian"])
def test_host_arrays_stream_to_the_gpu(cuda, monkeypatch, layout):
    monkeypatch.setattr(streaming, "SLAB_BYTES", 9 * 64)
    monkeypatch.setattr(reduction, "STREAMED_OUTPUTS", 16)

    def from_host(function, array, *args, **options):
        found = function(array, *args, device="cuda", **options)
        assert all(type(value).__module__ == "numpy" for value in found.values())
        return found

    for flavour, axis in [("few", None), ("few", (0, 2)), ("any bits", 2), ("normal", 1)]:
        array = LAYOUTS[layout](sample("f8", (4, 7, 11), flavour))
        check(from_host, array, axis, where=np.arange(11) != 3 if axis != 1 else True)


def test_gpu_arrays_on_the_cpu_give_gpu_results(cuda):
    array = sample("f8", (5, 40))
    resident = cuda.put(array)
    for axis in (None, 0):
        found = mg.std(resident, axis, device="cpu", where=cuda.put(array < 2))
        assert type(found) is type(resident)
        assert_same(found.get(), exact("std", array, axis, where=array < 2))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
def test_no_full_size_copy_on_the_cpu(layout, axis):
    small = LAYOUTS[layout](np.ones((600, 4, 8)))
    array = LAYOUTS[layout](np.ones((600, 100, 200 if layout in ("sliced", "stepped") else 100)))
    mg.describe(small, axis, stats=stats_of("f8"))
    tracemalloc.start()
    try:
        found = mg.describe(array, axis, stats=("sum", "argmax"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.all(found["sum"] == array.size // found["sum"].size)
    assert peak < 0.9 * array.nbytes

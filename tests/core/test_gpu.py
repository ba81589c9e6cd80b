"""What only a real GPU can show."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.bench.timing import borrowed_bytes
from mgreduce.options import STRATEGIES
from tests.oracle import assert_same, exact, rounded
from tests.samples import FLAVOURS, sample, stats_of

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def test_more_than_2_to_the_32_elements(cupy):
    size = 2**32 + 1030
    array = cupy.ones(size, np.uint8)
    array[size - 3] = 9
    variance = Fraction(size + 80, size) - Fraction(size + 8, size) ** 2
    right = {"count": size, "sum": size + 8, "argmax": size - 3, "var": rounded(variance, float)}
    for strategy in STRATEGIES:
        found = mg.describe(array, stats=right, strategy=strategy)
        assert {stat: value.item() for stat, value in found.items()} == right
    twice = mg.describe(cupy.broadcast_to(array, (2, size)), 1, stats=right)
    assert {stat: value.tolist() for stat, value in twice.items()} == {
        stat: [value] * 2 for stat, value in right.items()
    }


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_full_grid_gives_the_cpus_bits(cupy, dtype):
    for flavour in FLAVOURS:
        array = sample(dtype, (2000, 2100), flavour)
        resident = cupy.asarray(array)
        for axis, strategies in [(None, STRATEGIES), (0, ["auto"]), (1, ["auto"])]:
            right = mg.describe(array, axis, stats=stats_of(dtype), skipna=False)
            for strategy in strategies:
                found = mg.describe(resident, axis, stats=right, skipna=False, strategy=strategy)
                for stat in right:
                    assert_same(
                        found[stat].get(), right[stat], f"{flavour} {axis} {stat} {strategy}"
                    )


def test_a_large_host_array_streams(cupy):
    array = sample("f4", (3000, 5000))
    for axis in (None, 0, 1):
        assert_same(mg.std(array, axis, device="cuda"), mg.std(array, axis, device="cpu"))
        assert (
            borrowed_bytes(lambda axis=axis: mg.std(array, axis, device="cuda"), "cuda")
            < array.nbytes / 3
        )


def test_work_goes_on_the_callers_stream(cupy):
    mg.sum(cupy.zeros(1))
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(1 << 26)
        for _ in range(50):
            array += 1
        assert mg.sum(array).item() == 50 << 26


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "?"])
def test_views_of_a_tensor_are_read_where_they_lie(dtype):
    torch, values = pytest.importorskip("torch"), sample(dtype, (6, 5, 8))
    tensor = torch.from_numpy(values).cuda().requires_grad_(values.dtype.kind == "f")
    for view, same in [
        (tensor[1:, 2, 1::3], values[1:, 2, 1::3]),
        (tensor.permute(2, 0, 1), values.transpose(2, 0, 1)),
        (tensor[:, :1].expand(6, 3, 8), np.broadcast_to(values[:, :1], (6, 3, 8))),
        (tensor[:, :0], values[:, :0]),
    ]:
        assert_same(mg.sum(view, 1).get(), exact("sum", same, 1))
    assert_same(mg.max(tensor[1, 2, 3]).get(), values[1, 2, 3])


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_other_libraries_arrays_are_read_in_place(cupy, monkeypatch, library, dtype):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module, block = pytest.importorskip(library), sample(dtype, (30, 40))
    values = np.tile(block, (1000, 1))
    if library == "torch":
        tensor = module.tensor(values.astype("f4"), device="cuda", requires_grad=True)
        array = tensor.to(getattr(module, dtype)).T
    else:
        array = module.numpy.asarray(values.T)
    found = mg.mean(array, 1)
    assert isinstance(found, cupy.ndarray)
    assert_same(found.get(), exact("mean", block, 0))
    assert borrowed_bytes(lambda: mg.mean(array), "cuda") < values.nbytes / 10


@pytest.mark.parametrize("aside", [False, True], ids=["on our stream", "on another"])
def test_a_tensor_is_read_after_it_is_made_and_before_it_is_changed(cupy, aside):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream() if aside else torch.cuda.default_stream()):
        for value in (1, 2, 3):
            tensor = torch.zeros(1 << 28, device="cuda")
            tensor += value
            found = mg.sum(tensor[1::2], where=tensor[::2] > 0), mg.sum(a=tensor)
            tensor.zero_()
            assert [each.item() for each in found] == [value << 27, value << 28]


def test_running_out_of_memory_is_named(cupy):
    array, pool = cupy.ones((2, 1 << 20)), cupy.cuda.MemoryPool()
    pool.set_limit(1 << 20)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="GPU is out of"):
        mg.sum(array, 0)


def test_importing_and_cpu_work_create_no_context():
    script = """if True:
        import ctypes, mgreduce, mgreduce.backends.cuda.probe as probe
        assert mgreduce.sum([1, 2]) == 3 and probe.gpu_available()
        flags, active = ctypes.c_uint(), ctypes.c_int()
        state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
        print(state(0, ctypes.byref(flags), ctypes.byref(active)), active.value)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["0", "0"]

"""States that stay on a GPU, and updates that do not wait for it."""

import multiprocessing
import pickle

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda import running_table, runtime
from mgreduce.backends.cuda.layout import Variant
from mgreduce.backends.cuda.source import kernel_source
from mgreduce.operators.specials import Specials
from mgreduce.operators.tally import Count
from tests.accumulators.test_changes import interrupted
from tests.core.test_compilation import assert_source_compiles
from tests.emulator import devices
from tests.oracle import assert_same, exact
from tests.samples import DTYPES, FLAVOURS, sample, stats_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FEW, MANY = 3, running_table.FEW_ROWS + 6


def stream_through_one_buffer(cuda, total, batches, **operands):
    """As a loader does that overwrites its batch at once."""
    buffer = cuda.put(batches[0].copy(order="K"))
    for each in [cuda.put(batch) for batch in batches]:
        buffer[...] = each
        total.update(buffer, **operands)
    buffer[...] = 1
    return total


@pytest.mark.parametrize("outputs", [1, FEW, MANY])
@pytest.mark.parametrize("skipna", [True, False])
def test_a_batch_may_be_overwritten_at_once(cuda, outputs, skipna):
    flavours = "normal", "any bits", "normal", "special", "tiny", "special"
    batches = [sample("f8", (4, outputs), each, seed) for seed, each in enumerate(flavours)]
    for batch in batches:
        batch[:, 8:] = 0.5  # The emulator is slow to redo.
    new, whole = mg.Accumulator(axis=0, skipna=skipna), np.concatenate(batches)
    total = stream_through_one_buffer(cuda, sum([new]), batches)
    for stat, found in total.result().items():
        assert_same(found, exact(stat, whole, 0, skipna=skipna), stat)
    assert total.digest() == new.update(whole).digest()


def test_begun_on_a_gpu_continued_on_a_cpu_and_merged_with_a_third(cuda, tmp_path):
    values = sample("f8", (60, FEW), "wide")
    mg.Accumulator(axis=0).update(cuda.put(values[:20])).save(tmp_path / "state")
    total = mg.Accumulator.load(tmp_path / "state").update(values[20:30])
    third = mg.Accumulator(axis=0).update(da.from_array(values[30:45], 8).map_blocks(cuda.put))
    total.merge(third.update(values[45:], device="cuda"))
    assert total.digest() == mg.Accumulator(axis=0).update(values).digest()
    for stat, found in total.result().items():
        assert_same(found, exact(stat, values, 0), stat)


def test_weights_and_groups_are_added_and_taken_back(cuda):
    batches = [sample("f8", (9, FEW), each, 4) for each in ("special", "any bits", "normal")]
    weights, by = sample("f8", (9, FEW), "special", 2), np.arange(9) // 7
    new = mg.Accumulator(("count", "mean", "std"), axis=0)
    total = stream_through_one_buffer(cuda, sum([new]), batches, weights=cuda.put(weights), by=by)
    total.remove(cuda.put(batches[1]), weights=weights, by=cuda.put(by))
    for batch in batches[::2]:
        new.update(batch, weights=weights, by=by)
    assert total.digest() == new.digest()


@pytest.mark.parametrize("outputs", [1, FEW, MANY])
def test_an_update_does_not_wait(emulator, outputs):
    batch, total = emulator.upload(sample("f8", (4, outputs))), mg.Accumulator(axis=0)
    queue = devices.get_current_stream().queue
    finished = queue.finished
    for _ in range(3):
        total.update(batch)
    assert (queue.finished, "wait" in emulator.log) == (finished, False)
    assert total.result(["count"])["count"].tolist() == [12] * outputs


def test_copies_of_batches_do_not_pile_up(emulator, monkeypatch):
    batch, total = emulator.upload(sample("f8", (4, MANY))), mg.Accumulator(axis=0)
    monkeypatch.setattr(running_table, "UNSETTLED_BYTES", 2 * batch.nbytes)
    for _ in range(6):
        total.update(batch)
    assert len(total._contents.tables[0][0].store._unsettled) == 3


@pytest.mark.parametrize("outputs", [FEW, MANY])
def test_other_streams_and_other_gpus(emulator, outputs):
    values, total = sample("f8", (4, outputs)), mg.Accumulator(axis=0)
    for device in (0, 0, 1, 0, 1):
        with devices.Device(device), devices.Stream():
            total.update(emulator.upload(values))
    assert total.digest() == mg.Accumulator(axis=0).update(np.tile(values, (5, 1))).digest()
    devices.check_frees()


def test_an_interruption_at_any_point_changes_nothing(emulator):
    batch = emulator.upload(sample("f8", (4, FEW), "any bits"))
    total = mg.Accumulator(axis=0).update(batch).update(batch)
    before, line = total.to_bytes(), 0
    while interrupted(lambda: total.update(batch), line) and total.to_bytes() == before:
        line += 7
    assert line > 50
    assert total.digest() == mg.Accumulator(axis=0).update(np.tile(batch.get(), (3, 1))).digest()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "dtype",
    [d for d in DTYPES if d.name in ("int8", "float16", "float32", "complex64", "timedelta64[s]")],
    ids=str,
)
def test_other_dtypes_on_a_real_gpu(dtype):
    import cupy

    stats = [stat for stat in stats_of(dtype) if not stat.startswith("arg")]
    for seed, flavour in enumerate([*FLAVOURS, "special", "special"]):
        values = sample(dtype, (3000, [1, FEW, MANY][seed % 3]), flavour, seed)
        total = mg.Accumulator(stats, axis=0, skipna=bool(seed % 2))
        right = sum([total]).update(values, device="cpu")
        for batch in np.array_split(values, 3):
            total.update(batch if dtype.kind == "m" else cupy.asarray(batch), device="cuda")
        assert total.digest() == right.digest(), flavour


@pytest.mark.gpu
@pytest.mark.parametrize("outputs", [1, FEW, MANY])
@pytest.mark.parametrize("operands", [{}, {"weights": np.arange(64.0)}, {"by": np.arange(64) % 3}])
def test_an_update_does_not_wait_for_a_real_gpu(outputs, operands):
    torch, values = pytest.importorskip("torch"), sample("f4", (64, outputs))
    batch, total = torch.from_numpy(values).cuda(), mg.Accumulator(axis=0)
    for _ in range(4):  # to compile, and to fill the pools
        total.update(batch, **operands)
    total.result()
    torch.cuda._sleep(2 * 10**9)
    busy = runtime.current().cupy.cuda.get_current_stream().record()
    total.update(batch, **operands).update(batch, **operands)
    assert not busy.done
    right = sum(mg.Accumulator(axis=0).update(values, **operands) for _ in range(6))
    assert total.digest() == right.digest()


def test_it_passes_to_a_process_with_no_gpu(cuda):
    total = mg.Accumulator(axis=0).update(cuda.put(sample("f8", (4, FEW))), key="k")
    assert b"accumulators" not in pickle.dumps(total)  # Only public names.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(mg.Accumulator.to_bytes, (total,)) == total.to_bytes()


@pytest.mark.parametrize(
    ("element", "weight"),
    [("f2", None), ("c16", None), ("m8[s]", None), ("u8", "f4"), ("c8", "i1")],
)
def test_nvrtc_takes_the_counts_of_special_values(element, weight):
    element, weight = np.dtype(element), weight and np.dtype(weight)
    operators = Count(element), Specials(element, weight is not None)
    source = kernel_source("redo.cu", operators, Variant(False, False, weight))
    assert_source_compiles(source, "compute_75")


def test_nvrtc_takes_the_copy():
    assert_source_compiles(running_table.spare_source(), "sm_75")

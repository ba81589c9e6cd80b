"""What the launch code asks of the GPU."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends import dispatch
from mgreduce.backends.cuda import backend as gpu
from mgreduce.backends.cuda import runtime, tuning, wide
from mgreduce.backends.dispatch import Settings
from mgreduce.options import STRATEGIES
from tests.conftest import Backend
from tests.core.checks import check
from tests.core.test_partials import pieces_of, request_for
from tests.emulator import EmulatedRuntime
from tests.oracle import assert_same, exact
from tests.samples import sample

emulated = Backend("emulator")


@pytest.mark.parametrize(
    ("strategy", "merges"), [("atomic", 0), ("grid-stride", 1), ("recursive", 3)]
)
def test_each_strategy_merges_in_its_own_way_and_never_waits(
    emulator, monkeypatch, strategy, merges
):
    monkeypatch.setattr(tuning, "FAN_IN", 2)
    wide._launch.cache_clear()
    array = sample("f8", 7 * 4096 - 5)
    assert_same(emulated(mg.sum, array, strategy=strategy), exact("sum", array))
    assert emulator.log == ["reduce_wide", *["merge_wide"] * merges, "finish_wide"]
    wide._launch.cache_clear()


@pytest.mark.parametrize("axes", [(0,), (0, 1)])
def test_the_host_waits_only_after_the_last_chunk(emulator, axes):
    pieces = pieces_of(emulated.put(sample("f8", (60, 5))), [10, 20, 40], axes)
    dispatch.partial(pieces, request_for("f8"), Settings())
    assert emulator.log[-1] == "wait"
    assert [name.split("_")[0] for name in emulator.log].count("reduce") == 4
    assert emulator.log.count("wait") == 1


@pytest.mark.parametrize("dtype", [">f8", "f8"], ids=["from the host", "resident"])
def test_a_long_total_is_carried_on_the_way(emulator, monkeypatch, dtype):
    monkeypatch.setattr(gpu, "MOST_ELEMENTS", 100)
    check(emulated, sample(dtype, (5, 50), "wide"))
    assert emulator.log.count("wait") == 3


def test_only_wild_outputs_are_done_again(emulator):
    array = sample("f8", (20, 300))
    check(emulated, array, 0)
    assert "reduce_wide" not in emulator.log
    array[3, [7, 250]] = 1e200
    emulator.allocations.clear()
    check(emulated, array, 0)
    assert emulator.log.count("reduce_wide") == 1
    assert max(emulator.allocations) < 5 * 2400  # a few accumulators, not one for each output


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_more_wild_outputs_than_can_be_listed(cuda, monkeypatch, strategy):
    monkeypatch.setattr(gpu, "MOST_LOST", 8)
    monkeypatch.setattr(gpu, "MOST_OUTPUTS", 3)
    check(cuda, sample("f8", (4, 5, 6), "any bits").T, 0, strategy=strategy)


def test_wild_outputs_with_an_initial_value(cuda):
    array = np.array([[1e300, 1e-300, -1e300], [1.0, 2.0, 3.0]])
    assert_same(cuda(mg.sum, array, 1, initial=1e-300), np.array([2e-300, 6.0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gpus_without_warp_reductions(monkeypatch, dtype):
    turing = EmulatedRuntime(architecture=750)
    monkeypatch.setattr(runtime, "current", lambda: turing)
    for flavour in ("normal", "wide", "special"):
        check(emulated, sample(dtype, 5000, flavour))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sign", [1, -1])
def test_extremes_that_differ_only_in_their_last_bit(cuda, dtype, sign):
    """Late tiles, which warps first judge by their leading bits."""
    array = np.full(30_000, sign * 1.5, dtype)
    array[[25_000, 29_000]] = np.nextafter(array[0], np.array([9, -9], dtype))
    check(cuda, array)
    check(cuda, np.asfortranarray(array.reshape(100, 300)))

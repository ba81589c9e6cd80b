"""What the launch code asks of the GPU."""

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations.reduction import Reduce
from mgreduce.backends.cuda import many_outputs, one_output, runtime, table, tuning, whole
from mgreduce.backends.settings import Settings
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
    one_output._launch.cache_clear()
    array = sample("f8", 7 * 4096 - 5)
    assert_same(emulated(mg.sum, array, strategy=strategy), exact("sum", array))
    assert emulator.log == ["reduce_one", *["merge_one"] * merges, "finish_one"]
    one_output._launch.cache_clear()


@pytest.mark.parametrize("stat", ["sum", "var"])
def test_atomic_blocks_in_several_waves(cuda, monkeypatch, stat):
    def launch(operators, geometry, strategy, _):
        found = plan(operators, geometry, strategy, 2)
        assert (found.blocks, found.steps_each) == (6, 2)
        return found

    plan = one_output._launch.__wrapped__
    monkeypatch.setattr(tuning, "LEAST_STRETCH", 1)
    monkeypatch.setattr(one_output, "_launch", launch)
    array = sample("f4", 11 * 4096 - 5, "wide")
    assert_same(cuda(getattr(mg, stat), array, strategy="atomic"), exact(stat, array))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_blocks_with_equal_extremes_leave_the_first_index(cuda, dtype):
    size = 1 << (23 if cuda.name == "gpu" else 15)
    array = np.tile(np.array([0, 1, -1, 0], dtype), size // 4)
    for start in (0, size // 3 // 4 * 4, size - 4):
        array[:start] = 0
        found = cuda(mg.describe, array, stats=["argmax", "argmin"], strategy="atomic")
        assert found == {"argmax": start + 1, "argmin": start + 2}


@pytest.mark.parametrize("axes", [(0,), (0, 1)])
def test_the_host_waits_only_after_the_last_chunk(emulator, axes):
    pieces = pieces_of(emulated.put(sample("f8", (60, 5))), [10, 20, 40], axes)
    Reduce(request_for("f8"), Settings()).state_of(pieces)
    assert [name for name in emulator.log if name != "carry_totals"][-1] == "wait"
    assert [name.split("_")[0] for name in emulator.log].count("reduce") == 4
    assert emulator.log.count("wait") == 1


@pytest.mark.parametrize("dtype", [">f8", "f8"], ids=["from the host", "resident"])
def test_a_long_total_is_carried_on_the_way(emulator, monkeypatch, dtype):
    for module in (tuning, table):
        monkeypatch.setattr(module, "MOST_ELEMENTS", 100)
    check(emulated, sample(dtype, (5, 50), "wide"))
    assert emulator.log.count("carry_totals") == 3


def test_outputs_are_done_again_only_if_one_is_wild(emulator, monkeypatch):
    monkeypatch.setattr(many_outputs, "MOST_REDONE", 4)
    array = sample("f8", (20, 300))
    check(emulated, array, 0)
    assert "reduce_redo" not in emulator.log
    array[3, [7, 250]] = 1e200
    emulator.allocations.clear()
    check(emulated, array, 0)
    assert emulator.log.count("reduce_redo") == 1
    assert max(emulator.allocations) < 5 * 2400  # a few accumulators, not one for each output


@pytest.fixture
def long_calls(monkeypatch):
    """Every array counts as one that keeps the GPU busy for long."""
    monkeypatch.setattr(whole, "LONG_BYTES", 0)


@pytest.mark.parametrize(
    ("shape", "most_outputs", "most_reported"),
    [((4, 5, 21), 3, 1000), ((4, 5, 6), 3, 8), ((9000, 1, 2), 3, 8)],
    ids=["several for a block", "several launches", "several blocks for each"],
)
@pytest.mark.parametrize("flavour", ["wide", "any bits"])
def test_wild_outputs_are_redone(cuda, monkeypatch, flavour, shape, most_outputs, most_reported):
    monkeypatch.setattr(many_outputs, "MOST_REDONE", most_outputs)
    monkeypatch.setattr(many_outputs, "MOST_REPORTED", most_reported)
    array = np.asfortranarray(sample("f8", shape, flavour))
    array[:, 0, 0] = sample("f8", len(array))
    check(cuda, array, 0)


@pytest.mark.usefixtures("long_calls")
@pytest.mark.parametrize("flavour", ["normal", "wide"])
@pytest.mark.parametrize("stat", ["sum", "mean", "max"])
def test_a_long_call_along_an_axis_needs_no_wait(cuda, request, flavour, stat):
    array = sample("f8", (20, 40), flavour)
    assert_same(cuda(getattr(mg, stat), array, 0), exact(stat, array, 0))
    if cuda.name == "emulator":
        redo = ["reduce_redo"] * (stat != "max")
        assert request.getfixturevalue("emulator").log == ["reduce_proved", *redo]


@pytest.mark.usefixtures("long_calls")
def test_a_long_call_along_an_axis_still_warns_and_raises(cuda):
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        cuda(mg.nanmean, np.array([[1, np.nan], [2, np.nan]]), 0)
    with pytest.raises(OverflowError):
        cuda(mg.sum, np.full((2, 2), 2**62), 0)


@pytest.mark.usefixtures("long_calls")
def test_a_long_call_with_too_few_elements_still_warns(cuda):
    array = np.full(10_000, np.nan)
    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        cuda(mg.nanmean, array)
    array[:2] = 1, 2
    with pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        cuda(mg.nanvar, array, ddof=2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [2, 3, 6, 7, 100])
def test_means_at_and_beside_a_tie(cuda, dtype, count):
    """Rounded by long division, at each alignment to the limbs."""
    one, half_ulp = 2.0 ** np.arange(-16, 16), float(np.finfo(dtype).eps) / 2
    columns = []
    for odd in (1, 3):
        for nudge in (0, 2.0**-40, -(2.0**-40))[: 3 if count > 2 else 1]:
            terms = np.array([count, count * odd * half_ulp, nudge * half_ulp, *[0] * count])
            columns += [np.outer(terms[:count], sign * one) for sign in (1, -1)]
    array = np.hstack(columns).astype(dtype)
    assert_same(cuda(mg.mean, array, 0), exact("mean", array, 0))


@pytest.mark.parametrize("value", [1e-30, 1e300])
def test_an_initial_value_far_from_a_tables_sums(cuda, value):
    array = np.full((4, 2), value)
    found = mg.sum(array, 0, initial=1.0, device="cuda")
    assert_same(found, exact("sum", np.vstack([array, np.ones(2)]), 0))


def test_a_sum_that_min_count_drops_cannot_overflow(backend):
    times = np.full((2, 2), 2**63 - 1).view("m8[s]")
    assert np.isnat(backend(mg.nansum, times, 0, min_count=5)).all()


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

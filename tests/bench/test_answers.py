"""The benchmark's answers agree with the oracle's, and a result one ulp off is refused."""

from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.bench import answers, calls, dataset, limits
from mgreduce.bench.cases import CASES
from mgreduce.bench.dataset import RepeatedBlock
from mgreduce.bench.sweep_cases import FAMILIES, WINDOWS
from tests.oracle import exact, rounded


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(dataset, "BLOCK_ELEMENTS", 4096)


def nudged(result):
    """With the last value wrong by the least amount."""
    if isinstance(result, tuple):
        return nudged(result[0]), *result[1:]
    if isinstance(result, dict):
        return {**result, "std": nudged(result["std"])}
    values = np.array(result)
    last = values.reshape(-1)[-1:]
    last[:] = np.nextafter(last, np.inf) if values.dtype.kind == "f" else last ^ True
    return values


def test_every_reduction_has_a_case():
    swept = {stat for kind in FAMILIES.keys() - {WINDOWS} for stat in FAMILIES[kind]} | {"rolling"}
    for cases in CASES.values():
        assert {case.stat for case in cases} | swept == set(mg.__all__) - {
            "Accumulator",  # which has a suite of its own
            "InexactError",
            "InexactWarning",
            "cluster",
            "credentials",
            "exact",  # which has one too
            "open",
            "submit",
        }
        assert len({case.label for case in cases}) == len(cases)


@pytest.mark.parametrize("case", CASES["cpu"], ids=lambda case: case.label)
def test_only_the_exact_answer_passes(case):
    data = RepeatedBlock(case.shape, case.data, "float32", 3 * 4 * 4096, "cpu")
    assert data.repeats == 3
    result = calls.ours(case.stat, data, case.axis)()
    answers.check(data, case.stat, case.axis, result)
    wrong = nudged(nudged(result)) if case.stat.endswith("prod") else nudged(result)
    with pytest.raises(ArithmeticError, match="not the exact value"):
        answers.check(data, case.stat, case.axis, wrong)


@pytest.mark.parametrize("case", CASES["cpu"], ids=lambda case: case.label)
def test_the_peers_are_asked_the_same_question(case):
    data = RepeatedBlock(case.shape, case.data, "float32", 3 * 4 * 4096, "cpu")
    ours = calls.ours(case.stat, data, case.axis)()
    for name in calls.peers(case.stat, "cpu"):
        theirs = calls.theirs(name, data, case.axis)()
        pair = [np.asarray(each[0] if isinstance(each, tuple) else each) for each in (ours, theirs)]
        # They are inexact, which is the point.
        assert pair[0] == pytest.approx(pair[1].T, rel=0.01, abs=0.01)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["every", "subnormal", "jumps", "offset", "cancelling"])
def test_hard_data_is_finite_and_its_answers_are_the_oracles(kind, dtype):
    data = RepeatedBlock((-1,), kind, dtype, 2 * np.dtype(dtype).itemsize * 4096, "cpu")
    for stat in ("sum", "std"):
        true = exact(stat, data.array)
        assert np.isfinite(true)
        answers.check(data, stat, None, true)
        assert answers.error_in_ulps(data, stat, true) <= 0.5
        assert 0.5 <= answers.error_in_ulps(data, stat, nudged(true)) <= 1.5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["every", "subnormal"])
def test_each_warp_of_the_worst_data_spans_the_whole_range(kind, dtype):
    info = np.finfo(dtype)
    tiles = np.abs(dataset.make_block(kind, dtype, (4095,))[:3584]).reshape(-1, 512)
    assert (tiles.max(axis=1) > info.max / 2).all()
    assert (tiles.min(axis=1) <= 2 * info.smallest_subnormal).all()


def test_ulps():
    data = RepeatedBlock((-1,), "normal", "float32", 4096, "cpu")
    true = sum(map(Fraction, data.array.tolist()))
    nearest = rounded(true, np.float32)
    far = float(nearest) + 100 * float(np.spacing(nearest))
    assert round(answers.error_in_ulps(data, "sum", far)) == 100
    assert answers.error_in_ulps(data, "sum", np.nan) == np.inf


def test_the_targets_are_the_stated_ones():
    ratios = {case.label: case.target for case in CASES["cuda"]}
    assert (ratios["sum"], ratios["describe"], ratios["sum (N, 4) axis 0"]) == (0.98, 1.15, 0.9)
    bounds = {limit.case: limit.bound for limit in limits.targets()}
    assert bounds["std, every exponent"] == {"at_most": 25}

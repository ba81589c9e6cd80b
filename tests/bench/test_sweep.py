"""The sweep. Fractions stand in for mgreduce where a case would otherwise compile a new loop."""

import math
import statistics
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import mgreduce as mg
from mgreduce.bench import (
    long_arithmetic,
    page,
    results,
    sweep,
    sweep_calls,
    sweep_data,
    sweep_family_answers,
    sweep_family_calls,
)
from mgreduce.bench.options import GIB, KIB, MIB, BenchOptions
from mgreduce.bench.sweep_answers import check
from mgreduce.bench.sweep_cases import ARRAYS, FAMILIES, LABELS, SMALL, SweepCase, draw
from mgreduce.bench.sweep_targets import targets
from tests.bench.samples import every_suite
from tests.bench.test_results import bench

# NumPy under another name takes the way that CuPy does.
LIKE_CUPY = SimpleNamespace(**vars(np))


def plain(stat="sum", number=1, shape=(40, 3), **others):
    case = SweepCase(0, number, ARRAYS, stat, "float64", "normal", shape, (0,), order=(0, 1))
    return case._replace(**others)


def test_cases_cover_the_space_and_depend_only_on_seed_and_number():
    cases = [draw(1, number, GIB) for number in range(1, 801)]
    assert draw(1, 77, GIB) == cases[76]
    assert draw(2, 77, GIB).name != cases[76].name
    for case in cases:
        small = draw(1, case.number, MIB)
        assert small._replace(shape=case.shape, groups=case.groups) == case
        assert case.kind == SMALL or 0.7 * GIB < case.nbytes <= GIB
    arrays = [case for case in cases if case.kind == ARRAYS]
    assert {len(str(case.length)) for case in arrays} == set(range(1, 11))
    assert sum(case.length.bit_count() > 1 for case in arrays) > len(arrays) / 2
    assert {len(str(case.groups)) for case in cases if case.kind == LABELS} == set(range(1, 9))
    distinct = [len({getattr(c, name) for c in arrays}) for name in ("stat", "dtype", "layout")]
    assert distinct == [21, 7, 4]


def test_data_has_its_layout_and_no_repeats(monkeypatch):
    monkeypatch.setitem(sweep_data.BLOCK, "cpu", 100)
    case = plain("nansum", shape=(50, 30), order=(1, 0), cut=(0, 2), nan_share=0.2)
    values = sweep_data.make(case, "cpu").values
    assert (values.shape, values.strides) == ((50, 30), (16, 8 * 101))
    assert np.isnan(values).mean() == pytest.approx(0.2, abs=0.04)
    assert len(np.unique(values)) == np.isfinite(values).sum() + 1
    np.testing.assert_array_equal(values, sweep_data.make(case, "cpu").values)


@pytest.mark.parametrize("xp", [np, LIKE_CUPY], ids=["host", "gpu"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_long_sums_are_exact_over_every_exponent(xp, dtype, monkeypatch):
    monkeypatch.setattr(long_arithmetic, "HOST_BLOCK", 128)
    random, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = random.integers(info.minexp - info.nmant, info.maxexp, (2, 300))
    x, y = np.ldexp(random.uniform(-1, 1, (2, 300)), exponents).astype(dtype)
    x[:2] = y[:2] = info.max, -info.smallest_subnormal
    a, b = ([Fraction(value) for value in each.tolist()] for each in (x, y))
    assert long_arithmetic.exact_sum(xp, x) == sum(a)
    assert long_arithmetic.exact_sum(xp, x, y) == sum(map(Fraction.__mul__, a, b))


def test_long_products_have_many_more_digits_than_a_double():
    x = np.random.default_rng(0).uniform(0.9, 1.1, 300)
    true = math.prod(map(Fraction, x.tolist()))
    assert abs(long_arithmetic.close_product(np, x) / true - 1) < 2**-90


def rounded(stat, column, weights):
    pairs = [(Fraction(x), Fraction(w)) for x, w in zip(column, weights, strict=True) if x == x]
    total, weight = sum(x * w for x, w in pairs), sum(w for _, w in pairs)
    values = [x for x, _ in pairs]
    truths = {"sum": total, "average": total / weight, "nanmean": total / weight}
    truths |= {"var": statistics.pvariance(values), "max": max(values), "prod": math.prod(values)}
    return statistics.pstdev(values) if stat == "nanstd" else float(truths[stat])


@pytest.mark.parametrize(
    "case",
    [
        plain("sum", data="lognormal", where_share=0.5),
        plain("nanmean", nan_share=0.3),
        plain("var", data="offset"),
        plain("nanstd", data="far tails", nan_share=0.1),
        plain("max"),
        plain("average", weights="broadcast"),
        plain("prod", data="near one"),
    ],
    ids=lambda case: case.stat,
)
def test_the_check_refuses_the_least_error(case):
    inputs = sweep_data.make(case, "cpu")
    given = inputs.where if inputs.weights is None else inputs.weights
    weights = np.broadcast_to(1.0 if given is None else given, case.shape).T.astype(float)
    pairs = zip(inputs.values.T.tolist(), weights.tolist(), strict=True)
    right = np.array([rounded(case.stat, *pair) for pair in pairs])
    check(np, case, inputs, right)
    for peer in sweep_calls.theirs("numpy", case, inputs).values():
        np.testing.assert_allclose(peer(), right, 1e-9)
    with pytest.raises(ArithmeticError, match="float32"):
        check(np, case, inputs, right.astype("float32"))
    for sign in (-1, 1):
        wrong = right.copy()
        wrong.view("int64")[1] += sign * (2 if case.stat == "prod" else 1)
        with pytest.raises(ArithmeticError, match=r"output \(1,\)"):
            check(np, case, inputs, wrong)


def test_the_check_of_labels():
    case = plain(kind=LABELS, shape=(60,), order=(0,), groups=50, labels="skewed")
    inputs = sweep_data.make(case, "cpu")
    names = np.unique(inputs.labels)
    sums = np.array([math.fsum(inputs.values[inputs.labels == name]) for name in names])
    check(np, case, inputs, (sums, names))
    with pytest.raises(ArithmeticError, match="labels that occur"):
        check(np, case, inputs, (sums[1:], names[1:]))
    with pytest.raises(ArithmeticError, match="not exact"):
        check(np, case, inputs, (np.nextafter(sums, 0), names))


def first_of(kind, stat):
    cases = (draw(3, number, 16 * KIB) for number in range(1, 10_000))
    usual = kind, stat, "float64"
    return next(c for c in cases if (c.kind, c.stat, c.dtype) == usual and c.length > 2 * c.width)


def off_by_one(values):
    return np.nextafter(values, np.inf) if values.dtype.kind == "f" else values + 1


@pytest.mark.parametrize(("kind", "stat"), [(k, stat) for k in FAMILIES for stat in FAMILIES[k]])
def test_a_familys_check_refuses_the_least_error(kind, stat):
    case = first_of(kind, stat)
    inputs = sweep_data.make(case, "cpu")
    right = sweep_family_calls.ours(case, inputs)()
    sweep_family_answers.check(np, case, inputs, right)
    wrong = (off_by_one(right[0]), *right[1:]) if isinstance(right, tuple) else off_by_one(right)
    with pytest.raises(ArithmeticError, match="not exact"):
        sweep_family_answers.check(np, case, inputs, wrong)


def test_targets_have_their_exceptions():
    cases = [plain(shape=(3, 9)), plain(shape=(4, 9)), plain("dot")]
    assert list(map(targets(ARRAYS, "cuda", 2).least, cases)) == [0.25, 0.5, 0.5]
    assert list(map(targets(ARRAYS, "cpu", 2).least, cases)) == [0.4, 0.4, 0.25]
    assert targets(LABELS, "cuda", 2).mean == 1.5
    assert targets(ARRAYS, "cpu", 16)[:3] == (("numpy", "torch", "numbagg"), 0.7, 0.25)
    assert targets(SMALL, "cpu", 2).least(plain()) is None


@pytest.fixture
def few_cases(in_process, monkeypatch):
    def drawn(seed, number, size):
        return plain(("sum", "max", "min")[number % 3], number, (size // 64, 8), seed=seed)

    monkeypatch.setattr(sweep, "draw", drawn)
    monkeypatch.setattr(sweep, "core_count", lambda: 2)


def test_a_run_is_saved_drawn_and_published_without_its_wrong_case(
    few_cases, monkeypatch, tmp_path
):
    monkeypatch.setattr(mg, "min", np.max)
    flags = ("--device", "cpu", "--size", "1MiB", "--seed", 9, "--cases", 3)
    done = bench("sweep", *flags, "-o", tmp_path / "out", "--plots", tmp_path)
    assert done.exit_code == 1
    assert "case 2, min, float64 16384x8 over 0, C, normal: ArithmeticError" in done.stderr
    (run,) = results.read(tmp_path / "out")
    mean, *rows = run.suites["sweep"].rows
    assert [row["number"] for row in rows] == [1, 3]
    ratios = [row["peers"]["numpy"] / row["ours"] for row in rows]
    assert mean["ours"] == pytest.approx(math.sqrt(math.prod(ratios)))
    assert mean["met"] is False
    assert "2 of 3" in done.stdout
    assert min(Image.open(tmp_path / "sweep-cpu.png").size) > 500
    text = page.page([every_suite(), run])
    assert "`mgreduce bench sweep --device cpu --seed 9`" in text
    assert "(sweep.png)" in text
    assert "These suites have no run: sweep, cluster, accumulators, script." in text


def test_a_slow_case_gets_less_data_and_a_broken_peer_a_note(few_cases, monkeypatch):
    forms = {"numpy": lambda: None, "broken": lambda: 1 / 0}
    monkeypatch.setattr(sweep_calls, "theirs", lambda *_: forms)
    monkeypatch.setattr(sweep, "time_once", lambda *_: sweep.CALL_SECONDS["cpu"] / 5)
    suite = sweep.run(BenchOptions("cpu", 64 * KIB, only=(6,)))
    row = suite.rows[1]
    assert (row["number"], row["bytes"], row["shrunk"]) == (6, 16 * KIB, True)
    assert "Case 6 is without broken: ZeroDivisionError: division by zero" in suite.notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seed 0", "are for the sweep suite"),
        ("sweep --seed -1", "not in the range"),
        ("sweep --case 0", "not in the range"),
        ("sweep --cases 5 --case 2", "not both"),
        ("--show saved.json --seed 0", "measures nothing"),
    ],
)
def test_bad_arguments_get_one_line(arguments, message):
    done = bench(*arguments.split())
    assert done.exit_code == 2
    (line,) = done.stderr.splitlines()
    assert message in line

"""The GPU's enclosures hold the true values, and ones 2**10 times tighter would not."""

import math
from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import estimates, proved, runtime, source
from mgreduce.backends.cuda.layout import Variant
from mgreduce.execute import plan_cache
from tests.core.test_bounds import left_by_cancellation, lost_beside_a_tie
from tests.oracle import exact

STEPS = """
#include "proved/enclosure.cuh"
extern "C" __global__ void steps(const Enclosure* given, Enclosure* found) {
  const Enclosure a = given[2 * blockIdx.x], b = given[2 * blockIdx.x + 1];
  Enclosure sum = a, product = {};
  sum.merge(b), product.add_product(a, b);
  const Enclosure all[] = {sum, product, quotient(a, b), root(b),
                           {0, quotient(a.interval(), b.interval())}, {0, root(b.interval())}};
  for (int k = 0; k < 6; ++k) found[6 * blockIdx.x + k] = all[k];
}
"""


def stepped(cuda, cases, change=lambda text: text):
    gpu = runtime.current()
    text = change(source.source_of(np.dtype("f8"), Variant(False, False), STEPS))
    given, found = cuda.put(np.array(cases)), gpu.empty((len(cases), 6, 3), np.dtype("f8"))
    addresses = gpu.address(given), gpu.address(found)
    gpu.kernel(text, "steps")((len(cases),), (32,), addresses)
    return to_host(found).tolist()


def inside(enclosure, share):
    head, low, high = map(Fraction, enclosure)
    return head + low + share * (high - low)


def holds(enclosure, truth, power):
    """Strictly, unless its ends are equal. One that is not finite claims nothing."""
    if not all(map(math.isfinite, enclosure)):
        return True
    low, high = (x * abs(x) ** (power - 1) for x in (inside(enclosure, 0), inside(enclosure, 1)))
    return low < truth < high or low == truth == high


def failures(cases, found):
    """For true values next to each end of the operands."""
    count, near = 0, Fraction(1, 2**2200)
    for (first, second), results in zip(cases, found, strict=True):
        for a in (inside(first, near), inside(first, 1 - near)):
            for b in (inside(second, near), inside(second, 1 - near)):
                truths = (a + b, 1), (a * b, 1), (a / b, 1), (b, 2), (a / b, 1), (b, 2)
                count += sum(not holds(x, *truth) for x, truth in zip(results, truths, strict=True))
    return count


def operands(count, exponents):
    random, cases = np.random.default_rng(0), []

    def one(sign):
        head = sign * math.ldexp(random.uniform(1, 2), int(random.choice(exponents)))
        low = head * random.uniform(-1, 1) * random.choice([0, 2.0**-52, 2.0**-45])
        return head, low, low + abs(head) * random.choice([0, 0, 2.0**-100, 2.0**-50, 0.3])

    for _ in range(count):
        cases.append((one(random.choice([-1, 1])), one(1)))
    return cases


def test_every_step_holds_its_true_value(cuda):
    cases = operands(200, [0, 1, 40]) + operands(200, [-1070, -1020, -540, -510, 0, 510, 1022])
    found = stepped(cuda, cases)
    assert np.isfinite(found[:200]).all()
    assert failures(cases, found) == 0


def test_a_quotient_or_root_that_is_a_double_is_found_exactly(cuda):
    wholes = np.random.default_rng(0).integers(1, 2**17, (200, 2)).tolist()
    cases = [((float(k * n * n), 0, 0), (float(n * n), 0, 0)) for k, n in wholes]
    for (k, n), results in zip(wholes, stepped(cuda, cases), strict=True):
        assert [[inside(x, end) for end in (0, 1)] for x in results[2:]] == [[k, k], [n, n]] * 2


def test_a_far_tighter_root_does_not_hold(cuda):
    cases = operands(200, [0, 1])
    assert failures(cases, stepped(cuda, cases, tighter("0x1p-49", "0x1p-59"))) > 0


def tighter(old, new):
    def change(text):
        assert old in text
        return text.replace(old, new)

    return change


def check_tight(monkeypatch, errors, old, new):
    """There are none, until the source is changed so."""
    assert errors() == 0
    true = estimates.estimate_source
    monkeypatch.setattr(plan_cache, "_known", {})
    monkeypatch.setattr(estimates, "estimate_source", lambda *a: tighter(old, new)(true(*a)))
    proved.launches.cache_clear()
    assert errors() > 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_far_tighter_sum_gives_wrong_bits(cuda, monkeypatch, dtype):
    arrays = lost_beside_a_tie(dtype), left_by_cancellation(dtype)

    def errors():
        return sum(np.count_nonzero(cuda(mg.sum, a, 0) != exact("sum", a, 0)) for a in arrays)

    shrunk = "const double mid = low / 2 + high / 2, radius = (high - low) / 2048;"
    shrunk += "return {mid - radius, mid + radius};"
    check_tight(
        monkeypatch, errors, "Interval inward() const {", f"Interval inward() const {{{shrunk}"
    )


def test_what_a_group_has_lost(cuda, monkeypatch):
    """The first thread's tail is large when it meets the 1. The next two replace its head."""
    array, labels = np.zeros(24), np.tile([0, 1], 12)
    array[[0, 2, 4, 6, 8, 16]] = 2.0**120, 2.0**57, 1, -(2.0**57), -(2.0**120), 2.0**51

    def errors():
        return to_host(mg.groupby(cuda.put(array), labels, "sum")[0])[0] != 2**51 + 1

    check_tight(monkeypatch, errors, "2.0 * elements", "0x1p-9 * elements")

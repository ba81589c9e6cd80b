"""The bounds that prove a rounding hold, and far tighter ones would not."""

from fractions import Fraction

import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cpu.proved import unweighted
from mgreduce.backends.cuda import estimates, runtime, source
from mgreduce.backends.cuda.layout import Variant
from mgreduce.operators.comoments import BOTH, PARTNERS, Comoments
from mgreduce.operators.request import Output, Request
from tests.core.test_compilation import assert_source_compiles, estimate_source
from tests.core.test_enclosures import holds
from tests.covariance.support import STATS, expected, results
from tests.oracle import assert_same
from tests.samples import FLAVOURS, sample

STEPS = """
#include "proved/comoments.cuh"
extern "C" __global__ void steps(const double (*given)[TILE], Enclosure* found) {
  const auto &a = given[2 * blockIdx.x], &b = given[2 * blockIdx.x + 1];
  const Variable x(a), y(b);
  Anchored<false> sum(x.bound), products(x.bound * y.bound);
  for (int j = 0; j < TILE; ++j) sum.add(a[j]), products.add_product(a[j], b[j]);
  const Enclosure all[] = {sum.sum(), products.sum(), product(sum.sum(), products.sum()),
                           {0, over_root(Interval::of(a[0]), Interval::of(fabs(b[0])))}};
  for (int k = 0; k < 4; ++k) found[4 * blockIdx.x + k] = all[k];
}
"""


@pytest.mark.parametrize("name", STATS)
def test_the_cpus_bound(monkeypatch, name):
    """An offset cancels, and equal terms all round one way."""
    monkeypatch.setattr("mgreduce.backends.cpu.proved.plan.DOUBTFUL", 0)
    offsets = np.exp2(np.linspace(20, 22, 2000))
    a, b = (np.repeat(sample("f8", (3, 2000), seed=k) + offsets, [1, 1, 126], 0) for k in (0, 1))
    found, true = np.array(results(name, a, b, 0, device="cpu")), unweighted.spread_error
    monkeypatch.setattr(unweighted, "spread_error", lambda *given: true(*given) / 2**12)
    changed = (found != results(name, a, b, 0, device="cpu")).any(axis=0)
    assert changed.any()
    assert_same(found[:, changed], expected(name, a[:, changed], b[:, changed], 0))


def test_the_gpus_steps(cuda):
    flavours = [each for each in FLAVOURS if each != "special"]
    cases = np.concatenate([sample("f8", (8, 2, 16), each) for each in flavours])
    cases[8:16, 1] = sample("f8", (8, 16), "tiny")
    # The level takes none of these, and the tail rounds at every step.
    cases[:8, :, 0], cases[:8, :, 1:] = 1, np.random.default_rng(0).uniform(0.5, 1, (8, 2, 15))
    cases[:8, 0, 1:] *= 2.0**-47
    cases[:8, 1, 0] += np.arange(8) / 256
    gpu, text = runtime.current(), source.source_of(np.dtype("f8"), Variant(False, False), STEPS)

    def failures(text):
        given, found = cuda.put(cases), gpu.empty((len(cases), 4, 3), np.dtype("f8"))
        gpu.kernel(text, "steps")((len(cases),), (32,), (gpu.address(given), gpu.address(found)))
        assert np.isfinite(to_host(found)[:8]).all()
        counts = np.zeros(4, int)
        for case, enclosures in zip(cases.tolist(), to_host(found).tolist(), strict=True):
            a, b = ([*map(Fraction, each)] for each in case)
            total, products = sum(a), sum(x * y for x, y in zip(a, b, strict=True))
            signed_square = a[0] * abs(a[0] / (b[0] or 1))
            truths = (total, 1), (products, 1), (total * products, 1), (signed_square, 2)
            counts += [not holds(x, *truth) for x, truth in zip(enclosures, truths, strict=True)]
        return counts

    assert not failures(text).any()
    tighter = text.replace("0x1p-106", "0x1p-116").replace("0x1p-49", "0x1p-59")
    assert failures(tighter)[[0, 1, 3]].all()


def test_ordinary_data_needs_no_redo(monkeypatch):
    monkeypatch.setattr("mgreduce.backends.cpu.proved.Plan._redo", None)
    field = (288 + 10 * sample("f8", (300, 50))).astype("f4")
    field[:, 0], field[:, 1] = 0, np.nan
    days = np.datetime64("2001-01-01", "ns") + np.arange(300) * np.timedelta64(1, "D")
    assert np.isfinite(mg.correlation(field, field[:, 2:3], 0, device="cpu")[2:]).all()
    assert mg.trend(field, days, 0, device="cpu")[0][0] == 0


@pytest.mark.parametrize(
    ("file", "element", "partner", "squared", "target"),
    [
        ("proved.cu", "f4", "f2", BOTH, "compute_90"),
        ("partners_once.cu", "f8", "f8", BOTH, "compute_75"),
        ("short.cu", "i8", None, PARTNERS, "compute_75"),
        ("redo.cu", "f4", "M8[s]", BOTH, "sm_75"),  # the most shared memory
    ],
)
def test_nvrtc_accepts_the_kernels(file, element, partner, squared, target):
    element, weight = np.dtype(element), partner and np.dtype(partner)
    operator = Comoments(element, np.dtype(partner or "i8"), squared, 10**9, not partner)
    outputs = (Output(operator.stats[0], np.dtype("f4")),)
    request = Request(element, outputs, weight=weight, operator=operator)
    variant = Variant(True, False, weight)
    if estimates.takes(request):
        text = estimate_source(file, request, variant)
    else:
        text = source.kernel_source(file, request.operators, variant)
    assert_source_compiles(text, target, optimize=file == "proved.cu")

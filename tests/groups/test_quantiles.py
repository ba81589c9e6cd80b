"""Quantiles of groups: by passes with a row for each group, and in place through their members."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.aggregations import group_quantiles, groups
from mgreduce.backends.cuda import quantiles as launch
from mgreduce.backends.cuda.layout import Variant
from tests.core.nvrtc import compile_source
from tests.emulator import EmulatedArray
from tests.groups.oracle import check
from tests.oracle import assert_same
from tests.quantiles.oracle import METHODS
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in reduce")

Q = [0, 0.3, 0.5, 1]
LABELS = np.minimum(np.random.default_rng(0).geometric(0.3, 90), 9)  # of very unlike sizes


@pytest.fixture(params=["members", "passes"])
def route(request, monkeypatch):
    if request.param == "passes":
        monkeypatch.setattr(group_quantiles, "LONG_GROUP", 0)
        monkeypatch.setattr(group_quantiles, "MOST_FETCHED", 1000)  # Some passes have more.
    monkeypatch.setattr(groups, "LABELS_FOR_A_GROUP", 1)  # so that there are several lists
    monkeypatch.setattr(groups, "HOST_LABELS", 32)
    monkeypatch.setattr(groups, "GPU_LABELS", 32)


def by(backend, array, labels, name, **options):
    return mg.groupby(
        backend.put(array), backend.put(labels), name, device=backend.device, **options
    )


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("flavour", ["few", "special", "any bits", "tiny", "huge"])
def test_values(backend, flavour):
    for shape, axis, name in ((90,), 0, "quantile"), ((2, 90, 3), 1, "nanquantile"):
        array, wanted = sample("f8", shape, flavour), np.arange(-1, 8)  # Some are empty, or left.
        found, _ = by(backend, array, LABELS, name, axis=axis, q=Q, groups=wanted)
        check(found, name, array, LABELS, wanted, axis, q=Q)


@pytest.mark.usefixtures("route")
def test_masks_and_times(backend):
    hidden = (LABELS == 2) | (np.arange(90) % 7 == 0)
    array = np.ma.masked_array(sample("m8[s]", (90,), "special"), hidden)
    found, _ = by(backend, array, LABELS, "nanmedian", groups=[3, 2, 0, 1])
    check(found, "nanmedian", array, LABELS, [3, 2, 0, 1], 0)
    found, _ = by(backend, array, LABELS, "median", groups=[2, 0], fill_value=7)
    assert found.tolist() == [None, np.timedelta64(7, "s")]  # A masked group is not empty.


def test_a_box_of_groups_that_are_shorter_than_the_longest(monkeypatch):
    monkeypatch.setattr("mgreduce.backends.cpu.quantiles.SORTED_ELEMENTS", 20)
    found, _ = mg.groupby(np.arange(28.0), np.arange(4).repeat([10, 10, 4, 4]), "median")
    assert found.tolist() == [4.5, 14.5, 21.5, 25.5]


@pytest.mark.parametrize("method", METHODS)
def test_methods_and_dtypes_are_those_of_quantile(method):
    array = sample("i8", (90,), "any bits")
    found, named = mg.groupby(array, LABELS.astype(str), "quantile", q=0.3, method=method)
    assert_same(
        found,
        np.stack([mg.quantile(array[LABELS.astype(str) == g], 0.3, method=method) for g in named]),
    )


@pytest.mark.usefixtures("route")
def test_empty_groups_and_arrays():
    picked = {"q": 0.5, "method": "lower", "groups": [0, 1]}
    with pytest.raises(ValueError, match="give a fill_value"):
        mg.groupby([4, 6], [1, 1], "quantile", **picked)
    assert mg.groupby([4, 6], [1, 1], "quantile", fill_value=-1, **picked)[0].tolist() == [-1, 4]
    assert np.isnan(mg.groupby(np.zeros(0), np.zeros(0, int), "quantile", **picked)[0]).all()
    assert mg.groupby(np.zeros((0, 2)), [1, 2], "median")[0].shape == (0, 2)
    assert mg.groupby([1.0], [np.nan], "percentile", q=[5, 6])[0].shape == (2, 0)


@pytest.mark.parametrize("seed", range(3))
def test_any_chunks(backend, seed):
    random, array = np.random.default_rng(seed), sample("f8", (90, 3), "special", seed)
    chunks = tuple(np.diff([0, *sorted(random.integers(0, 90, 3)), 90]).tolist()), (2, 1)
    lazy, labels = da.from_array(array, chunks), da.from_array(LABELS, 40)
    kept = labels != 3  # and then the chunks' sizes are unknown
    how = {"axis": 0, "q": Q, "groups": [4, 1, 2, 0], "device": backend.device}
    found = mg.groupby(lazy, labels, "nanquantile", **how)[0]
    assert_same(found.compute(scheduler="sync"), mg.groupby(array, LABELS, "nanquantile", **how)[0])
    found = mg.groupby(lazy.rechunk({0: 40})[kept], labels[kept], "nanquantile", **how)[0]
    check(found.compute(scheduler="sync"), "nanquantile", array, LABELS, how["groups"], 0, q=Q)


def test_chunks_that_change_between_passes_are_noticed(monkeypatch):
    monkeypatch.setattr(group_quantiles.GroupQuantiles, "most_gathered", 0)
    random = np.random.default_rng(0)
    lazy = da.zeros(90, chunks=45).map_blocks(lambda x: random.normal(size=x.shape), dtype=float)
    with pytest.raises(RuntimeError, match="changed between two of the passes"):
        mg.groupby(lazy, LABELS, "median")[0].compute(scheduler="sync")


def test_memory_does_not_grow_with_the_array():
    def peak(chunks):
        ramp = da.arange(chunks << 18, chunks=1 << 18)
        lazy, _ = mg.groupby(ramp * 1.0, ramp % 3, "median", groups=[0, 1, 2])
        tracemalloc.start()
        try:
            found = lazy.compute(scheduler="sync", optimize_graph=False)
            return found, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    mg.groupby(np.zeros(1 << 16), np.zeros(1 << 16, int), "median")  # compiles
    (_, small), (found, large) = peak(18), peak(36)
    assert_same(found, (36 << 17) + np.array([-1.5, -0.5, 0.5]))
    assert large - small < 8 << 20  # The array has grown by 36 MiB.


def test_few_long_groups_on_a_gpu_need_no_list(emulator, monkeypatch):
    monkeypatch.setattr(group_quantiles, "LONG_GROUP", 1)
    array, labels = EmulatedArray(sample("f8", (90,))), EmulatedArray(LABELS)
    mg.groupby(array, labels, "median", groups=np.arange(1, 10))
    assert set(emulator.log) - {"wait"} == {"count_group_digits"}


@pytest.mark.parametrize("flavour", ["normal", "offset", "few"])
def test_groups_that_a_block_narrows_before_it_can_keep_their_keys(cuda, flavour):
    array, labels = sample("f8", (14000,), flavour), np.arange(14000) % 3 // 2
    array[::50] = np.nan
    check(by(cuda, array, labels, "nanmedian")[0], "nanmedian", array, labels, [0, 1], 0)


@pytest.mark.parametrize("step", [2, 1000])
def test_labels_with_gaps_are_matched_on_their_gpu(cuda, monkeypatch, step):
    monkeypatch.setattr("mgreduce.api.labels.codes_of", None)
    array, labels, how = sample("i8", (2, 90)), LABELS * step - 7, {"q": Q, "method": "lower"}
    found, named = by(cuda, array, labels, "quantile", **how)
    assert named.tolist() == sorted(set(labels))
    check(found, "quantile", array, labels, named.tolist(), 1, **how)


def test_a_rare_label_on_a_gpu_has_its_group(cuda):
    labels = np.where(np.arange(900) == 4, 1, np.arange(900) // 450 * 2)
    found, named = by(cuda, np.arange(900.0), labels, "median")
    assert (found.tolist(), named.tolist()) == ([225, 4, 674.5], [0, 1, 2])


@pytest.mark.parametrize(("dtype", "label", "general"), [("i4", "i8", False), ("i8", "u1", True)])
def test_nvrtc_compiles_the_passes(dtype, label, general):
    source = launch.groups_source(np.dtype(dtype), Variant(general, general), np.dtype(label))
    ptx, log = compile_source(source, "compute_75")
    assert (log, ".ftz" in ptx) == ("", False)


def test_nvrtc_compiles_the_selection():
    source = launch.kernel_source("select.cu", np.dtype("i4"), Variant(False, False, None, True))
    assert compile_source(source, "compute_90", optimize=False)[1] == ""


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((1 << 22,), 7), ((1 << 22,), 600), ((1 << 22,), 10**5), ((900, 64, 65), 12)],
)
def test_enough_to_fill_a_gpu(dtype, shape, count):
    import cupy

    random = np.random.default_rng(0)
    array, even = random.standard_normal(shape).astype(dtype), random.integers(0, count, shape[0])
    array[random.random(shape) < 0.01] = np.nan
    skewed = np.where(random.random(shape[0]) < 0.5, 3, even)
    how = {"axis": 0, "q": [0.1, 0.5]}
    for values, labels in (array, even), (array.round(1), skewed):
        names = ["nanquantile", "argmax"]
        found, named = mg.groupby(cupy.asarray(values), cupy.asarray(labels), names, **how)
        right, expected = mg.groupby(values, labels, names, device="cpu", **how)
        assert_same(named.get(), expected)
        for name in names:
            assert_same(found[name].get(), right[name], name)

"""The block itself: what it changes, for whom and how long, and what it reports."""

import asyncio
import contextvars
import pickle
import pkgutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import mgreduce as mg
from mgreduce.rerouting import table

VALUES = np.array([1e17, 3, -1e17, 5])
LAZY, LABELLED = da.from_array(VALUES, 2), xr.DataArray(VALUES, dims="x")
EXACT, THEIRS = (8, 8), (0, 5)


def sums():
    return LAZY.sum().compute(scheduler="sync"), LABELLED.sum().item()


def public_names():
    owners = [pkgutil.resolve_name(path) for row in table.routes() for path in row[0].split()]
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}


def test_only_the_block_is_changed():
    assert sums() == THEIRS
    before = public_names()
    with mg.exact() as report:
        assert sums() == EXACT
        assert np.sum(VALUES) == 5
        kept = da.sum
    assert public_names() == before
    assert (sums(), kept(LAZY).compute()) == (THEIRS, 0)
    assert (report.exact, report.inexact) == ({"Array.sum": 1, "DataArray.sum": 1}, {})


def test_an_exception_undoes_it():
    def fail():
        with mg.exact():
            LAZY.cumprod(0)
            raise KeyError("mine")

    before = public_names()
    with warnings.catch_warnings(action="error"), pytest.raises(KeyError, match="mine"):
        fail()
    assert public_names() == before
    assert sums() == THEIRS


def test_the_table_has_only_public_names_that_exist():
    for paths, names, _ in table.routes():
        owners = list(map(pkgutil.resolve_name, paths.split()))
        for name in names.split():
            assert not name.startswith("_") or name.endswith("__")
            assert any(hasattr(owner, name) for owner in owners), name


def test_other_threads_keep_their_own_arithmetic():
    entered, left = threading.Event(), threading.Event()

    def outlast():
        with mg.exact():
            entered.set()
            assert left.wait(60)
            return sums()

    with ThreadPoolExecutor(1) as pool:
        with mg.exact():
            assert pool.submit(sums).result() == THEIRS
            assert pool.submit(contextvars.copy_context().run, sums).result() == THEIRS
            other = pool.submit(outlast)
            assert entered.wait(60)
        during = sums()
        left.set()
        assert (during, other.result()) == (THEIRS, EXACT)


def test_other_coroutines_do_too():
    async def later():
        return sums()

    async def both():
        outside = asyncio.create_task(later())
        with mg.exact():
            during, inside = await outside, await asyncio.create_task(later())
            outlasting = asyncio.create_task(later())
        return during, inside, await outlasting

    assert asyncio.run(both()) == (THEIRS, EXACT, THEIRS)


def test_inexact_calls_run_and_are_listed_in_one_warning():
    with warnings.catch_warnings(record=True, action="always") as seen, mg.exact() as outer:
        with mg.exact() as inner:
            products = [da.cumprod(LAZY, 0) for _ in range(2)]
        LABELLED.cumprod("x")
    assert products[0].compute().tolist() == da.cumprod(LAZY, 0).compute().tolist()
    [(call, times)] = inner.inexact.items()
    assert (call.name, call.filename, times) == ("dask.array.cumprod", __file__, 2)
    assert [call.name for call in outer.inexact] == ["dask.array.cumprod", "DataArray.cumprod"]
    [warning] = seen
    assert (warning.category, warning.filename) == (mg.InexactWarning, __file__)
    assert str(warning.message).splitlines()[:2] == [
        "3 calls were not exact:",
        f"  {__file__}:{call.line}: dask.array.cumprod: mgreduce has no exact form of it (2 times)",
    ]


def test_a_strict_block_raises_also_from_an_inner_one():
    with mg.exact(strict=True), mg.exact():
        with pytest.raises(mg.InexactError, match=r"DataArray\.cumprod cannot be made exact"):
            LABELLED.cumprod("x")
        assert sums() == EXACT


def test_a_wrong_call_gets_its_librarys_error():
    with pytest.raises(ValueError, match="nowhere") as theirs:
        LABELLED.sum("nowhere")
    with mg.exact() as report, pytest.raises(ValueError, match="nowhere") as ours:
        LABELLED.sum("nowhere")
    assert (str(ours.value), report.inexact) == (str(theirs.value), {})


def test_an_integer_that_does_not_fit_is_not_left_to_wrap():
    with mg.exact(), pytest.raises(OverflowError):
        xr.DataArray(np.full(2, 2**62)).sum()


def test_a_rerouted_function_is_pickled_by_its_name():
    with mg.exact():
        stored = pickle.dumps([da.mean, xr.DataArray.mean])
    assert pickle.loads(stored) == [da.mean, xr.DataArray.mean]

"""Neither Ctrl-C nor a damaged or full cache makes compiled code fail in a way of its own."""

import gc
import io
import signal
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from mgreduce.arithmetic import jit
from mgreduce.arithmetic.compiled import compiled


def twice(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A folder in which `twice` is stored for integers."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert jit.dispatcher(twice)(2) == 4
    return tmp_path


def fill_the_disk(*args):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("kind", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [slice(0), slice(60), slice(7, None)], ids=str)
def test_a_damaged_file_is_compiled_and_saved_again(cache, kind, kept):
    (path,) = cache.rglob(kind)
    path.write_bytes(path.read_bytes()[kept])
    assert jit.dispatcher(twice)(2) == 4
    later = jit.dispatcher(twice)
    assert (later(2), len(later.stats.cache_hits)) == (4, 1)


def test_a_cache_that_can_be_neither_read_nor_written(cache, monkeypatch):
    next(cache.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fill_the_disk)
    assert jit.dispatcher(twice)(2) == 4


def test_a_half_saved_entry_never_runs_the_code_of_another_type(cache, monkeypatch):
    next(cache.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fill_the_disk)
    assert [jit.dispatcher(twice)(1.25) for _ in range(2)] == [2.5, 2.5]


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_is_told_of_compiling_and_only_once(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(jit.notice, "is_due", True)
    assert (jit.dispatcher(twice)(2), numba.njit(twice)(2), stream.getvalue()) == (4, 4, "")
    assert [jit.dispatcher(twice)(each) for each in (0.5, 1j)] == [1, 2j]
    assert stream.getvalue() == "mgreduce: compiling, once for each kind of call\n" * is_terminal


@pytest.mark.usefixtures("cache")
def test_ctrl_c_in_a_loop_that_returns_arrays_is_a_keyboard_interrupt():
    @compiled
    def spin(steps):
        totals = np.zeros(1)
        for step in range(steps):
            totals[0] += np.sqrt(step)
        return totals, np.zeros(1)

    def spin_until_interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        while True:
            spin(10**7)

    spin(1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            spin_until_interrupted()
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("collects", [True, False])
def test_compiling_leaves_the_collector_as_it_was(cache, collects):
    if not collects:
        gc.disable()
    try:
        assert jit.dispatcher(twice)(0.5) == 1
        with pytest.raises(numba.TypingError):
            jit.dispatcher(twice)(None)
        assert gc.isenabled() == collects
    finally:
        gc.enable()

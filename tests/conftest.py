"""The back ends that the suites run on: the CPU, the emulator and, if there is one, a real GPU."""

import collections
import gc
import itertools
import os
import re
import zlib
from pathlib import Path

import dask
import distributed.utils
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from mgreduce.aggregations import groups
from mgreduce.backends.arrays import to_host
from mgreduce.backends.cuda import proved, runtime
from mgreduce.backends.cuda.probe import gpu_available
from mgreduce.execute import plan_cache
from tests.emulator import EmulatedArray, EmulatedRuntime, build, devices

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parent.parent.parent / "shared" / "data"
# Tests may skip without these, which the extra `test` leaves out.
OPTIONAL = {"jax", "kubernetes_validate", "rmm", "torch"}
# Or these keep each process busy while it waits: spinning threads, and the dashboard's sampling.
AT_REST = {
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
_EMULATOR = EmulatedRuntime()


def pytest_addoption(parser):
    reason = "give each GPU array its own allocation, so that compute-sanitizer sees its bounds"
    parser.addoption("--no-pool", action="store_true", help=reason)


def pytest_configure(config):
    for name, value in AT_REST.items():
        os.environ.setdefault(name, value)
    dask.config.refresh()
    if config.getoption("--no-pool"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests live to the end, so the cycle collector need never walk them."""
    gc.set_threshold(0)  # After `disable`, each of Dask's slices would disable it again.
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(200_000)  # At the usual 700, it takes a twentieth of the time.


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests of clusters spend much of their time waiting."""
    return (yield) + 1


def pytest_collection_modifyitems(items):
    """Order the files so that processes seldom compile the same code at once, and end together."""
    counts = collections.Counter(item.path for item in items)

    def turn(path):
        return (
            path.name != "test_compilation.py",  # These need nothing of Numba's.
            counts[path] < 80,  # Files of many tests fill Numba's cache for other processes.
            path.parent.name not in ("cluster", "deploy", "tests"),  # These are long.
            -counts[path],
            path,
        )

    turns = {path: turn(path) for path in counts}
    items.sort(key=lambda item: turns[item.path])


def _fail_for_a_missing_dependency():
    report = yield
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    missing = is_skip and re.search(r"could not import '(\w+)", report.longrepr[2])
    if missing and missing[1] not in OPTIONAL:
        report.outcome = "failed"
        report.longrepr = f"the tests need {missing[1]}: pip install '.[test]'"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return (yield from _fail_for_a_missing_dependency())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return (yield from _fail_for_a_missing_dependency())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_available():
        pytest.skip("needs a GPU")


class Backend:
    """Calls mgreduce with a NumPy array's twin on this back end, and brings the result back."""

    def __init__(self, name):
        self.name = name
        self.device = "cpu" if name == "cpu" else "cuda"

    def can_hold(self, array):
        """CuPy has no times, masks or foreign byte order; those reach the GPU from the host."""
        plain = type(array) is np.ndarray and array.dtype.isnative and array.dtype.kind not in "mM"
        return self.name != "cpu" and plain

    def put(self, array):
        """With the same strides and alignment."""
        if not self.can_hold(array):
            return array
        if self.name == "emulator":
            return EmulatedArray(array)
        import cupy

        if not array.size:
            return cupy.empty(array.shape, array.dtype)
        low, high = np.lib.array_utils.byte_bounds(array)
        memory = cupy.empty(low % 16 + high - low, np.uint8).data + low % 16
        memory.copy_from_host(low, high - low)
        first = memory + (array.ctypes.data - low)
        return cupy.ndarray(array.shape, array.dtype, first, array.strides)

    def __call__(self, function, array, *arguments, **options):
        result = function(self.put(array), *arguments, device=self.device, **options)
        if isinstance(result, dict):
            return {name: to_host(value) for name, value in result.items()}
        return to_host(result)


def _backend(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    return Backend(request.param)


_GPUS = ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)]
backend = pytest.fixture(_backend, params=["cpu", *_GPUS], name="backend")
cuda = pytest.fixture(_backend, params=_GPUS, name="cuda")


@pytest.fixture(autouse=True, scope="session")
def _processes_start_quickly():
    """Workers are forked, but those of commands, scripts and GPUs start afresh."""
    folders = str(Path(__file__).parent / "startup"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if not gpu_available():
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
        imported = ["dask.array", "distributed", "mgreduce.arithmetic.jit", "pytest"]
        distributed.utils.get_mp_context().set_forkserver_preload(imported)


@pytest.fixture(autouse=True, scope="module")
def _what_a_file_leaves_is_frozen():
    """Mostly Numba's, and kept to the end."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _apart_from_other_tests(request, monkeypatch):
    monkeypatch.setattr(build, "seeds", itertools.count(zlib.crc32(request.node.name.encode())))
    monkeypatch.setattr(runtime, "_started", set())  # It decides where `device="auto"` goes.
    proved.launches.cache_clear()  # Tests change the limits that plans depend on.
    groups._prepared.clear()
    plan_cache._known.clear()
    before = np.geterr()
    yield
    assert np.seterr(**before) == before, "the test left NumPy's warnings changed"
    devices.check_frees()


@pytest.fixture
def emulator(monkeypatch):
    """Puts the emulator in the GPU's place, with empty logs."""
    _EMULATOR.log.clear()
    _EMULATOR.allocations.clear()
    monkeypatch.setattr(runtime, "current", lambda: _EMULATOR)
    return _EMULATOR


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return SHARED_DATA

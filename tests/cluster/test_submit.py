"""`mg.cluster` and `mg.submit`."""

import functools
import os
import sys
from concurrent.futures import CancelledError

import dask
import dask.array as da
import distributed
import numpy as np
import pytest

import mgreduce as mg
from mgreduce.backends.cuda.probe import gpu_available
from mgreduce.clusters.run import run_on_cluster
from tests.cluster.processes import MGREDUCE, listening_hosts, run, wait_until
from tests.cluster.samples import SUM, VALUES, lazy
from tests.oracle import assert_same


def test_submit_without_a_cluster_says_how_to_get_one():
    result = run(sys.executable, "-c", "import mgreduce as mg; mg.submit(mg.sum, [1])")
    assert "RuntimeError: mg.submit needs a cluster" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"workers": 0}, ValueError, "at least 1"),
        ({"workers": 1.5}, TypeError, "integer"),
        ({"device": "tpu"}, ValueError, "auto, cpu, cuda"),
        ({"security": None}, TypeError, "True or False"),
    ],
)
def test_bad_cluster_arguments(arguments, kind, words):
    with pytest.raises(kind, match=words), mg.cluster(**arguments):
        pass


@pytest.mark.skipif(gpu_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(RuntimeError, match="'cuda' cannot be used"), mg.cluster(device="cuda"):
        pass
    result = run(*MGREDUCE, "cluster", "--device", "cuda")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import mgreduce as mg\nwith mg.cluster(1, device='cpu'): pass\n")
    result = run(sys.executable, script)
    assert 'under `if __name__ == "__main__":`' in result.stderr.splitlines()[-1]


def test_a_local_cluster_listens_on_loopback_only(client):
    assert len(client.nthreads()) == 2
    assert listening_hosts(os.getpid()) == {"127.0.0.1"}


@pytest.mark.parametrize(
    "make",
    [lazy, lambda: lazy().persist(), lambda: VALUES, VALUES.tolist],
    ids=["lazy", "persisted", "numpy", "list"],
)
def test_result(client, make):
    future = mg.submit(mg.sum, make())
    assert isinstance(future, distributed.Future)
    assert type(future.result()) is np.float64
    assert_same(future.result(), SUM)


def test_a_future_as_input(client):
    assert_same(mg.submit(mg.sum, client.submit(np.copy, VALUES)).result(), SUM)


@pytest.mark.parametrize("form", ["partial", "closure", "accessor"])
def test_a_function_that_brings_its_own_dask_array_gives_values_too(client, form):
    x = lazy(10)
    if form == "accessor":
        xarray = pytest.importorskip("xarray")
        pytest.importorskip("mgreduce.xarray")
        found = mg.submit(xarray.DataArray(x.persist()).mg.sum).result().data[()]
    else:
        function = functools.partial(mg.sum, x) if form == "partial" else lambda: mg.sum(x)
        found = mg.submit(function).result()
    assert type(found) is np.float64
    assert_same(found, SUM)


def test_arguments_and_nested_results(client):
    x = da.arange(4.0, chunks=1)
    assert mg.submit(mg.var, x, ddof=1).result() == 5 / 3
    assert mg.submit(mg.describe, x, stats=("count", "max")).result() == {"count": 4, "max": 3}


def test_the_source_is_read_once(client, tmp_path):
    def read(chunk):
        with open(tmp_path / "reads", "a") as log:
            log.write("x")
        return chunk

    x = lazy(10).map_blocks(read, meta=VALUES[:0])
    found = run_on_cluster(client, {"a": mg.describe(x), "b": [mg.argmax(x)]})
    assert (found["a"]["sum"], found["b"]) == (SUM, [VALUES.argmax()])
    assert (tmp_path / "reads").read_text() == "x" * 10


def test_as_completed(client):
    futures = {mg.submit(mg.sum, da.ones(n, chunks=2)): n for n in (3, 5, 8)}
    finished = distributed.as_completed(futures, with_results=True)
    assert sorted((futures[future], total) for future, total in finished) == [
        (3, 3),
        (5, 5),
        (8, 8),
    ]


def test_dasks_progress_bar(client, capsys):
    future = mg.submit(mg.sum, lazy())
    distributed.progress(future, notebook=False)
    assert future.result() == SUM
    assert "Completed" in capsys.readouterr().out


def test_cancel_frees_the_cluster_and_keeps_persisted_input(client, gate):
    x = lazy().persist()
    distributed.wait(x)
    future = mg.submit(mg.sum, gate.hold(x))
    wait_until(gate.reached)
    future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    wait_until(lambda: not any(client.processing().values()))
    gate.open()
    assert mg.submit(mg.sum, x).result() == SUM


def test_errors_reach_the_caller(client):
    with pytest.raises(TypeError, match=r"mg.submit\(mg.sum, a\)"):
        mg.submit(lazy())
    with pytest.raises(OverflowError):
        mg.submit(mg.sum, da.full(4, 2**62, chunks=1)).result()


def test_the_clients_settings_apply_on_the_worker(client):
    with dask.config.set({"mgreduce.strategy": "sideways"}):
        future = mg.submit(mg.sum, VALUES)
    with pytest.raises(ValueError, match="sideways"):
        future.result()

"""A lone worker takes a whole analysis in a few tasks, however many chunks it holds."""

import distributed
import pytest
from dask.sizeof import sizeof

import mgreduce as mg
from mgreduce.backends.cuda import runtime
from mgreduce.bench.script import analyse, persisted
from tests import anomalies
from tests.emulator import EmulatedArray
from tests.oracle import assert_same

sizeof.register(EmulatedArray, lambda array: array.nbytes)  # as Dask does for CuPy


@pytest.mark.parametrize(("chunks", "resident"), [({"time": 200}, False), ({"time": 50}, True)])
def test_persisted_maps(gpu_worker, cuda, chunks, resident):
    field = anomalies.FIELD.chunk(chunks)
    field = (field.copy(data=field.data.map_blocks(cuda.put)) if resident else field).persist()
    distributed.wait(field.data)
    with mg.exact(strict=True):
        results = analyse(field, maps=True)
    with distributed.get_task_stream() as stream:
        anomalies.assert_exact(results.compute())
    assert len(stream.data) <= 12


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_host_chunks_stay_there_if_each_has_whole_outputs(gpu_worker, monkeypatch):
    sent, send = [], runtime.Runtime.send
    monkeypatch.setattr(runtime.Runtime, "send", lambda *given: sent.append(1) or send(*given))
    source = gpu_worker.submit(lambda: anomalies.FIELD.data)
    field = persisted(anomalies.FIELD, source, (100, 2, 3))
    distributed.wait(field.data)
    for axes, goes in (((1, 2), False), ((0,), True)):
        found = mg.nanmean(field.data, axes).compute()
        assert_same(found, mg.nanmean(anomalies.FIELD.data, axes, device="cpu"))
        assert bool(sent) == goes

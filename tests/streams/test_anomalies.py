"""A lone worker takes a whole analysis in a few tasks, however many chunks it holds."""

import distributed
import pytest
from dask.sizeof import sizeof

import mgreduce as mg
from mgreduce.bench.script import analyse
from tests import anomalies
from tests.emulator import EmulatedArray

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

"""Made-up results, to test what reads them."""

from mgreduce.bench import scaling
from mgreduce.bench.options import GIB, KIB
from mgreduce.bench.results import Run, Suite
from mgreduce.bench.rows import comparison, figure


def run_of(device, **suites):
    suites = {name: Suite(rows) for name, rows in suites.items()}
    return Run(device, {"name": "a test"}, {"mgreduce": "0"}, "2026-01-01", False, suites)


def scaling_rows(most_devices):
    """Of four workers, at known costs."""
    rows = []
    for series, point in scaling._series(4, 16 * GIB, 16 * GIB, quick=False):
        devices = min(point.workers, most_devices)
        parts = {
            "scheduling": 5 + 0.001 * point.chunks + 0.25 * point.workers,
            "kernel": 2 * point.bytes / GIB / devices,
            "merge": 1.0,
        }
        total = sum(parts.values())
        row = comparison(series, "ms", total, 2 * total, "dask.array", 2.0)
        rows.append(row | parts | point._asdict() | {"devices": devices, "cluster": "some"})
    return rows


def every_suite(name="sum"):
    speed = comparison(name, "GB/s", 4.0, 5.0, "cupy.sum", 0.8, at_least=0.98)
    times = {"recursive": 3.0, "atomic": 2.0, "grid-stride": 4.0}
    strategy = comparison(name, "µs", 2.0, 2.0, "atomic", 1.0, at_least=0.95)
    error = {"case": name, "dtype": "float32", "answers": 1, "tries": 8}
    return run_of(
        "cuda",
        operations=[
            figure("read bandwidth", "GB/s", 6.0),
            speed | {"dtype": "float32", "spread": 0.1, "share": 0.6, "peers": {"torch.sum": 1.0}},
            figure("max", "GB/s", 3.0) | {"dtype": "float64"},
            figure("latency", "µs", 50.0, under=100) | {"dtype": "float32"},
        ],
        strategies=[strategy | {"dtype": "float32", "bytes": KIB, "atomics": True, "times": times}],
        accuracy=[error | {"library": "mgreduce", "ulps": 0.25}, error | {"library": "cupy"}],
        scaling=scaling_rows(1),
        files=[comparison(name, "s", 1.0, 3.0, "xarray", 3.0, at_least=2)],
    )

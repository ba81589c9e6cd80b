"""Reductions of one array in memory, beside CuPy and PyTorch or beside NumPy."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import mgreduce as mg
from mgreduce.bench.dataset import Dataset
from mgreduce.bench.timing import borrowed_bytes, time_call

DTYPES = ("float32", "float64")
DATA = {"normal": "", "spread": ", exponents over ±60", "gaps": ", 10% NaN"}


class Case(NamedTuple):
    stat: str
    peers: tuple[str, ...]  # the fastest of those that are installed counts
    shape: tuple[int, ...] = (-1,)
    axis: int | None = None
    data: str = "normal"

    @property
    def label(self) -> str:
        shape = str(self.shape).replace("-1", "N")
        return (
            self.stat
            + ("" if self.axis is None else f" {shape} axis {self.axis}")
            + DATA[self.data]
        )


_BOTH = ("cupy.sum", "torch.sum")
CASES = {
    "cuda": [
        *(Case(stat, (f"cupy.{stat}",)) for stat in ("sum", "min", "max", "argmax")),
        Case("nansum", ("cupy.sum",)),
        Case("std", ("torch.var",)),
        Case("describe", ("torch.var",)),
        Case("sum", ("cupy.sum",), data="spread"),
        Case("sum", _BOTH, (512, -1), 0),
        Case("sum", _BOTH, (512, -1), 1),
        Case("nanstd", ("cupy.nanstd",), (512, -1), 0, "gaps"),
        Case("sum", _BOTH, (-1, 4), 0),
        Case("sum", _BOTH, (-1, 128), 1),
    ],
    "cpu": [
        *(Case(stat, (f"numpy.{stat}",)) for stat in ("sum", "std", "max", "argmax")),
        Case("nanmean", ("numpy.nanmean",), data="gaps"),
        Case("sum", ("numpy.sum",), (512, -1), 0),
        Case("sum", ("numpy.sum",), (512, -1), 1),
        *(Case(stat, (f"numpy.{stat}",), (512, -1), 0, "gaps") for stat in ("nanmean", "nanstd")),
        Case("sum", ("numpy.sum",), (-1, 128), 1),
    ],
}


def run(device: str, size: int) -> list[dict[str, Any]]:
    """One row for each case and dtype, on `size` bytes."""
    rows = []
    for dtype in DTYPES:
        for (shape, kind), cases in itertools.groupby(CASES[device], lambda c: (c.shape, c.data)):
            data = Dataset(shape, kind, dtype, size, device)
            rows += [_measure(case, data, device) for case in cases]
            del data
    return rows


def _measure(case: Case, data: Dataset, device: str) -> dict[str, Any]:
    array = data.array
    ours = functools.partial(getattr(mg, case.stat), array, case.axis, device=device)
    result = ours()
    results = result if isinstance(result, dict) else {case.stat: result}
    for stat, values in results.items():
        data.check(stat, case.axis, values)
    scratch = borrowed_bytes(ours, device) - sum(values.nbytes for values in results.values())

    timing = time_call(ours, device)
    peers = [(time_call(call, device).seconds, name) for name, call in _peers(case, array)]
    seconds, peer = min(peers, default=(None, None))
    return {
        "case": case.label,
        "dtype": array.dtype.name,
        "GB/s": array.nbytes / timing.seconds / 1e9,
        "spread": timing.spread,
        "peer": peer,
        "peer GB/s": seconds and array.nbytes / seconds / 1e9,
        "ratio": seconds and seconds / timing.seconds,
        "scratch MiB": scratch / 2**20,
    }


def _peers(case: Case, array: Any) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    for name in case.peers:
        library, function = name.split(".")
        if importlib.util.find_spec(library) is None:
            continue
        module = importlib.import_module(library)
        if library == "torch" and not module.cuda.is_available():
            continue
        theirs = module.from_dlpack(array) if library == "torch" else array
        yield name, functools.partial(getattr(module, function), theirs, case.axis)

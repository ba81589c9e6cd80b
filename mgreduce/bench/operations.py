"""Reductions of one array in memory, beside CuPy and PyTorch or beside NumPy."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mgreduce as mg
from mgreduce.bench.dataset import Dataset
from mgreduce.bench.rows import Row, row
from mgreduce.bench.timing import borrowed_bytes, time_call

DTYPES = ("float32", "float64")
DATA = {"normal": "", "spread": ", exponents over ±60", "gaps": ", 10% NaN"}


class Case(NamedTuple):
    stat: str
    peers: tuple[str, ...]  # the fastest of those that are installed counts
    target: float | None = None  # the least ratio of our speed to the peer's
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
        *(Case(stat, (f"cupy.{stat}",), 0.95) for stat in ("sum", "min", "max", "argmax")),
        Case("nansum", ("cupy.sum",)),
        Case("std", ("torch.var",), 1),
        Case("describe", ("torch.var",), 1),
        Case("sum", ("cupy.sum",), 0.7, data="spread"),
        Case("sum", _BOTH, 0.8, (512, -1), 0),
        Case("sum", _BOTH, 0.8, (512, -1), 1),
        Case("nanstd", ("cupy.nanstd",), 2, (512, -1), 0, "gaps"),
        Case("sum", _BOTH, 0.8, (-1, 4), 0),
        Case("sum", _BOTH, 0.8, (-1, 128), 1),
    ],
    "cpu": [
        Case("sum", ("numpy.sum",), 0.9),
        Case("std", ("numpy.std",), 2),
        *(Case(stat, (f"numpy.{stat}",)) for stat in ("max", "argmax")),
        Case("nanmean", ("numpy.nanmean",), 2, data="gaps"),
        *(Case("sum", ("numpy.sum",), None, (512, -1), axis) for axis in (0, 1)),
        Case("nanmean", ("numpy.nanmean",), 1.5, (512, -1), 0, "gaps"),
        Case("nanstd", ("numpy.nanstd",), 1.5, (512, -1), 0, "gaps"),
        Case("sum", ("numpy.sum",), None, (-1, 128), 1),
    ],
}


def run(device: str, size: int) -> list[Row]:
    """One row for each case and dtype, on `size` bytes."""
    rows = []
    for dtype in DTYPES:
        for (shape, kind), cases in itertools.groupby(CASES[device], lambda c: (c.shape, c.data)):
            data = Dataset(shape, kind, dtype, size, device)
            rows += [_measure(case, data, device) for case in cases]
            del data
    return rows


def _measure(case: Case, data: Dataset, device: str) -> Row:
    array = data.array
    ours = functools.partial(getattr(mg, case.stat), array, case.axis, device=device)
    result = ours()
    results = result if isinstance(result, dict) else {case.stat: result}
    for stat, values in results.items():
        data.check(stat, case.axis, values)
    scratch = borrowed_bytes(ours, device) - sum(values.nbytes for values in results.values())

    # CuPy's own variance is hundreds of times slower than PyTorch's, so it is no target.
    peers, target = dict(_peers(case.peers, case.axis, array)), case.target
    if not peers:
        peers, target = dict(_peers(("cupy.var",), case.axis, array)), None
    timing = time_call(ours, device)
    theirs, peer = min((time_call(call, device).seconds, name) for name, call in peers.items())
    speeds = array.nbytes / timing.seconds / 1e9, array.nbytes / theirs / 1e9
    label = f"{case.label}, {array.dtype}"
    measured = row(label, "GB/s", *speeds, peer, theirs / timing.seconds, at_least=target)
    if device == "cuda":
        alone = [time_call(call, device, from_idle=True).seconds for call in (peers[peer], ours)]
        measured["ratio from idle"] = alone[0] / alone[1]
    return {**measured, "spread": timing.spread, "scratch MiB": scratch / 2**20}


def _peers(
    names: tuple[str, ...], axis: int | None, array: Any
) -> Iterator[tuple[str, Callable[[], Any]]]:
    for name in names:
        library, function = name.split(".")
        if importlib.util.find_spec(library) is None:
            continue
        module = importlib.import_module(library)
        if library == "torch" and not module.cuda.is_available():
            continue
        theirs = module.from_dlpack(array) if library == "torch" else array
        yield name, functools.partial(getattr(module, function), theirs, axis)

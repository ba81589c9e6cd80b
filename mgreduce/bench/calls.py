"""How each library is asked for a statistic."""

import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import mgreduce as mg
from mgreduce.bench.answers import BINS, QUARTILES
from mgreduce.bench.dataset import GROUPS, RepeatedBlock
from mgreduce.bench.machine import namespace
from mgreduce.bench.timing import Call

LIBRARIES = {"cuda": ("cupy", "torch"), "cpu": ("numpy", "torch", "flox")}
WEIGHTED = ("dot", "average", "nanaverage")  # which read two arrays

# Where a library has another name for a statistic. None where it has nothing to compare: PyTorch's
# medians are the lower middle value and its quantiles refuse large input, and the rest give a whole
# array to one GPU thread or block, which takes up to minutes.
_NAMES: dict[str, dict[str, str | None]] = {
    "numpy": {
        "norm": "linalg.norm",
        "cummin": "minimum.accumulate",
        "cummax": "maximum.accumulate",
    },
    "cupy": {"norm": "linalg.norm", "nanmedian": None},
    "torch": {
        "min": "amin",
        "max": "amax",
        "norm": "linalg.vector_norm",
        "histogram": "histc",
        **dict.fromkeys(("median", "nanmedian", "quantile", "nanquantile", "cummin", "cummax")),
    },
    "flox": {"groupby": "groupby_reduce"},
}


def ours(stat: str, data: RepeatedBlock, axis: int | None) -> Call:
    if stat == "groupby":
        return functools.partial(mg.groupby, data.array, _labels(data), "mean", axis=0)
    function = _greatest_magnitude() if stat == "Reduction" else getattr(mg, stat)
    return _bound(function, stat, data, axis, lambda array: array)


def peers(stat: str, device: str) -> list[str]:
    """The installed libraries' functions for this statistic, such as "torch.amax"."""
    names = {library: _NAMES[library].get(stat, stat) for library in LIBRARIES[device]}
    found = [f"{library}.{name}" for library, name in names.items() if name]
    return [name for name in found if is_installed(name, device)]


def is_installed(name: str, device: str) -> bool:
    library, path = name.split(".", 1)
    try:
        module = importlib.import_module(library)
        usable = library != "torch" or device == "cpu" or module.cuda.is_available()
    except Exception:  # A peer that is broken must not cost us our rows.
        return False
    return usable and hasattr(module, path.split(".")[0])


def theirs(name: str, data: RepeatedBlock, axis: int | None) -> Call:
    library, path = name.split(".", 1)
    if library == "mgreduce":
        return ours(path, data, axis)
    module = importlib.import_module(library)
    function = operator.attrgetter(path)(module)
    if library == "flox":  # which groups along the last axis
        return functools.partial(function, data.array.T, _labels(data), func="mean")
    if library == "torch":
        if path in ("var", "std"):
            function = functools.partial(function, correction=0)
        return _bound(function, path, data, 0 if path == "cumsum" else axis, module.from_dlpack)
    return _bound(function, path, data, axis, lambda array: array)


def release_memory(device: str) -> None:
    """Neither CuPy nor PyTorch can use what the other keeps for later."""
    if device == "cuda":
        namespace(device).get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules and is_installed("torch.cuda", device):
            sys.modules["torch"].cuda.empty_cache()


def _bound(
    function: Callable[..., Any],
    stat: str,
    data: RepeatedBlock,
    axis: int | None,
    convert: Callable[[Any], Any],
) -> Call:
    name, arguments = stat.removeprefix("nan"), [convert(data.array)]
    if name == "average":
        return functools.partial(function, *arguments, weights=convert(data.weights))
    if name == "dot":
        arguments.append(convert(data.weights))
    elif name in ("quantile", "percentile"):
        arguments.append([q * (1 if name == "quantile" else 100) for q in QUARTILES])
    elif name in ("histogram", "histc"):
        arguments.append(BINS)
    elif axis is not None:
        arguments.append(axis)
    return functools.partial(function, *arguments)


def _labels(data: RepeatedBlock) -> np.ndarray:
    return np.arange(len(data.array)) % GROUPS


@functools.cache
def _greatest_magnitude() -> Any:
    return mg.Reduction(identity=0.0, map=lambda x: abs(x), combine=lambda a, b: max(a, b))

"""The arrays of a sweep's case. Every element is drawn afresh, on the device."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from mgreduce.backends.cpu.threads import core_count
from mgreduce.bench.machine import namespace
from mgreduce.bench.sweep_cases import SweepCase

# Elements drawn at once: few enough for a CPU's cache, and enough to keep a GPU busy.
BLOCK = {"cpu": 1 << 17, "cuda": 1 << 25}
SCATTER = 2654435761  # a prime above any number of groups, so its multiples permute them
LEAST_FLOAT32 = 2.0**-149

Draw = Callable[[Any, int], Any]  # so many elements from a generator


class Inputs(NamedTuple):
    values: Any
    weights: Any = None  # which broadcast to the values, with the same rank
    where: Any = None
    labels: Any = None


def make(case: SweepCase, device: str) -> Inputs:
    xp = namespace(device)

    def array(stream: int, like: SweepCase, dtype: str, draw: Draw) -> Any:
        seed = [case.seed, case.number, stream]
        return _laid_out(like, lambda size: _filled(device, size, dtype, seed, draw))

    def uniform(generator: Any, count: int) -> Any:
        return generator.random(count, dtype="float64" if case.dtype == "float64" else "float32")

    values = array(0, case, case.dtype, functools.partial(_values, xp, case))
    if case.stat.startswith("nanarg"):  # An output of only NaN would be an error.
        first = values[tuple(slice(1 if n in case.axes else None) for n in range(values.ndim))]
        first[...] = xp.where(xp.isnan(first), 1, first)
    inputs = Inputs(values)
    if case.weights:
        along = tuple(size if n in case.axes else 1 for n, size in enumerate(case.shape))
        like = case if case.weights == "full" else case._replace(shape=along, cut=None)
        inputs = inputs._replace(weights=array(1, like, case.dtype, lambda *a: uniform(*a) + 0.5))
    if case.where_share:
        where = array(2, case, "bool", lambda *a: uniform(*a) < case.where_share)
        inputs = inputs._replace(where=where)
    if case.labels_each:
        labels = array(3, case, case.label_dtype, functools.partial(_labels, xp, case))
        inputs = inputs._replace(labels=xp.sort(labels) if case.labels == "sorted" else labels)
    elif case.groups:
        inputs = inputs._replace(labels=xp.asarray(_row_labels(case)))
    return inputs


def _laid_out(case: SweepCase, flat: Callable[[int], Any]) -> Any:
    shape, index = list(case.shape), [slice(None)] * len(case.shape)
    if case.cut:
        axis, step = case.cut
        shape[axis], index[axis] = shape[axis] * step + 1, slice(1, None, step)
    stored = flat(math.prod(shape)).reshape([shape[axis] for axis in case.order])
    return stored.transpose(np.argsort(case.order).tolist())[tuple(index)]


def _filled(device: str, size: int, dtype: str, seed: list[int], draw: Draw) -> Any:
    xp, block = namespace(device), BLOCK[device]
    array = xp.empty(size, dtype)
    starts = range(0, size, block)

    def fill(generator: Any, start: int) -> None:
        array[start : start + block] = draw(generator, min(block, size - start))

    if device == "cuda":
        generator = xp.random.default_rng(xp.random.Philox4x3210(seed))
        for start in starts:
            fill(generator, start)
    else:
        with ThreadPoolExecutor(core_count()) as pool:
            list(pool.map(lambda at: fill(np.random.default_rng([*seed, at]), at), starts))
    return array


def _values(xp: Any, case: SweepCase, generator: Any, count: int) -> Any:
    x = generator.standard_normal(count, dtype="float64" if case.dtype == "float64" else "float32")
    if np.dtype(case.dtype).kind != "f":
        return _integers(xp, case, x)
    if case.data == "offset":  # as temperatures in kelvin are
        x = 3 * x + 288
    elif case.data == "few digits":  # Adding zero turns -0.0 into 0.0.
        x = xp.rint(100 * x) / 10 + 0.0
    elif case.data == "lognormal":
        x = xp.exp((1 if case.dtype == "float16" else 3) * x)
    elif case.data == "far tails":
        x = xp.exp(-16 * x.astype("float64") ** 2)
        x = _as_float32(xp, x) if case.dtype == "float32" else x
    elif case.data == "near one":
        x = xp.exp(x / math.sqrt(case.length))
    if case.nan_share:
        x[generator.random(count, dtype="float32") < case.nan_share] = np.nan
    return x


def _as_float32(xp: Any, positive: Any) -> Any:
    """With its subnormals, which CuPy's cast would flush to zero."""
    tiny = float(np.finfo("float32").tiny)
    subnormal = xp.rint(xp.minimum(positive, tiny) / LEAST_FLOAT32).astype("int32")
    bits = xp.where(positive < tiny, subnormal, positive.astype("float32").view("int32"))
    return bits.view("float32")


def _integers(xp: Any, case: SweepCase, normal: Any) -> Any:
    info = np.iinfo(case.dtype)
    most = min(info.max, 2**30)  # so that no sum overflows
    if case.data == "normal":
        x = normal * (most / 16) + (0 if info.min else most / 2)
    elif case.data == "offset":
        x = normal * (most / 256) + most * 0.75
    else:
        x = 3 * normal + 10 if case.data == "few digits" else 4 * xp.exp(normal)
    return xp.clip(xp.rint(x), max(info.min, -most), most)


def _labels(xp: Any, case: SweepCase, generator: Any, count: int) -> Any:
    share = generator.random(count, dtype="float64")
    if case.labels != "skewed":
        return (share * case.groups).astype("int64") % case.groups
    # Zipf's law: the kth commonest label has odds of about 1 / k.
    rank = xp.exp(share * math.log(case.groups + 1)).astype("int64")
    return rank * SCATTER % case.groups


def _row_labels(case: SweepCase) -> np.ndarray:
    """In which every group occurs."""
    labels = np.arange(case.length) % case.groups
    if case.labels == "shuffled":
        np.random.default_rng([case.seed, case.number]).shuffle(labels)
    return np.sort(labels) if case.labels == "sorted" else labels

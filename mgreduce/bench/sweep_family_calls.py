"""How mgreduce and each peer are asked for a sweep's case of a family with calls of its own."""

import functools
import importlib
from typing import Any

import mgreduce as mg
from mgreduce.bench.bandwidth import gpu_reader
from mgreduce.bench.sweep_calls import Forms
from mgreduce.bench.sweep_cases import MATRICES, MEDIANS, TOP, TWO, WINDOWS, SweepCase
from mgreduce.bench.sweep_data import Inputs
from mgreduce.bench.timing import Call


def ours(case: SweepCase, inputs: Inputs) -> Call:
    (x, other, _, labels), (axis,) = inputs, case.axes
    if case.kind == WINDOWS:
        return functools.partial(mg.rolling, x, case.width, case.stat, axis=axis, min_count=1)
    if case.kind == MEDIANS:
        return functools.partial(mg.groupby, x, labels, case.stat, axis=axis)
    function = getattr(mg, case.stat)
    if case.kind == MATRICES:
        return functools.partial(function, x)
    if case.stat == "bincount":
        return functools.partial(function, labels, x, case.groups)
    if case.stat == "histogram2d":
        return functools.partial(function, x, other, case.width)
    given = (other,) if case.kind == TWO else (case.width,) if case.width else ()
    return functools.partial(function, x, *given, axis=axis)


def theirs(library: str, case: SweepCase, inputs: Inputs) -> Forms:
    """The library's ways to do the case, by name. There may be none."""
    if library == "cupy" and case.kind in (TWO, WINDOWS):
        return _memory_forms(case, inputs)
    module = importlib.import_module(library)
    makers = {"torch": _torch_forms, "xarray": _xarray_forms, "numbagg": _numbagg_forms}
    forms = makers.get(library, _numpy_forms)(module, case, inputs)
    return {f"{library} {name}".strip(): call for name, call in forms.items()}


def _memory_forms(case: SweepCase, inputs: Inputs) -> Forms:
    """The least that a GPU could do, on as many adjacent bytes."""
    import cupy

    block = cupy.ones(sum(x.nbytes for x in inputs if x is not None), "uint8")
    if case.kind == WINDOWS:  # by the driver, since CuPy's own kernel takes over twice as long
        target = cupy.empty_like(block).data
        return {"a copy": lambda: target.copy_from_device_async(block.data, block.nbytes)}
    read = gpu_reader(block)
    return {"reading": lambda: (read(), block)}  # The reader holds only its address.


def _xarray_forms(xr: Any, case: SweepCase, inputs: Inputs) -> Forms:
    x, dim = xr.DataArray(inputs.values), f"dim_{case.axes[0]}"
    other = None if inputs.weights is None else xr.DataArray(inputs.weights).squeeze()
    if case.stat == "trend":
        x = x if other is None else x.assign_coords({dim: other})
        return {"polyfit": lambda: x.polyfit(dim, 1)}
    name = "cov" if case.stat == "covariance" else "corr"
    return {name: functools.partial(getattr(xr, name), x, other, dim)}


def _numbagg_forms(numbagg: Any, case: SweepCase, inputs: Inputs) -> Forms:
    if not hasattr(numbagg, name := f"move_{case.stat}"):
        return {}
    given = {"window": min(case.width, case.length), "min_count": 1, "axis": case.axes[0]}
    return {name: functools.partial(getattr(numbagg, name), inputs.values, **given)}


def _torch_forms(torch: Any, case: SweepCase, inputs: Inputs) -> Forms:
    x, _, _, labels = Inputs(*(x if x is None else torch.from_dlpack(x) for x in inputs))
    if case.kind == TOP:
        return {"topk": lambda: torch.topk(x, min(case.width, case.length), case.axes[0])}
    if case.kind == MATRICES:
        return {"in float64": functools.partial(getattr(torch, case.stat), x.double())}

    def by_two_sorts() -> Any:
        ordered, places = x.sort()
        grouped = ordered[labels[places].sort(stable=True).indices]
        return _middles(grouped, torch.bincount(labels))

    def by_group() -> Any:
        groups = (x[labels == n].sort(0).values for n in range(case.groups))
        return torch.stack([_middle(each) for each in groups])

    return {"sort": by_two_sorts if case.labels_each else by_group}


def _numpy_forms(xp: Any, case: SweepCase, inputs: Inputs) -> Forms:
    """NumPy's or CuPy's. Neither has a histogram along an axis."""
    (x, other, _, labels), (axis,) = inputs, case.axes

    def partitioned() -> Any:
        k = min(case.width, case.length)
        select = xp.argpartition if case.stat == "argtopk" else xp.partition
        best = xp.moveaxis(select(x, -k, axis), axis, -1)[..., -k:]
        if case.stat == "topk":
            return xp.sort(best)
        values = xp.take_along_axis(xp.moveaxis(x, axis, -1), best, -1)
        return xp.take_along_axis(best, values.argsort(), -1)

    if case.kind == TOP:
        return {"partition": partitioned}
    if case.kind == MEDIANS and case.labels_each:
        return {
            "lexsort": lambda: _middles(x[xp.lexsort(xp.stack((x, labels)))], xp.bincount(labels))
        }
    if case.kind == MEDIANS:
        return {"by group": lambda: [xp.median(x[labels == n], 0) for n in range(case.groups)]}
    given = {
        "ptp": (x, axis),
        "bincount": (labels, x, case.groups),
        "histogram2d": (x, other, case.width),
    }.get(case.stat, (x,))
    return {} if case.stat == "histogram" else {"": lambda: getattr(xp, case.stat)(*given)}


def _middle(ordered: Any) -> Any:
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _middles(grouped: Any, sizes: Any) -> Any:
    """Of runs of these sizes, each in order."""
    sizes = sizes[sizes > 0]
    starts = sizes.cumsum(0) - sizes
    return (grouped[starts + (sizes - 1) // 2] + grouped[starts + sizes // 2]) / 2

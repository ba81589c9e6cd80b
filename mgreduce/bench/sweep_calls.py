"""How mgreduce and each peer are asked for a sweep's case.

A peer that lacks the call gets what its users would write. Where there are two ways it gets both.
"""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import mgreduce as mg
from mgreduce.bench.sweep_cases import LABELS, SweepCase
from mgreduce.bench.sweep_data import Inputs
from mgreduce.bench.timing import Call

Forms = dict[str, Call]
Reduce = Callable[[Any], Any]


def ours(case: SweepCase, inputs: Inputs) -> Call:
    x, weights, where, labels = inputs
    if case.groups:
        return functools.partial(mg.groupby, x, labels, case.stat, axis=0)
    if case.stat == "dot":
        return functools.partial(mg.dot, x, weights)
    given = _keywords(case) | _where_keywords(case, where)
    if case.weights:
        given["weights"] = weights
    return functools.partial(getattr(mg, case.stat), x, **given)


def theirs(library: str, case: SweepCase, inputs: Inputs) -> Forms:
    """The library's ways to do the case, by name. There may be none."""
    module = importlib.import_module(library)
    if library == "numbagg":
        forms = _numbagg_forms(module, case, inputs)
    elif library == "torch":
        tensors = Inputs(*(x if x is None else module.from_dlpack(x) for x in inputs))
        forms = _shared_forms(module, case, tensors, _torch_reduction(module, case))
        forms |= _torch_forms(module, case, tensors)
    else:
        function = module.linalg.norm if case.stat == "norm" else getattr(module, case.stat)
        reduce = functools.partial(function, **_keywords(case))
        forms = _shared_forms(module, case, inputs, reduce)
        forms |= _numpy_forms(module, case, inputs) if library == "numpy" else {}
    return {f"{library} {name}".strip(): call for name, call in forms.items()}


def _keywords(case: SweepCase) -> dict[str, Any]:
    widens = case.dtype == "float16" and case.result_dtype == "float32"
    return {"axis": case.axis} | ({"dtype": "float32"} if widens else {})


def _where_keywords(case: SweepCase, where: Any) -> dict[str, Any]:
    if where is None:
        return {}
    return {"where": where} | ({"initial": -math.inf} if case.stat == "max" else {})


def _shared_forms(xp: Any, case: SweepCase, inputs: Inputs, reduce: Reduce) -> Forms:
    """Those that NumPy, CuPy and PyTorch spell alike."""
    x, weights, where, labels = inputs
    if case.kind == LABELS:
        return {"bincount": lambda: xp.bincount(labels, weights=x, minlength=case.groups)}
    if case.groups:
        return {"by group": lambda: xp.stack([reduce(x[labels == n]) for n in range(case.groups)])}
    if case.stat == "dot":
        return {"": lambda: xp.dot(x, weights)}
    if case.stat == "average":
        return {"": lambda: (x * weights).sum(case.axes) / weights.sum(case.axes)}
    if where is None:
        return {"": lambda: reduce(x)}
    if case.stat == "mean":
        return {"where": lambda: xp.where(where, x, 0).sum(case.axes) / where.sum(case.axes)}
    return {"where": lambda: reduce(xp.where(where, x, -math.inf if case.stat == "max" else 0))}


def _numpy_forms(np: Any, case: SweepCase, inputs: Inputs) -> Forms:
    x, _, where, labels = inputs
    if case.kind == LABELS:
        return {"add.at": lambda: _added_at(np, case, labels, x)}
    if where is None:
        return {}
    given = _keywords(case) | _where_keywords(case, where)
    return {"": functools.partial(getattr(np, case.stat), x, **given)}


def _added_at(np: Any, case: SweepCase, labels: Any, x: Any) -> Any:
    sums = np.zeros(case.groups, x.dtype)
    np.add.at(sums, labels, x)
    return sums


def _torch_forms(torch: Any, case: SweepCase, tensors: Inputs) -> Forms:
    x, labels = tensors.values, tensors.labels
    if not case.groups or case.stat not in ("sum", "mean"):
        return {}

    def index_add() -> Any:
        sums = x.new_zeros((case.groups, *x.shape[1:])).index_add_(0, labels, x)
        if case.stat == "sum":
            return sums
        return sums / torch.bincount(labels).reshape(-1, *[1] * (x.ndim - 1))

    return {"index_add_": index_add}


def _torch_reduction(torch: Any, case: SweepCase) -> Reduce:
    name, axes = case.stat.removeprefix("nan"), case.axes
    skips, floats = name != case.stat, case.dtype.startswith("float")

    def nanvar(x: Any) -> Any:
        return (x - x.nanmean(axes, keepdim=True)).square_().nanmean(axes)

    if name in ("sum", "mean"):
        dtype = None if name == "sum" and not floats else getattr(torch, case.result_dtype)
        return functools.partial(getattr(torch, case.stat), dim=axes, dtype=dtype)
    if name in ("var", "std"):
        if skips:
            return nanvar if name == "var" else lambda x: nanvar(x).sqrt_()
        return lambda x: getattr(torch, name)(x if floats else x.double(), axes, correction=0)
    if name == "norm":
        return functools.partial(torch.linalg.vector_norm, dim=axes)
    function = getattr(torch, {"min": "amin", "max": "amax", "average": "mean"}.get(name, name))
    reduce = function if case.axis is None else functools.partial(function, dim=case.axis)
    neutral = 1 if name == "prod" else math.inf if name.endswith("min") else -math.inf
    return (lambda x: reduce(x.nan_to_num(neutral))) if skips else reduce


def _numbagg_forms(numbagg: Any, case: SweepCase, inputs: Inputs) -> Forms:
    """It has only nan* forms, which give the plain ones' results where there is no NaN."""
    name = "group_" * bool(case.groups) + "nan" + case.stat.removeprefix("nan")
    if case.where_share or case.weights or not hasattr(numbagg, name):
        return {}
    given: dict[str, Any] = {"ddof": 0} if name.endswith(("var", "std")) else {}
    function, (x, _, _, labels) = getattr(numbagg, name), inputs
    if case.groups:
        return {"": lambda: function(x, labels, axis=0, num_labels=case.groups, **given)}
    return {"": lambda: function(x, axis=case.axis, **given)}
